"""Exact identities that tie the other derivatives to the gradient. They need no step size.

⟨u, Jv⟩ = ⟨Jᵀu, v⟩                     forward mode agrees with reverse mode
row n of the per-sample gradients      is the gradient of sample n alone
Sᵀr = ∇ℓ                               a loss's residuals give its gradient
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from minidl.backends import Backend
from minidl.checks.calls import CheckFailure
from minidl.checks.comparison import norm
from minidl.checks.report import CheckReport
from minidl.curvature.jacobian import Jacobian
from minidl.interfaces import Array, Shape
from minidl.layers import Layer
from minidl.losses import Loss
from minidl.objective import Objective
from minidl.stages import Stage, split

FEW_SAMPLES = 3
"""Each sample's gradient takes as much memory as the weights, so only a few are compared."""


class Identity(NamedTuple):
    name: str
    error: float | None
    """None if the identity was skipped."""
    meaning: str
    """What a large error means, or why the identity was skipped."""


def record(report: CheckReport, identities: Iterable[Identity], tolerance: float) -> None:
    for name, error, meaning in identities:
        if error is None:
            report.skipped[name] = meaning
            continue
        while name in report.errors:  # a weight has this name
            name += " identity"
        report.errors[name] = np.inf if np.isnan(error) else error
        if not error <= tolerance:
            report.faults.append(f"{meaning} (relative error {error:.1e})")


def layer_identities(
    backend: Backend,
    layer: Layer,
    stage: Stage,
    w: Array,
    shapes: dict[str, Shape],
    x: Array,
    rng: np.random.Generator,
) -> Iterator[Identity]:
    xp = backend.xp

    def gradients(x: Array, dy: Array) -> tuple[Array, Array]:
        dw = xp.empty_like(w)
        return stage.backward(w, stage.forward(w, x)[1], dy, dw, first=False), dw

    y, cache = stage.forward(w, x)
    if len(x) == 1:
        yield Identity("samples", None, "sums over the batch cannot be checked on one sample")
    else:
        alone = xp.concatenate([stage.infer(w, x[:1]), stage.infer(w, x[-1:])])
        error = _distance(backend, alone, xp.concatenate([y[:1], y[-1:]]))
        yield Identity(
            "samples", error, "it mixes samples (like batch norm): each must be treated on its own"
        )
        if error > 1e-6:
            yield Identity("jvp and per-sample gradients", None, "they need samples that stay apart")
            return

    u, v_x, v_w = (backend.asarray(rng.standard_normal(a.shape)) for a in (y, x, w))
    dx, dw = gradients(x, u)
    if _overrides(layer, "jvp"):
        yield _adjoint(backend, u * stage.jvp(w, cache, v_w, v_x), dx * v_x, dw * v_w)
    else:
        yield Identity("jvp", None, "the layer has none of its own")
    if _overrides(layer, "backward"):
        weights = split(w, shapes)
        own_dx, own_dw = layer.backward(xp, weights, layer.forward(xp, weights, x.copy())[1], u.copy())
        if unknown := [name for name in own_dw or () if name not in shapes]:
            raise CheckFailure(
                f"backward returned a gradient for {unknown[0]!r}, but init gives no such weight"
            )
        if _overrides(layer, "input_grad") or _overrides(layer, "weight_grads"):  # then training uses these
            pairs = [(dx, own_dx), *((a, own_dw[name]) for name, a in split(dw, shapes).items())]
            error = max(_distance(backend, *pair) for pair in pairs)
            yield Identity("backward", error, "backward disagrees with input_grad and weight_grads")
    if w.size:
        x, u = x[:FEW_SAMPLES], u[:FEW_SAMPLES]
        _, blocks = stage.jacobian(w, stage.forward(w, x)[1], [u], first=True)
        rows = Jacobian(backend, blocks, len(x), w.dtype).dense()
        yield _per_sample(backend, rows, [gradients(x[n : n + 1], u[n : n + 1])[1] for n in range(len(x))])


def model_identities(objective: Objective, rng: np.random.Generator) -> Iterator[Identity]:
    objective = objective.batch(slice(FEW_SAMPLES))
    model, backend, x = objective.model, objective.backend, objective.x
    u, v = (backend.asarray(rng.standard_normal(a.shape)) for a in (model(x), model.params))
    if all(_overrides(layer, "jvp") for layer in model.layers):
        yield _adjoint(backend, u * model.jvp(x, v), model.vjp(x, u) * v)
    else:
        yield Identity("jvp", None, "a layer has none of its own")
    alone = [objective.batch(slice(n, n + 1)).value_and_grad(model.params)[1] for n in range(len(x))]
    yield _per_sample(backend, objective.per_sample_grads(model.params), alone)


def loss_identities(backend: Backend, loss: Loss, z: Array, y: Array) -> Iterator[Identity]:
    gradients = loss.gradients(backend.xp, z.copy(), y.copy())
    for name, method in ("Sᵀr", loss.residuals), ("one-row Sᵀr", loss.one_residual):
        try:
            S, r = method(backend.xp, z.copy(), y.copy())
            error = _distance(backend, (S * r[:, :, None]).sum(axis=1), gradients)
        except (ValueError, IndexError) as raised:
            if "Gauss-Newton methods need" not in str(raised):  # as a loss with no curvature says
                raise CheckFailure(f"{method.__name__} gave no usable S and r: {raised}") from raised
            yield Identity("residuals", None, str(raised))
            return
        yield Identity(name, error, f"{method.__name__}: Sᵀr is not the gradient")


def _overrides(layer: Layer, method: str) -> bool:
    """The defaults are made from forward and backward, so they hold none of the layer's own code."""
    return getattr(type(layer), method) is not getattr(Layer, method)


def _adjoint(backend: Backend, forward_terms: Array, *reverse_terms: Array) -> Identity:
    """The terms of ⟨u, Jv⟩ and of ⟨Jᵀu, v⟩ must have equal sums."""
    terms = np.concatenate([backend.to_host(a).ravel() for a in (-forward_terms, *reverse_terms)])
    error = abs(float(terms.sum())) / (norm(terms) or 1.0)
    return Identity("jvp", error, "jvp disagrees with backward: ⟨u, Jv⟩ ≠ ⟨Jᵀu, v⟩")


def _per_sample(backend: Backend, rows: Array, alone: list[Array]) -> Identity:
    error = _distance(backend, rows, backend.xp.stack(alone))
    return Identity("per-sample", error, "per_sample_grads disagrees with backward on single samples")


def _distance(backend: Backend, a: Array, b: Array) -> float:
    a, b = backend.to_host(a), backend.to_host(b)
    return norm(a - b) / (max(norm(a), norm(b)) or 1.0) if a.shape == b.shape else np.inf
