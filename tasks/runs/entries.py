"""The `optimizers` argument of `compare`, `tune` and `trace`: names, optimizers or classes."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from minidl.optim import NAMES
from minidl.optim.functions.methods import SPELLINGS
from minidl.tasks.runs.optimizers import Factory, find

Optimizers: TypeAlias = Mapping[str, Any] | Iterable[Any]


def factories(optimizers: Optimizers) -> dict[str, Factory]:
    """For each label, what makes a new optimizer. In a list, an optimizer's label is its class's name."""
    if isinstance(optimizers, str):
        optimizers = [name.strip() for name in optimizers.split(",")]
    if not isinstance(optimizers, Mapping):
        labelled: dict[str, Any] = {}
        for entry in optimizers if isinstance(optimizers, Iterable) else [optimizers]:
            if isinstance(entry, str):
                label, entry = _named(entry)
            else:
                label = getattr(entry, "__name__", type(entry).__name__)
            if labelled.setdefault(label, entry) != entry:
                raise ValueError(
                    f'two optimizers are called {label}: name them, as in {{"a": ..., "b": ...}}'
                )
        optimizers = labelled
    if not optimizers or not all(isinstance(label, str) for label in optimizers):
        raise TypeError('optimizers must be names, or a mapping such as {"mine": MyOptimizer}')
    return {label: _factory(entry) for label, entry in optimizers.items()}


def sources(texts: Iterable[str]) -> dict[str, str]:
    """For each optimizer on the command line, its display name and what that stands for."""
    found: dict[str, str] = {}
    for label, source in map(_named, texts):
        if found.setdefault(label, source) != source:
            raise ValueError(f"two optimizers are called {label}: give each its own name")
    return found


def _named(text: str) -> tuple[str, str]:
    """The two sides of "Lion=opts.py:Lion". A text with no display name stands for both."""
    label, _, source = (part.strip() for part in text.rpartition("="))
    if "=" not in text or Path(text.rpartition(":")[0]).is_file():  # A file's name may hold "=" too.
        return text, text
    if not label or not source:
        raise ValueError(f"expected NAME=OPTIMIZER, such as Lion=opts.py:Lion, not {text!r}")
    return label, source


def _factory(entry: Any) -> Factory:
    if isinstance(entry, str):
        name = SPELLINGS.get(entry.lower(), entry.lower())
        return find(name if name in NAMES else entry)
    if hasattr(entry, "step") and not isinstance(entry, type):
        return lambda: copy.deepcopy(entry)
    if not callable(entry):
        raise TypeError(f"{entry!r} is not an optimizer, or a class or function that makes one")
    return entry  # type: ignore[no-any-return]
