"""Which attributes of a user's optimizer are state, and how to copy them. Ours simply name theirs."""

from collections.abc import Sized
from copy import copy, deepcopy
from enum import Enum
from io import IOBase
from random import Random
from types import ModuleType
from typing import Any

import numpy as np

from minidl.backends import Backend
from minidl.wrappers import optimizers_in

MUTABLE = Sized, np.random.Generator, np.random.RandomState, Random


def copied(value: Any) -> Any:
    """A copy that later steps cannot change. Functions, modules, backends and files are shared."""
    if callable(value) or isinstance(value, ModuleType | Backend | IOBase | Enum):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    if isinstance(value, dict):
        for key, item in (twin := copy(value)).items():
            twin[key] = copied(item)
        return twin
    if isinstance(value, MUTABLE):
        return deepcopy(value)
    if not hasattr(value, "__dict__") or (other := copy(value)) is value:
        return value
    vars(other).pop("_trained_model", None)
    vars(other).update({name: copied(v) for name, v in vars(value).items() if is_state(value, name, v)})
    return other


def is_state(owner: object, name: str, value: object) -> bool:
    """Whether an attribute is saved. One that starts with _ is a cache, unless it holds an optimizer."""
    return not name.startswith("_") or bool(hasattr(owner, "step") and wrapped(owner, value))


def wrapped(owner: object, value: object) -> list[Any]:
    """The optimizers in one of the owner's attributes. A link back to the owner's own wrapper has none."""
    found = optimizers_in(value)
    return [] if any(part is owner for part in found) else [p for p in found if hasattr(p, "STATE")]
