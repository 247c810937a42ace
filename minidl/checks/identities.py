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
from minidl.interfaces import Array
from minidl.layers import Layer
from minidl.losses import Loss
from minidl.objective import Objective
from minidl.stages import Stage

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
    backend: Backend, layer: Layer, stage: Stage, w: Array, x: Array, rng: np.random.Generator
) -> Iterator[Identity]:
    def gradients(x: Array, dy: Array) -> tuple[Array, Array]:
        dw = backend.xp.empty_like(w)
        return stage.backward(w, stage.forward(w, x)[1], dy, dw, first=False), dw

    y, cache = stage.forward(w, x)
    if len(x) == 1:
        yield Identity("samples", None, "sums over the batch cannot be checked on one sample")
    else:
        alone = backend.xp.concatenate([stage.infer(w, x[:1]), stage.infer(w, x[-1:])])
        error = _distance(backend, alone, backend.xp.concatenate([y[:1], y[-1:]]))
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
    if _overrides(layer, "input_grad"):
        error = _distance(backend, stage.jacobian(w, cache, [u], first=False)[0][0], dx)
        yield Identity("input_grad", error, "input_grad disagrees with backward")
    if w.size and _overrides(layer, "weight_grads"):
        only_dw = backend.xp.empty_like(w)
        stage.backward(w, cache, u, only_dw, first=True)
        yield Identity(
            "weight_grads", _distance(backend, only_dw, dw), "weight_grads disagrees with backward"
        )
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
    for name, method in ("Sᵀr", loss.residuals), ("one-row Sᵀr", loss.one_residual):
        try:
            S, r = method(backend.xp, z, y)
            error = _distance(backend, (S * r[:, :, None]).sum(axis=1), loss.gradients(backend.xp, z, y))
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
