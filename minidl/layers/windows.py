"""The sliding windows that convolution and pooling share.

Images have the shape (N, C, H, W). Their windows have the shape (C, k, k, H′, W′, N): position (i, j) of each
of the H′×W′ windows. The samples run innermost in memory, so that copies are long runs.
"""

from itertools import product

import numpy as np

from minidl.interfaces import Array, ArrayModule, Shape


def window_counts(shape: Shape, size: int, stride: int, padding: int = 0) -> tuple[int, int]:
    """How many windows fit down and across an image of shape (C, H, W)."""
    if len(shape) != 3:
        raise ValueError(f"takes images of shape (channels, height, width), but gets shape {shape}")
    _, height, width = shape
    if min(height, width) + 2 * padding < size:
        raise ValueError(f"its {size}×{size} window does not fit in an image of {height}×{width}")
    return (height + 2 * padding - size) // stride + 1, (width + 2 * padding - size) // stride + 1


def windows(xp: ArrayModule, x: Array, size: int, stride: int) -> Array:
    """The windows of x, as a view."""
    n, c, h, w = x.strides
    shape = x.shape[1], size, size, *window_counts(x.shape[1:], size, stride), len(x)
    return xp.lib.stride_tricks.as_strided(x, shape, (c, h, w, stride * h, stride * w, n))


def fold(xp: ArrayModule, parts: Array, shape: Shape, stride: int) -> Array:
    """The transpose of `windows`: images of this shape, in which each pixel is the sum of its parts."""
    (N, C, H, W), k = shape, parts.shape[1]
    if xp is not np and stride < k and 4 * parts.shape[3] * parts.shape[4] >= H * W:
        # A GPU prefers a few large operations: give each position (i, j) an image of its own, and add those.
        images = xp.zeros((C, k, k, H, W, N), parts.dtype)
        c, i, j, h, w, n = images.strides
        strides = c, i + h, j + w, stride * h, stride * w, n
        xp.lib.stride_tricks.as_strided(images, parts.shape, strides)[...] = parts
        return images.sum(axis=(1, 2)).transpose(3, 0, 1, 2)
    x = zero_images(xp, shape, parts.dtype)
    view = windows(xp, x, k, stride)
    for i, j in product(range(0, k, stride), repeat=2):
        block = np.s_[:, i : i + stride, j : j + stride]  # these positions never share a pixel
        xp.add(view[block], parts[block], out=view[block])
    return x


def zero_images(xp: ArrayModule, shape: Shape, dtype: object) -> Array:
    return xp.zeros((*shape[1:], shape[0]), dtype).transpose(3, 0, 1, 2)
