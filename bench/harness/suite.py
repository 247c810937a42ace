"""What every suite needs. A suite is a function from the command's `Options` to a `Table`."""

import functools
import importlib.util
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from minidl.tasks import data

T = TypeVar("T")

Choices = list[list[dict[str, Any]]]
"""A peer's settings to try, as groups of alternatives. The first of each is our guess at the fastest."""


def alternatives(**values: Iterable[Any]) -> list[dict[str, Any]]:
    """Every combination of the values of these settings."""
    return [dict(zip(values, combination)) for combination in itertools.product(*values.values())]


@dataclass(frozen=True)
class Options:
    """What the command line asks of every suite."""

    only: str = ""
    """Run only the cases whose name contains this."""
    peers: bool = True
    compile: bool = False
    """Try `torch.compile` too."""
    seconds: float = 0.4
    """How long to repeat each timed step."""
    data_dir: Path | None = None
    backends: tuple[str, ...] = ("numba", "numpy", "cupy")
    """The first one is compared with the peers, which run on its device."""

    # The other axes of the `backends` suite.
    networks: tuple[str, ...] = ("cifar10", "mnist-small")
    optimizers: tuple[str, ...] = ("sgd", "lm")
    dtypes: tuple[str, ...] = ("float32", "float64")
    batch_sizes: tuple[int, ...] = (32,)
    input_shape: tuple[int, ...] | None = None

    def select(self, cases: Iterable[T]) -> list[T]:
        """The cases, or their names, that `only` allows."""
        return [case for case in cases if self.only in str(case)]


class Skipped(Exception):
    """A backend, peer or data set is not available. The message says which."""


def require(*modules: str) -> None:
    """Skip unless these modules are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise Skipped(f"{module} is not installed")


@functools.lru_cache(maxsize=1)
def dataset(name: str, options: Options) -> data.Dataset:
    """That data set, or a skip if it can be neither read nor downloaded."""
    try:
        return data.load(name, options.data_dir)
    except OSError as error:
        raise Skipped(str(error)) from error
