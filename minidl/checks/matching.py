"""Decide which input each returned gradient belongs to. A gradient that belongs to none is a failure.

A gradient under a key or an attribute goes to the input of that name: "W", "dW" and "grad_W" all mean W.
The others go to the remaining inputs in order, passing over constants such as labels and sizes.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np

from minidl.checks.calls import CheckFailure
from minidl.checks.nested import Path, Position, is_numbers, leaves, path_name
from minidl.interfaces import Array


@dataclass(eq=False)
class Input:
    """One leaf among the arguments of the user's function."""

    path: Path
    value: Any
    array: Array
    """The value as a NumPy array, or None if it is not made of numbers."""
    is_weight: bool = False
    """Whether it is an array of floats that affects the output, and is no mask."""
    required: bool = False
    """Whether it is a failure to return neither a gradient nor None for it."""

    @cached_property
    def name(self) -> str:
        return path_name(self.path)

    @property
    def kind(self) -> str:
        return "O" if self.array is None else str(self.array.dtype.kind)

    def fits(self, gradient: Any) -> bool:
        return gradient is None or (self.array is not None and np.shape(gradient) == self.array.shape)


def match(inputs: list[Input], result: Any, function: str) -> dict[Input, Any]:
    """The gradient, or None, that `result` holds for each input that it mentions."""
    gradients = leaves(result)
    if isinstance(result, tuple | list) and is_numbers(result) and not any(x.fits(result) for x in inputs):
        gradients = {(Position(i),): each for i, each in enumerate(result)}  # gradients of single numbers
    readings = [gradients, {path: each for path, each in gradients.items() if each is not None}]
    is_stack = getattr(result, "ndim", 0) and len(result) == len(inputs) > 1
    if is_stack and all(x.fits(each) for x, each in zip(inputs, result)):
        readings.insert(0, {(Position(i),): each for i, each in enumerate(result)})
    arguments = list(dict.fromkeys(x.path[0] for x in inputs if x.path))
    if type(result) in (tuple, list) and len(result) == len(arguments):
        readings.insert(0, leaves(dict(zip(arguments, result))))

    matches, failures = [], []
    for reading in readings:
        try:
            matches.append(_match(inputs, reading, function))
        except CheckFailure as failure:
            failures.append(failure)
    if not matches:
        raise failures[0]
    return min(matches, key=_misfits)


def _match(inputs: list[Input], gradients: dict[Path, Any], function: str) -> dict[Input, Any]:
    found: dict[Input, Any] = {}
    unnamed = []
    for path, gradient in gradients.items():
        free = [x for x in inputs if x not in found]
        if isinstance(gradient, str) or callable(gradient):  # a setting, in an object that holds gradients
            continue
        if all(isinstance(key, Position) for key in path):
            unnamed.append(gradient)
        elif alike := [x for x in free if _likeness(path, x)]:
            found[max(alike, key=lambda x: _likeness(path, x))] = gradient
        elif gradient is None:  # one None may stand for a whole container
            found |= {x: None for x in free if x.path[: len(path)] == path}
        else:
            name = path_name(path, "result")
            raise CheckFailure(f"{function} returned a gradient named {name}, but there is no such input")

    free = [x for x in inputs if x not in found]
    required, optional = [x for x in free if x.required], [x for x in free if not x.required]
    if not len(required) <= len(unnamed) <= len(free):
        names = ", ".join(x.name for x in required) or "no other input"
        advice = ". Return None for an input that is a constant" if len(unnamed) < len(required) else ""
        count = f"{len(unnamed) or 'no'} gradient{'s' * (len(unnamed) > 1)}"
        raise CheckFailure(f"{function} returned {count} for {names}{advice}")
    optional.sort(key=lambda x: (x.kind != "f", x.array is None or x.array.ndim == 0))  # likeliest first
    choices = islice(combinations(optional, len(unnamed) - len(required)), 10_000)
    in_order = (dict(zip([x for x in free if x.required or x in chosen], unnamed)) for chosen in choices)
    return found | min(in_order, key=_misfits)


def _misfits(gradients: dict[Input, Any]) -> int:
    return sum(not x.fits(gradient) for x, gradient in gradients.items())


def _likeness(path: Path, x: Input) -> int:
    """How well the end of a gradient's path agrees with the end of an input's: 0 if no name agrees."""
    score, has_name = 0, False
    for ours, theirs in zip(reversed(path), reversed(x.path)):
        spellings = [form.format(theirs).lower() for form in ("{}", "d{}", "d_{}", "grad_{}", "{}_grad")]
        if str(ours).lower() not in spellings:
            break
        score += 3 if ours == theirs else 2 if str(ours).endswith(str(theirs)) else 1
        has_name |= not isinstance(ours, Position)
    return score * has_name
