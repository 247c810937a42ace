"""Data sets, standardized and ready to train on: the built-in ones, and users' own arrays."""

import os
from dataclasses import replace

from minidl.tasks.data import builtin
from minidl.tasks.data.arrays import Arrays, from_arrays, from_npz
from minidl.tasks.data.augmentation import flip_and_shift
from minidl.tasks.data.dataset import Dataset

__all__ = ["NAMES", "Dataset", "from_arrays", "load"]

NAMES = ("digits", "mnist", "fashion-mnist", "cifar10", "cifar10-resnet", "shakespeare", "sinc")


def load(task: str | os.PathLike[str], data_dir: str | os.PathLike[str] | None = None) -> Dataset:
    """The built-in data set called `task`, or the one in the `.npz` file at that path.

    Published sets are read from `data_dir` (by default `MINIDL_DATA`, or else the user's cache folder),
    and downloaded if they are not there.
    """
    match task:
        case "digits":
            return builtin.digits()
        case "sinc":
            return builtin.sinc()
        case "mnist" | "fashion-mnist":
            return builtin.mnist(task, data_dir)
        case "cifar10":
            return builtin.cifar10(data_dir)
        case "cifar10-resnet":
            return replace(builtin.cifar10(data_dir), name=task, augment=flip_and_shift)
        case "shakespeare":
            return builtin.shakespeare(data_dir)
    if is_file(task):
        return from_npz(task, Arrays.standardized)
    refuse_table(task)
    raise ValueError(f"unknown data set {str(task)!r}; choose from {', '.join(NAMES)}, or give an .npz file")


def refuse_table(task: str | os.PathLike[str]) -> None:
    """A table does not say which column is the target, so say how to go on from one."""
    if os.fspath(task).lower().removesuffix(".gz").endswith((".csv", ".tsv", ".xls", ".xlsx", ".parquet")):
        raise ValueError(
            f"{task} is a table: read its columns into x and y (with pandas, say), and then either run "
            "minidl.tasks.estimators.MLPRegressor().fit(x, y) in Python, or save them with "
            "np.savez('data.npz', x_train=x, y_train=y) and give data.npz"
        )


def is_file(task: str | os.PathLike[str]) -> bool:
    return os.fspath(task).lower().endswith(".npz")
