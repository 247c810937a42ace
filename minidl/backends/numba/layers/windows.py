"""Kernels over the sliding windows that join a large image to a small one.

A row of `planes` has a channel's offsets in (small, large), and a row of `pixels` has a window's. A row of
`taps` has the (number, offset) of one place in the window. Winners are kept as 16-bit tap numbers.
Where the number of taps is `known` at compile time, their loop is unrolled.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from minidl.backends.numba.code import I16, Code, Int, IntTable, Memory, Real
from minidl.backends.numba.program import Buffer, Call, offsets, pairs
from minidl.interfaces import Array, Shape


def window_call(
    kernel: Any, small: Buffer, large: Buffer, tables: tuple[Array, ...], *more: Buffer, **options: Any
) -> Call:
    planes, pixels, taps = tables
    options["known"] = len(taps) if len(taps) in (1, 4) else 0
    return Call(kernel, (planes, small, large, pixels, taps, *more), options, 4 * math.prod(map(len, tables)))


def window_tables(small: Shape, large: Shape, size: int, stride: int, L: int) -> tuple[Array, Array, Array]:
    """The planes, pixels and taps of these kernels."""
    (C, h, w), (_, H, W) = small, large
    planes = pairs(offsets((C, h * w * L)), offsets((C, H * W * L)))
    pixels = pairs(offsets((h * w, L)), offsets((h, stride * W * L), (w, stride * L)))
    return planes, pixels, pairs(np.arange(size**2), offsets((size, W * L), (size, L)))


def winners_at(code: Code, winners: Memory, offset: Int) -> ir.Value:
    pointer = code.builder.gep(winners.pointer(I16), [offset.ir])
    return code.builder.bitcast(pointer, ir.VectorType(I16, code.lanes).as_pointer())


def tap_part(
    code: Code, value: Real, winners: Memory | None, offset: Int, number: Int, taps: IntTable
) -> Real:
    """What falls to one tap: everything if it won, or an equal fraction where there are no winners."""
    if winners is None:
        result: Real = value * (1 / taps.rows.real())
        return result
    won = code.builder.load(winners_at(code, winners, offset), align=1)
    return code.where(
        code.builder.icmp_signed("==", won, code.splat(code.builder.trunc(number.ir, I16))), value, 0
    )


def max_pool(
    code: Code,
    planes: IntTable,
    small: Memory,
    large: Memory,
    pixels: IntTable,
    taps: IntTable,
    winners: Memory,
    *,
    relu: bool,
    known: int,
) -> None:
    """small = the maximum over each window of large; with `relu`, zero competes too, and wins ties."""
    places = taps.unrolled(known)
    for small_plane, large_plane in planes:
        for small_pixel, large_pixel in pixels:
            window = large + large_plane + large_pixel
            best, winner = code.variable(0 if relu else float("-inf")), code.variable(-1 if relu else 0)
            for number, tap in places:
                value = window[tap]
                better = code.builder.or_(value > best.value, value.is_nan())
                best.value = code.where(better, value, best.value)
                winner.value = code.where(better, number.real(), winner.value)
            small[small_plane + small_pixel] = best.value
            numbers = code.builder.fptosi(winner.value.ir, ir.VectorType(I16, code.lanes))
            code.builder.store(numbers, winners_at(code, winners, small_plane + small_pixel), align=1)


def gather(
    code: Code,
    planes: IntTable,
    small: Memory,
    large: Memory,
    pixels: IntTable,
    taps: IntTable,
    winners: Memory | None = None,
    *,
    known: int,
) -> None:
    """small = Σ tap_part(large) over each window."""
    places = taps.unrolled(known)
    for small_plane, large_plane in planes:
        for small_pixel, large_pixel in pixels:
            total, at = code.variable(0), small_plane + small_pixel
            for number, tap in places:
                total.value += tap_part(
                    code, large[large_plane + large_pixel + tap], winners, at, number, taps
                )
            small[at] = total.value


def scatter(
    code: Code,
    planes: IntTable,
    small: Memory,
    large: Memory,
    pixels: IntTable,
    taps: IntTable,
    winners: Memory | None = None,
    *,
    add: bool,
    known: int,
) -> None:
    """The transpose of `gather`."""
    places = taps.unrolled(known)
    for small_plane, large_plane in planes:
        for small_pixel, large_pixel in pixels:
            at = small_plane + small_pixel
            value, window = small[at], large + large_plane + large_pixel
            for number, tap in places:
                part = tap_part(code, value, winners, at, number, taps)
                window[tap] = window[tap] + part if add else part
