"""Exact identities that tie the other derivatives to the gradient. They need no step size.

⟨u, Jv⟩ = ⟨Jᵀu, v⟩                     forward mode agrees with reverse mode
row n of the per-sample gradients      is the gradient of sample n alone
Sᵀr = ∇ℓ                               a loss's residuals give its gradient
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minidl.backends import Backend
from minidl.checks.comparison import norm
from minidl.checks.report import CheckReport
from minidl.curvature.jacobian import Jacobian
from minidl.interfaces import Array
from minidl.layers import Layer
from minidl.objective import Objective
from minidl.stages import Stage

FEW_SAMPLES = 3
"""Each sample's gradient takes as much memory as the weights, so only a few are compared."""


class Identity(NamedTuple):
    name: str
    error: float
    fault: str
    """What it means if the identity fails."""

    def record(self, report: CheckReport, tolerance: float) -> None:
        report.errors[self.name] = self.error
        if not self.error <= tolerance:
            report.faults.append(f"{self.fault} (relative error {self.error:.1e})")


def layer_identities(
    backend: Backend, layer: Layer, stage: Stage, w: Array, x: Array, rng: np.random.Generator
) -> Iterator[Identity]:
    def gradients(x: Array, dy: Array) -> tuple[Array, Array]:
        dw = backend.xp.empty_like(w)
        return stage.backward(w, stage.forward(w, x)[1], dy, dw, first=False), dw

    y, cache = stage.forward(w, x)
    error = _distance(backend, stage.infer(w, x[-1:]), y[-1:])
    yield Identity("samples", error, "it mixes samples (like batch norm): each must be treated on its own")
    if error > 1e-6:
        return

    u, v_x, v_w = (backend.asarray(rng.standard_normal(a.shape)) for a in (y, x, w))
    if _has_own_jvp(layer):
        dx, dw = gradients(x, u)
        yield _adjoint(backend, u * stage.jvp(w, cache, v_w, v_x), dx * v_x, dw * v_w)
    if w.size:
        x, u = x[:FEW_SAMPLES], u[:FEW_SAMPLES]
        _, blocks = stage.jacobian(w, stage.forward(w, x)[1], [u], first=True)
        rows = Jacobian(backend, blocks, len(x), w.dtype).dense()
        yield _per_sample(backend, rows, [gradients(x[n : n + 1], u[n : n + 1])[1] for n in range(len(x))])


def model_identities(objective: Objective, rng: np.random.Generator) -> Iterator[Identity]:
    objective = objective.batch(slice(FEW_SAMPLES))
    model, backend, x = objective.model, objective.backend, objective.x
    if all(map(_has_own_jvp, model.layers)):
        u, v = (backend.asarray(rng.standard_normal(a.shape)) for a in (model(x), model.params))
        yield _adjoint(backend, u * model.jvp(x, v), model.vjp(x, u) * v)
    alone = [objective.batch(slice(n, n + 1)).value_and_grad(model.params)[1] for n in range(len(x))]
    yield _per_sample(backend, objective.per_sample_grads(model.params), alone)


def residual_identity(backend: Backend, S: Array, r: Array, gradients: Array) -> Identity:
    error = _distance(backend, (S * r[:, :, None]).sum(axis=1), gradients)
    return Identity("Sᵀr", error, "residuals: Sᵀr is not the gradient")


def _has_own_jvp(layer: Layer) -> bool:
    """The default `jvp` is itself a finite difference, and no code of the user's."""
    return type(layer).jvp is not Layer.jvp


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
