"""Q-learning's error as an ordinary loss, so that every optimizer can minimize it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidl import Loss
from minidl.interfaces import Array, ArrayModule, Shape


@dataclass(frozen=True)
class TemporalDifference(Loss):
    """ℓ = δ², with δ = Q(s, a) − target. Each row of y is (a, target).

    Only the action taken has an error, so a sample has one residual however many actions there are.
    """

    def targets(self, y: Any, outputs_shape: Shape) -> Array:
        y, (N, K) = np.asarray(y, float), outputs_shape
        if y.shape != (N, 2) or np.count_nonzero(y[:, :1] == np.arange(K)) != N:
            raise ValueError(f"y must be {N} rows of (action, target), with actions from 0 to {K - 1}")
        return y

    def losses(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        _, delta = self.errors(xp, z, y)
        return delta[:, 0] ** 2

    def gradients(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        taken, delta = self.errors(xp, z, y)
        return 2 * delta * taken

    def residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        taken, delta = self.errors(xp, z, y)
        return math.sqrt(2) * taken[:, None, :], math.sqrt(2) * delta

    def errors(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        """The action taken, one-hot: (N, K). And δ: (N, 1)."""
        taken = (y[:, :1] == xp.arange(z.shape[1], dtype=z.dtype)).astype(z.dtype)
        return taken, (z * taken).sum(axis=1, keepdims=True) - y[:, 1:]
