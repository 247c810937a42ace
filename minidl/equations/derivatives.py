"""A network's derivatives in its inputs x, carried forward beside its values.

Write aᵢ for ∂a/∂xᵢ and aᵢⱼ for ∂²a/∂xᵢ∂xⱼ. The inputs start with xᵢ = the i-th unit vector and xᵢⱼ = 0.
By the chain rule, each layer turns (a, aᵢ, aᵢⱼ) into (y, yᵢ, yᵢⱼ). These are stacked in one array of shape
(derivatives, N, features), and `orders` says which is which: () is the value, (i,) is aᵢ and (i, j) is aᵢⱼ.

This forward pass is itself a function of the weights, so it has a backward pass. Each rule below returns its
output and the function that runs it backwards, from dy to da. As always, dy is a gradient in y.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from minidl.backends import Backend
from minidl.equations.blocks import OuterSum
from minidl.interfaces import Array, ArrayModule
from minidl.layers import Dense, Layer, Rescale, Residual, Sigmoid, SiLU, Tanh, Weights
from minidl.layers.base import DERIVED_FROM

Order: TypeAlias = tuple[int, ...]
Backward: TypeAlias = Callable[[Array], tuple[Array, list[OuterSum]]]
"""From dy to da, and to a block of the Jacobian for each dense layer on the way."""
Carried: TypeAlias = tuple[Array, Backward]


class Carrier:
    """Carries the `wanted` derivatives through layers, along with the lower ones that they need."""

    def __init__(self, backend: Backend, wanted: Iterable[Order]) -> None:
        self.backend, wanted = backend, set(wanted)
        needed = {(), *wanted, *((i,) for order in wanted for i in order)}
        self.orders = sorted(needed, key=lambda order: (len(order), order))
        place = self.orders.index
        self.second = [(place(ij), place(ij[:1]), place(ij[1:])) for ij in self.orders if len(ij) == 2]
        """For each second derivative, the places of aᵢⱼ, aᵢ and aⱼ in the stack."""

    def forward(self, layers: Sequence[tuple[Layer, Weights]], x: Array) -> Carried:
        a = self.backend.xp.zeros((len(self.orders), *x.shape))
        a[0] = x
        for place, order in enumerate(self.orders):
            if len(order) == 1:
                a[place, :, order[0]] = 1
        return self.chain(layers, a)

    def chain(self, layers: Sequence[tuple[Layer, Weights]], a: Array) -> Carried:
        steps = []
        for layer, w in layers:
            a, step = next(rule for kind, rule in RULES.items() if isinstance(layer, kind))(self, layer, w, a)
            steps.append(step)

        def backward(dy: Array) -> tuple[Array, list[OuterSum]]:
            blocks: list[OuterSum] = []
            for step in reversed(steps):
                dy, blocks[:0] = step(dy)
            return dy, blocks

        return a, backward

    def dense(self, layer: Dense, w: Weights, a: Array) -> Carried:
        """The layer is linear, so it treats each derivative like the value, but for the bias.

        y = aWᵀ + b        yᵢ = aᵢWᵀ        yᵢⱼ = aᵢⱼWᵀ
        """
        y = times(a, w["weight"].T)
        y[0] += w["bias"]
        return y, lambda dy: (times(dy, w["weight"]), [OuterSum(dy, a)])

    def activation(self, layer: Layer, w: Weights, a: Array, function: Callable[..., Any]) -> Carried:
        """With s0 = σ(a), and s1, s2 and s3 for the first three derivatives of σ:

            y = s0        yᵢ = s1·aᵢ        yᵢⱼ = s1·aᵢⱼ + s2·aᵢ·aⱼ

        Backwards, each entry of the stack gets a term from every formula in which it appears:

            daᵢⱼ = s1·dyᵢⱼ
            daᵢ  = s1·dyᵢ + s2·dyᵢⱼ·aⱼ, and likewise for j
            da   = s1·dy + s2·(Σ dyᵢ·aᵢ + Σ dyᵢⱼ·aᵢⱼ) + s3·Σ dyᵢⱼ·aᵢ·aⱼ
        """
        s0, s1, s2, s3 = function(self.backend.xp, a[0])
        y = s1 * a
        y[0] = s0
        for ij, i, j in self.second:
            y[ij] += s2 * a[i] * a[j]

        def backward(dy: Array) -> tuple[Array, list[OuterSum]]:
            da = s1 * dy
            da[0] += s2 * self.backend.xp.einsum("c...,c...->...", dy[1:], a[1:])
            for ij, i, j in self.second:
                s2_dy = s2 * dy[ij]
                da[i] += s2_dy * a[j]
                da[j] += s2_dy * a[i]
                da[0] += s3 * dy[ij] * a[i] * a[j]
            return da, []

        return y, backward

    def rescale(self, layer: Rescale, w: Weights, a: Array) -> Carried:
        """y = scale·(a − centre) + shift        yᵢ = scale·aᵢ        yᵢⱼ = scale·aᵢⱼ"""
        value, scale = layer.forward(self.backend.xp, w, a[0])
        y = scale * a
        y[0] = value
        return y, lambda dy: (scale * dy, [])

    def residual(self, layer: Residual, w: Weights, a: Array) -> Carried:
        """y = a + f(a)        yᵢ = aᵢ + fᵢ        yᵢⱼ = aᵢⱼ + fᵢⱼ"""
        f, inner = self.chain(layer.children(w), a)

        def backward(dy: Array) -> tuple[Array, list[OuterSum]]:
            da, blocks = inner(dy)
            return dy + da, blocks

        return a + f, backward


def times(stack: Array, W: Array) -> Array:
    """stack @ W, as one large product."""
    return (stack.reshape(-1, len(W)) @ W).reshape(*stack.shape[:2], -1)


def tanh(xp: ArrayModule, a: Array) -> tuple[Array, ...]:
    """t = tanh a        t′ = 1 − t²        t″ = −2t·t′        t‴ = (6t² − 2)·t′ = (4 − 6t′)·t′"""
    t = xp.tanh(a)
    t1 = 1 - t * t
    return t, t1, -2 * t * t1, (4 - 6 * t1) * t1


def sigmoid(xp: ArrayModule, a: Array) -> tuple[Array, ...]:
    """σ(a) = (1 + tanh(a/2))/2, so each derivative brings one more factor ½."""
    t, t1, t2, t3 = tanh(xp, a / 2)
    return (1 + t) / 2, t1 / 4, t2 / 8, t3 / 16


def silu(xp: ArrayModule, a: Array) -> tuple[Array, ...]:
    """The k-th derivative of a·σ is a·σ⁽ᵏ⁾ + k·σ⁽ᵏ⁻¹⁾."""
    s0, s1, s2, s3 = sigmoid(xp, a)
    return a * s0, a * s1 + s0, a * s2 + 2 * s1, a * s3 + 3 * s2


RULES: dict[type[Layer], Callable[..., Carried]] = {
    Dense: Carrier.dense,
    Tanh: partial(Carrier.activation, function=tanh),
    Sigmoid: partial(Carrier.activation, function=sigmoid),
    SiLU: partial(Carrier.activation, function=silu),
    Rescale: Carrier.rescale,
    Residual: Carrier.residual,
}


def require_rules(layers: Sequence[tuple[Layer, Weights]], prefix: str = "") -> None:
    """Refuse any layer that the rules do not describe. A subclass may change only the initial weights."""
    for i, (layer, w) in enumerate(layers):
        name = f"layer {prefix}{i} ({type(layer).__name__})"
        kind = next((kind for kind in RULES if isinstance(layer, kind)), None)
        if kind is None:
            known = ", ".join(kind.__name__ for kind in RULES)
            raise ValueError(f"{name} has no second derivative in its inputs here: use only {known}")
        for method in ("forward", "backward", "parts", "children", *DERIVED_FROM):
            if getattr(getattr(layer, method, None), "__func__", None) is not getattr(kind, method, None):
                raise ValueError(f"{name} rewrites {kind.__name__}, so its derivatives in x are unknown")
        if isinstance(layer, Residual):
            require_rules(layer.children(w), f"{prefix}{i}.")
        elif list(w) != (["weight", "bias"] if kind is Dense else []):
            raise ValueError(f"{name} has other weights than a {kind.__name__}: {', '.join(w)}")


def input_derivatives(backend: Backend, layers: Sequence[tuple[Layer, Weights]], x: Array) -> list[Array]:
    """u, du and d2u, with the shapes (N, K), (N, K, d) and (N, K, d, d)."""
    xp, inputs = backend.xp, range(x.shape[1])
    carrier = Carrier(backend, [(i, j) for i in inputs for j in inputs if i <= j])
    u = dict(zip(carrier.orders, carrier.forward(layers, x)[0]))
    du = xp.stack([u[i,] for i in inputs], axis=2)
    d2u = xp.stack([xp.stack([u[min(i, j), max(i, j)] for j in inputs], axis=2) for i in inputs], axis=2)
    return [u[()], du, d2u]
