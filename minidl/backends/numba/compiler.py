"""From a kernel's Python function to the address of its machine code, through Numba and its disk cache."""

import hashlib
import inspect
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numba.misc.appdirs import AppDirs

from minidl.backends.numba.code import I64, Code, Int, IntTable, Memory

types: Any = numba.types
ADDRESS = types.CPointer(types.int64)
KERNEL_SIGNATURE = types.void(ADDRESS, ADDRESS, types.int64, types.int64)  # arguments, arrays, tile, worker

# Not in the package, where pip would leave it behind as a folder that hides a later `pip install -e`.
CACHE_DIR = AppDirs("numba", appauthor=False).user_cache_dir
INSTALLATION = hashlib.sha256(f"{__file__} {sys.version} {numba.__version__}".encode()).hexdigest()[:16]
EMITTERS: dict[str, Callable[..., None]] = {}
COMPILED: list[Any] = []  # the owners of the machine code


class Clock(threading.local):
    """The time that this thread has spent on compiling and loading."""

    seconds = 0.0


CLOCK = Clock()


@contextmanager
def setting_up() -> Iterator[None]:
    """Count the time on CLOCK, and hold Ctrl-C back until the end.

    LLVM calls back into Python, and imports run finalizers. Python would swallow a Ctrl-C in either.
    """
    before, start, caught = CLOCK.seconds, time.perf_counter(), []
    handler = (
        signal.getsignal(signal.SIGINT) if threading.current_thread() is threading.main_thread() else None
    )
    try:
        if callable(handler):
            signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
        yield
    finally:
        CLOCK.seconds = before + time.perf_counter() - start
        if callable(handler):
            signal.signal(signal.SIGINT, handler)
            if caught:
                handler(*caught[0])


def checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.nb[ic]")))).digest()


def cached(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Compile with Numba's disk cache, or without it where that cannot be written.

    Numba runs whatever its files hold, so each function has a folder of its own, with a checksum.
    """
    config: Any = numba.config
    with setting_up(), global_compiler_lock:
        chosen = config.CACHE_DIR
        folder = Path(chosen or CACHE_DIR, "minidl", INSTALLATION, function.__qualname__)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            record = folder / "sha256"
            record.touch()
            if record.read_bytes() != checksum(folder):
                for path in folder.rglob("*.nb[ic]"):
                    path.unlink(missing_ok=True)
            config.CACHE_DIR = str(folder)
            compiled = decorator(cache=True)(function)
            if record.read_bytes() != (written := checksum(folder)):
                record.write_bytes(written)
            return compiled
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
    words, arrays = (IntTable(code, value, code.int(0), 1) for value in values[:2])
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
            arguments.append(
                IntTable(code, builder.inttoptr(next(word).ir, I64.as_pointer()), next(word), kind)
            )
    kernel(code, *arguments)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def emitted(_: Any, name: Any, words: Any, arrays: Any, tile: Any, worker: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        EMITTERS[name.literal_value](builder, *values[1:])
        return context.get_dummy_value()

    return types.void(name, words, arrays, tile, worker), codegen


@cache
def source(module: str) -> str:
    """A module's text, with that of the modules whose functions it imports."""
    imported = {value.__module__ for value in vars(sys.modules[module]).values() if inspect.isfunction(value)}
    ours = sorted(name for name in {module, *imported} if name.startswith("minidl."))
    return "".join(Path(inspect.getfile(sys.modules[name])).read_text("utf-8") for name in ours)


def describe(value: Any) -> str:
    """Numba notices edits to one file only, so all the source behind a kernel goes into its name."""
    if inspect.isfunction(value):
        return f"{value.__module__}:{value.__code__.co_firstlineno}:{source(value.__module__)}"
    return repr(value)


@cache
def address(
    kernel: Callable[..., None], options: tuple[Any, ...], kinds: tuple[Any, ...], itemsize: int
) -> int:
    emitter = partial(emit, partial(kernel, **dict(options)), kinds, itemsize)
    parts = [kernel, emit, Code.call, kinds, *(part for option in options for part in option)]
    digest = hashlib.sha256("".join(map(describe, parts)).encode()).hexdigest()
    name = f"{kernel.__name__}{8 * itemsize}_{digest[:16]}"

    def announced(*arguments: Any) -> None:
        if kernel.__name__ == "product":  # the slow ones
            announce()
        emitter(*arguments)

    def body(words: Any, arrays: Any, tile: Any, worker: Any) -> None:
        emitted(name, words, arrays, tile, worker)

    EMITTERS[name], body.__qualname__ = announced, name
    COMPILED.append(compiled := cached(partial(numba.cfunc, KERNEL_SIGNATURE), body))
    return int(compiled.address)
