"""A data set in standard units, and the way back to the units that it came in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minidl import Layer, Rescale, Sequential
from minidl.interfaces import Shape

Samples = NDArray[Any]
"""A host array with one sample a row."""

Part = tuple[Samples, Samples]
"""Inputs and their targets."""

_CHUNK = 2**16  # Values converted at a time: few enough to stay in the cache between operations.


@dataclass(frozen=True, eq=False)
class Units:
    """The mean μ and the standard deviation σ of each channel or feature (axis 1)."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    @classmethod
    def of(cls, x: Samples) -> Units:
        """Measure x. Sums are taken around its first value, so a large offset costs no digits."""
        x = _by_channel(x)
        origin = x[0, :, :1].astype(np.float64)
        total, squares = np.zeros((2, x.shape[1]))
        for rows in _chunks(x):
            centred = x[rows] - origin
            total += np.einsum("ncp->c", centred)
            squares += np.einsum("ncp,ncp->c", centred, centred)
        count = x.shape[0] * x.shape[2]
        variance = np.maximum(squares / count - (total / count) ** 2, 0)
        return cls(origin[:, 0] + total / count, np.sqrt(variance))

    @property
    def scale(self) -> NDArray[np.float64]:
        """1/σ, or 0 for a constant: training learns nothing about it, so the model must not see it."""
        return np.divide(1, self.std, out=np.zeros_like(self.std), where=self.std > 0)

    def standardize(self, x: Samples) -> Samples:
        """(x − μ)/σ in float32."""
        precision = np.result_type(x.dtype, np.float32)
        mean, scale = self.mean[:, None].astype(precision), self.scale[:, None].astype(precision)
        source = _by_channel(x)
        result = np.empty(source.shape, np.float32)
        for rows in _chunks(source):
            np.multiply(source[rows] - mean, scale, out=result[rows])
        return result.reshape(x.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Float32 inputs, (N, features) or (N, C, H, W), with integer labels (N,) or float32 targets (N, K)."""

    name: str
    x_train: Samples
    y_train: Samples
    x_test: Samples
    y_test: Samples
    classes: tuple[str, ...] | None = None
    """The name of each label, or None for regression."""
    x_units: Units | None = None
    y_units: Units | None = None
    built_in: bool = False

    @classmethod
    def standardized(cls, name: str, train: Part, test: Part, classes: tuple[str, ...] | None) -> Dataset:
        """Scale inputs, and regression targets, by what the training part measures."""
        (x_train, y_train), (x_test, y_test) = train, test
        x_units, y_units = Units.of(x_train), None
        x_train, x_test = x_units.standardize(x_train), x_units.standardize(x_test)
        if classes is None:
            y_units = Units.of(y_train)
            y_train, y_test = y_units.standardize(y_train), y_units.standardize(y_test)
        else:
            y_train, y_test = y_train.astype(np.int64), y_test.astype(np.int64)
        return cls(name, x_train, y_train, x_test, y_test, classes, x_units, y_units)

    @property
    def input_shape(self) -> Shape:
        return self.x_train.shape[1:]

    @property
    def outputs(self) -> int:
        """How many outputs a model for this data has."""
        return int(self.y_train.shape[1]) if self.classes is None else len(self.classes)

    def holdout(self, fraction: float) -> Dataset:
        """The training part alone, with `fraction` of it as the test part: a validation split."""
        (x_train, y_train), (x_test, y_test) = split(self.x_train, self.y_train, fraction)
        return replace(self, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)

    def in_user_units(self, model: Sequential) -> Sequential:
        """A copy of a model trained on this data that takes raw inputs and predicts in the targets' units."""
        layers: list[Layer] = list(model.layers)
        if (x := self.x_units) and not self.built_in:
            layers.insert(0, Rescale(tuple(x.scale.tolist()), tuple((-x.mean * x.scale).tolist())))
        if y := self.y_units:
            layers.append(Rescale(tuple(y.std.tolist()), tuple(y.mean.tolist())))
        result = Sequential(layers, dtype=model.dtype, backend=model.backend.name)
        result.params[...] = model.params
        result.classes = self.classes
        return result

    def describe(self) -> str:
        return "classification" if self.classes else "regression"

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name}: {len(self.x_train):,} training and {len(self.x_test):,} test samples of "
            f"shape {self.input_shape}, {self.outputs} {'classes' if self.classes else 'target(s)'}>"
        )


def split(x: Samples, y: Samples, fraction: float) -> tuple[Part, Part]:
    """Set a random `fraction` of the samples aside, the same ones every time: (the rest, those)."""
    if not 0 < fraction < 1:
        raise ValueError(f"the fraction to hold out must be between 0 and 1, got {fraction}")
    if len(x) < 2:
        raise ValueError("there are too few samples to hold any out")
    count = min(max(round(fraction * len(x)), 1), len(x) - 1)
    aside = np.random.default_rng(0).permutation(len(x)) < count
    return (x[~aside], y[~aside]), (x[aside], y[aside])


def _by_channel(x: Samples) -> Samples:
    """x as (samples, channels, pixels); a vector's features are channels of one pixel."""
    return x.reshape(*x.shape[:2], -1)


def _chunks(x: Samples) -> Iterator[slice]:
    rows = max(_CHUNK // x[0].size, 1)
    return (slice(start, start + rows) for start in range(0, len(x), rows))
