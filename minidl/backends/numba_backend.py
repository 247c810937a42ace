"""The `numba` backend."""

from minidl.backends.reference import Backend


class NumbaBackend(Backend):
    name = "numba"
