"""A user's optimizer may hold other optimizers, as Lookahead holds Adam. They take part in the same run."""

from collections.abc import Mapping
from typing import Any


def optimizers_in(value: object, outer: tuple[int, ...] = ()) -> list[Any]:
    """Every optimizer in `value`, through attributes and containers. A wrapper comes after its parts."""
    if id(value) in outer or isinstance(value, type):
        return []
    if callable(getattr(value, "step", None)):
        return [*optimizers_in(getattr(value, "__dict__", None), (*outer, id(value))), value]
    if not isinstance(value, Mapping | list | tuple):
        return []
    items = value.values() if isinstance(value, Mapping) else value
    return [found for item in items for found in optimizers_in(item, (*outer, id(value)))]
