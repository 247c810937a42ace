"""Where the arithmetic runs: `numpy` (the reference), `numba` (the default) or `cupy`."""

from functools import cache

from minidl.backends.reference import Backend

__all__ = ["BACKENDS", "Backend", "get_backend"]

BACKENDS = ("numba", "numpy", "cupy")


@cache
def get_backend(name: str) -> Backend:
    """The backend of that name. Numba and CuPy are imported only when asked for."""
    if name == "numpy":
        return Backend()
    if name == "numba":
        from minidl.backends.numba.backend import NumbaBackend

        return NumbaBackend()
    if name == "cupy":
        from minidl.backends.cupy_backend import CupyBackend

        return CupyBackend()
    raise ValueError(f"unknown backend {name!r}: choose from {', '.join(BACKENDS)}")
