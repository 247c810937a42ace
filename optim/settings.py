"""Checks of the settings that optimizers, line searches and schedules are given."""

import math
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def within(name: str, value: float, low: float, high: float = math.inf) -> float:
    """A setting as a float, checked to lie in [low, high)."""
    if not low <= value < high:
        raise ValueError(f"{name} must be in [{low:g}, {high:g}), not {value!r}")
    return float(value)


def choose(name: str, key: str, choices: Mapping[str, T]) -> T:
    """What a setting's name stands for."""
    if key not in choices:
        raise ValueError(f"unknown {name} {key!r}: choose from {', '.join(choices)}")
    return choices[key]
