"""The command line under `mpiexec`. For a process on its own, everything here does nothing."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TypeVar

from minidl import Objective, mpi

T = TypeVar("T")
R = TypeVar("R")

THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")


def launched() -> bool:
    """Whether MPICH, Open MPI or Slurm started this process as one of several."""
    size = os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE")
    return int(size) > 1 if size else "PMIX_RANK" in os.environ


@contextmanager
def job() -> Iterator[None]:
    """Around a whole command: divide the cores, let only the first rank print, and fail together."""
    if not launched():
        yield
        return
    _divide_cores()
    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(sys.stdout if is_first() else nowhere):
            yield
    except SystemExit as end:
        if end.code:
            mpi.abort(end.code if isinstance(end.code, int) else 1)
        raise


def is_first() -> bool:
    """Whether this is the rank that writes the files and shows the progress."""
    return not launched() or mpi.world().rank == 0


def agree(value: T) -> T:
    """The first rank's `value`. Ranks that each went by their own clock would part ways and hang."""
    agreed: T = mpi.world().bcast(value) if launched() else value
    return agreed


def share(objective: Objective) -> Objective:
    """`objective`, with its samples shared among the ranks."""
    return mpi.SharedObjective(objective) if launched() and mpi.world().size > 1 else objective


def map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Deal independent jobs to the ranks in turn. Every rank gets all the results, in order."""
    if not launched():
        return [function(item) for item in items]
    comm, items = mpi.world(), list(items)
    comm.barrier()  # Nobody starts a job until everybody has seen the same files.
    with mpi.alone():
        own = [function(item) for item in items[comm.rank :: comm.size]]
    results = comm.allgather(own)
    return [results[i % comm.size][i // comm.size] for i in range(len(items))]


def _divide_cores() -> None:
    """Ranks that may run on the same cores split them, unless the user has set the number of threads."""
    from threadpoolctl import threadpool_limits

    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    places = mpi.world().allgather((socket.gethostname(), cores))
    # One number for all: other thread counts would round sums differently, and the ranks must agree.
    threads = max(1, min(len(place[1]) // places.count(place) for place in places))
    for variable in THREAD_VARIABLES:
        os.environ.setdefault(variable, str(threads))
    threadpool_limits(int(os.environ["OPENBLAS_NUM_THREADS"]))  # NumPy has read its variable already.
