"""A data set in standard units, and the way back to the units that it came in."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from minidl import ChannelsFirst, Layer, Rescale, Sequential
from minidl.interfaces import Shape
from minidl.samples import Augment
from minidl.tasks.data.units import Samples, Units

Part = tuple[Samples, Samples]
"""Inputs and their targets."""


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Inputs, (N, features) or (N, C, H, W), with integer labels (N,) or real targets (N, K)."""

    name: str
    x_train: Samples
    y_train: Samples
    x_test: Samples
    y_test: Samples
    classes: tuple[str, ...] | None = None
    """The name of each label, or None for regression."""
    x_units: Units | None = None
    """What the inputs were standardized by, if they were."""
    y_units: Units | None = None
    built_in: bool = False
    user_shape: Shape | None = None
    """The shape of the user's images, if they were rearranged as (C, H, W)."""
    augment: Augment | None = None
    """How a run changes each mini-batch of training inputs at random."""

    def standardized(self, dtype: DTypeLike = "float32") -> Self:
        """With inputs, and regression targets, scaled by what the training part measures."""
        y_units = None if self.classes else Units.of(self.y_train)
        return self.in_units(Units.of(self.x_train), y_units, dtype)

    def in_units(self, x_units: Units | None, y_units: Units | None, dtype: DTypeLike) -> Self:
        """With the inputs and the targets in these units. None leaves them as they are."""
        x = [x_units.standardize(part, dtype) if x_units else part for part in (self.x_train, self.x_test)]
        y = [y_units.standardize(part, dtype) if y_units else part for part in (self.y_train, self.y_test)]
        scaled = replace(self, x_train=x[0], y_train=y[0], x_test=x[1], y_test=y[1])
        return replace(scaled, x_units=x_units, y_units=y_units)

    @property
    def input_shape(self) -> Shape:
        return self.x_train.shape[1:]

    @property
    def outputs(self) -> int:
        """How many outputs a model for this data has."""
        return math.prod(self.y_train.shape[1:]) if self.classes is None else len(self.classes)

    def holdout(self, fraction: float) -> Self:
        """The training part alone, with `fraction` of it as the test part: a validation split."""
        (x_train, y_train), (x_test, y_test) = split(self.x_train, self.y_train, fraction)
        return replace(self, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)

    def in_user_units(self, model: Sequential) -> Sequential:
        """A copy of a model trained on this data that takes the user's inputs and predicts in their units.

        A built-in set has no user's units: its models take what `load` gives.
        """
        layers: list[Layer] = list(model.layers)
        if (x := self.x_units) and not self.built_in:
            layers.insert(0, Rescale(x.scale.tolist(), centre=x.mean.tolist(), axis=x.axis))
        if self.user_shape:
            layers.insert(0, ChannelsFirst(self.input_shape))
        if y := self.y_units:
            layers.append(Rescale(y.std.tolist(), shift=y.mean.tolist(), axis=y.axis))
        result = Sequential(layers, dtype=model.dtype, backend=model.backend)
        result.params[...] = model.params
        result.classes = self.classes if model.classes is None else model.classes
        return result

    def regression_scores(self, z: Samples) -> tuple[float, float | None]:
        """For predictions z of y_test: the RMSE in the user's units, and R², the mean over targets that vary.

        RMSE = √mean (z − y)²        R² = 1 − mean (z − y)² / variance of y
        """
        K = self.y_test.shape[-1] if self.y_test.ndim > 1 else 1
        y, z = self.y_test.reshape(-1, K).astype(np.float64), z.reshape(-1, K)
        squared_error, varies = np.mean((z - y) ** 2, axis=0), np.ptp(y, axis=0) > 0
        errors = np.sqrt(squared_error) * (self.y_units.std if self.y_units else 1)
        r2 = 1 - squared_error[varies] / y.var(axis=0)[varies]
        return math.hypot(*errors) / math.sqrt(K), float(r2.mean()) if varies.any() else None

    def describe(self) -> str:
        """What the data were taken to be, and what was done to them."""
        kind = f"classification, {self.outputs:,} classes"
        if self.classes is None:
            kind = f"regression, {self.outputs:,} target{'s' * (self.outputs > 1)}"
        sizes = f"{len(self.x_train):,} training and {len(self.x_test):,} test samples"
        facts = [kind, f"{sizes} of shape {self.input_shape}"]
        if self.user_shape and len(self.user_shape) == 3:
            facts.append(f"read as channels-last {self.user_shape}")
        facts.append("inputs standardized" if self.x_units else "inputs as they are")
        if self.x_units and (constant := np.count_nonzero(self.x_units.std == 0)):
            facts[-1] += f" ({constant} ignored as constant)"
        if self.augment:
            facts.append("mini-batches augmented")
        if self.classes is None:
            facts.append("targets and losses rescaled" if self.y_units else "targets as they are")
        return "; ".join(facts)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {self.describe()}>"


def split(x: Samples, y: Samples, fraction: float) -> tuple[Part, Part]:
    """(kept, held out), where a random `fraction` is held out: the same samples every time."""
    if not 0 < fraction < 1:
        raise ValueError(f"the fraction to hold out must be between 0 and 1, got {fraction}")
    if len(x) < 2:
        raise ValueError("there are too few samples to hold any out")
    count = min(max(round(fraction * len(x)), 1), len(x) - 1)
    aside = np.random.default_rng(0).permutation(len(x)) < count
    return (x[~aside], y[~aside]), (x[aside], y[aside])
