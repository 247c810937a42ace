"""The cross-entropy and its gradient in one kernel. With many rows, NumPy's dozen passes would show."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from minidl.backends.numba import recycling
from minidl.backends.numba.code import I64, Code, Int, IntTable, Memory, Real
from minidl.backends.numba.elementwise import exp
from minidl.backends.numba.program import Call, Program, argument
from minidl.interfaces import Array


def across(code: Code, value: Real, combine: Callable[[Any, Any], Any]) -> Any:
    """All the lanes combined, in every lane."""
    for bit in range(code.lanes.bit_length() - 1):
        partners = [lane ^ (1 << bit) for lane in range(code.lanes)]
        value = combine(value, Real(code, code.shuffle(value.ir, value.ir, partners)))
    return value


def softmax_gradient(code: Code, rows: IntTable, columns: IntTable, K: Int, *arrays: Memory) -> None:
    """dz = scale (softmax(z) − onehot(y)). A row of `terms` gets Σ exp(z − max z) and max z − z_y."""
    all_z, y, scales, all_dz, terms = arrays
    labels, scale, one = (
        IntTable(code, y.pointer(I64), code.int(0), 1),
        scales.broadcast(code.int(0)),
        code.int(1),
    )

    def present(count: Int | None, value: Any, otherwise: Any) -> Any:
        return value if count is None else code.where(code.first_lanes(count), value, otherwise)

    def larger(a: Any, b: Any) -> Any:
        return code.where(a > b, a, b)

    for (n,) in rows:
        z, dz, largest, total = all_z + n * K, all_dz + n * K, code.variable(-np.inf), code.variable(0)
        for k, count in columns.vectors():
            largest.value = larger(present(count, (z + k).load(count), -np.inf), largest.value)
        top = across(code, largest.value, larger)
        for k, count in columns.vectors():
            e = present(count, exp((z + k).load(count) - top), 0)
            (dz + k).store(e, count)
            total.value += e
        whole = across(code, total.value, np.add)
        factor = scale / whole
        for k, count in columns.vectors():
            (dz + k).store((dz + k).load(count) * factor, count)
        (dz + labels[n]).store(dz.broadcast(labels[n]) - scale, one)
        (terms + n * 2).store(whole, one)
        (terms + n * 2 + 1).store(top - z.broadcast(labels[n]), one)


@lru_cache(16)
def program(N: int, K: int, itemsize: int) -> Program:
    arguments = np.arange(N), np.array([[0, K]]), K, *map(argument, range(1, 6))
    return Program.of_one_call(Call(softmax_gradient, arguments, {}, N * (100 + 2 * K)), itemsize)


def cross_entropy(z: Array, y: Array, scale: float) -> tuple[Array, Array]:
    """For contiguous z and int64 labels that are in range."""
    dz, terms = recycling.empty(z.shape, z.dtype), np.empty((len(z), 2), z.dtype)
    program(*z.shape, z.itemsize)(z, np.ascontiguousarray(y), np.array([scale], z.dtype), dz, terms)
    return np.log(terms[:, 0]) + terms[:, 1], dz
