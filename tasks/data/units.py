"""Standard units: (x − μ)/σ, with one μ and one σ for each feature or channel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

Samples = NDArray[Any]
"""A host array with one sample per row."""

_CHUNK = 2**16  # Values converted at a time: few enough to stay in the cache between operations.
_ROUNDING = 4  # Values that differ by at most this many machine epsilons count as equal.


@dataclass(frozen=True, eq=False)
class Units:
    """The mean μ and the standard deviation σ along `axis`, or one of each for all the values."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    axis: int = 1
    """1, or -1 for the features of a sequence."""

    @classmethod
    def of(cls, x: Samples, axis: int = 1) -> Self:
        """Measure x. The sums are of (x − low)/width, so they lose no digits and cannot overflow."""
        x = by_channel(x, axis)
        low, width = _extent(x)
        total, squares = np.zeros((2, x.shape[1]))
        for rows in _chunks(x):
            u = x[rows] - low[:, None]
            u *= 1 / np.where(width > 0, width, 1)[:, None]
            total += np.einsum("ncp->c", u)
            squares += np.einsum("ncp,ncp->c", u, u)
        count = x.shape[0] * x.shape[2]
        variance = np.maximum(squares / count - (total / count) ** 2, 0)
        return cls(low + width * total / count, width * np.sqrt(variance), axis)

    @property
    def scale(self) -> NDArray[np.float64]:
        """1/σ, or 0 for a constant: training learns nothing about it, so the model must not see it."""
        return np.divide(1, self.std, out=np.zeros_like(self.std), where=self.std > 0)

    def standardize(self, x: Samples, dtype: DTypeLike = "float32") -> Samples:
        """(x − μ)/σ, computed in float64 exactly as the saved model's Rescale layer computes it."""
        source, mean, scale = by_channel(x, self.axis), self.mean[:, None], self.scale[:, None]
        result = np.empty(source.shape, dtype)
        for rows in _chunks(source):
            np.multiply(np.subtract(source[rows], mean, dtype=np.float64), scale, out=result[rows])
        return result.reshape(x.shape)


def by_channel(x: Samples, axis: int = 1) -> Samples:
    """x as (samples, channels, pixels). A vector's features are channels of one pixel."""
    if axis == -1:
        return x.reshape(-1, x.shape[-1], 1)
    return x.reshape(len(x), x.shape[1] if x.ndim > 1 else 1, -1)


def _extent(x: Samples) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each channel's lowest value, and the width of its range: 0 if it is constant up to rounding."""
    least, greatest = x.min(axis=(0, 2)), x.max(axis=(0, 2))
    low, high = least.astype(np.float64), greatest.astype(np.float64)
    width, size = high - low, np.maximum(abs(low), abs(high))
    if x.dtype.kind == "f":
        epsilon = float(np.finfo(np.float32 if x.dtype.itemsize <= 4 else np.float64).eps)
        whole_numbers = (low % 1 == 0) & (high % 1 == 0) & (size * epsilon <= 1)  # These are exact.
        width[(width <= _ROUNDING * epsilon * size) & ~whole_numbers] = 0
    elif (blurred := (least != greatest) & (size > 2**53) & (width < 32 * np.spacing(size))).any():
        i = int(blurred.argmax())
        raise ValueError(
            f"column {i} holds integers from {least[i]} to {greatest[i]}, which float64 cannot tell apart; "
            "subtract an offset from them"
        )
    width[width < 1e-300] = 0  # 1/width would overflow.
    return low, width


def _chunks(x: Samples) -> Iterator[slice]:
    rows = max(_CHUNK // x[0].size, 1)
    return (slice(start, start + rows) for start in range(0, len(x), rows))
