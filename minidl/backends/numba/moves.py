"""Kernels that move data, above all between rows and tiles."""

from typing import Any

from llvmlite import ir

from minidl.backends.numba.code import I1, I32, I64, Code, Int, IntTable, Memory, Real
from minidl.backends.numba.program import Buffer, Call, argument, spans


def transposed(code: Code, vectors: list[Real]) -> list[Real]:
    """A square of vectors, mirrored: interleave its two halves, once for each bit of its size."""
    L, raws = code.lanes, [vector.ir for vector in vectors]
    zips = [[lane // 2 + L * (lane % 2) + start for lane in range(L)] for start in (0, L // 2)]
    for _ in range(L.bit_length() - 1):
        raws = [code.shuffle(u, v, lanes) for u, v in zip(raws, raws[L // 2 :]) for lanes in zips]
    return [Real(code, raw) for raw in raws]


def some_lanes(place: Memory, bits: Int) -> Real:
    """The vector at this place, with zeros in the lanes whose bit is not set. All its lanes are read."""
    code = place.code
    mask = code.builder.trunc(bits.ir, ir.IntType(code.lanes))
    return code.where(code.builder.bitcast(mask, ir.VectorType(I1, code.lanes)), place.load(), 0)


def copy_pixels(code: Code, planes: IntTable, out: Memory, x: Memory, pixels: IntTable, *, add: bool) -> None:
    """A row of `planes` is (to, from), and a row of `pixels` is (to, from, the lanes that exist)."""
    for out_plane, x_plane in planes:
        for to, origin, lanes in pixels:
            value = some_lanes(x + x_plane + origin, lanes)
            out[out_plane + to] = value + out[out_plane + to] if add else value


def pack(code: Code, columns: IntTable, tile: Memory, rows: Memory, row_stride: Int, samples: Int) -> None:
    """tile[column][lane] = rows[lane][column]. The lanes past the last sample get zeros."""
    L = code.lanes
    present = (samples - code.tile * L).at_most(L)
    starts = [rows + (present - 1).at_most(lane) * row_stride for lane in range(L)]
    for column, count in columns.vectors():
        square = transposed(code, [(start + column).load(count) for start in starts])
        for n, vector in enumerate(square):
            with code.when((count or code.int(L)) > n):
                tile[(column + n) * L] = code.where(code.first_lanes(present), vector, 0)


def unpack(code: Code, columns: IntTable, tile: Memory, rows: Memory, row_stride: Int, samples: Int) -> None:
    """rows[lane][column] = tile[column][lane]."""
    L = code.lanes
    present = samples - code.tile * L
    for column, count in columns.vectors():
        last = (count or code.int(L)) - 1
        square = transposed(code, [tile[(column + last.at_most(n)) * L] for n in range(L)])
        for lane, vector in enumerate(square):
            with code.when(present > lane):
                (rows + row_stride * lane + column).store(vector, count)


def cut_into_tiles(
    code: Code, rows: IntTable, panel: Memory, source: Memory, columns: IntTable, stride: Int, depth: Int
) -> None:
    """panel[tile][row][lane] = source[row][tile·L + lane], where a tile has room for `depth` rows."""
    for (row,) in rows:
        for column, count in columns.vectors():
            panel[column * depth + row * code.lanes] = (source + row * stride + column).load(count)


def move_rows(
    kernel: Any, tile: Buffer, slot: int, columns: int, N: int, L: int, stride: int = 0, start: int = 0
) -> Call:
    """Pack or unpack some columns of the matrix in that slot, which has a row for each of N samples."""
    rows = argument(slot, L * (stride or columns)) + start
    return Call(kernel, (spans(columns, 256), tile, rows, stride or columns, N), {}, 8 * columns)


def pick(code: Code, places: IntTable, out: Memory, source: Memory, index: IntTable) -> None:
    """out[p] = source[index[p]], or zero where the index is negative. Indices are int32, two to a word."""
    builder = code.builder
    numbers = builder.bitcast(index.ir, I32.as_pointer())
    for start, stop in places:
        for place in code.range(start, stop):
            number = Int(code, builder.sext(builder.load(builder.gep(numbers, [place.ir])), I64))
            present = (number > -1).ir
            value = builder.load((source + Int(code, builder.select(present, number.ir, I64(0)))).ir)
            builder.store(builder.select(present, value, code.real(0)), (out + place).ir)


def take_rows(
    code: Code, places: IntTable, out: Memory, source: Memory, rows: Memory, columns: IntTable, width: Int
) -> None:
    """out[n] = source[rows[n]]."""
    numbers = IntTable(code, rows.pointer(I64), code.int(0), 1)
    for (n,) in places:
        to, origin = out + n * width, source + numbers[n] * width
        for column, count in columns.vectors():
            (to + column).store((origin + column).load(count), count)


def outer_rows(
    code: Code,
    places: IntTable,
    out: Memory,
    u: Memory,
    v: Memory,
    columns: IntTable,
    height: Int,
    width: Int,
) -> None:
    """For each (row of out, row of u, row of v): out = the outer product of u and v, flattened."""
    for out_row, u_row, v_row in places:
        for i in code.range(0, height):
            factor, to = u.broadcast(u_row + i), out + out_row + i * width
            for column, count in columns.vectors():
                (to + column).store(factor * (v + v_row + column).load(count), count)


def outer_sums(
    code: Code,
    places: IntTable,
    out: Memory,
    u: Memory,
    v: Memory,
    starts: IntTable,
    columns: IntTable,
    height: Int,
    width: Int,
    *,
    terms: int,
) -> None:
    """The same for a sum of outer products. `starts` has the offsets of each term in u and in v."""
    for out_row, u_row, v_row in places:
        us = [u + u_row + starts[2 * c] for c in range(terms)]
        for column, count in columns.vectors():
            vs = [(v + v_row + starts[2 * c + 1] + column).load(count) for c in range(terms)]
            for i in code.range(0, height):
                total = us[0].broadcast(i) * vs[0]
                for u_c, v_c in zip(us[1:], vs[1:]):
                    total = code.math("fmuladd", u_c.broadcast(i), v_c, total)
                (out + out_row + i * width + column).store(total, count)
