"""Images cut into patches, which fill the lanes where the samples are too few or too uneven in number.

The first layers of a stage run on a batch of patches, as if each were a sample. Only a convolution looks
beyond its patch, and finds its neighbours in nearby lanes (see `images`). Then the patches are joined again.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache
from itertools import accumulate, product, takewhile
from operator import mul
from typing import Any

import numpy as np

from minidl.backends.numba import recycling
from minidl.backends.numba.code import LINE
from minidl.backends.numba.fused import FusedStage, as_planned
from minidl.backends.numba.images import Image, PatchConv2d
from minidl.backends.numba.layers.winograd import cheapest
from minidl.curvature.jacobian import Block
from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers import AvgPool2d, Conv2d, Layer, MaxPool2d, ReLU, Sigmoid, SiLU, Tanh, Weights
from minidl.layers.base import PiecewiseLinear
from minidl.stages import Chain, LayerStage, Stage

OVERHEAD = 300_000
"""The cycles that a second stage adds to a step, roughly."""
WORTHWHILE = 0.9
"""Patches must promise to cut the time to this fraction."""


@dataclass(frozen=True)
class Cut(PiecewiseLinear):
    """From images to their patches or, to `join` them, back. Each is the transpose of the other."""

    image: Image
    join: bool

    def stage(self) -> Stage:
        stage = LayerStage(np, self, {})
        stage.layer = self  # without the copies that guard against a user's layer
        return stage

    def move(self, x: Array, join: bool) -> Array:
        (h, w), grid, C = self.image.patch, self.image.grid, x.shape[1]
        count = math.prod(grid)
        shape = (len(x) // count, C, *self.image.size) if join else (len(x) * count, C, h, w)
        out = recycling.empty(shape, x.dtype)
        if self.image.has_margin and not join:
            out[...] = 0
        whole, patches = (out, x) if join else (as_planned(x, (len(x), C, *self.image.size), x.dtype), out)
        for n, (row, column) in enumerate(np.ndindex(grid)):
            part = whole[:, :, row * h : (row + 1) * h, column * w : (column + 1) * w]
            patch = patches[n::count, :, : part.shape[2], : part.shape[3]]
            np.copyto(*((part, patch) if join else (patch, part)))
        return out

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, None]:
        return self.move(x, self.join), None

    def backward(self, xp: ArrayModule, w: Weights, cache: None, dy: Array) -> tuple[Array, Weights]:
        return self.move(dy, not self.join), {}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: None, dw: Weights, dx: Array) -> Array:
        return self.move(dx, self.join)


def stride(layer: Any) -> int:
    """How many pixels of the input make one of the output, each way; 0 if it cannot work on patches."""
    if type(layer) is Conv2d:
        return int(layer.stride)
    if type(layer) in (MaxPool2d, AvgPool2d) and layer.step == layer.kernel_size:
        return int(layer.step)
    return int(type(layer) in (ReLU, Tanh, Sigmoid, SiLU))


def all_shapes(layers: Sequence[Any], shape: Shape) -> list[Shape]:
    return list(accumulate(layers, lambda shape, layer: layer.output_shape(shape), initial=shape))


def images(layers: Sequence[Layer], shapes: Sequence[Shape], grid: Shape) -> list[Image]:
    """Before and after each layer. The patches are the smallest that hold the images and suit all strides."""
    scales = list(accumulate(map(stride, reversed(layers)), mul, initial=1))[::-1]
    last = [
        max(-(-s[1 + axis] // (n * scale)) for s, scale in zip(shapes, scales)) for axis, n in enumerate(grid)
    ]
    return [Image(s[1:], (last[0] * scale, last[1] * scale), grid) for s, scale in zip(shapes, scales)]


def on_patches(layers: Sequence[Layer], found: Sequence[Image]) -> list[Layer]:
    return [
        PatchConv2d(*astuple(layer), image=before, out_image=after) if type(layer) is Conv2d else layer
        for layer, before, after in zip(layers, found, found[1:])
    ]


def cycles(layers: Sequence[Any], shape: Shape, samples: int, L: int) -> float:
    """A guess at the time of a step. It counts on two threads, since results must not depend on how many."""
    total, tiles = 0.0, -(-samples // L)
    for layer in layers:
        work, m = cheapest(layer, shape, L) if isinstance(layer, Conv2d) else (0, 0)
        # Threads that share a tile both transform its squares. With many tiles, one waits for the last.
        uneven = 1 if tiles > 5 else 0.5 if m else 0.1
        total += (work + 10 * math.prod(shape)) * (tiles + tiles % 2 * uneven)
        shape = layer.output_shape(shape)
    return total


def best_cut(layers: Sequence[Layer], shape: Shape, N: int, L: int) -> list[Image]:
    """The `images` of the layers that should run on patches, if any."""
    if len(shape) != 3 or N % (2 * L) == 0:
        return []
    layers = list(takewhile(stride, layers))
    shapes = all_shapes(layers, shape)
    best, least = [], WORTHWHILE * cycles(layers, shape, N, L)
    grids = [grid for grid in product([1, 2, 4], repeat=2) if 1 < math.prod(grid) <= L]
    for count, grid in product(range(1, len(layers) + 1), grids):
        found = images(layers[:count], shapes, grid)
        time = cycles(on_patches(layers, found), (shape[0], *found[0].patch), N * math.prod(grid), L)
        time += cycles(layers[count:], shapes[count], N, L)
        time += OVERHEAD + N * (6 * math.prod(shape) + 12 * math.prod(shapes[count]))
        if time < least:
            best, least = found, time
    return best


class PatchingStage:
    """A fused stage that cuts each batch into patches, where that pays. Each cache starts with its stage."""

    def __init__(self, layers: Sequence[Layer], sizes: Sequence[int]) -> None:
        self.layers, self.sizes, self.size = layers, sizes, sum(sizes)
        self.whole = FusedStage(layers, self.size)

    @lru_cache(32)  # noqa: B019  (as for `FusedStage.plan`)
    def stage(self, batch_shape: Shape, itemsize: int) -> Stage:
        if not (found := best_cut(self.layers, batch_shape[1:], batch_shape[0], LINE // itemsize)):
            return self.whole
        count = len(found) - 1
        patches = FusedStage(on_patches(self.layers, found), sum(self.sizes[:count]))
        rest = [FusedStage(self.layers[count:], sum(self.sizes[count:]))] if self.layers[count:] else []
        return Chain([Cut(found[0], join=False).stage(), patches, Cut(found[-1], join=True).stage(), *rest])

    def infer(self, w: Array, x: Array) -> Array:
        single = len(x) <= 2 and self.whole.plan(x.shape, w.itemsize).single
        return (self.whole if single else self.stage(x.shape, w.itemsize)).infer(w, x)

    def forward(self, w: Array, x: Array) -> tuple[Array, Any]:
        stage = self.stage(x.shape, w.itemsize)
        y, cache = stage.forward(w, x)
        return y, (stage, cache, x)

    def backward(self, w: Array, cache: Any, dy: Array, dw: Array, first: bool) -> Array:
        return cache[0].backward(w, cache[1], dy, dw, first)

    def jvp(self, w: Array, cache: Any, dw: Array, dx: Array | None) -> Array:
        return cache[0].jvp(w, cache[1], dw, dx)

    def jacobian(
        self, w: Array, cache: Any, dys: list[Array], first: bool
    ) -> tuple[list[Array], list[Block]]:
        """On whole images, since patches would give a row for each patch."""
        stage, kept, x = cache
        return self.whole.jacobian(
            w, kept if stage is self.whole else self.whole.forward(w, x)[1], dys, first
        )

    def hvp_setup(self, w: Array, cache: Any, dy: Array, first: bool) -> tuple[Array, Any]:
        dx, kept = cache[0].hvp_setup(w, cache[1], dy, first)
        return dx, (cache[0], kept)

    def hvp_forward(self, w: Array, kept: Any, v: Array, Rx: Array | None) -> tuple[Array, Any]:
        return kept[0].hvp_forward(w, kept[1], v, Rx)  # type: ignore[no-any-return]

    def hvp_backward(
        self, w: Array, kept: Any, v: Array, tangents: Any, Rdy: Array, Hv: Array, first: bool
    ) -> Array:
        return kept[0].hvp_backward(w, kept[1], v, tangents, Rdy, Hv, first)
