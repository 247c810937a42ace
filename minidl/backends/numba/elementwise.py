"""Elementwise kernels. Each is written in array notation, and called on vectors that emit code."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from minidl.backends.numba.code import Code, IntTable, Memory, Real
from minidl.backends.numba.program import Buffer, Call, spans


def fused(code: Code, places: IntTable, *arrays: Memory, function: Callable[..., None], **more: Any) -> None:
    for offset, count in places.vectors():
        loaded = [(array + offset).load(count).ir for array in arrays]
        values = [Real(code, raw) for raw in loaded]
        function(*values, **more)
        for array, before, after in zip(arrays, loaded, values):
            if after.ir is not before:
                (array + offset).store(after, count)


def apply(function: Callable[..., None], size: int, *buffers: Buffer, cost: int = 1, **more: Any) -> Call:
    return Call(
        fused, (spans(size), *buffers), {"function": function, **more}, cost * size * len(buffers) // 4
    )


def find_non_finite(code: Code, places: IntTable, x: Memory, found: Memory) -> None:
    """Set found[0] to 1 if x holds a NaN or an infinity, since only those survive a product with zero."""
    total = code.variable(0)
    for offset, count in places.vectors():
        total.value = code.math("fmuladd", (x + offset).load(count), 0, total.value)
    lanes = code.builder.bitcast(total.value.is_nan(), ir.IntType(code.lanes))
    with code.builder.if_then(code.builder.icmp_unsigned("!=", lanes, lanes.type(0))):
        found.store(1, code.int(1))


def exp(x: Any, minus: int = 0) -> Any:
    """eˣ − m = 2ᵏ(eʳ − 1) + (2ᵏ − m), with k = round(x / log 2) and a Taylor series for the small rest r."""
    code, builder = x.code, x.code.builder
    bits, fraction, terms = (32, 23, 7) if code.itemsize == 4 else (64, 52, 13)
    x = code.where(x < -80, -80, x)
    x = code.where(x > 80, 80, x)
    # Adding this leaves k, as an exponent, in the low bits.
    rounder = 1.5 * 2.0**fraction + 2 ** (bits - fraction - 2) - 1
    shifted = code.math("fmuladd", x, 1 / math.log(2), rounder)
    k = shifted - rounder
    r = code.math("fmuladd", k, 2.1219444005469058277e-4, code.math("fmuladd", k, -0.693359375, x))
    # Horner's rule in r², on pairs of terms: half as many steps wait for each other.
    square = r * r
    series: Any = 1 / math.factorial(terms)
    for n in range(terms - 2, 0, -2):
        pair = code.math("fmuladd", r, 1 / math.factorial(n + 1), 1 / math.factorial(n))
        series = code.math("fmuladd", series, square, pair)
    integers = builder.bitcast(shifted.ir, ir.VectorType(ir.IntType(bits), code.lanes))
    power = Real(
        code, builder.bitcast(builder.shl(integers, code.splat(ir.IntType(bits)(fraction))), code.vector)
    )
    return code.math("fmuladd", power, series * r, power - minus if minus else power)


def zero(y: Any) -> None:
    y[...] = 0


def copy(y: Any, x: Any) -> None:
    y[...] = x


def add(y: Any, a: Any, b: Any) -> None:
    y[...] = a + b
