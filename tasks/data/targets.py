"""Targets as people save them: labels in any spelling, or quantities to predict."""

from __future__ import annotations

import numpy as np

from minidl.tasks.data.dataset import Samples

KINDS = ("classification", "regression")
MAX_CLASSES = 10_000
_FEW = 20  # So few distinct whole numbers could be codes as well as quantities.


def encode(y: Samples, kind: str | None) -> tuple[Samples, tuple[str, ...] | None]:
    """Labels (N,) from 0 with the name of each, or real targets (N, K) with None. `y` is (N, K)."""
    if (kind or _kind(y)) == "regression":
        if y.dtype.kind == "U":
            raise ValueError("the targets are text, so they cannot be used for regression")
        return y, None
    if y.shape[1] > 1:
        if not _is_one_hot(y):
            raise ValueError(f"the labels have {y.shape[1]} columns but are not one-hot")
        y = y.argmax(axis=1)
    classes, labels = _classes(y.ravel())
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"the labels must name from 2 to {MAX_CLASSES:,} classes, not {len(classes):,}")
    return labels, classes


def _kind(y: Samples) -> str:
    """Tell labels from quantities, or refuse to guess."""
    if y.dtype.kind == "U" or _is_one_hot(y):
        return "classification"
    if not _is_whole(y):
        return "regression"
    values = np.unique(y)
    if y.shape[1] > 1:
        if not np.isin(values, (0, 1)).all():
            return "regression"
        raise ValueError(
            "the targets are zeros and ones but not one-hot; give each sample one class, "
            "or add kind='regression' to fit every column"
        )
    if len(values) <= 2 or (_count_up(values) and 2 * len(values) <= len(y)):
        return "classification"
    if len(values) > _FEW and not _count_up(values):
        return "regression"
    raise ValueError(
        f"the targets are {len(values)} whole numbers from {values[0]:g} to {values[-1]:g}, which could be "
        "labels or quantities; add kind='classification' or kind='regression' to the arrays"
    )


def _classes(y: Samples) -> tuple[tuple[str, ...], Samples]:
    """The names of the classes in order, and each sample's place among them."""
    if y.dtype.kind == "U" and all(name.isdecimal() and name == str(int(name)) for name in np.unique(y)):
        y = y.astype(np.float64)  # "10" comes after "9"
    if y.dtype.kind == "f" and _is_whole(y) and np.abs(y).max() < 2**53:
        y = y.astype(np.int64)
    values = np.unique(y)
    if y.dtype.kind in "iu" and _count_up(values):  # A label that no sample has keeps its place.
        values = np.arange(int(values[0]), int(values[-1]) + 1)
    return tuple(str(value) for value in values), np.searchsorted(values, y)


def _count_up(values: Samples) -> bool:
    """Whether these sorted, distinct whole numbers count from 0 or 1 with few gaps, as labels do."""
    return bool(values[0] in (0, 1) and values[-1] <= 1.5 * len(values))


def _is_whole(y: Samples) -> bool:
    return y.dtype.kind != "f" or bool((y == np.round(y)).all())


def _is_one_hot(y: Samples) -> bool:
    if y.shape[1] == 1 or y.dtype.kind == "U":
        return False
    return bool(((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all())
