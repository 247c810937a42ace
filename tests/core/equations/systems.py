"""A small system that uses every layer, every kind of derivative and every kind of term."""

import numpy as np

import minidl as dl

rng = np.random.default_rng(0)
INSIDE, EDGE, MEASURED = rng.uniform(-1, 1, (9, 3)), rng.uniform(-1, 1, (4, 3)), rng.uniform(-1, 1, (2, 3))
DATA = rng.normal(size=(2, 2))


def network(backend="numpy", dtype="float64"):
    inner = dl.Residual([dl.Dense(4, 3), dl.SiLU(), dl.Residual([dl.Tanh()]), dl.Dense(3, 4)])
    first, last = dl.Rescale([2, 1, 0.5], 0.1, centre=0.3), dl.Rescale([3, 0.5], [1, 0])
    layers = [first, dl.Dense(3, 4), dl.Tanh(), inner, dl.Sigmoid(), dl.Dense(4, 2), last]
    model = dl.Sequential(layers, dtype=dtype, backend=backend)
    model.params = 2 * model.params
    return model


def parts(xp=np):
    """`xp` is NumPy or PyTorch."""

    def flow(x, u, du, d2u):
        first = du[:, 0, 2] + (u * du[:, 0, :2]).sum(1) - d2u[:, 0, 0, 1] * xp.exp(u[:, 1]) + xp.sin(x[:, 0])
        return xp.stack([first, d2u[:, 1, 2, 2] / (2 + u[:, 0] ** 2) + d2u[:, 1, 1, 0] ** 3], 1)

    def flux(x, u, du, d2u):
        return (du[:, 1] * x).sum(1) + abs(u[:, 0]) * u[:, 1]

    return [(INSIDE, flow), (EDGE, flux), (MEASURED, lambda x, u, du, d2u: u - xp.asarray(DATA))]


def system(backend="numpy"):
    return dl.Equations(network(backend), parts())


def residuals(model, parts, w):
    """ρ with f = ½‖ρ‖², straight from the functions: the residuals of all the points, one after the other."""
    model = model.to("numpy")
    model.params = w
    each = [function(x, *model.derivatives(x)) for x, function in parts]
    return np.concatenate([np.sqrt(2 / r.size) * r.T.ravel() for r in each])


def differences(f, x, h=2e-3):
    """The derivative of f in each entry of x's last axis, as a new last axis. The error is of order h⁶."""
    weights = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}
    steps = h * np.eye(x.shape[-1])
    return np.stack(
        [sum(c * (f(x + k * s) - f(x - k * s)) for k, c in weights.items()) / h for s in steps], -1
    )


def assert_close(found, expected, tolerance=1e-10):
    found = found.get() if hasattr(found, "get") else found
    assert np.shape(found) == np.shape(expected)
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def torch_derivatives(torch, model):
    """The function (w, x) -> (u, du, d2u), by PyTorch's own differentiation."""

    def run(layers, weights, a):
        for layer in layers:
            match layer:
                case dl.Dense(m, n):
                    a = next(weights).reshape(n, m) @ a + next(weights)
                case dl.Rescale(scale, shift, centre):
                    a = a.new_tensor(scale) * (a - a.new_tensor(centre)) + a.new_tensor(shift)
                case dl.Residual(inner):
                    a = a + run(inner, weights, a)
                case _:
                    a = getattr(torch.nn, type(layer).__name__)()(a)
        return a

    def u(w, x):
        return run(model.layers, iter(w.split([int(np.prod(shape)) for shape in model.shapes.values()])), x)

    du = torch.func.jacrev(u, 1)
    each = [torch.func.vmap(f, (None, 0)) for f in (u, du, torch.func.jacrev(du, 1))]
    return lambda w, x: [f(w, x) for f in each]
