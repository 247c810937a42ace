"""Identities that tie the other derivatives to the gradient, once differences have confirmed it.

⟨u, Jv⟩ = ⟨Jᵀu, v⟩                     forward mode agrees with reverse mode
row n of the per-sample gradients      is the gradient of sample n alone
Sᵀr = ∇ℓ                               a loss's residuals give its gradient
Hv and SᵀSv                            are the derivative of the gradient along v
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from minidl.backends import Backend
from minidl.checks.calls import Arrays, CheckFailure, Differentiable
from minidl.checks.comparison import entry_sizes, norm, random_like
from minidl.checks.neighborhood import Neighborhood
from minidl.checks.one_layer import OneLayer, join
from minidl.checks.report import CheckReport
from minidl.checks.slopes import EPS
from minidl.checks.verify import Search
from minidl.curvature.jacobian import Jacobian
from minidl.equations.objective import Equations
from minidl.interfaces import Array
from minidl.layers import Layer
from minidl.layers.composite import nested
from minidl.losses import Loss
from minidl.objective import Objective

FEW_SAMPLES = 3
"""Each sample's gradient takes as much memory as the weights, so only a few are compared."""
DEFAULT = "it uses the default, which is itself a finite difference"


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


def layer_identities(one: OneLayer, rng: np.random.Generator, tolerance: float) -> Iterator[Identity]:
    backend, layer, stage, x = one.backend, one.layer, one.stage, one.x
    arrays = {name: backend.asarray(a) for name, a in one.point.items()}
    y, (w, cache) = one.forward(arrays)
    if len(x) == 1:
        yield Identity("samples", None, "sums over the batch cannot be checked on one sample")
    else:
        error = max(_distance(backend, stage.infer(w, x[n]), y[n]) for n in (slice(1), slice(-1, None)))
        yield Identity("samples", error, "it mixes samples (like batch norm): each must be treated alone")
        if error > 1e-6:
            yield Identity("jvp, hvp and per-sample gradients", None, "they need samples that stay apart")
            return

    u = backend.asarray(rng.standard_normal(y.shape))
    gradients = one.backward(u, (w, cache))
    yield from _own_backward(one, arrays, u, gradients)
    if _all_have([layer], "jvp"):
        v = {name: backend.asarray(rng.standard_normal(a.shape)) for name, a in arrays.items()}
        Jv = stage.jvp(w, cache, join(backend, v, one.shapes), v.get(one.x_name))
        yield _adjoint(backend, u * Jv, *(gradients[name] * v[name] for name in v))
    else:
        yield Identity("jvp", None, DEFAULT)
    if w.size:
        few, u_few = x[:FEW_SAMPLES], u[:FEW_SAMPLES]
        _, blocks = stage.jacobian(w, stage.forward(w, few)[1], [u_few], first=True)
        alone = [one.backward(u[n : n + 1], (w, stage.forward(w, x[n : n + 1])[1])) for n in range(len(few))]
        rows = Jacobian(backend, blocks, len(few), w.dtype).dense()
        yield _per_sample(backend, rows, [join(backend, each, one.shapes) for each in alone])
    if _all_have([layer], "hvp") and _all_have(list(nested([layer]))[1:], "jvp"):
        gradient, product = partial(one.gradients, u), partial(one.hvp, u)
        yield _second_derivative("hvp", backend, gradient, product, arrays, rng, tolerance)
    else:
        yield Identity("hvp", None, DEFAULT)


def model_identities(
    objective: Objective | Equations, rng: np.random.Generator, tolerance: float
) -> Iterator[Identity]:
    model, backend = objective.model, objective.backend
    has_jvp = _all_have(model.layers, "jvp")
    if isinstance(objective, Equations):
        objective = objective.batch(np.unique(objective.owner, return_index=True)[1])  # a point of each part
        J, rows = (G := objective.gauss_newton(model.params)).J, G.rows
        u, v = (backend.asarray(rng.standard_normal(size)) for size in (rows, model.params.size))
        yield _adjoint(backend, u * J.times(v), J.transpose_times(u) * v)
    else:
        objective = objective.batch(slice(FEW_SAMPLES))
        x = objective.x
        u, v = (backend.asarray(rng.standard_normal(a.shape)) for a in (model(x), model.params))
        if has_jvp:
            yield _adjoint(backend, u * model.jvp(x, v), model.vjp(x, u) * v)
        else:
            yield Identity("jvp", None, DEFAULT)
    alone = [objective.batch(slice(n, n + 1)).value_and_grad(model.params)[1] for n in range(len(objective))]
    yield _per_sample(backend, objective.per_sample_grads(model.params), alone)

    def gradient(w: Arrays) -> Arrays:
        return model.unflatten(objective.value_and_grad(join(backend, w, model.shapes))[1])

    def product(w: Arrays, v: Arrays) -> Arrays:
        return model.unflatten(objective.hvp(join(backend, w, model.shapes), join(backend, v, model.shapes)))

    layers_have_hvp = has_jvp and _all_have(model.layers, "hvp")
    if isinstance(objective, Equations) or (layers_have_hvp and _has(objective.loss, "hvp")):
        weights = model.unflatten(model.params)
        yield _second_derivative("hvp", backend, gradient, product, weights, rng, tolerance)
    else:
        yield Identity("hvp", None, DEFAULT)


def loss_identities(
    backend: Backend, loss: Loss, z: Array, y: Array, rng: np.random.Generator, tolerance: float
) -> Iterator[Identity]:
    xp = backend.xp

    def gradient(at: Arrays) -> Arrays:
        return {"z": loss.gradients(xp, at["z"].copy(), y.copy())}

    def hvp(at: Arrays, v: Arrays) -> Arrays:
        return {"z": loss.hvp(xp, at["z"].copy(), y.copy(), v["z"].copy())}

    def gauss_newton(at: Arrays, v: Arrays) -> Arrays:
        S, _ = loss.residuals(xp, at["z"].copy(), y.copy())
        return {"z": xp.einsum("nri,nrj,nj->ni", S, S, v["z"])}

    if _has(loss, "hvp"):
        yield _second_derivative("hvp", backend, gradient, hvp, {"z": z}, rng, tolerance)
    else:
        yield Identity("hvp", None, DEFAULT)
    for name, method in ("Sᵀr", loss.residuals), ("one-row Sᵀr", loss.one_residual):
        try:
            S, r = method(xp, z.copy(), y.copy())
            error = _distance(backend, (S * r[:, :, None]).sum(axis=1), gradient({"z": z})["z"])
        except (ValueError, IndexError) as raised:
            if "Gauss-Newton methods need" not in str(raised):  # as a loss with no curvature says
                raise CheckFailure(f"{method.__name__} gave no usable S and r: {raised}") from raised
            yield Identity("residuals", None, str(raised))
            return
        yield Identity(name, error, f"{method.__name__}: Sᵀr is not the gradient")
    yield _second_derivative("SᵀS", backend, gradient, gauss_newton, {"z": z}, rng, tolerance)


def _own_backward(one: OneLayer, arrays: Arrays, dy: Array, gradients: Arrays) -> Iterator[Identity]:
    """Look at what the layer's `backward` returns, since a network does not use all of it."""
    xp, layer, weights = one.backend.xp, one.layer, {name: arrays[name] for name in one.shapes}
    if _has(layer, "backward"):
        dx, dw = layer.backward(xp, weights, layer.forward(xp, weights, one.x.copy())[1], dy.copy())
        if unknown := [name for name in dw or () if name not in weights]:
            raise CheckFailure(
                f"backward returned a gradient for {unknown[0]!r}, but init gives no such weight"
            )
        if _has(layer, "input_grad") or _has(layer, "weight_grads"):  # then a network uses these in its place
            own = {one.x_name: dx} | dw
            error = max(_distance(one.backend, g, own.get(name)) for name, g in gradients.items())
            yield Identity("backward", error, "backward disagrees with input_grad and weight_grads")


def _has(part: Layer | Loss, method: str) -> bool:
    """Does the layer or loss replace the default method with its own?"""
    return getattr(type(part), method) is not getattr(Layer if isinstance(part, Layer) else Loss, method)


def _all_have(layers: Sequence[Layer], method: str) -> bool:
    """Do these layers, and all those nested in them, have this method of their own?"""
    return all(_has(layer, method) for layer in nested(layers))


def _second_derivative(
    name: str,
    backend: Backend,
    gradient: Callable[[Arrays], Arrays],
    product: Callable[[Arrays, Arrays], Arrays],
    x: Arrays,
    rng: np.random.Generator,
    tolerance: float,
) -> Identity:
    """Is `product(x, u)` the Hessian times u? H is symmetric, so for random u and v

        ⟨Hu, v⟩ = d/dt ⟨u, g(x + (t − 1)v)⟩   at t = 1

    Each array of x gets its own t. One product then checks them all, and a failure names the array.
    The t start from 1, not 0, so that their steps have a scale.
    """
    finite = {key: np.nan_to_num(backend.to_host(a), posinf=0, neginf=0) for key, a in x.items()}
    v = {key: backend.asarray(random_like(entry_sizes(a), rng)) for key, a in finite.items()}

    def forward(t: Arrays) -> tuple[Arrays, Arrays]:
        moved = {key: x[key] + (t[key] - 1) * v[key] for key in x}
        return gradient(moved), moved

    def backward(u: Arrays, moved: Arrays) -> Arrays:
        return {key: (Hu * v[key]).sum() for key, Hu in product(moved, u).items()}

    function = Differentiable(forward, backward, backend, ("the gradient", "the Hessian product"))
    here = Neighborhood(function, {key: np.ones(()) for key in x}, None, rng)
    errors = {
        key: np.inf if found.entries("kink") else max(each.error for each in found.comparisons)
        for key, found in Search(tolerance, EPS).off_kinks(here, list(x), []).items()
    }
    wrong = ", ".join(key for key, error in errors.items() if error > tolerance)
    return Identity(name, max(errors.values()), f"{name} is not the derivative of the gradient in {wrong}")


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
