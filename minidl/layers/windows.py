"""The sliding windows that convolution and pooling share."""

from types import EllipsisType

from minidl.interfaces import Shape


def window_counts(shape: Shape, size: int, stride: int, padding: int = 0) -> tuple[int, int]:
    """How many windows fit down and across an image of shape (C, H, W)."""
    if len(shape) != 3:
        raise ValueError(f"takes images of shape (channels, height, width), but gets shape {shape}")
    _, height, width = shape
    if min(height, width) + 2 * padding < size:
        raise ValueError(f"its {size}×{size} window does not fit in an image of {height}×{width}")
    return (height + 2 * padding - size) // stride + 1, (width + 2 * padding - size) // stride + 1


def taps(shape: Shape, size: int, stride: int) -> list[tuple[EllipsisType, slice, slice]]:
    """For each position (i, j) in a window, the index that picks it out of every window at once."""
    down, across = window_counts(shape, size, stride)
    return [
        (..., slice(i, i + stride * down, stride), slice(j, j + stride * across, stride))
        for i in range(size)
        for j in range(size)
    ]
