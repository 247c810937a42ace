"""The checked ingredients of an objective. `Objective` and the curvature matrices compute with them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from minidl.criterion import Criterion
from minidl.interfaces import Array, Scalar
from minidl.losses import Loss
from minidl.model import Sequential
from minidl.validation import as_array, real_array, require_finite, within

Augment = Callable[[Array, np.random.Generator], Array]


@dataclass(slots=True)
class Counts:
    """How often an objective and its batches were asked for each thing."""

    values: int = 0
    gradients: int = 0
    jacobians: int = 0
    products: int = 0
    """Products Gv and Hv."""


class Samples:
    def __init__(self, model: Sequential, loss: Loss, x: Any, y: Any, l2: float = 0.0) -> None:
        if not isinstance(loss, Loss):
            raise TypeError(f"loss must be an instance of minidl.Loss, such as CrossEntropy(), not {loss!r}")
        self.model, self.backend, self.loss, self.l2 = model, model.backend, loss, within("l2", l2, 0)
        self.counts, self.criterion = Counts(), Criterion(loss, self.backend, model.dtype)
        self.x = model.inputs(x)
        shape = (len(self.x), *model.layout(self.x).output_shape)
        if shape[0] == 0:
            raise ValueError("x holds no samples")
        y = self.criterion.targets(self.backend.to_host(as_array(y, "y")), shape)
        if y.shape[:1] != shape[:1]:
            raise ValueError(f"x has {shape[0]} samples, but y has shape {y.shape}")
        if y.dtype.kind in "iu":
            self.y = self.backend.asarray(y)
        else:
            self.y = real_array(self.backend, y, model.output_dtype, "y")
            require_finite(self.backend, self.y, "y")

    def __len__(self) -> int:
        return len(self.x)

    def batch(self, rows: Array | slice) -> Self:
        """The same objective on some of the samples, which need no second check."""
        batch = object.__new__(type(self))
        vars(batch).update(vars(self))
        if isinstance(rows, slice):
            batch.x, batch.y = self.x[rows], self.y[rows]
        else:
            batch.x, batch.y = self.backend.take(self.x, rows), self.backend.take(self.y, rows)
        return batch

    def augmented(self, augment: Augment, rng: np.random.Generator) -> Self:
        """The same objective with `augment(x, rng)` for its inputs. That x is a copy, free to be changed."""
        batch, x = self.batch(slice(None)), augment(self.x.copy(), rng)
        if getattr(x, "shape", None) != self.x.shape:
            raise ValueError(f"augment must return an array of the shape that it was given, {self.x.shape}")
        batch.x = self.model.inputs(x)
        return batch

    def penalty(self, w: Array) -> Scalar:
        return self.l2 / 2 * (w @ w) if self.l2 else 0.0

    def labels(self) -> Array | None:
        """The targets as class numbers, if they are labels or one-hot rows."""
        y, shape = self.y, self.model.layout(self.x).output_shape
        if shape[-1] == 1:
            return None
        if y.shape[1:] == shape and ((y == 0) | (y == 1)).all() and (y.sum(axis=-1) == 1).all():
            return y.argmax(axis=-1)
        return y if y.shape[1:] == shape[:-1] and y.dtype.kind in "iu" else None
