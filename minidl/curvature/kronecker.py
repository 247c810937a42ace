"""The Kronecker factors of each linear layer's block of the Gauss-Newton matrix.

A dense layer or a convolution maps each of a sample's T inputs aₜ (tokens, or windows) to an output. A row
of its Jacobian is Σₜ δₜ aₜᵀ, where a ends in a 1 for the bias. Leaving out the products of different t, and
taking a and δ to be independent, the block is Δ ⊗ A with

    A = the mean of a aᵀ over samples and t        Δ = the mean over samples of Σₜ δₜ δₜᵀ

A sample has one δ for each of its residuals. Their sum with random signs has the same δδᵀ on average, and
takes one backward pass.
"""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from minidl.backends import Backend
from minidl.interfaces import Array
from minidl.layers import Conv2d, Dense, Layer, Residual, SelfAttention, Weights
from minidl.layers.composite import own
from minidl.model import Sequential
from minidl.samples import Samples
from minidl.stages import Chain, Skip, Stage

SAMPLES = 64
"""The factors are measured on at most this many samples of a batch."""


@dataclass
class Tap:
    """A linear layer's stage, which keeps the x and the dy that pass through it."""

    layer: Dense | Conv2d
    stage: Stage
    x: Array = None
    dy: Array = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stage, name)

    def forward(self, w: Array, x: Array) -> tuple[Array, Any]:
        self.x = x.astype(w.dtype, copy=False)
        return self.stage.forward(w, x)

    def backward(self, w: Array, cache: Any, dy: Array, dw: Array, first: bool) -> Array:
        self.dy = dy
        return self.stage.backward(w, cache, dy, dw, first)

    def factors(self, backend: Backend, largest: int) -> list[Array]:
        """Δ and A; only the diagonal of one that has more than `largest` rows."""
        xp, x, dy = backend.xp, self.x, self.dy
        self.x = self.dy = None
        if isinstance(self.layer, Conv2d):
            a, delta = self.layer.unfold(xp, x), xp.moveaxis(dy, 1, 0).reshape(dy.shape[1], -1)
        else:
            a, delta = x.reshape(-1, x.shape[-1]).T, dy.reshape(-1, dy.shape[-1]).T
        a = xp.concatenate([a, xp.ones_like(a[:1])])
        squares = [backend.matmul(m, m.T) if len(m) <= largest else (m * m).sum(axis=1) for m in (delta, a)]
        return [squares[0] / len(x), squares[1] / a.shape[1]]


def tapped(
    backend: Backend, parts: dict[str, Layer], weights: Weights, taps: dict[str, Tap], at: str
) -> list[Any]:
    """One stage for each of these layers. Those of the linear layers also go into `taps`, by weight name."""
    stages: list[Any] = []
    for prefix, layer in parts.items():
        if type(layer) is Residual or type(layer) is SelfAttention:
            inner = tapped(backend, layer.parts(), own(prefix, weights), taps, at + prefix)
            stages.append(Skip(inner) if type(layer) is Residual else Chain(inner))
            continue
        stages.append(Chain(backend.stages([(layer, own(prefix, weights))])))
        if type(layer) is Dense or type(layer) is Conv2d:
            stages[-1] = taps[f"{at}{prefix}weight"] = Tap(layer, stages[-1])
    return stages


CHAINS: WeakKeyDictionary[Sequential, tuple[Chain, dict[str, Tap]]] = WeakKeyDictionary()


def kronecker_factors(
    samples: Samples, w: Array, seed: int, largest: int
) -> tuple[dict[str, list[Array]], Array]:
    """[Δ, A] under the name of each linear layer's weight; and G's diagonal, averaged over each array."""
    model, backend, rng = samples.model, samples.backend, np.random.default_rng(seed)
    if model not in CHAINS:
        parts, taps = {f"{i}.": layer for i, layer in enumerate(model.layers)}, dict[str, Tap]()
        CHAINS[model] = Chain(tapped(backend, parts, model.unflatten(w), taps, "")), taps
    chain, taps = CHAINS[model]

    batch = samples.batch(backend.asarray(rng.permutation(len(samples))[:SAMPLES]))
    z, caches = chain.forward(w, batch.x)
    S, r = batch.criterion.residuals(z, batch.y, one_row=False)
    signs, row = backend.asarray(rng.choice([-1, 1], r.shape), w.dtype), backend.xp.empty_like(w)
    chain.backward(w, caches, S.transpose_times(signs), row, first=True)

    diagonal = row * row / len(batch)
    for view in model.unflatten(diagonal).values():
        view[...] = view.mean()
    return {name: tap.factors(backend, largest) for name, tap in taps.items()}, diagonal + samples.l2
