"""A small language for kernels: Python operators that emit LLVM instructions on whole vectors.

A kernel is a Python function that runs once, at compile time. A loop over `code.range` or over a `IntTable`
becomes a machine loop; an ordinary Python loop is unrolled.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

LINE = 64
"""Bytes in a vector: one cache line. LLVM splits it among narrower registers where it must."""

I1, I16, I32, I64, F64 = ir.IntType(1), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.DoubleType()
ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
COMPARISONS = {"greater": ">", "less": "<"}


class Code:
    """The function being written, in one floating-point type."""

    def __init__(self, builder: Any, itemsize: int) -> None:
        self.builder, self.itemsize, self.lanes = builder, itemsize, LINE // itemsize
        self.real = ir.FloatType() if itemsize == 4 else F64
        self.vector = ir.VectorType(self.real, self.lanes)
        self.tile = self.int(0)

    def int(self, value: Any) -> Int:
        return value if isinstance(value, Int) else Int(self, I64(value))

    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Int]:
        with cgutils.for_range_slice(self.builder, *(self.int(v).ir for v in (start, stop, step))) as (i, _):
            yield Int(self, i)

    def when(self, condition: Int) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = self.builder.if_then(condition.ir)
        return context

    def switch(self, value: Int, cases: Iterable[Any]) -> Iterator[Any]:
        """Yields each case while the code for `value == its position` is written."""
        done = self.builder.append_basic_block()
        switch = self.builder.switch(value.ir, done)
        for position, case in enumerate(cases):
            block = self.builder.append_basic_block()
            switch.add_case(I64(position), block)
            self.builder.position_at_end(block)
            yield case
            self.builder.branch(done)
        self.builder.position_at_end(done)

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def math(self, name: str, *values: Any) -> Real:
        """One of LLVM's own functions, such as sqrt or fmuladd."""
        operands = self.alike(*values)
        kind = operands[0].type
        return Real(self, self.call(f"llvm.{name}.{suffix(kind)}", kind, *operands))

    def shuffle(self, a: Any, b: Any, lanes: Sequence[Any]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(list(lanes)))

    def splat(self, scalar: Any) -> Any:
        first = self.builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
        return self.shuffle(first, first, [0] * self.lanes)

    def widen(self, value: Any) -> Any:
        """A number, a float64 scalar or a vector, as a vector."""
        raw = value.ir if isinstance(value, Real) else F64(float(value))
        return self.splat(self.builder.fptrunc(raw, self.real)) if raw.type == F64 else raw

    def alike(self, *values: Any) -> list[Any]:
        """NumPy's rule: scalars stay in float64 among themselves, and take the type of a vector they meet."""
        raws = [value.ir if isinstance(value, Real) else F64(float(value)) for value in values]
        return raws if all(raw.type == F64 for raw in raws) else [self.widen(value) for value in values]

    def where(self, mask: Any, yes: Any, no: Any) -> Real:
        both = [self.widen(yes), self.widen(no)] if mask.type != I1 else self.alike(yes, no)
        return Real(self, self.builder.select(mask, *both))

    def first_lanes(self, count: Int) -> Any:
        numbers = ir.VectorType(I32, self.lanes)(list(range(self.lanes)))
        return self.builder.icmp_signed("<", numbers, self.splat(self.builder.trunc(count.ir, I32)))

    def variable(self, value: Any) -> Variable:
        return Variable(self, cgutils.alloca_once_value(self.builder, self.widen(value)))


def suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else "f64"


@dataclass(eq=False)
class Int:
    code: Code
    ir: Any

    def __add__(self, other: Int | int) -> Int:
        return Int(self.code, self.code.builder.add(self.ir, self.code.int(other).ir))

    def __sub__(self, other: Int | int) -> Int:
        return Int(self.code, self.code.builder.sub(self.ir, self.code.int(other).ir))

    def __mul__(self, other: Int | int) -> Int:
        return Int(self.code, self.code.builder.mul(self.ir, self.code.int(other).ir))

    def __floordiv__(self, other: int) -> Int:
        return Int(self.code, self.code.builder.udiv(self.ir, I64(other)))

    def __mod__(self, other: int) -> Int:
        return Int(self.code, self.code.builder.urem(self.ir, I64(other)))

    def __gt__(self, other: Int | int) -> Int:
        return Int(self.code, self.code.builder.icmp_signed(">", self.ir, self.code.int(other).ir))

    def at_most(self, other: Int | int) -> Int:
        return Int(self.code, self.code.builder.select((self > other).ir, self.code.int(other).ir, self.ir))

    def real(self) -> Real:
        return Real(self.code, self.code.builder.sitofp(self.ir, F64))


class Real(np.lib.mixins.NDArrayOperatorsMixin):
    """A vector, or a float64 scalar. NumPy's operators and simplest functions work on it, and keep NaN."""

    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.ir = code, value

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch on a value")

    def __setitem__(self, where: Any, value: Any) -> None:
        self.ir = self.code.widen(value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        code, name = self.code, ufunc.__name__
        if method != "__call__" or options.keys() - {"out"}:
            return NotImplemented
        if name in COMPARISONS:
            return code.builder.fcmp_ordered(COMPARISONS[name], *code.alike(*inputs))
        if name in ARITHMETIC:
            result = Real(code, getattr(code.builder, ARITHMETIC[name])(*code.alike(*inputs)))
        elif name == "negative":
            result = Real(code, code.builder.fneg(self.ir))
        elif name in ("maximum", "minimum"):
            a, b = (Real(code, raw) for raw in code.alike(*inputs))
            result = code.where(code.builder.or_(a > b if name == "maximum" else a < b, a.is_nan()), a, b)
        elif name in ("sqrt", "absolute"):
            result = code.math("sqrt" if name == "sqrt" else "fabs", self)
        elif name == "square":
            result = self * self
        else:
            return NotImplemented
        for out in options.get("out", ()):
            out.ir, result = result.ir, out
        return result

    def is_nan(self) -> Any:
        return self.code.builder.fcmp_unordered("uno", self.ir, self.ir)


@dataclass
class Variable:
    """A vector that a machine loop may change."""

    code: Code
    slot: Any

    @property
    def value(self) -> Real:
        return Real(self.code, self.code.builder.load(self.slot))

    @value.setter
    def value(self, value: Real) -> None:
        self.code.builder.store(value.ir, self.slot)


@dataclass
class Memory:
    """An address of reals. Offsets count reals, and a load or a store moves a whole vector."""

    code: Code
    ir: Any

    def __add__(self, offset: Int | int) -> Memory:
        return Memory(self.code, self.code.builder.gep(self.ir, [self.code.int(offset).ir]))

    def pointer(self, kind: Any) -> Any:
        return self.code.builder.bitcast(self.ir, kind.as_pointer())

    def __getitem__(self, offset: Int | int) -> Real:
        return (self + offset).load()

    def __setitem__(self, offset: Int | int, value: Any) -> None:
        (self + offset).store(value)

    def load(self, count: Int | None = None) -> Real:
        """With a count, only that many reals are touched, and the other lanes are zero."""
        code, kind = self.code, self.code.vector
        if count is None:
            return Real(code, code.builder.load(self.pointer(kind), align=1))
        arguments = self.pointer(kind), I32(1), code.first_lanes(count), kind(None)
        return Real(code, code.call(f"llvm.masked.load.{suffix(kind)}.p0", kind, *arguments))

    def store(self, value: Any, count: Int | None = None) -> None:
        code, raw = self.code, self.code.widen(value)
        if count is None:
            code.builder.store(raw, self.pointer(raw.type), align=1)
        else:
            arguments = raw, self.pointer(raw.type), I32(1), code.first_lanes(count)
            code.call(f"llvm.masked.store.{suffix(raw.type)}.p0", ir.VoidType(), *arguments)

    def prefetch(self) -> None:
        """Ask for this line to be brought to the second level of the cache. Any address will do."""
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(I32), I32(0), I32(2), I32(1))

    def broadcast(self, offset: Int) -> Real:
        """One real, in every lane."""
        return Real(self.code, self.code.splat(self.code.builder.load((self + offset).ir)))


@dataclass
class IntTable:
    """Rows of integers, worked out in advance by NumPy. Iterating over it emits a loop."""

    code: Code
    ir: Any
    rows: Int
    columns: int

    def __getitem__(self, index: Int | int) -> Int:
        builder = self.code.builder
        return Int(self.code, builder.load(builder.gep(self.ir, [self.code.int(index).ir])))

    def __iter__(self) -> Iterator[list[Int]]:
        for start in self.code.range(0, self.rows * self.columns, self.columns):
            yield [self[start + column] for column in range(self.columns)]

    def unrolled(self, rows: int) -> Iterable[list[Int]]:
        """The table's rows, read here and now, if their number is given. With 0, the table itself."""
        return [[self[row * self.columns + n] for n in range(self.columns)] for row in range(rows)] or self

    def vectors(self) -> Iterator[tuple[Int, Int | None]]:
        """For rows (start, stop): the offset of each whole vector, and of the ragged end with its length."""
        for start, stop in self:
            ragged = (stop - start) % self.code.lanes
            for offset in self.code.range(start, stop - ragged, self.code.lanes):
                yield offset, None
            with self.code.when(ragged > 0):
                yield stop - ragged, ragged
