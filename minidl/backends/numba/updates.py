"""A user's update function as one kernel, where that is certain to give NumPy's result.

Three checks make it certain. Whatever fails one of them is simply called, as on the `numpy` backend.

1. The function's bytecode is straight-line arithmetic: no branch, loop, closure or other side effect. It
   names only numbers, a few NumPy functions and other such functions. Each call checks that those names
   still mean the same.
2. Run on placeholders, it uses only operations that a kernel rounds exactly as NumPy does.
3. Its arguments are plain numbers, and arrays of one shape and dtype that do not overlap.

Arithmetic among numbers, such as 1 − β, stays in Python, so it keeps Python's types and exceptions.
"""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import combinations, starmap
from types import FunctionType
from typing import Any

import numpy as np

from minidl.backends.numba.code import Code, IntTable, Memory
from minidl.backends.numba.pool import SLOTS
from minidl.backends.numba.program import Call, Program, argument, spans

UFUNCS: set[Any] = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute}
UFUNCS |= {np.square, np.sqrt, np.maximum, np.minimum}
NUMBERS = {int, float, np.int64, np.float32, np.float64}
INSTRUCTIONS = {
    *(
        "RESUME",
        "NOP",
        "EXTENDED_ARG",
        "COPY",
        "SWAP",
        "POP_TOP",
        "PUSH_NULL",
        "RETURN_VALUE",
        "RETURN_CONST",
    ),
    *("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW"),
    *("LOAD_FAST_BORROW_LOAD_FAST_BORROW", "STORE_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"),
    *(
        "BINARY_OP",
        "UNARY_NEGATIVE",
        "BINARY_SUBSCR",
        "STORE_SUBSCR",
        "BUILD_SLICE",
        "BINARY_SLICE",
        "STORE_SLICE",
    ),
    *("BUILD_TUPLE", "BUILD_LIST", "LIST_EXTEND", "LIST_TO_TUPLE", "CALL_INTRINSIC_1", "UNPACK_SEQUENCE"),
    *("PRECALL", "KW_NAMES", "CALL", "CALL_KW", "CALL_FUNCTION_EX"),
}
"""The bytecode of straight-line arithmetic, in Python 3.11 to 3.14. Global names are checked separately."""

Assumption = tuple[Callable[[], Any], Any]
"""A look-up, and the object that it gave when the function was read."""


def is_arithmetic(function: Any, assumptions: list[Assumption], depth: int = 0) -> bool:
    """The first check. It adds to `assumptions` everything that the answer depends on."""

    def look_up(read: Callable[..., Any], *where: Any) -> Any:
        assumptions.append((partial(read, *where), read(*where)))
        return assumptions[-1][1]

    if type(function) is not FunctionType or function.__defaults__ or function.__kwdefaults__ or depth > 4:
        return False
    scopes: Any = function
    if type(scopes.__globals__) is not dict or type(scopes.__builtins__) is not dict:
        return False
    instructions = dis.get_instructions(look_up(getattr, function, "__code__"))
    for instruction in instructions:
        if instruction.opname == "LOAD_GLOBAL":
            value = look_up(function.__globals__.get, instruction.argval)
            if instruction.argval not in function.__globals__:
                value = look_up(scopes.__builtins__.get, instruction.argval)
            if value is np and (following := next(instructions)).opname in ("LOAD_ATTR", "LOAD_METHOD"):
                value = look_up(vars(np).get, following.argval)
            known = (
                value is abs or type(value) in (int, float) or (type(value) is np.ufunc and value in UFUNCS)
            )
            if not (known or is_arithmetic(value, assumptions, depth + 1)):
                return False
        elif instruction.opname not in INSTRUCTIONS:
            return False
    return True


class Placeholder:
    """Stands for value number `index` of a recording."""

    def __init__(self, recording: Recording, index: int) -> None:
        self.recording, self.index = recording, index

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.power and type(inputs[1]) in (int, float) and inputs[1] == 2:
            ufunc, inputs = np.square, inputs[:1]
        if ufunc not in UFUNCS or options.keys() - {"out"}:
            return NotImplemented
        if not any(type(value) is Vector for value in inputs):
            return NotImplemented if options else self.recording.number(ufunc, *inputs)
        result = self.recording.vector(ufunc.__name__, *map(self.recording.operand, inputs))
        for out in options.get("out", ()):
            out[...], result = result, out
        return result


class Vector(Placeholder, np.lib.mixins.NDArrayOperatorsMixin):
    """An array. A change in place gives it a new index, which every name for it then sees."""

    written = False

    def __getitem__(self, where: Any) -> Vector:
        whole = type(where) is slice and where.start is where.stop is where.step is None
        if not (whole or where is ...):
            raise TypeError("a kernel works on whole arrays")
        return self

    def __setitem__(self, where: Any, value: Any) -> None:
        self[where].index = self.recording.operand(value)
        self.written = True


def recorded(operation: Callable[..., Any], reflected: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        if type(operands[-1]) is Vector:
            return NotImplemented
        return operands[0].recording.number(operation, *(operands[::-1] if reflected else operands))

    return method


class Number(Placeholder):
    __add__, __radd__ = recorded(operator.add), recorded(operator.add, True)
    __sub__, __rsub__ = recorded(operator.sub), recorded(operator.sub, True)
    __mul__, __rmul__ = recorded(operator.mul), recorded(operator.mul, True)
    __truediv__, __rtruediv__ = recorded(operator.truediv), recorded(operator.truediv, True)
    __pow__, __rpow__ = recorded(operator.pow), recorded(operator.pow, True)
    __neg__, __abs__ = recorded(operator.neg), recorded(operator.abs)


class Recording:
    """What a function does, as two lists of steps. A step refers to earlier values by their index."""

    def __init__(self, function: Callable[..., Any], arrays: int, numbers: int) -> None:
        self.assumptions: list[Assumption] = []
        self.numbers = numbers
        self.number_steps: list[tuple[Callable[..., Any], list[int]]] = []
        """These follow the function's own numbers, and run in Python."""
        self.vector_steps: list[tuple[Any, ...]] = [("array", i) for i in range(arrays)]
        """These become the kernel."""
        self.constants: list[int] = []
        """The numbers that the kernel needs."""
        self.results: tuple[tuple[int, int], ...] = ()
        """(array, final value) for each array that changes. It is empty if the function fails a check."""
        if is_arithmetic(function, self.assumptions):
            vectors = [Vector(self, i) for i in range(arrays)]
            with suppress(Exception):  # the second check
                function(*vectors, *(Number(self, i) for i in range(numbers)))
                self.results = tuple((i, v.index) for i, v in enumerate(vectors) if v.written)

    def number(self, operation: Callable[..., Any], *operands: Any) -> Number:
        self.number_steps.append((operation, [self.as_number(value).index for value in operands]))
        return Number(self, self.numbers + len(self.number_steps) - 1)

    def as_number(self, value: Any) -> Number:
        if type(value) is Number:
            return value
        if type(value) not in (int, float):
            raise TypeError("a kernel works on real numbers")
        return self.number(lambda: value)

    def vector(self, *step: Any) -> Vector:
        self.vector_steps.append(step)
        return Vector(self, len(self.vector_steps) - 1)

    def operand(self, value: Any) -> int:
        if type(value) is not Vector:
            self.constants.append(self.as_number(value).index)
            value = self.vector("constant", len(self.constants) - 1)
        return int(value.index)


def fused_update(
    code: Code,
    places: IntTable,
    constants: Memory,
    *arrays: Memory,
    steps: Sequence[Any],
    results: Sequence[Any],
) -> None:
    numbers = {i: constants.broadcast(code.int(i)) for name, i, *_ in steps if name == "constant"}
    for offset, count in places.vectors():
        values: list[Any] = []
        for name, *operands in steps:
            if name == "array":
                values.append((arrays[operands[0]] + offset).load(count))
            elif name == "constant":
                values.append(numbers[operands[0]])
            else:
                values.append(getattr(np, name)(*(values[i] for i in operands)))
        for array, value in results:
            (arrays[array] + offset).store(values[value], count)


@lru_cache(64)
def last_recording(function: Callable[..., Any], arrays: int, numbers: int) -> list[Recording]:
    """In a list, so that it can be replaced when one of its assumptions no longer holds."""
    return [Recording(function, arrays, numbers)]


@lru_cache(64)
def program(steps: Sequence[Any], results: Sequence[Any], arrays: int, size: int, itemsize: int) -> Program:
    arguments = spans(size), *map(argument, range(1, arrays + 2))
    call = Call(fused_update, arguments, {"steps": steps, "results": results}, size * arrays // 4)
    return Program.of_one_call(call, itemsize)


def run_fused(function: Callable[..., Any], arguments: Sequence[Any]) -> bool:
    """Run the function as a kernel if that is safe, and say whether it was. It needs at least one array."""
    w, count = arguments[0], 0
    for a in arguments:
        if type(a) is not np.ndarray or a.shape != w.shape or a.dtype != w.dtype or not a.flags.c_contiguous:
            break
        count += 1
    arrays, numbers = arguments[:count], list(arguments[count:])
    plain = type(function) is FunctionType and NUMBERS.issuperset(map(type, numbers))
    if not (plain and 0 < count < SLOTS - 1) or "raise" in np.geterr().values():
        return False

    last = last_recording(function, count, len(numbers))
    for look_up, value in last[0].assumptions:
        if look_up() is not value:
            last[0] = Recording(function, count, len(numbers))
            break
    recording = last[0]
    if not recording.results or not all(arrays[i].flags.writeable for i, _ in recording.results):
        return False
    if any(starmap(np.may_share_memory, combinations(arrays, 2))):
        return False

    try:
        for operation, operands in recording.number_steps:
            numbers.append(operation(*[numbers[i] for i in operands]))
        constants = [numbers[i] for i in recording.constants]
        # A complex number, or a float64 beside float32 arrays, would make NumPy compute in another dtype.
        if not {int, float, np.float32, w.dtype.type}.issuperset(map(type, constants)):
            return False
        given = np.array(constants, w.dtype)
    except Exception:  # the plain call raises it again, at the right moment
        return False
    program(tuple(recording.vector_steps), recording.results, count, w.size, w.itemsize)(given, *arrays)
    return True
