"""Targets as people save them: labels in any spelling, or quantities to predict."""

import numpy as np

from minidl.tasks.data.units import Samples

KINDS = ("classification", "regression")
MAX_CLASSES = 10_000
_FEW = 20  # Up to this many distinct values are usual for labels.


def encode(y: Samples, kind: str | None) -> tuple[Samples, tuple[str, ...] | None]:
    """Labels (N,) from 0 with the name of each, or real targets (N, K) with None. `y` is (N, K)."""
    if (kind or _kind(y)) == "regression":
        if (numbers := as_numbers(y)) is None:
            raise ValueError(
                "the targets are text that is not all finite numbers, so they cannot be regressed"
            )
        return numbers, None
    if y.shape[1] > 1:
        if not is_one_hot(y):
            raise ValueError(f"the labels have {y.shape[1]} columns but are not one-hot")
        y = y.argmax(axis=1)
    classes, labels = _classes(y.ravel())
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"the labels must name from 2 to {MAX_CLASSES:,} classes, not {len(classes):,}")
    return labels, classes


def as_numbers(y: Samples) -> Samples | None:
    """y as numbers, even if they were saved as text. None if some of the text is not a finite number."""
    if y.dtype.kind != "U":
        return y
    try:
        numbers = y.astype(np.float64)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _kind(y: Samples) -> str:
    """Tell labels from quantities, or ask if both readings are plausible."""
    numbers = as_numbers(y)
    if is_one_hot(y):
        return "classification"
    if y.dtype.kind != "U" and not is_whole(y):
        return "regression"
    if y.shape[1] > 1:
        if y.dtype.kind == "U" or not np.isin(y, (0, 1)).all():
            return "regression"
        raise ValueError(
            "the targets are zeros and ones but not one-hot; give each sample one class, "
            "or add kind='regression' to fit every column"
        )
    values, counts = np.unique(y if numbers is None else numbers, return_counts=True)
    few = len(values) <= _FEW
    seldom_repeat = not few and np.mean(counts == 1) >= 0.25  # A class would have several samples.
    if numbers is None:
        if not seldom_repeat:
            return "classification"
    elif not is_whole(numbers):
        if not few:
            return "regression"
    elif len(values) <= 2 or (few and (y.dtype.kind == "U" or _look_like_labels(values, counts))):
        return "classification"
    elif seldom_repeat and float(values[-1]) - float(values[0]) > 1.1 * len(values) and not _count_up(values):
        return "regression"
    raise ValueError(
        f"the targets are {len(values):,} different values from {values[0]} to {values[-1]}, which could be "
        "labels or quantities; add kind='classification' or kind='regression' to the arrays"
    )


def _look_like_labels(values: Samples, counts: Samples) -> bool:
    """Labels count from 0 or 1 and repeat. So do counts of events, but their largest values are rare."""
    rare_tail = len(values) > 3 and 10 * counts[-1] < counts.max()
    return _count_up(values) and counts.mean() >= 2 and not rare_tail


def _classes(y: Samples) -> tuple[tuple[str, ...], Samples]:
    """The names of the classes in order, and each sample's place among them."""
    if y.dtype.kind == "U" and all(name.isdecimal() and name == str(int(name)) for name in np.unique(y)):
        y = np.array([int(name) for name in y])  # "10" comes after "9"
    if y.dtype.kind == "f" and is_whole(y) and np.abs(y).max() < 2**53:
        y = y.astype(np.int64)
    values = np.unique(y)
    if y.dtype.kind in "iu" and _count_up(values):  # A label that no sample has keeps its place.
        values = np.arange(int(values[0]), int(values[-1]) + 1)
    return tuple(str(value) for value in values), np.searchsorted(values, y).astype(np.int64)


def _count_up(values: Samples) -> bool:
    """Whether these sorted, distinct whole numbers count from 0 or 1 with few gaps, as labels do."""
    return bool(values[0] in (0, 1) and values[-1] <= 1.5 * len(values))


def is_whole(y: Samples) -> bool:
    return y.dtype.kind != "f" or bool((y == np.round(y)).all())


def is_one_hot(y: Samples) -> bool:
    if y.shape[1] == 1 or y.dtype.kind == "U":
        return False
    return bool(((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all())
