"""Sample weights, and rows that occur more than once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from minidl.interfaces import Array, ArrayModule
from minidl.losses import Loss


@dataclass(frozen=True)
class WeightedMSE(Loss):
    """ℓ = s (z − y)² for one output. The sample's weight s travels as a second column, beside its target."""

    def losses(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        return y[:, 1] * (z[:, 0] - y[:, 0]) ** 2

    def gradients(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        return 2 * y[:, 1:] * (z - y[:, :1])

    def residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        root = xp.sqrt(2 * y[:, 1:])
        return root[:, :, None], root * (z - y[:, :1])


def distinct_rows(x: Array, y: Array, sample_weight: Any) -> tuple[Array, Array, Array]:
    """Each row of positive weight once, with the sum of its weights.

    So a weight of k is exactly k copies of a row, and no copy of a training row is used for validation.
    """
    s = np.ones(len(x)) if sample_weight is None else sample_weight
    s = check_array(s, dtype="float64", ensure_2d=False, ensure_min_samples=0, input_name="sample_weight")
    if s.shape != (len(x),):
        raise ValueError(f"sample_weight must have shape {(len(x),)}, one weight per sample, not {s.shape}")
    if s.min() < 0 or s.max() == 0:
        raise ValueError("sample_weight must not be negative, and not every weight may be zero")
    x, y, s = x[s > 0], y[s > 0], s[s > 0]
    _, first, group = np.unique(np.hstack([x, y]), axis=0, return_index=True, return_inverse=True)
    return x[first], y[first], np.bincount(group, s)


def independent_samples(x: Array, s: Array) -> float:
    """How many measurements these distinct rows stand for.

    If each input takes only a few values, separate measurements often give equal rows, so all of them count.
    Otherwise a repeated row is a copy and counts once, and a row below the median weight counts in part.
    """
    if (s % 1 == 0).all() and all(2 * len(np.unique(column)) <= len(x) for column in x.T):
        return float(s.sum())
    return float(np.minimum(s / np.median(s), 1).sum())
