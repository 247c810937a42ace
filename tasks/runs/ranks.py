"""The command line under `mpiexec`. For a process on its own, everything here does nothing."""

import os
import random
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from typing import ParamSpec, TypeVar, cast

from minidl import Objective, mpi, system

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")


def launched() -> bool:
    """Whether MPICH, Open MPI or Slurm started this process as one of several."""
    size = os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE")
    if size or "PMIX_RANK" not in os.environ:
        return int(size or 1) > 1
    if size := os.environ.get("SLURM_STEP_NUM_TASKS"):
        return int(size) > 1
    return os.environ["PMIX_RANK"] != "0" or find_spec("mpi4py") is not None  # only MPI knows the size


@contextmanager
def job() -> Iterator[None]:
    """Around a whole command: divide the cores, let only the first rank print, and fail together."""
    if not launched():
        yield
        return
    try:
        _divide_cores()
    except ValueError as error:  # MPI is not installed.
        sys.exit(f"minidl: error: {error}")
    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(sys.stdout if is_first() else nowhere):
            yield
    except SystemExit as end:
        if end.code:
            time.sleep(0 if is_first() else 1)  # If all fail alike, the first rank's message is enough.
            if isinstance(end.code, str):
                print(end.code, file=sys.stderr)
            mpi.abort(end.code if isinstance(end.code, int) else 1)
        raise


def is_first() -> bool:
    """Whether this is the rank that writes the files and shows the progress."""
    return not launched() or mpi.world().rank == 0


def agree(value: T) -> T:
    """The first rank's `value`. If each rank decided by its own clock, they would disagree and hang."""
    agreed: T = mpi.world().bcast(value) if launched() else value
    return agreed


def first(function: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
    """Call a function that looks at or writes files on the first rank alone. All get its result."""
    return agree(function(*arguments, **keywords) if is_first() else cast(R, None))


def share(objective: Objective, optimizer: object = None) -> Objective:
    """`objective` with its samples shared among the ranks, unless `optimizer` shares its search instead."""
    from minidl.optim import ParallelWolfe

    shares_search = isinstance(getattr(optimizer, "line_search", None), ParallelWolfe)
    if launched() and mpi.world().size > 1 and not shares_search:
        return mpi.SharedObjective(objective)
    return objective


def map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Divide independent jobs among the ranks. Every rank gets all the results, in order."""
    if not launched():
        return [function(item) for item in items]
    comm, items = mpi.world(), list(items)
    # The ranks are shuffled in each round. Otherwise one rank might get every slow job of a repeating list.
    rng = random.Random(0)
    owners = [rank for _ in items[:: comm.size] for rank in rng.sample(range(comm.size), comm.size)]
    with mpi.alone():
        own = {i: function(item) for i, item in enumerate(items) if owners[i] == comm.rank}
    results = comm.allgather(own)
    return [results[owners[i]][i] for i in range(len(items))]


def _divide_cores() -> None:
    """Ranks that may run on the same cores split them, unless the user has set the number of threads."""
    from threadpoolctl import threadpool_limits

    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    places = mpi.world().allgather((socket.gethostname(), cores, system.usable_cores()))
    # One number for all: other thread counts would round sums differently, and the ranks must agree.
    threads = max(1, min(place[2] // places.count(place) for place in places))
    for variable in THREAD_VARIABLES:
        os.environ.setdefault(variable, str(threads))
    threadpool_limits(int(os.environ["OPENBLAS_NUM_THREADS"]))  # NumPy has read its variable already.
