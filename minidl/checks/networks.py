"""Checks for minidl's layers, losses and models.

Finite differences check the gradient. The other derivatives must then agree with it: see `identities`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minidl.backends import Backend, get_backend
from minidl.checks.calls import Arrays, Function, reporting, require_shape, to_host
from minidl.checks.identities import layer_identities, loss_identities, model_identities, record
from minidl.checks.report import CheckReport
from minidl.checks.verify import TOLERANCE, verify
from minidl.interfaces import Array
from minidl.layers import Layer
from minidl.losses import Loss
from minidl.model import Sequential
from minidl.objective import Objective
from minidl.stages import split


def check_layer(
    layer: Layer,
    input_shape: Sequence[int] | Array,
    *,
    backend: str = "numpy",
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Check a layer's backward pass, `jvp` and per-sample gradients, and that it keeps samples apart.

    `input_shape` includes the batch. The input is standard normal, unless you pass an array instead.
    """
    if not isinstance(layer, Layer):
        raise TypeError(f"layer must be an instance of minidl.Layer, not {layer!r}")
    device, rng = get_backend(backend), np.random.default_rng(seed)
    is_shape = isinstance(input_shape, Sequence) and np.ndim(input_shape) == 1
    x = rng.standard_normal(tuple(input_shape)) if is_shape else to_host(device, input_shape).astype(float)
    if x.ndim < 2 or x.size == 0:
        raise ValueError(f"the input must be a batch, such as (samples, features), not shape {x.shape}")
    layer.output_shape(x.shape[1:])  # built-in layers refuse here what their kernels could not take

    # Initial weights are often all ones or all zeros, which would hide a missing factor.
    weights = {
        name: np.asarray(np.where(a, a, 0.1) * rng.uniform(0.7, 1.3, np.shape(a)))
        for name, a in layer.init(rng).items()
    }
    (stage,) = device.stages([(layer, weights)])
    shapes = {name: a.shape for name, a in weights.items()}
    x_name = "the input x" if "x" in weights else "x"

    def forward(arrays: Arrays) -> tuple[Array, Any]:
        w = _join(device, arrays, weights)
        y, cache = stage.forward(w, arrays[x_name])
        return y, (w, cache)

    def backward(dy: Array, saved: Any) -> Arrays:
        w, cache = saved
        dw = device.xp.full_like(w, np.nan)
        return {x_name: stage.backward(w, cache, dy, dw, first=False)} | split(dw, shapes)

    with reporting(_title(layer)) as report:
        verify(report, Function(forward, backward, device), {x_name: x} | weights, seed, tolerance)
        if report.ok:
            w = _join(device, {name: device.asarray(a) for name, a in weights.items()}, weights)
            record(
                report, layer_identities(device, layer, stage, w, shapes, device.asarray(x), rng), tolerance
            )
    return report


def check_loss(
    loss: Loss, z: Any, y: Any, *, backend: str = "numpy", seed: int = 0, tolerance: float = TOLERANCE
) -> CheckReport:
    """Check a loss's `gradients` and, if it has them, its `residuals`, at outputs z (N, K) and targets y."""
    device = get_backend(backend)
    xp, z = device.xp, to_host(device, z)
    if z.ndim != 2:
        raise ValueError(f"z must have shape (samples, outputs), not {z.shape}")
    targets = {"y": loss.targets(to_host(device, y), z.shape)}

    def losses(arrays: Arrays) -> tuple[Array, Arrays]:
        values = loss.losses(xp, arrays["z"], arrays["y"])
        require_shape(values, z.shape[:1], "the result of losses")
        return values, arrays

    def gradients(arrays: Arrays) -> tuple[Array, Arrays]:
        values = loss.gradients(xp, arrays["z"], arrays["y"])
        require_shape(values, z.shape, "the result of gradients")
        return values, arrays

    def first_derivative(dout: Array, arrays: Arrays) -> Arrays:
        return {"z": dout[:, None] * gradients(arrays)[0]}

    def curvature(dout: Array, arrays: Arrays) -> Arrays:
        S, _ = loss.residuals(xp, arrays["z"], arrays["y"])
        return {"z": xp.einsum("nri,nrj,nj->ni", S, S, dout)}

    with reporting(_title(loss)) as report:
        function = Function(losses, first_derivative, device, ("losses", "gradients"), targets, "gradient")
        verify(report, function, {"z": z}, seed, tolerance)
        if not report.ok:
            return report
        z_and_y = device.asarray(z, float), device.asarray(targets["y"])
        record(report, loss_identities(device, loss, *z_and_y), tolerance)
        if "Sᵀr" in report.errors:
            with reporting("") as second:
                function = Function(
                    gradients, curvature, device, ("gradients", "residuals"), targets, "gradient"
                )
                dout = np.random.default_rng(seed).standard_normal(z.shape)
                verify(second, function, {"z": z}, seed, tolerance, dout)
            report.errors["SᵀS"] = second.max_error
            report.faults += [
                f"residuals: SᵀS is not the derivative of gradients: {f}" for f in second.faults
            ]
    return report


def check_model(
    model: Sequential,
    loss: Loss,
    x: Any,
    y: Any,
    *,
    l2: float = 0.0,
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Check the gradient that training would use, in a float64 copy of the model on its own backend.

    The check takes hundreds of forward passes, so give it only a few samples.
    """
    model = model.to(dtype="float64")
    objective, device, weights = Objective(model, loss, x, y, l2), model.backend, model.state_dict()

    def forward(arrays: Arrays) -> tuple[Array, Array]:
        w = _join(device, arrays, weights)
        return objective.value(w), w

    def backward(_: Array, w: Array) -> Arrays:
        return model.unflatten(objective.value_and_grad(w)[1])

    with reporting(f"model of {model.params.size:,} parameters with {_title(loss)}") as report:
        verify(
            report,
            Function(forward, backward, device, form="gradient"),
            weights,
            seed,
            tolerance,
            dout=np.ones(()),
        )
        if report.ok:
            record(report, model_identities(objective, np.random.default_rng(seed)), tolerance)
    return report


def _join(backend: Backend, arrays: Arrays, weights: Arrays) -> Array:
    """The weights among `arrays` as one flat vector. They become views of it, so that mutation shows."""
    xp = backend.xp
    w = xp.concatenate([xp.empty(0), *(arrays[name].ravel() for name in weights)])
    arrays.update(split(w, {name: a.shape for name, a in weights.items()}))
    return w


def _title(thing: object) -> str:
    return type(thing).__name__ if type(thing).__repr__ is object.__repr__ else repr(thing)
