"""What a layer is: a function y(w, x) of a batch, with its derivatives.

    forward            y(w, x)
    backward           dx = (∂y/∂x)ᵀ dy,  dw = (∂y/∂w)ᵀ dy, summed over the batch
    jvp                dy = (∂y/∂x) dx + (∂y/∂w) dw
    per_sample_grads   dw before that sum
    hvp                the Hessian of ⟨dy, y⟩ in x and w, times a direction (vx, vw)

A layer holds no weights and no activations. It is given its weights `w` and the array module `xp`,
so the same code runs on every backend. It must be deterministic and treat each sample on its own.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minidl.curvature.jacobian import Block, Rows
from minidl.differences import derivative_along
from minidl.interfaces import Array, ArrayModule, Shape
from minidl.overrides import reset_outdated
from minidl.validation import require_whole

Weights: TypeAlias = dict[str, Array]

DERIVED_FROM = {
    "output_shape": ["forward"],
    "jvp": ["forward", "backward"],
    "hvp": ["forward", "backward", "input_grad", "weight_grads"],
    "input_grad": ["backward"],
    "weight_grads": ["backward"],
    "per_sample_grads": ["forward", "backward", "weight_grads"],
    "jacobian_block": ["forward", "backward", "weight_grads", "per_sample_grads"],
    "row_size": ["forward", "backward", "weight_grads", "per_sample_grads"],
}


class Layer:
    """Write `forward` and `backward`, and `init` if there are weights. The rest have slower defaults."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        reset_outdated(cls, Layer, "forward", DERIVED_FROM)

    def init(self, rng: np.random.Generator) -> Weights:
        """The initial weights by name, as NumPy arrays."""
        return {}

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Any]:
        """The output, and a cache of whatever `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} has no forward(xp, w, x)")

    def backward(self, xp: ArrayModule, w: Weights, cache: Any, dy: Array) -> tuple[Array, Weights]:
        """The gradients of ⟨dy, y⟩ in x and in each weight."""
        raise NotImplementedError(f"{type(self).__name__} has no backward(xp, w, cache, dy)")

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: Any, dw: Weights, dx: Array) -> Array:
        """How y moves as w and x move along dw and dx. By default, central differences in float64."""

        def output(x: Array, *weights: Array) -> list[Array]:
            return [self.forward(xp, dict(zip(w, weights)), x)[0]]

        (dy,) = derivative_along(xp, output, [x, *w.values()], [dx, *(dw[name] for name in w)])
        return dy.astype(x.dtype)

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, cache: Any, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        """How `backward`'s results move as w and x move along vw and vx, while dy stays fixed.

        A weight may be left out if its result is zero. By default, central differences in float64.
        """

        def gradients(x: Array, *weights: Array) -> list[Array]:
            moved = dict(zip(w, weights))
            dx, dw = self.backward(xp, moved, self.forward(xp, moved, x)[1], dy.astype("float64"))
            return [0 * x if dx is None else dx, *(dw[name] for name in w)]

        hx, *hw = derivative_along(xp, gradients, [x, *w.values()], [vx, *(vw[name] for name in w)])
        return hx, dict(zip(w, hw))

    def per_sample_grads(self, xp: ArrayModule, w: Weights, x: Array, cache: Any, dy: Array) -> Weights:
        """Each weight's gradient with a leading batch axis. By default, one backward pass per sample."""
        samples = [slice(n, n + 1) for n in range(len(x))] if w else []
        grads = [self.weight_grads(xp, w, self.forward(xp, w, x[n])[1], dy[n]) for n in samples]
        return {name: xp.stack([grad[name] for grad in grads]) for name in w}

    # What follows only saves work, and a user's layer need not know of it.

    def input_grad(self, xp: ArrayModule, w: Weights, cache: Any, dy: Array) -> Array:
        return self.backward(xp, w, cache, dy)[0]

    def weight_grads(self, xp: ArrayModule, w: Weights, cache: Any, dy: Array) -> Weights:
        return self.backward(xp, w, cache, dy)[1]

    def jacobian_block(self, xp: ArrayModule, w: Weights, x: Array, cache: Any, dys: list[Array]) -> Block:
        """This layer's columns of the Jacobian: the per-sample gradients for each dy, stacked."""
        J = xp.empty((len(dys), len(x), sum(a.size for a in w.values())), next(iter(w.values())).dtype)
        for rows, dy in zip(J, dys):
            grads = self.per_sample_grads(xp, w, x, cache, dy)
            xp.concatenate([grads[name].reshape(len(x), -1) for name in w], axis=1, out=rows)
        return Rows(J.reshape(-1, J.shape[2]))

    def output_shape(self, shape: Shape) -> Shape | None:
        """One sample's output shape, or None to have it found by trying the layer."""
        return None

    def check_input(self, x: Array) -> None:
        """Raise ValueError if this layer, as a model's first, cannot take the values in x."""

    def cache_size(self, shape: Shape) -> int:
        """How many numbers the cache holds for one sample of this shape, beyond its input and output."""
        return 0

    def row_size(self, w: Weights, shape: Shape) -> int:
        """How many numbers `jacobian_block` stores for one row."""
        return sum(a.size for a in w.values())


class PiecewiseLinear(Layer):
    """A layer whose second derivatives are zero, wherever they exist."""

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, cache: Any, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        return 0, {}


def require_layers(layers: Iterable[Layer], owner: str) -> tuple[Layer, ...]:
    if isinstance(layers, Layer):
        raise TypeError(f"{owner} takes a list of layers: write [{layers!r}]")
    layers = tuple(layers)
    if not layers:
        raise ValueError(f"{owner} needs at least one layer")
    for i, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            raise TypeError(f"layer {i} must be an instance of minidl.Layer, such as ReLU(), not {layer!r}")
    return layers


def require_sizes(layer: Layer, least: int = 1, **sizes: object) -> None:
    named = {f"{type(layer).__name__}: {name}": size for name, size in sizes.items()}
    require_whole(least, **{name: "None" if size is None else size for name, size in named.items()})


def uniform_init(rng: np.random.Generator, shape: Shape) -> Weights:
    """PyTorch's default: weights and biases uniform on ±1/√(inputs to one unit)."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    return {"weight": rng.uniform(-bound, bound, shape), "bias": rng.uniform(-bound, bound, shape[0])}


def with_weights(layers: Sequence[Layer], w: Weights) -> list[tuple[Layer, Weights]]:
    """Each layer with its own weights. The key "3.bias" in w is the key "bias" of layer 3."""
    pairs: list[tuple[Layer, Weights]] = [(layer, {}) for layer in layers]
    for key, a in w.items():
        i, name = key.split(".", 1)
        pairs[int(i)][1][name] = a
    return pairs
