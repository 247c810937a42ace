"""Holding BLAS to one thread, because its idle workers spin and would fight ours for the cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from minidl.backends.numba.compiler import setting_up

HOLDER: dict[str, list[tuple[Any, int]]] = {}
"""Under "limits", the thread counts that the one caller who changed them will put back."""


@cache
def libraries() -> list[Any]:
    with setting_up():
        import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)

        return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def restore(limits: list[tuple[Any, int]]) -> None:
    if HOLDER.get("limits") is limits:
        for library, threads in limits:
            library.set_num_threads(threads)
        HOLDER.clear()


@contextmanager
def one_thread() -> Iterator[None]:
    limits: list[tuple[Any, int]] = []
    try:
        if HOLDER.setdefault("limits", limits) is limits:
            limits += [(library, library.num_threads) for library in libraries()]
            for library in libraries():
                library.set_num_threads(1)
        yield
        restore(limits)
    finally:  # after an exception, which may also be a Ctrl-C in the line above
        restore(limits)
