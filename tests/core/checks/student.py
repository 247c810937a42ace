"""Layers and losses as a course's assignment has them. Each takes the name of a bug to plant, or None."""

import numpy as np


def affine(rng, bug=None):
    def forward(x, w, b):
        return x @ w + b, (x, w)

    def backward(dout, cache):
        x, w = cache
        dx = dout @ (w if bug == "missing transpose" else w.T)
        dw = dout.T @ x if bug == "transposed dw" else x.T @ dout
        db = dout.mean(axis=0) if bug == "mean for sum" else dout.sum(axis=0)
        if bug == "0.1% error":
            dw *= 1.001
        if bug == "one wrong entry":
            dw[2, 1] *= 1.001
        if bug == "last sample dropped":
            db -= dout[-1]
        return dx, dw, db

    return forward, backward, rng.normal(size=(4, 5)), rng.normal(size=(5, 5)), rng.normal(size=5)


def conv(rng, bug=None):
    def forward(x, w, settings):
        s, k = settings["stride"], len(w)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (k, k))[::s, ::s]
        return np.einsum("ijab,ab->ij", windows, w), (x, w, windows, s)

    def backward(dout, cache):
        x, w, windows, s = cache
        kernel, step = w[::-1, ::-1] if bug == "unflipped kernel" else w, 1 if bug == "no stride" else s
        dx = np.pad(np.zeros_like(x), 1)
        for i, j in np.ndindex(dout.shape):
            patch = dx[i * step : i * step + 3, j * step : j * step + 3]
            patch[...] = kernel * dout[i, j] + (0 if bug == "= for +=" else patch)
        dw = np.einsum("ijab,ij->ab", windows, dout)
        dx = dx[:-2, :-2] if bug == "wrong crop" else dx[1:-1, 1:-1]
        return dx, dw[::-1, ::-1] if bug == "flipped dw" else dw

    return forward, backward, rng.normal(size=(5, 6)), rng.normal(size=(3, 3)), {"stride": 2}


def max_pool(rng, bug=None):
    def forward(x):
        return x.max(axis=1), x

    def backward(dout, x):
        winner = x.argmin(axis=1) if bug == "argmin" else x.argmax(axis=1)
        return dout[:, None] * (1 / 4 if bug == "averaged" else np.eye(4)[winner]) * np.ones_like(x)

    return forward, backward, rng.normal(size=(5, 4))


def relu(rng, bug=None):
    def forward(x):
        return np.maximum(x, 0), x

    def backward(dout, x):
        return dout * {"no mask": 1, "mask from dout": dout > 0}.get(bug, x > 0)

    return forward, backward, rng.normal(size=(4, 5))


def tanh(rng, bug=None):
    def forward(x):
        return np.tanh(x), (x, np.tanh(x))

    def backward(dout, cache):
        x, y = cache
        return (1 if bug == "no chain rule" else dout) * (1 - (x if bug == "x for y" else y) ** 2)

    return forward, backward, rng.normal(size=(4, 5))


def batch_norm(rng, bug=None):
    def forward(x, gamma, beta, state):
        mean, var = x.mean(axis=0), x.var(axis=0)
        state["running_mean"] = 0.9 * state.get("running_mean", 0) + 0.1 * mean
        xhat = (x - mean) / np.sqrt(var + state["eps"])
        return gamma * xhat + beta, (xhat, gamma, var, state["eps"])

    def backward(dout, cache):
        xhat, gamma, var, eps = cache
        N = len(xhat) - (bug == "N − 1 for N")
        dxhat = dout * (1 if bug == "no gamma" else gamma)
        through_mean = 0 if bug == "no path through the mean" else dxhat.sum(axis=0) / N
        through_var = 0 if bug == "no path through the variance" else xhat * (dxhat * xhat).sum(axis=0) / N
        dx = (dxhat - through_mean - through_var) / np.sqrt(var + (0 if bug == "no epsilon" else eps))
        dgamma, dbeta = (dout * xhat).sum(axis=0), dout.sum(axis=0)
        return (dx, dbeta, dgamma) if bug == "swapped gradients" else (dx, dgamma, dbeta)

    return forward, backward, rng.normal(size=(5, 4)), rng.normal(size=4), rng.normal(size=4), {"eps": 1e-5}


def dropout(rng, bug=None):
    def forward(x, p, seed):
        mask = np.random.default_rng(seed).random(x.shape) < p
        return x * mask / p, (mask, p)

    def backward(dout, cache):
        mask, p = cache
        return dout * mask / (1 if bug == "lost 1/p" else p)

    return forward, backward, rng.normal(size=(4, 5)), 0.7, 123


def softmax(rng, bug=None):
    def forward(z):
        e = np.exp(z - z.max(axis=1, keepdims=True))
        p = e / e.sum(axis=1, keepdims=True)
        return p, p

    def backward(dout, p):
        if bug == "diagonal only":
            return dout * p * (1 - p)
        return p * (dout - (dout * p).sum(axis=0 if bug == "wrong axis" else 1, keepdims=True))

    return forward, backward, rng.normal(size=(4, 5))


def embedding(rng, bug=None):
    def forward(words, table):
        return table[words], (words, table)

    def backward(dout, cache):
        words, table = cache
        dtable = np.zeros_like(table)
        if bug == "repeated index":
            dtable[words] += dout
        else:
            np.add.at(dtable, words, dout)
        return None, dtable

    return forward, backward, np.array([0, 2, 2, 1]), rng.normal(size=(4, 3))


def cross_entropy(rng, bug=None):
    def forward(z, y):
        z = z - z.max(axis=1, keepdims=True)
        log_p = z - np.log(np.exp(z).sum(axis=1, keepdims=True))
        return -log_p[np.arange(len(y)), y].mean(), (np.exp(log_p), y)

    def backward(dout, cache):
        p, y = cache
        dz = dout * (p - np.eye(5)[y])
        return {"lost 1/N": dz, "flipped sign": -dz / len(y)}.get(bug, dz / len(y))

    return forward, backward, rng.normal(size=(4, 5)), rng.integers(5, size=4)


def hinge(rng, bug=None):
    def forward(z, y):
        margins = np.maximum(0, 1 + z - z[np.arange(len(y)), y, None]) * (1 - np.eye(5)[y])
        return margins.sum() / len(y), (margins > 0, y)

    def backward(dout, cache):
        active, y = cache
        pull = 0 if bug == "no pull on the right class" else np.eye(5)[y] * active.sum(axis=1, keepdims=True)
        return dout * (active - pull) / len(y)

    return forward, backward, rng.normal(size=(4, 5)), rng.integers(5, size=4)


def ridge(rng, bug=None):
    x, y = rng.normal(size=(9, 6)), rng.normal(size=9)

    def forward(w, l2):
        r = x @ w - y
        return (r @ r) / len(y) + l2 / 2 * (w @ w), (w, r, l2)

    def backward(dout, cache):
        w, r, l2 = cache
        fit = (1 if bug == "lost 2" else 2) * x.T @ r / len(y)
        return dout * (fit + (0 if bug == "no penalty" else l2 * w))

    return forward, backward, rng.normal(size=6), 0.01


BUGS = {
    affine: [
        "missing transpose",
        "transposed dw",
        "mean for sum",
        "0.1% error",
        "one wrong entry",
        "last sample dropped",
    ],
    conv: ["unflipped kernel", "no stride", "= for +=", "wrong crop", "flipped dw"],
    max_pool: ["argmin", "averaged"],
    relu: ["no mask", "mask from dout"],
    tanh: ["no chain rule", "x for y"],
    batch_norm: [
        "N − 1 for N",
        "no gamma",
        "no path through the mean",
        "no path through the variance",
        "no epsilon",
        "swapped gradients",
    ],
    dropout: ["lost 1/p"],
    softmax: ["diagonal only", "wrong axis"],
    embedding: ["repeated index"],
    cross_entropy: ["lost 1/N", "flipped sign"],
    hinge: ["no pull on the right class"],
    ridge: ["lost 2", "no penalty"],
}
