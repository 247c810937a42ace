"""Starting and stopping MPI, and sending arrays between ranks."""

import functools
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from minidl.interfaces import Array, Operations

_alone = ContextVar("alone", default=False)


def world() -> Any:
    """The communicator of the ranks that work together: all of them, except inside `alone`."""
    return start().COMM_SELF if _alone.get() else start().COMM_WORLD


@contextmanager
def alone() -> Iterator[None]:
    """For work that differs from rank to rank: each acts as if it were the only one."""
    before = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(before)


@functools.cache
def start() -> Any:
    """mpi4py's MPI module. From now on, an uncaught exception on one rank ends them all."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # mpi4py raises the second when it finds no MPI library
        raise ValueError(
            'MPI needs the mpi extra: in the minidl checkout, run pip install ".[mpi]"'
        ) from None
    report = sys.excepthook

    def report_and_abort(*error: Any) -> None:
        report(*error)
        abort(1)

    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = report_and_abort
    return MPI


def abort(status: int) -> None:
    """End every rank. If this one merely exited, the others would wait for it forever."""
    sys.stderr.flush()
    time.sleep(0.2)  # The launcher drops any output that it has not yet passed on.
    start().COMM_WORLD.Abort(status)


def broadcast(backend: Operations, a: Array, root: int) -> Array:
    """Rank `root`'s array. The others give any array of the same shape and type."""
    buffer = np.array(backend.to_host(a), order="C")
    world().Bcast(buffer, root)
    return backend.asarray(buffer)


def partition(count: int, ranks: int) -> list[slice]:
    """`count` items cut into one slice for each rank, as evenly as possible."""
    return [slice(count * k // ranks, count * (k + 1) // ranks) for k in range(ranks)]
