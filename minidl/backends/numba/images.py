"""Where the pixels of an image are in a tile, if it may be cut into patches that have a lane each."""

import math
from dataclasses import dataclass

import numpy as np

from minidl.interfaces import Array, Shape
from minidl.layers import Conv2d


@dataclass(frozen=True)
class Image:
    """The patches of one image have neighbouring lanes, in reading order. They may reach past its edges."""

    size: Shape
    patch: Shape
    grid: Shape = (1, 1)

    @property
    def pixels(self) -> int:
        return math.prod(self.patch)

    @property
    def has_margin(self) -> bool:
        return self.pixels * math.prod(self.grid) > math.prod(self.size)

    def lookup(self, rows: Array, columns: Array, L: int) -> Array:
        """For pixels counted from the corner of each patch, and perhaps beyond it: the arguments of
        `moves.some_lanes`, in a new last axis. A neighbour's pixel is a few lanes away."""
        lanes, offset, mask = np.arange(L), 0, -1
        places = lanes // self.grid[1] % self.grid[0], lanes % self.grid[1]
        steps = (self.patch[1] * L, self.grid[1]), (L, 1)
        for index, size, patch, place, step in zip((rows, columns), self.size, self.patch, places, steps):
            whole = index[..., None] + place * patch
            mask = mask & (((whole >= 0) & (whole < size)) << lanes).sum(-1)
            offset = offset + index % patch * step[0] + index // patch * step[1]
        return np.stack([np.where(mask, offset, 0), mask], axis=-1)


@dataclass(frozen=True, kw_only=True)
class PatchConv2d(Conv2d):
    """A convolution whose samples are patches. It exists only for its twin."""

    image: Image
    out_image: Image

    def output_shape(self, shape: Shape) -> Shape:
        return self.out_channels, *self.out_image.patch
