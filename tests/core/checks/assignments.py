"""Five layers from a course's assignments, twenty bugs to plant in them, and the right diagnosis of each."""

import numpy as np


def _softmax(z):
    e = np.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def softmax(rng, bug=None):
    """A linear layer followed by a softmax, with a learned offset for each score."""

    def forward(x, w, b, offset):
        p = _softmax(x @ w + b + offset)
        return p, (x, w, p)

    def backward(dout, cache):
        x, w, p = cache
        dz = p * (dout - (dout * p).sum(axis=0 if bug == "sum over the batch" else 1, keepdims=True))
        if bug == "diagonal of the Jacobian":
            dz = dout * p * (1 - p)
        db = dz[0] if bug == "db from the first sample" else dz.sum(axis=0)
        return dz @ w.T, x.T @ dz, db, dz

    return forward, backward, *(rng.normal(size=shape) for shape in [(4, 3), (3, 5), 5, (4, 5)])


def batch_norm(rng, bug=None):
    def forward(x, gamma, beta):
        sigma = np.sqrt(x.var(axis=0) + 1e-5)
        xhat = (x - x.mean(axis=0)) / sigma
        return gamma * xhat + beta, (xhat, gamma, sigma)

    def backward(dout, cache):
        xhat, gamma, sigma = cache
        dxhat = dout if bug == "gamma forgotten" else dout * gamma
        through_mean = 0 if bug == "no path through the mean" else dxhat.mean(axis=0)
        through_variance = 0 if bug == "no path through the variance" else xhat * (dxhat * xhat).mean(axis=0)
        dx = (dxhat - through_mean - through_variance) / sigma
        dgamma = (dout * xhat).sum(axis=1 if bug == "dgamma summed over the features" else 0)
        dbeta = dout.sum(axis=0)
        return (dx, dbeta, dgamma) if bug == "dbeta before dgamma" else (dx, dgamma, dbeta)

    return forward, backward, rng.normal(size=(5, 5)), rng.normal(size=5), rng.normal(size=5)


def convolution(rng, bug=None):
    def forward(x, w, b):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
        return np.einsum("ncijab,fcab->nfij", windows, w) + b[:, None, None], (padded, windows, w)

    def backward(dout, cache):
        padded, windows, w = cache
        dpadded, dw = np.zeros_like(padded), np.zeros_like(w)
        for i, j in np.ndindex(dout.shape[2:]):
            patch = dpadded[:, :, i : i + 3, j : j + 3]
            term = np.einsum("nf,fcab->ncab", dout[:, :, i, j], w)
            patch[...] = term if bug == "dx assigned in the loop" else patch + term
        for n in range(len(dout)):
            term = np.einsum("fij,cijab->fcab", dout[n], windows[n])
            dw = term if bug == "dw from the last image" else dw + term
        dx = dpadded[:, :, 1:-1, 1:-1]
        if bug == "only the interior of dx":
            dx = np.pad(dx[:, :, 1:-1, 1:-1], [(0, 0), (0, 0), (1, 1), (1, 1)])
        if bug == "padding cut from one side":
            dx = dpadded[:, :, :-2, :-2]
        return dx, dw[:, :, ::-1, ::-1] if bug == "dw by a true convolution" else dw, dout.sum(axis=(0, 2, 3))

    return forward, backward, rng.normal(size=(2, 2, 4, 5)), rng.normal(size=(3, 2, 3, 3)), rng.normal(size=3)


def lstm_cell(rng, bug=None):
    def forward(x, h, c, wx, wh, b):
        i, f, o, g = np.split(x @ wx + h @ wh + b, 4, axis=1)
        (i, f, o), g = 1 / (1 + np.exp(-np.array([i, f, o]))), np.tanh(g)
        next_c = f * c + i * g
        return o * np.tanh(next_c), next_c, (x, h, c, wx, wh, i, f, o, g, np.tanh(next_c))

    def backward(dh, dc, cache):
        x, h, c, wx, wh, i, f, o, g, t = cache
        dc = dh * o * (1 - t**2) + (0 if bug == "dc overwritten" else dc)
        dg = dc * i * (g * (1 - g) if bug == "sigmoid's slope for tanh" else 1 - g**2)
        da = np.hstack([dc * g * i * (1 - i), dc * c * f * (1 - f), dh * t * o * (1 - o), dg])
        dstate = (dc * f, da @ wh.T) if bug == "dc before dh" else (da @ wh.T, dc * f)
        db = da.mean(axis=0) if bug == "db averaged" else da.sum(axis=0)
        return da @ wx.T, *dstate, x.T @ da, h.T @ da, db

    shapes = [(3, 4), (3, 2), (3, 2), (4, 8), (2, 8), 8]
    return forward, backward, *(rng.normal(size=shape) for shape in shapes)


def attention(rng, bug=None):
    def forward(q, k, v, mask):
        p = _softmax(q @ k.mT / 2 + mask)
        return p @ v, (q, k, v, p)

    def backward(dout, cache):
        q, k, v, p = cache
        dp = dout @ v.mT
        ds = p * (dp - (dp * p).sum(axis=-2 if bug == "sum over the queries" else -1, keepdims=True))
        ds = ds if bug == "scale forgotten" else ds / 2
        return ds @ k, ds.mT @ q, (p if bug == "weights not transposed" else p.mT) @ dout, None

    causal = np.triu(np.full((3, 3), -np.inf), 1)
    return forward, backward, *rng.normal(size=(3, 2, 3, 4)), causal


# Each bug, the array whose gradient shows it, and the right diagnosis. Any further diagnoses are true too.
BUGS = [
    (softmax, "sum over the batch", "offset", ["wrong axis"]),
    (softmax, "diagonal of the Jacobian", "offset", ["diagonal"]),
    (softmax, "db from the first sample", "b", ["one sample"]),
    (batch_norm, "gamma forgotten", "x", ["factor along an axis"]),
    (batch_norm, "no path through the mean", "x", ["term along an axis"]),
    (batch_norm, "no path through the variance", "x", ["missing term"]),
    (batch_norm, "dgamma summed over the features", "gamma", ["wrong axis"]),
    (batch_norm, "dbeta before dgamma", "gamma", ["swapped"]),
    (convolution, "dx assigned in the loop", "x", ["= for +="]),
    (convolution, "dw from the last image", "w", ["one sample", "= for +="]),
    (convolution, "only the interior of dx", "x", ["border", "missing term"]),
    (convolution, "padding cut from one side", "x", ["shifted"]),
    (convolution, "dw by a true convolution", "w", ["flipped"]),
    (lstm_cell, "dc overwritten", "c", ["ignored output", "= for +=", "block"]),
    (lstm_cell, "sigmoid's slope for tanh", "wx", ["block"]),
    (lstm_cell, "dc before dh", "h", ["swapped"]),
    (lstm_cell, "db averaged", "b", ["constant factor"]),
    (attention, "sum over the queries", "q", ["wrong axis"]),
    (attention, "scale forgotten", "q", ["constant factor", "block"]),
    (attention, "weights not transposed", "v", ["wrong axis"]),
]
