"""The command line under `mpiexec`. For a process on its own, everything here does nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_world: ContextVar[Any] = ContextVar("world", default=None)
"""The communicator of the ranks that work on the same thing as this one, if there are any."""


@contextmanager
def job() -> Iterator[None]:
    yield


def is_first() -> bool:
    """Whether this is the rank that writes the files and shows the progress."""
    return _world.get() is None or _world.get().rank == 0


def agree(value: T) -> T:
    """The first rank's `value`. Ranks that each went by their own clock would part ways and hang."""
    return value if _world.get() is None else _world.get().bcast(value)


def share(objective: T) -> T:
    return objective


def map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return [function(item) for item in items]
