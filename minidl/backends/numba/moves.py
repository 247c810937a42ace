"""Kernels that move data: between rows and tiles, and through pooling windows."""

from __future__ import annotations

from llvmlite import ir

from minidl.backends.numba.code import I16, I32, I64, Code, Int, Memory, Real, Table


def transposed(code: Code, vectors: list[Real]) -> list[Real]:
    """A square of vectors, mirrored: interleave its two halves, once for each bit of its size."""
    L, raws = code.lanes, [vector.ir for vector in vectors]
    zips = [[lane // 2 + L * (lane % 2) + start for lane in range(L)] for start in (0, L // 2)]
    for _ in range(L.bit_length() - 1):
        raws = [code.shuffle(u, v, lanes) for u, v in zip(raws, raws[L // 2 :]) for lanes in zips]
    return [Real(code, raw) for raw in raws]


def pack(code: Code, columns: Table, tile: Memory, rows: Memory, row_stride: Int, samples: Int) -> None:
    """tile[column][lane] = rows[lane][column]. The lanes past the last sample get zeros."""
    L = code.lanes
    present = (samples - code.tile * L).at_most(L)
    starts = [rows + (present - 1).at_most(lane) * row_stride for lane in range(L)]
    for column, count in columns.vectors():
        square = transposed(code, [(start + column).load(count) for start in starts])
        for n, vector in enumerate(square):
            with code.when((count or code.int(L)) > n):
                tile[(column + n) * L] = code.where(code.first_lanes(present), vector, 0)


def unpack(code: Code, columns: Table, tile: Memory, rows: Memory, row_stride: Int, samples: Int) -> None:
    """rows[lane][column] = tile[column][lane]."""
    L = code.lanes
    present = samples - code.tile * L
    for column, count in columns.vectors():
        last = (count or code.int(L)) - 1
        square = transposed(code, [tile[(column + last.at_most(n)) * L] for n in range(L)])
        for lane, vector in enumerate(square):
            with code.when(present > lane):
                (rows + row_stride * lane + column).store(vector, count)


# Pooling. A row of `planes` has a channel's offsets in (small, large), and so has a row of `pixels` for one
# window; `taps` has each place's (number, offset) in the window. Winners are kept as 16-bit tap numbers.


def winners_at(code: Code, winners: Memory, offset: Int) -> ir.Value:
    pointer = code.builder.gep(winners.pointer(I16), [offset.ir])
    return code.builder.bitcast(pointer, ir.VectorType(I16, code.lanes).as_pointer())


def share(code: Code, value: Real, winners: Memory | None, offset: Int, number: Int, taps: Table) -> Real:
    """What falls to one tap: everything if it won, or an even share where there are no winners."""
    if winners is None:
        result: Real = value * (1 / taps.rows.real())
        return result
    won = code.builder.load(winners_at(code, winners, offset), align=1)
    return code.where(
        code.builder.icmp_signed("==", won, code.splat(code.builder.trunc(number.ir, I16))), value, 0
    )


def max_pool(
    code: Code,
    planes: Table,
    small: Memory,
    large: Memory,
    pixels: Table,
    taps: Table,
    winners: Memory,
    *,
    relu: bool,
) -> None:
    """small = the maximum over each window of large; with `relu`, zero competes too, and wins ties."""
    for small_plane, large_plane in planes:
        for small_pixel, large_pixel in pixels:
            window = large + large_plane + large_pixel
            best, winner = code.variable(0 if relu else float("-inf")), code.variable(-1 if relu else 0)
            for number, tap in taps:
                value = window[tap]
                better = code.builder.or_(value > best.value, value.is_nan())
                best.value = code.where(better, value, best.value)
                winner.value = code.where(better, number.real(), winner.value)
            small[small_plane + small_pixel] = best.value
            numbers = code.builder.fptosi(winner.value.ir, ir.VectorType(I16, code.lanes))
            code.builder.store(numbers, winners_at(code, winners, small_plane + small_pixel), align=1)


def gather(
    code: Code,
    planes: Table,
    small: Memory,
    large: Memory,
    pixels: Table,
    taps: Table,
    winners: Memory | None = None,
) -> None:
    """small = Σ share · large over each window."""
    for small_plane, large_plane in planes:
        for small_pixel, large_pixel in pixels:
            total, at = code.variable(0), small_plane + small_pixel
            for number, tap in taps:
                total.value += share(code, large[large_plane + large_pixel + tap], winners, at, number, taps)
            small[at] = total.value


def scatter(
    code: Code,
    planes: Table,
    small: Memory,
    large: Memory,
    pixels: Table,
    taps: Table,
    winners: Memory | None = None,
    *,
    add: bool,
) -> None:
    """The transpose of `gather`."""
    for small_plane, large_plane in planes:
        for small_pixel, large_pixel in pixels:
            at = small_plane + small_pixel
            value, window = small[at], large + large_plane + large_pixel
            for number, tap in taps:
                part = share(code, value, winners, at, number, taps)
                window[tap] = window[tap] + part if add else part


def pick(code: Code, places: Table, out: Memory, source: Memory, index: Table) -> None:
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
    code: Code, places: Table, out: Memory, source: Memory, rows: Memory, columns: Table, width: Int
) -> None:
    """out[n] = source[rows[n]]."""
    numbers = Table(code, rows.pointer(I64), code.int(0), 1)
    for (n,) in places:
        to, origin = out + n * width, source + numbers[n] * width
        for column, count in columns.vectors():
            (to + column).store((origin + column).load(count), count)


def outer_rows(
    code: Code, places: Table, out: Memory, u: Memory, v: Memory, columns: Table, height: Int, width: Int
) -> None:
    """For each (row of out, row of u, row of v): out = the outer product of u and v, flattened."""
    for out_row, u_row, v_row in places:
        for i in code.range(0, height):
            factor, to = u.broadcast(u_row + i), out + out_row + i * width
            for column, count in columns.vectors():
                (to + column).store(factor * (v + v_row + column).load(count), count)
