"""The state of a run as JSON data and arrays, and back again, bit for bit and without pickle.

State may hold numbers, text, arrays, random generators, containers of those, and objects whose public
attributes hold more of the same. Functions are not state: a restored object keeps those it was built with.
"""

import array
import copy
import dataclasses
import enum
import functools
import inspect
import io
import random
import sys
from collections import deque
from pathlib import PurePath
from typing import Any

import numpy as np

from minidl import Objective, Sequential
from minidl.backends import Backend
from minidl.interfaces import Array, Operations
from minidl.optim.state import is_state

CONTAINERS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
SETTINGS = type, Backend, np.dtype, np.ufunc, functools.partial, PurePath


def _attributes(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        named = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    elif hasattr(value, "__dict__") and not isinstance(
        value, Objective | Sequential | io.IOBase | np.ndarray
    ):
        named = vars(value)
    else:
        raise TypeError(
            f"a checkpoint cannot hold a {type(value).__name__}: "
            "start the attribute's name with _ if it is only a cache"
        )
    return {name: v for name, v in named.items() if is_state(value, name, v)}


class Packer:
    """Turns a value into JSON of the form [kind, ...], and sets its arrays aside."""

    def __init__(self, backend: Operations) -> None:
        self.backend = backend
        self.arrays: dict[str, Array] = {}

    def _store(self, host_array: Array) -> str:
        key = f"state{len(self.arrays)}"
        self.arrays[key] = np.asarray(host_array)
        return key

    def views(self) -> dict[str, list[Any]]:
        """For each array that lies within another one: that one's key, and the offset and strides."""
        views, owner, start, end = {}, "", 0, 0
        for key, a in sorted(self.arrays.items(), key=lambda item: (item[1].ctypes.data, -item[1].nbytes)):
            last = a.ctypes.data + sum((n - 1) * stride for n, stride in zip(a.shape, a.strides))
            if start <= a.ctypes.data < end and a.size and min(a.strides, default=0) >= 0 and last < end:
                views[key] = [owner, a.ctypes.data - start, a.strides]
            elif a.flags.c_contiguous and a.size:
                owner, start, end = key, a.ctypes.data, a.ctypes.data + a.nbytes
        return views

    def pack(self, value: Any) -> list[Any]:
        kind = type(value)
        class_name = [kind.__module__, kind.__qualname__]
        if isinstance(value, enum.Enum):
            return ["enum", class_name, value.name]
        if isinstance(value, np.generic):
            return ["scalar", self._store(value)]
        if isinstance(value, float):
            return ["float", repr(value)]  # JSON has no NaN
        if value is None or isinstance(value, int | str):
            return ["plain", value]
        if kind is np.ndarray and not value.dtype.hasobject:
            return ["array", self._store(value)]
        if isinstance(value, self.backend.xp.ndarray) and not isinstance(value, np.ndarray):
            return ["device", self._store(self.backend.to_host(value))]
        if isinstance(value, array.array):
            return ["buffer", value.typecode, self._store(np.array(value))]
        if isinstance(value, np.random.Generator):
            return ["generator", self.pack(value.bit_generator.state)]
        if isinstance(value, np.random.RandomState):
            return ["legacy generator", self.pack(value.get_state())]
        if isinstance(value, random.Random):
            return ["python generator", self.pack(value.getstate())]
        if isinstance(value, dict):
            return ["dict", [[self.pack(k), self.pack(v)] for k, v in value.items()]]
        if isinstance(value, deque):
            return ["deque", [self.pack(v) for v in value], value.maxlen]
        if kind in CONTAINERS.values():
            return [kind.__name__, [self.pack(v) for v in value]]
        if isinstance(value, tuple):
            return ["namedtuple", class_name, [self.pack(v) for v in value]]
        if inspect.isroutine(value) or inspect.ismodule(value) or isinstance(value, SETTINGS):
            return ["fixed"]
        return ["object", class_name, {name: self.pack(v) for name, v in _attributes(value).items()}]


class Unpacker:
    """The inverse of Packer. `fresh` is what a newly built run has in the same place."""

    def __init__(self, backend: Operations, arrays: dict[str, Array], trusted_modules: set[str]) -> None:
        self.backend = backend
        self.arrays = arrays
        self.trusted_modules = trusted_modules - {"builtins", "numpy"}

    def _find_class(self, module: str, qualified_name: str) -> Any:
        """A file may name only classes defined in minidl or beside the objects being restored."""
        found: Any = sys.modules[module]
        for name in qualified_name.split("."):
            found = getattr(found, name)
        home = found.__module__
        if not isinstance(found, type) or not (home.startswith("minidl.") or home in self.trusted_modules):
            raise ValueError(f"it names the class {module}.{qualified_name}")
        return found

    def unpack(self, packed: list[Any], fresh: Any = None) -> Any:
        match packed:
            case ["plain", value]:
                return value
            case ["float", text]:
                return float(text)
            case ["fixed"]:
                return fresh
            case ["scalar", key]:
                return self.arrays[key][()]
            case ["array", key]:
                return self.arrays[key]
            case ["device", key]:
                return self.backend.asarray(self.arrays[key])
            case ["buffer", typecode, key]:
                return array.array(typecode, self.arrays[key].tolist())
            case ["generator", state]:
                generator = fresh if fresh is not None else np.random.default_rng()
                generator.bit_generator.state = self.unpack(state)
                return generator
            case ["legacy generator", state]:
                (legacy := np.random.RandomState()).set_state(self.unpack(state))
                return legacy
            case ["python generator", state]:
                (python := random.Random()).setstate(self.unpack(state))
                return python
            case ["dict", items]:
                fresh = fresh if isinstance(fresh, dict) else {}
                (restored := copy.copy(fresh)).clear()  # of the same class, such as a defaultdict
                for key, (_, value) in zip([self.unpack(key) for key, _ in items], items):
                    restored[key] = self.unpack(value, fresh.get(key))
                return restored
            case [kind, items] if kind in CONTAINERS:
                matching = isinstance(fresh, list | tuple) and len(fresh) == len(items)
                return CONTAINERS[kind](map(self.unpack, items, fresh if matching else [None] * len(items)))
            case ["deque", items, maxlen]:
                return deque(map(self.unpack, items), maxlen)
            case ["namedtuple", class_name, items]:
                return self._find_class(*class_name)._make(map(self.unpack, items))
            case ["enum", class_name, name]:
                return self._find_class(*class_name)[name]
            case ["object", class_name, attributes]:
                if type(fresh).__qualname__ != class_name[1]:
                    fresh = object.__new__(self._find_class(*class_name))
                for name, value in attributes.items():
                    # Through object, so that frozen dataclasses are restored too.
                    object.__setattr__(fresh, name, self.unpack(value, getattr(fresh, name, None)))
                return fresh
        raise ValueError("it holds an entry of an unknown kind")
