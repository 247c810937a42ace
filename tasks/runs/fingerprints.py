"""Short descriptions of users' files and objects, by which a resumed experiment notices a change.

Equal contents give the same fingerprint in every process: no addresses, and no order of sets.
"""

import functools
import hashlib
import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from minidl import Sequential
from minidl.backends import Backend
from minidl.io.saving import attributes
from minidl.tasks.runs.results import Settings

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype, range, slice)
_LENGTH = 12


def of_files(plan: Iterable[Settings]) -> dict[str, str]:
    """A checksum for each file of the user's that these runs read."""
    names = [name for s in plan for name in (s.task, s.source or s.optimizer, s.model) if name]
    files = {name.rpartition(":")[0] if ".py:" in name else name for name in names}
    sums = {}
    for name in sorted(files):
        if name.lower().endswith((".py", ".npz")):
            with Path(name).expanduser().open("rb") as file:
                sums[f"the checksum of {name}"] = hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]
    return sums


def of_settings(owner: str, value: object) -> dict[str, str]:
    """An entry for the object's class and one for each attribute, so that a change can be named."""
    entries = {f"the class of {owner}": f"{type(value).__name__} {checksum(type(value))}"}
    for name, attribute in attributes(value).items():
        text = str(attribute) if isinstance(attribute, _PLAIN) else checksum(attribute)
        entries[f"{name} of {owner}"] = text
    return entries


def checksum(value: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value, ()):
        digest.update(piece.encode(errors="backslashreplace") if isinstance(piece, str) else piece)
        digest.update(b"\0")
    return digest.hexdigest()[:_LENGTH]


def _pieces(value: Any, within: tuple[int, ...]) -> Iterator[Any]:
    """Text and bytes that together describe `value`. `within` holds the ids of what contains it."""
    yield type(value).__name__
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype} {value.shape}"
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, set | frozenset):
        yield from sorted(map(checksum, value))
    elif id(value) not in within:
        for part in _parts(value):
            yield from _pieces(part, (*within, id(value)))
        yield "end"


def _parts(value: Any) -> Iterable[Any]:
    """The smaller values that decide what `value` does."""
    match value:
        case Mapping():
            return value.items()
        case list() | tuple() | deque():
            return value
        case np.ndarray():
            return [value.tolist()]
        case Sequential():
            return value.layers, value.backend.to_host(value.params), value.classes
        case Backend():
            return [value.name]
        case np.random.Generator():
            return [value.bit_generator.state]
        case functools.partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case ModuleType() | np.ufunc():
            return [value.__name__]
        case type() | FunctionType() if _is_library_code(value):
            return [value.__name__]
        case type():
            members = {name: v for name, v in vars(value).items() if _is_behaviour(name, v)}
            return value.__name__, value.__bases__, members
        case FunctionType():
            return value.__code__, value.__defaults__, value.__kwdefaults__, _outside_values(value)
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
    if hasattr(value, "__wrapped__"):  # a compiled or cached function
        return [value.__wrapped__]
    return type(value), getattr(value, "__name__", None), attributes(value)


def _outside_values(function: FunctionType) -> dict[str, Any]:
    """The numbers, arrays and functions that a function takes from its module or its closure.

    Lists and other objects are left out: there they are mostly logs and counters, which a run changes.
    """
    values: dict[str, Any] = {}
    with suppress(ValueError):  # A variable of the closure may have no value yet.
        found = inspect.getclosurevars(function)
        values = {**found.globals, **found.nonlocals}
    kinds = (*_PLAIN, tuple, np.ndarray, np.ufunc, FunctionType, type)
    return {name: values[name] for name in sorted(values) if isinstance(values[name], kinds)}


def _is_behaviour(name: str, member: object) -> bool:
    """Whether a class's member is a method or a constant, and not Python's own bookkeeping."""
    if isinstance(member, FunctionType):
        return not member.__code__.co_filename.startswith("<string>")  # made by @dataclass
    kinds = (*_PLAIN, tuple, staticmethod, classmethod, property)
    return not name.startswith("_") and isinstance(member, kinds)


def _is_library_code(value: type | FunctionType) -> bool:
    """Installed code is known by its name, so that a new version of it does not stop a resume."""
    module = inspect.getmodule(value)
    if module is None or module.__name__ == "__main__":
        return False
    place = Path(getattr(module, "__file__", None) or inspect.__file__)
    standard = place.is_relative_to(Path(inspect.__file__).parent)
    return standard or "site-packages" in place.parts or module.__name__.startswith("minidl.")
