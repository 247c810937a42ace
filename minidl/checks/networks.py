"""Checks for minidl's layers, losses and models.

Finite differences check the gradient. The other derivatives must then agree with it: see `identities`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minidl.backends import Backend, get_backend
from minidl.checks.calls import Arrays, Differentiable, reporting, require_shape, to_host
from minidl.checks.identities import layer_identities, loss_identities, model_identities, record
from minidl.checks.one_layer import OneLayer, join
from minidl.checks.report import CheckReport
from minidl.checks.verify import TOLERANCE, verify
from minidl.equations.objective import Equations
from minidl.interfaces import Array, Shape
from minidl.layers import Embedding, Layer
from minidl.losses import Loss
from minidl.model import Sequential
from minidl.objective import Objective


def check_layer(
    layer: Layer,
    input_shape: Sequence[int] | Array,
    *,
    backend: str = "numpy",
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Check a layer's backward pass, `jvp`, `hvp` and per-sample gradients, and that it keeps samples apart.

    `input_shape` includes the batch. The input is random, unless you pass an array instead.
    """
    if not isinstance(layer, Layer):
        raise TypeError(f"layer must be an instance of minidl.Layer, not {layer!r}")
    device, rng = get_backend(backend), np.random.default_rng(seed)
    is_shape = isinstance(input_shape, Sequence) and np.ndim(input_shape) == 1
    given = random_input(layer, tuple(input_shape), rng) if is_shape else input_shape
    x = to_host(device, given).astype(float)
    if x.ndim < 2 or x.size == 0:
        raise ValueError(f"the input must be a batch, such as (samples, features), not shape {x.shape}")
    layer.output_shape(x.shape[1:])  # built-in layers refuse here what their kernels could not take
    layer.check_input(x)

    # Initial weights are often all ones or all zeros, which would hide a missing factor.
    weights = {
        name: np.asarray(np.where(a, a, 0.1) * rng.uniform(0.7, 1.3, np.shape(a)))
        for name, a in layer.init(rng).items()
    }
    with reporting(_title(layer)) as report:
        first = isinstance(layer, Embedding) or _has_no_input_gradient(device, layer, weights, x)
        if first:
            report.skipped["the input"] = "it has no gradient, so this can only be a model's first layer"
        one = OneLayer(device, layer, weights, x, first)
        verify(report, Differentiable(one.forward, one.backward, device), one.point, seed, tolerance)
        if report.ok:
            record(report, layer_identities(one, rng, tolerance), tolerance)
    return report


def check_loss(
    loss: Loss, z: Any, y: Any, *, backend: str = "numpy", seed: int = 0, tolerance: float = TOLERANCE
) -> CheckReport:
    """Check a loss's `gradients`, `hvp` and `residuals` at outputs z, (N, K) or (N, T, K), and targets y."""
    device = get_backend(backend)
    xp, z, y = device.xp, to_host(device, z), to_host(device, y)
    if z.ndim == 3 and y.shape[:2] == z.shape[:2]:  # a loss sees one row per token
        z, y = z.reshape(-1, z.shape[2]), y.reshape(-1, *y.shape[2:])
    if z.ndim != 2:
        raise ValueError(f"z must have shape (N, K), or (N, T, K) with a target per token, not {z.shape}")
    y = loss.targets(y, z.shape)

    def losses(arrays: Arrays) -> tuple[Array, Arrays]:
        values = loss.losses(xp, arrays["z"], arrays["y"])
        require_shape(values, z.shape[:1], "the result of losses")
        return values, arrays

    def gradients(dout: Array, arrays: Arrays) -> Arrays:
        values = loss.gradients(xp, arrays["z"], arrays["y"])
        require_shape(values, z.shape, "the result of gradients")
        return {"z": dout[:, None] * values}

    function = Differentiable(losses, gradients, device, ("losses", "gradients"), {"y": y}, form="gradient")
    with reporting(_title(loss)) as report:
        verify(report, function, {"z": z}, seed, tolerance)
        if report.ok:
            z_and_y, rng = (device.asarray(z, float), device.asarray(y)), np.random.default_rng(seed)
            record(report, loss_identities(device, loss, *z_and_y, rng, tolerance), tolerance)
    return report


def check_model(
    model: Sequential | Equations,
    loss: Loss | None = None,
    x: Any = None,
    y: Any = None,
    *,
    l2: float = 0.0,
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Check the derivatives that training would use, in a float64 copy of the model on its own backend.

    The check takes hundreds of forward passes, so give it only a few samples.
    `Equations` hold their own model and points, so they come alone: `check_model(problem)`.
    """
    objective: Objective | Equations
    if isinstance(model, Equations) and loss is x is y is None and not l2:
        objective, title = model, "its equations"
    elif isinstance(model, Sequential) and not (loss is None or x is None or y is None):
        objective, title = Objective(model.to(dtype="float64"), loss, x, y, l2), _title(loss)
    else:
        raise TypeError("check_model takes a model, a loss, x and y, or else Equations alone")
    model = objective.model
    device, weights = model.backend, model.state_dict()

    def forward(arrays: Arrays) -> tuple[Array, Array]:
        w = join(device, arrays, model.shapes)
        return objective.value(w), w

    def backward(_: Array, w: Array) -> Arrays:
        return model.unflatten(objective.value_and_grad(w)[1])

    function = Differentiable(forward, backward, device, form="gradient")
    with reporting(f"model of {model.params.size:,} parameters with {title}") as report:
        verify(report, function, weights, seed, tolerance, dout=np.ones(()))
        if report.ok:
            record(report, model_identities(objective, np.random.default_rng(seed), tolerance), tolerance)
    return report


def random_input(layer: Layer, shape: Shape, rng: np.random.Generator) -> Array:
    """Standard normal numbers or, for an `Embedding`, token ids."""
    if isinstance(layer, Embedding):
        return rng.integers(layer.count, size=shape).astype(float)
    return rng.standard_normal(shape)


def _has_no_input_gradient(backend: Backend, layer: Layer, weights: Arrays, x: Array) -> bool:
    if not weights:
        return False
    xp, w = backend.xp, {name: backend.asarray(a.copy()) for name, a in weights.items()}
    y, cache = layer.forward(xp, w, backend.asarray(x.copy()))
    with suppress(ValueError, IndexError):  # the check itself will report this
        return layer.input_grad(xp, w, cache, xp.ones_like(y)) is None
    return False


def _title(thing: object) -> str:
    return type(thing).__name__ if type(thing).__repr__ is object.__repr__ else repr(thing)
