"""Users' own data: arrays in any of the usual layouts, checked and made into a Dataset."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from minidl.io import archive
from minidl.tasks.data import targets
from minidl.tasks.data.dataset import Dataset, Part, Samples, split

TEST_FRACTION = 0.2
_PARTS = ("x_train", "y_train", "x_test", "y_test")
_MAX_COLOURS = 4  # red, green, blue and alpha


def from_npz(path: Path) -> Dataset:
    """The data set in a file whose entries are named after the arguments of `from_arrays`."""
    saved = archive.read_arrays(path)
    arrays = {name.lower(): array for name, array in saved.items()}  # scikit-learn's users write X_train
    if not {"x_train", "y_train"} <= arrays.keys():
        raise ValueError(f"{path} must hold x_train and y_train, but holds {list(saved)[:10]}")
    kind, channels = (str(arrays[name]) if name in arrays else None for name in ("kind", "channels"))
    x_train, y_train, x_test, y_test = arrays["x_train"], arrays["y_train"], *map(arrays.get, _PARTS[2:])
    try:
        return from_arrays(x_train, y_train, x_test, y_test, kind=kind, channels=channels, name=path.name)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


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
    if kind not in (None, *targets.KINDS):
        raise ValueError(f"kind must be 'classification' or 'regression', got {kind!r}")
    if channels not in (None, "first", "last"):
        raise ValueError(f"channels must be 'first' or 'last', got {channels!r}")
    x, y = _part("train", x_train, y_train, channels)
    if x_test is None and y_test is None:
        y, classes = targets.encode(y, kind)
        return Dataset.standardized(name, *split(x, y, TEST_FRACTION), classes)
    if x_test is None or y_test is None:
        raise ValueError("give both x_test and y_test, or neither")
    x_held, y_held = _part("test", x_test, y_test, channels)
    _check_alike((x, y), (x_held, y_held))
    y, classes = targets.encode(np.concatenate([y, y_held]), kind)
    y, y_held = y[: len(x)], y[len(x) :]
    if classes and len(unseen := np.setdiff1d(y_held, y)):
        raise ValueError(f"y_test has the label {classes[unseen[0]]!r}, which y_train lacks")
    return Dataset.standardized(name, (x, y), (x_held, y_held), classes)


def _part(part: str, inputs: ArrayLike, outputs: ArrayLike, channels: str | None) -> Part:
    """Inputs as (N, features) or (N, C, H, W), and targets as (N, K)."""
    x, y = _values(f"x_{part}", inputs), _values(f"y_{part}", outputs)
    if x.dtype.kind == "U":
        raise ValueError(f"x_{part} holds text; inputs must be numbers")
    if y.shape == (1, len(x)):  # MATLAB saves a list as a row.
        y = y.T
    if len(x) != len(y):
        raise ValueError(f"x_{part} has {len(x):,} samples, but y_{part} has {len(y):,}")
    if y.ndim > 2:
        raise ValueError(f"y_{part} must be (samples,) or (samples, outputs), but has shape {y.shape}")
    return _channels_first(f"x_{part}", x, channels), y.reshape(len(y), -1)


def _values(name: str, values: ArrayLike) -> Samples:
    """An array of finite real numbers, or of text, that is not empty."""
    array = np.asarray(values)
    if array.dtype.kind in "OT":  # as pandas gives text, and columns of mixed types
        if len({isinstance(value, str) for value in array.flat}) > 1:
            raise ValueError(f"{name} mixes text with numbers or missing values")
        array = np.array(array.tolist())
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8")
    if array.dtype.kind not in "buifU":
        raise ValueError(f"{name} must hold real numbers or text, not {array.dtype}")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} has no samples: its shape is {array.shape}")
    if array.dtype.kind == "f":
        usable = np.abs(array) <= np.finfo(np.float32).max
        if not usable.all():
            place = np.unravel_index(usable.argmin(), array.shape)
            raise ValueError(f"sample {place[0]} of {name} holds {array[place]}, not a finite float32")
    return array


def _channels_first(name: str, x: Samples, channels: str | None) -> Samples:
    match x.shape[1:]:
        case () | (_, _):  # one feature, or one channel
            return x[:, None]
        case (_,):
            return x
        case (first, middle, last):
            side = channels or _channel_side(first, middle, last)
            if side is None:
                raise ValueError(
                    f"the channels of {name}, of shape {x.shape}, could be first or last; "
                    "add channels='first' or channels='last' to the arrays"
                )
            return x if side == "first" else np.moveaxis(x, 3, 1)
    raise ValueError(f"{name} must hold vectors or images, but has shape {x.shape}")


def _channel_side(first: int, middle: int, last: int) -> str | None:
    """The end of an image's shape that is short enough to be colours, or else that leaves a square."""
    if (first <= _MAX_COLOURS) != (last <= _MAX_COLOURS):
        return "first" if first < last else "last"
    if (middle == last) != (first == middle):
        return "first" if middle == last else "last"
    return None


def _check_alike(train: Part, test: Part) -> None:
    for letter, a, b in zip("xy", train, test):
        if a.shape[1:] != b.shape[1:]:
            raise ValueError(
                f"{letter}_train has samples of shape {a.shape[1:]}, {letter}_test {b.shape[1:]}"
            )
        if (a.dtype.kind == "U") != (b.dtype.kind == "U"):
            raise ValueError("one of y_train and y_test holds text, and the other numbers")
    if train[0].ndim == 4:
        low, high = sorted(float(x.max()) for x, _ in (train, test))
        if 0 < low <= 1 and high > 100:
            raise ValueError("one of x_train and x_test has pixels up to 1, and the other up to 255")
