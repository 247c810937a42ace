"""The one kernel behind every convolution, dense layer, gradient and Gram matrix:

    c[cᵢ + cⱼ] = Σₖ a[aᵢ + aₖ] · b[bⱼ + bₖ]

b and c move as whole vectors. Tables give the offsets, so strides, windows and transposes cost nothing.
A block of sums stays in registers for the whole loop over k. The kinds of product differ in a and c:

    "broadcast"   a is one real, spread over the lanes (a weight, times a tile of activations)
    "lanes"       a is a vector (each sample's own weight gradient)
    "dot"         a is a vector, and the lanes of each sum are added up into one real (the batch's gradient)
"""

from functools import cache
from typing import Any

import numpy as np
from numba.core.registry import cpu_target

from minidl.backends.numba.code import Code, Int, IntTable, Memory, Real
from minidl.backends.numba.program import Buffer, Call
from minidl.interfaces import Array

AHEAD = 2**14
"""Bytes between what is read and what is prefetched."""


@cache
def largest_block() -> tuple[int, int]:
    """As many sums as the registers of the target can hold, beside one row of b and one entry of a."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if "+avx512f" in features:
        return 6, 4
    return (6, 1) if "+avx" in features or triple.startswith(("aarch64", "arm64")) else (2, 1)


def block_shapes(kind: str, largest: tuple[int, int]) -> list[tuple[int, int]]:
    """Every (rows, columns); 0 columns stands for one vector of which only some lanes exist."""
    rows, columns = largest
    return [(m, n) for n in range(0 if kind == "broadcast" else 1, columns + 1) for m in range(1, rows + 1)]


def product(
    code: Code,
    blocks: IntTable,
    c: Memory,
    a: Memory,
    b: Memory,
    i_table: IntTable,
    j_table: IntTable,
    k_table: IntTable,
    ragged: Int,
    bias: Memory | None = None,
    *,
    kind: str,
    add: bool,
    prefetch: bool,
    largest: tuple[int, int],
) -> None:
    for shape, i0, j0 in blocks:
        for rows, columns in code.switch(shape, block_shapes(kind, largest)):
            count = None if columns else ragged
            i, j = [i0 + m for m in range(rows)], [j0 + n for n in range(columns or 1)]
            a_rows, b_columns = [a + i_table[m * 2 + 1] for m in i], [b + j_table[n * 2 + 1] for n in j]
            sums = [[code.variable(bias.broadcast(m) if bias else 0) for _ in j] for m in i]
            for a_k, b_k in k_table:
                if prefetch:
                    (a_rows[0] + a_k + AHEAD // code.itemsize).prefetch()
                b_values = [(column + b_k).load(count) for column in b_columns]
                for row, row_sums in zip(a_rows, sums):
                    a_value = row.broadcast(a_k) if kind == "broadcast" else row[a_k]
                    for b_value, total in zip(b_values, row_sums):
                        total.value = code.math("fmuladd", a_value, b_value, total.value)

            values = [total.value for row_sums in sums for total in row_sums]
            c_rows, c_columns = [c + i_table[m * 2] for m in i], [j_table[n * 2] for n in j]
            if kind == "dot":  # here cⱼ must count up by one
                values, c_columns = sum_lanes(code, values, len(j)), c_columns[:1]
            for place, value in zip((row + column for row in c_rows for column in c_columns), values):
                if kind == "dot":
                    old = code.builder.load(place.pointer(value.ir.type), align=1) if add else None
                    place.store(value + Real(code, old) if add else value)
                else:
                    place.store(value + place.load(count) if add else value, count)


def sum_lanes(code: Code, vectors: list[Real], width: int) -> list[Real]:
    """The sum of each vector's lanes, `width` sums to a short vector. A round halves two vectors into one."""
    L, raws = code.lanes, [vector.ir for vector in vectors]
    for _ in range(L.bit_length() - 1):
        raws += raws[-1:] * (len(raws) % 2)
        raws = [
            code.builder.fadd(code.shuffle(u, v, range(0, 2 * L, 2)), code.shuffle(u, v, range(1, 2 * L, 2)))
            for u, v in zip(raws[::2], raws[1::2])
        ]
    raws.append(raws[-1])
    starts = (divmod(start, L) for start in range(0, len(vectors), width))
    return [Real(code, code.shuffle(raws[v], raws[v + 1], range(lane, lane + width))) for v, lane in starts]


def even_runs(count: int, most: int) -> tuple[Array, Array]:
    """Starts and lengths that cut range(count) as evenly as possible: 50 is five sixes and four fives."""
    runs = -(-count // most)
    edges = np.arange(runs + 1) * count // max(runs, 1)
    return edges[:-1], np.diff(edges)


def multiply(
    kind: str,
    c: Buffer,
    a: Buffer,
    b: Buffer,
    *,
    i: Array,
    j: Array,
    k: Array,
    bias: Buffer | None = None,
    add: bool = False,
    ragged: int = 0,
    by_rows: bool = False,
    lower: int = 0,
    prefetch: bool = False,
    batch: tuple[int, int, int, int] | None = None,
) -> Call:
    """A call of `product`, from tables with the rows (cᵢ, aᵢ), (cⱼ, bⱼ) and (aₖ, bₖ).

    The sums start from `bias[i]`, and with `add` they are added to c. If `ragged`, the last j has only that
    many lanes. The blocks go down each column in turn, which keeps b in cache, or else `by_rows`, which
    streams through a and c. With `lower` (the lanes in a vector), vectors above the diagonal are skipped.
    A `batch` is a number of such products, done in turn, and the strides of c, a and b from one to the next.
    Ask for `prefetch` if a is large, and is read from its start to its end.
    """
    largest = largest_block()
    i0, rows = even_runs(len(i), largest[0])
    j0, columns = even_runs(len(j) - bool(ragged), largest[1])
    if ragged:
        j0, columns = np.append(j0, len(j) - 1), np.append(columns, 0)
    shape = (columns[:, None] - (kind != "broadcast")) * largest[0] + rows - 1
    grid = np.stack(np.broadcast_arrays(shape, i0, j0[:, None]), axis=2)
    blocks = (grid.transpose(1, 0, 2) if by_rows else grid).reshape(-1, 3)
    if lower:
        whole = blocks[:, 0] // largest[0]
        needed = (blocks[:, 1] + blocks[:, 0] % largest[0]) // lower - blocks[:, 2] + 1
        blocks[:, 0] -= largest[0] * np.maximum(whole - needed, 0)
        blocks = blocks[needed > 0]
    cost = len(i) * max(len(j), 2) * (len(k) + 4) // (2 if lower else 1)
    if batch:
        count, c_stride, a_stride, b_stride = batch
        steps = (blocks, (0, len(i), len(j))), (i, (c_stride, a_stride)), (j, (0, b_stride))
        blocks, i, j = ((t + np.arange(count)[:, None, None] * s).reshape(-1, len(s)) for t, s in steps)
        cost *= count
    arguments: tuple[Any, ...] = (blocks, c, a, b, i, j, k, ragged, *([bias] if bias else []))
    return Call(
        product, arguments, {"kind": kind, "add": add, "prefetch": prefetch, "largest": largest}, cost
    )


def in_rounds(call: Call, rounds: int) -> list[Call]:
    """A call of `product` as several, each of which adds a part of the sum over k."""
    before, k, after = call.arguments[:6], call.arguments[6], call.arguments[7:]
    return [
        Call(
            product, (*before, part, *after), call.options | ({"add": True} if n else {}), call.cost // rounds
        )
        for n, part in enumerate(np.array_split(k, rounds))
    ]
