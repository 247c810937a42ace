"""Find the arrays in nested dicts, lists, tuples and objects, and rebuild these with other arrays."""

import copy
import enum
import inspect
import sys
from collections import UserList, deque
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = tuple[Any, ...]
"""The keys, attribute names and positions that lead to a leaf."""

SEQUENCES = (tuple, list, deque, UserList)


class Position(int):
    """A place in a list or a tuple, as opposed to an integer key of a dict."""


def leaves(node: Any, path: Path = (), parents: tuple[int, ...] = ()) -> dict[Path, Any]:
    """Everything in `node` that is not itself a container. A list of plain numbers counts as one array."""
    children = None if id(node) in parents else _children(node)
    if children is None:
        return {path: node}
    found: dict[Path, Any] = {}
    for key, child in children.items():
        found |= leaves(child, (*path, key), (*parents, id(node)))
    return found


def with_leaves(node: Any, new: Mapping[Path, Any], path: Path = ()) -> Any:
    """A copy of `node` in which each of its leaves is replaced by `new[path]`."""
    if path in new:
        return new[path]
    children = {key: with_leaves(child, new, (*path, key)) for key, child in (_children(node) or {}).items()}
    if isinstance(node, SEQUENCES):
        make: Callable[[Any], Any] = getattr(node, "_make", type(node))
        return make(children.values())
    if isinstance(node, Mapping) and not isinstance(node, dict):
        return children
    clone = copy.copy(node)
    for key, child in children.items():
        if isinstance(clone, dict):
            clone[key] = child
        else:
            object.__setattr__(clone, key, child)  # this works on a frozen dataclass too
    return clone


def path_name(path: Path, root: str = "x") -> str:
    """A name such as "layers[0].W". `root` stands in front of a path that does not begin with a name."""
    if path and isinstance(path[0], str):
        root, path = path[0], path[1:]
    return root + "".join(f".{k}" if isinstance(k, str) and k.isidentifier() else f"[{k!r}]" for k in path)


def is_numbers(node: Any) -> bool:
    """Is this a number, or a list or tuple of numbers that could be an array?"""
    if type(node) not in (list, tuple):
        return isinstance(node, Number | np.bool_)
    return all(map(is_numbers, node)) and len({np.shape(each) for each in node}) <= 1


def _children(node: Any) -> dict[Any, Any] | None:
    kind = type(node)
    if (hasattr(kind, "shape") and hasattr(kind, "ndim")) or is_numbers(node):
        return None
    if isinstance(node, Mapping):
        return dict(node)
    if isinstance(node, SEQUENCES):
        return dict(zip(getattr(node, "_fields", map(Position, range(len(node)))), node))
    package = kind.__module__.partition(".")[0]
    from_python = package in sys.stdlib_module_names and "Namespace" not in kind.__name__
    if from_python or isinstance(node, type | enum.Enum) or inspect.ismodule(node) or inspect.isroutine(node):
        return None
    names = [*getattr(node, "__dict__", ()), *getattr(kind, "__slots__", ())]
    return {name: getattr(node, name) for name in names if name[:2] != "__" and hasattr(node, name)} or None
