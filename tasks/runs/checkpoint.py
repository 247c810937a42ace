"""Save the state of a run, and put it back bit for bit, without pickle.

State is whatever lives in public attributes: numbers, text, arrays, random generators, containers of
those, and objects that hold more of the same. Attributes that start with "_" are caches and are left
out. Functions are not state: a restored object keeps the ones it was built with.
"""

from __future__ import annotations

import array
import dataclasses
import enum
import inspect
import sys
import time
import tracemalloc
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from minidl.backends import Backend
from minidl.io import archive
from minidl.tasks.runs import ranks

if TYPE_CHECKING:
    from minidl import Sequential
    from minidl.interfaces import Array, Problem, Stepper


class Checkpoint:
    """One file that holds a run's model, which `minidl.load` opens, and the state to resume from.

    checkpoint.restore(backend, w=model.params, optimizer=optimizer)
    for ...:
        optimizer.step(objective, model.params)
        if checkpoint.due():
            checkpoint.save(model, w=model.params, optimizer=optimizer)
    """

    def __init__(self, path: Path, interval: float = 10.0) -> None:
        self.path = path
        self.interval = interval
        self.interrupted = False
        """Set from outside to have the run save at its next step, and then stop."""
        self._next_save = time.monotonic() + interval

    def due(self) -> bool:
        return ranks.agree(self.interrupted or time.monotonic() >= self._next_save)

    def save(self, model: Sequential, **state: Any) -> None:
        start = time.monotonic()
        packer = _Packer(model.backend)
        meta = {"model": model.describe(), "state": {name: packer.pack(v) for name, v in state.items()}}
        arrays = {"params": model.backend.to_host(model.params), **packer.arrays}
        ranks.first(archive.write, self.path, meta, arrays)
        if ranks.agree(self.interrupted):
            raise KeyboardInterrupt
        now = time.monotonic()
        # A large replay buffer is saved less often, so that saving stays under a twentieth of the run.
        self._next_save = now + max(self.interval, 20 * (now - start))

    def keep_model_only(self) -> None:
        """Drop the state once the run is over: it can be hundreds of times the size of the model."""
        if self.path.exists():
            meta, arrays = archive.read(self.path)
            archive.write(self.path, {"model": meta["model"]}, {"params": arrays["params"]})

    def restore(self, backend: Backend, **state: Any) -> bool:
        """Fill the given arrays, lists, dicts and objects in place. False if nothing was saved yet."""
        if not self.path.exists():
            return False
        meta, arrays = archive.read(self.path)
        unpacker = _Unpacker(backend, arrays, {type(value).__module__ for value in state.values()})
        try:
            for name, fresh in state.items():
                saved = unpacker.unpack(meta["state"][name], fresh)
                if isinstance(fresh, dict):
                    fresh.update(saved)
                elif saved is not fresh:
                    fresh[:] = saved
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{self.path} is not a checkpoint of this run: {error!r}") from None
        return True


def peak_memory(optimizer: Stepper, objective: Problem, w: Array) -> int | None:
    """Bytes in the optimizer's state plus the most that one more step allocates; None on a GPU.

    The step moves a copy of w, but it does change the optimizer: call this when the run is over.
    """
    if not isinstance(w, np.ndarray) or tracemalloc.is_tracing():
        return None
    packer = _Packer(objective.backend)
    packer.pack(optimizer)
    w = w.copy()
    objective.backend.release()
    tracemalloc.start()
    try:
        optimizer.step(objective, w)
        return tracemalloc.get_traced_memory()[1] + sum(a.nbytes for a in packer.arrays.values())
    finally:
        tracemalloc.stop()


def _attributes(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        named = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    elif hasattr(value, "__dict__"):
        named = vars(value)
    else:
        raise TypeError(
            f"a checkpoint cannot hold a {type(value).__name__}: "
            "start the attribute's name with _ if it is only a cache"
        )
    return {name: v for name, v in named.items() if not name.startswith("_")}


class _Packer:
    """Turns a value into JSON of the form [kind, ...], and sets its arrays aside."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.arrays: dict[str, Array] = {}

    def _store(self, host_array: Array) -> str:
        key = f"state{len(self.arrays)}"
        self.arrays[key] = np.asarray(host_array)
        return key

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
        if kind is np.ndarray:
            return ["array", self._store(value)]
        if hasattr(value, "shape") and hasattr(value, "ndim") and hasattr(value, "dtype"):
            return ["device", self._store(self.backend.to_host(value))]
        if isinstance(value, array.array):
            return ["buffer", value.typecode, self._store(np.array(value))]
        if isinstance(value, np.random.Generator):
            return ["generator", self.pack(value.bit_generator.state)]
        if isinstance(value, dict):
            return ["dict", [[self.pack(k), self.pack(v)] for k, v in value.items()]]
        if isinstance(value, deque):
            return ["deque", [self.pack(v) for v in value], value.maxlen]
        if kind in (list, tuple):
            return [kind.__name__, [self.pack(v) for v in value]]
        if isinstance(value, tuple):
            return ["namedtuple", class_name, [self.pack(v) for v in value]]
        if (
            inspect.isroutine(value)
            or inspect.ismodule(value)
            or isinstance(value, type | Backend | np.dtype)
        ):
            return ["fixed"]
        return ["object", class_name, {name: self.pack(v) for name, v in _attributes(value).items()}]


class _Unpacker:
    """The inverse of _Packer. `fresh` is what a newly built run has in the same place."""

    def __init__(self, backend: Backend, arrays: dict[str, Array], trusted_modules: set[str]) -> None:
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
            case ["dict", items]:
                keys = [self.unpack(key) for key, _ in items]
                return {k: self.unpack(v, (fresh or {}).get(k)) for k, (_, v) in zip(keys, items)}
            case ["list" | "tuple" as kind, items]:
                olds = fresh if fresh is not None and len(fresh) == len(items) else [None] * len(items)
                values = [self.unpack(v, old) for v, old in zip(items, olds)]
                return values if kind == "list" else tuple(values)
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
