"""Users' own data: arrays in any of the usual layouts, checked and made into a Dataset."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from minidl.io import archive
from minidl.tasks.data import targets
from minidl.tasks.data.dataset import Dataset, Part, split
from minidl.tasks.data.units import Samples

TEST_FRACTION = 0.2
SIDES = ("first", "last")
_PARTS = ("x_train", "y_train", "x_test", "y_test")
_HINTS = ("kind", "channels")
_MAX_COLOURS = 4  # red, green, blue and alpha
_LARGEST = 1e300  # Differences of larger numbers could overflow.


def from_npz(path: str | os.PathLike[str], prepare: Callable[[Arrays], Dataset]) -> Dataset:
    """The data set that `prepare` makes of a file, whose entries are the arguments of `from_arrays`."""
    path = Path(path).expanduser()
    saved = archive.read_arrays(path)
    entries = {name.lower(): array for name, array in saved.items()}  # scikit-learn's users write X_train
    if not {"x_train", "y_train"} <= entries.keys() or len(entries) < len(saved):
        raise ValueError(f"{path} must hold x_train and y_train, but holds {list(saved)[:10]}")
    if unused := [name for name, a in saved.items() if name.lower() not in _PARTS + _HINTS and _matters(a)]:
        raise ValueError(
            f"{path} holds {', '.join(unused[:10])}, which would be ignored: rename or remove such entries. "
            f"The names in use are {', '.join(_PARTS + _HINTS)}"
        )
    hints = {name: str(entries[name].astype(str).squeeze()) for name in _HINTS if name in entries}
    parts = entries["x_train"], entries["y_train"], entries.get("x_test"), entries.get("y_test")
    try:
        return prepare(Arrays.checked(*parts, **hints, name=path.name))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _matters(entry: Samples) -> bool:
    """Whether an entry may be samples or a misspelt hint. Other text, and single numbers, are notes."""
    if entry.dtype.kind in "US":
        return entry.size == 1 and str(entry.astype(str).item()) in targets.KINDS + SIDES
    return entry.size > 1


def from_arrays(
    x_train: ArrayLike,
    y_train: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    kind: str | None = None,
    channels: str | None = None,
    name: str = "data",
) -> Dataset:
    """Standardize vectors or images, with their labels or real targets.

    With no test part, a fifth of the samples is set aside as one. `kind` ("classification" or
    "regression") and `channels` ("first" or "last") are needed only where the arrays leave them open.
    """
    arrays = Arrays.checked(x_train, y_train, x_test, y_test, kind=kind, channels=channels, name=name)
    return arrays.standardized()


@dataclass(frozen=True, eq=False)
class Arrays:
    """A user's arrays after the checks, and before any decision on what they mean."""

    name: str
    x: Samples
    x_test: Samples | None
    y: Samples
    """The targets of `x` and then those of `x_test`, with at least two axes."""
    kind: str | None
    channels: str | None

    @classmethod
    def checked(
        cls,
        x_train: ArrayLike,
        y_train: ArrayLike,
        x_test: ArrayLike | None = None,
        y_test: ArrayLike | None = None,
        *,
        kind: str | None = None,
        channels: str | None = None,
        name: str = "data",
    ) -> Arrays:
        if kind not in (None, *targets.KINDS):
            raise ValueError(f"kind must be 'classification' or 'regression', got {kind!r}")
        if channels not in (None, *SIDES):
            raise ValueError(f"channels must be 'first' or 'last', got {channels!r}")
        x, y = _part("train", x_train, y_train)
        if x_test is None and y_test is None:
            return cls(name, x, None, y, kind, channels)
        if x_test is None or y_test is None:
            raise ValueError("give both x_test and y_test, or neither")
        test = _part("test", x_test, y_test)
        _check_alike((x, y), test)
        return cls(name, x, test[0], np.concatenate([y, test[1]]), kind, channels)

    def standardized(self, dtype: DTypeLike = "float32") -> Dataset:
        """The data set for the default networks."""
        if self.x.ndim > 4:
            raise ValueError(f"x_train must hold vectors or images, but has shape {self.x.shape}")
        if self.y.ndim > 2:
            raise ValueError(
                f"y_train must be (samples,) or (samples, outputs), but has shape {self.y.shape}"
            )
        rearrange = self.x.ndim == 3 or (self.x.ndim == 4 and self.channel_side() == "last")
        return self.unscaled(rearrange, *targets.encode(self.y, self.kind)).standardized(dtype)

    def unscaled(self, rearrange: bool, y: Samples, classes: tuple[str, ...] | None) -> Dataset:
        """The two parts, with `y` for the targets. `rearrange` makes (H, W) or (H, W, C) into (C, H, W)."""
        x, x_test = self.x, self.x_test
        if x_test is None:
            (x, y), (x_test, y_test) = split(x, y, TEST_FRACTION)
        else:
            y, y_test = y[: len(x)], y[len(x) :]
            if classes and y.ndim == 1 and len(unseen := np.setdiff1d(y_test, y)):
                raise ValueError(f"y_test has the label {classes[unseen[0]]!r}, which y_train lacks")
        if not rearrange:
            return Dataset(self.name, x, y, x_test, y_test, classes)
        x, x_test = channels_first(x), channels_first(x_test)
        return Dataset(self.name, x, y, x_test, y_test, classes, user_shape=self.x.shape[1:])

    def channel_side(self) -> str:
        """The end of an image's shape that is short enough to be colours, or else that leaves a square."""
        first, middle, last = self.x.shape[1:]
        if self.channels:
            return self.channels
        if (first <= _MAX_COLOURS) != (last <= _MAX_COLOURS):
            return "first" if first < last else "last"
        if (middle == last) != (first == middle):
            return "first" if middle == last else "last"
        raise ValueError(
            f"the channels of x_train, of shape {self.x.shape}, could be first or last; "
            "add channels='first' or channels='last' to the arrays"
        )


def channels_first(images: Samples) -> Samples:
    """(N, H, W) or (N, H, W, C) as (N, C, H, W)."""
    return images[:, None] if images.ndim == 3 else np.moveaxis(images, 3, 1)


def _part(part: str, inputs: ArrayLike, outputs: ArrayLike) -> Part:
    """Inputs and targets, where a plain list of values has become a column."""
    x, y = _values(f"x_{part}", inputs), _values(f"y_{part}", outputs)
    if x.dtype.kind == "U":
        raise ValueError(f"x_{part} holds text; inputs must be numbers")
    if y.shape == (1, len(x)):  # MATLAB saves a list as a row.
        y = y.T
    if len(x) != len(y):
        raise ValueError(f"x_{part} has {len(x):,} samples, but y_{part} has {len(y):,}")
    return x[:, None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y


def _values(name: str, values: ArrayLike) -> Samples:
    """An array of finite real numbers, or of text, that is not empty."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries: fill them, or leave out those samples")
    array = np.asarray(values)
    if array.dtype.kind in "OT":  # as pandas gives text, and columns of mixed types
        if len({isinstance(value, str) for value in array.flat}) > 1:
            raise ValueError(f"{name} mixes text with numbers or missing values")
        array = np.array(array.tolist())
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8")
    if array.dtype.kind == "O":
        raise ValueError(f"{name} holds missing values, or others that are not numbers of usable size")
    if array.dtype.kind not in "buifU":
        raise ValueError(f"{name} must hold real numbers or text, not {array.dtype}")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} has no samples: its shape is {array.shape}")
    if array.dtype.kind == "f":
        usable = np.abs(array) <= np.float64(_LARGEST)
        if not usable.all():
            place = np.unravel_index(usable.argmin(), array.shape)
            raise ValueError(f"sample {place[0]} of {name} holds {array[place]}, not a number of usable size")
    return array


def _check_alike(train: Part, test: Part) -> None:
    for letter, a, b in zip("xy", train, test):
        if a.shape[1:] != b.shape[1:]:
            raise ValueError(
                f"{letter}_train has samples of shape {a.shape[1:]}, {letter}_test {b.shape[1:]}"
            )
        if (a.dtype.kind == "U") != (b.dtype.kind == "U"):
            raise ValueError("one of y_train and y_test holds text, and the other numbers")
    if train[0].ndim > 2:
        low, high = sorted(float(x.max()) for x, _ in (train, test))
        if 0 < low <= 1 and high > 100:
            raise ValueError("one of x_train and x_test has pixels up to 1, and the other up to 255")
