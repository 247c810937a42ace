"""Layer and group normalization. Each shifts and scales groups of one sample's numbers, then each channel:

    u = s·(x − mean(x))        s = 1/√(variance(x) + ε)        y = γu + β

The means are over one group. ∂u/∂x is a symmetric matrix P, so it serves both directions:

    Pa = s·(a − mean(a) − u·mean(ua))
    backward   du = γ·dy        dx = P du        dγ = Σ dy·u        dβ = Σ dy

For `hvp`, differentiate dx = P du along (vx, vγ). Then Ru = P vx and Rs = −s²·mean(u·vx), so

    R dx = P(vγ·dy) + (Rs/s)·dx − s·(Ru·mean(u·du) + u·mean(Ru·du))        R dγ = Σ dy·Ru
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import Layer, Weights, require_sizes

EPSILON = 1e-5


class Normed(NamedTuple):
    u: Array
    s: Array


class Normalization(Layer):
    """A subclass says which numbers form a group, and which axis has the channels."""

    axis: int

    def grouped(self, a: Array) -> Array:
        """An array like x, with each group along the last axis."""
        raise NotImplementedError

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Normed]:
        centred = self.grouped(x) - mean(self.grouped(x))
        s = 1 / xp.sqrt(mean(centred**2) + EPSILON)
        u = (s * centred).reshape(x.shape)
        return self.spread(w["weight"], x) * u + self.spread(w["bias"], x), Normed(u, s)

    def P(self, cache: Normed, a: Array) -> Array:
        u, groups = self.grouped(cache.u), self.grouped(a)
        return (cache.s * (groups - mean(groups) - u * mean(u * groups))).reshape(a.shape)

    def backward(self, xp: ArrayModule, w: Weights, cache: Normed, dy: Array) -> tuple[Array, Weights]:
        dw = {"weight": self.by_channel(dy * cache.u).sum(axis=0), "bias": self.by_channel(dy).sum(axis=0)}
        return self.P(cache, self.spread(w["weight"], dy) * dy), dw

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: Normed, dw: Weights, dx: Array) -> Array:
        gamma, dgamma, dbeta = (self.spread(a, x) for a in (w["weight"], dw["weight"], dw["bias"]))
        return gamma * self.P(cache, dx) + dgamma * cache.u + dbeta

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, cache: Normed, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        du, Ru = self.spread(w["weight"], x) * dy, self.P(cache, vx)
        hw = {"weight": self.by_channel(dy * Ru).sum(axis=0)}
        u, du, dx, Ru, vx = map(self.grouped, (cache.u, du, self.P(cache, du), Ru, vx))
        bend = cache.s * (mean(u * vx) * dx + Ru * mean(u * du) + u * mean(Ru * du))
        return self.P(cache, self.spread(vw["weight"], x) * dy) - bend.reshape(x.shape), hw

    def per_sample_grads(self, xp: ArrayModule, w: Weights, x: Array, cache: Normed, dy: Array) -> Weights:
        return {"weight": self.by_channel(dy * cache.u), "bias": self.by_channel(dy)}

    def spread(self, per_channel: Array, x: Array) -> Array:
        """A vector with one entry per channel, shaped to multiply x."""
        return per_channel.reshape((-1,) + (1,) * (x.ndim - 1 - self.axis % x.ndim))

    def by_channel(self, a: Array) -> Array:
        """The sum for each sample and channel: (N, channels)."""
        return a.sum(axis=tuple(i for i in range(1, a.ndim) if i != self.axis % a.ndim))

    def cache_size(self, shape: Shape) -> int:
        return math.prod(shape)


@dataclass(frozen=True)
class LayerNorm(Normalization):
    """Normalizes the last axis: the features of a sample, or of each token."""

    features: int
    axis = -1

    def __post_init__(self) -> None:
        require_sizes(self, features=self.features)

    def init(self, rng: np.random.Generator) -> Weights:
        return {"weight": np.ones(self.features), "bias": np.zeros(self.features)}

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1] != self.features:
            raise ValueError(f"takes {self.features} features on the last axis, but gets shape {shape}")
        return shape

    def grouped(self, a: Array) -> Array:
        return a


@dataclass(frozen=True)
class GroupNorm(Normalization):
    """Normalizes (N, channels, ...) over each of `groups` equal runs of channels, with all their pixels."""

    groups: int
    channels: int
    axis = 1

    def __post_init__(self) -> None:
        require_sizes(self, groups=self.groups, channels=self.channels)
        if self.channels % self.groups:
            raise ValueError(f"GroupNorm: {self.channels} channels do not split into {self.groups} groups")

    def init(self, rng: np.random.Generator) -> Weights:
        return {"weight": np.ones(self.channels), "bias": np.zeros(self.channels)}

    def output_shape(self, shape: Shape) -> Shape:
        if shape[0] != self.channels:
            raise ValueError(f"takes {self.channels} channels (channels first), but gets shape {shape}")
        return shape

    def grouped(self, a: Array) -> Array:
        return a.reshape(len(a), self.groups, -1)


def mean(groups: Array) -> Array:
    return groups.mean(axis=-1, keepdims=True)
