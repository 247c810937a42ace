"""From a kernel's Python function to the address of its machine code, through Numba and its disk cache."""

from __future__ import annotations

import hashlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic
from numba.misc.appdirs import AppDirs

from minidl.backends.numba.code import I64, Code, Int, Memory, Table

types: Any = numba.types
ADDRESS = types.CPointer(types.int64)
KERNEL_SIGNATURE = types.void(ADDRESS, ADDRESS, types.int64, types.int64)  # arguments, arrays, tile, worker

# Numba notices edits to one file only, and a kernel is written in several: so all of them go into its name.
SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
# Not in the package, where pip would leave it behind as a folder that hides a later `pip install -e`.
CACHE_DIR = AppDirs("numba", appauthor=False).user_cache_dir
EMITTERS: dict[str, Callable[..., None]] = {}
COMPILED: list[Any] = []  # the owners of the machine code


class Clock(threading.local):
    """The time that this thread has spent on compiling and loading."""

    seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        before, start = self.seconds, time.perf_counter()
        yield
        self.seconds = before + time.perf_counter() - start


CLOCK = Clock()


def cached(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Compile with the disk cache, or without it where no folder can be written."""
    config: Any = numba.config
    with CLOCK.running():
        chosen = config.CACHE_DIR
        config.CACHE_DIR = chosen or CACHE_DIR
        try:
            return decorator(cache=True)(function)
        except (OSError, RuntimeError):
            return decorator(cache=False)(function)
        finally:
            config.CACHE_DIR = chosen


@cache
def announce() -> None:
    print("minidl: compiling kernels for this processor; later runs load them from a cache", file=sys.stderr)


def emit(
    kernel: Callable[..., None], kinds: tuple[Any, ...], itemsize: int, builder: Any, *values: Any
) -> None:
    """Write the code that unpacks a call's arguments, as `Program` encodes them, and then the kernel."""
    code = Code(builder, itemsize)
    words, arrays = (Table(code, value, code.int(0), 1) for value in values[:2])
    code.tile, worker = Int(code, values[2]), Int(code, values[3])
    word = (words[i] for i in range(sys.maxsize))
    arguments: list[Any] = []
    for kind in kinds:
        if kind == "int":
            arguments.append(next(word))
        elif kind == "buffer":
            start = arrays[next(word)] + next(word) + next(word) * code.tile + next(word) * worker
            arguments.append(Memory(code, builder.inttoptr(start.ir, code.real.as_pointer())))
        else:
            arguments.append(Table(code, builder.inttoptr(next(word).ir, I64.as_pointer()), next(word), kind))
    kernel(code, *arguments)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def emitted(_: Any, name: Any, words: Any, arrays: Any, tile: Any, worker: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        EMITTERS[name.literal_value](builder, *values[1:])
        return context.get_dummy_value()

    return types.void(name, words, arrays, tile, worker), codegen


def as_text(emitter: Callable[..., None]) -> str:
    kind = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64.as_pointer(), I64, I64])
    function = ir.Function(ir.Module(), kind, "kernel")
    emitter(ir.IRBuilder(function.append_basic_block()), *function.args)
    return str(function)


@cache
def address(
    kernel: Callable[..., None], options: tuple[Any, ...], kinds: tuple[Any, ...], itemsize: int
) -> int:
    emitter = partial(emit, partial(kernel, **dict(options)), kinds, itemsize)
    # A function among the options may be a user's, and is known only by the code that it emits.
    identity = as_text(emitter) if any(callable(value) for _, value in options) else repr((options, kinds))
    name = f"{kernel.__name__}{8 * itemsize}_{hashlib.sha256(SOURCES + identity.encode()).hexdigest()[:16]}"

    def announced(*arguments: Any) -> None:
        if kernel.__name__ == "product":  # the slow ones
            announce()
        emitter(*arguments)

    def body(words: Any, arrays: Any, tile: Any, worker: Any) -> None:
        emitted(name, words, arrays, tile, worker)

    EMITTERS[name], body.__qualname__ = announced, name
    COMPILED.append(compiled := cached(partial(numba.cfunc, KERNEL_SIGNATURE), body))
    return int(compiled.address)
