"""The arguments of a user's function: which of them get a gradient, and which are constants."""

import copy
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from minidl.backends import Backend
from minidl.checks.calls import Arrays, CheckFailure, Differentiable, to_host
from minidl.checks.matching import Input, match
from minidl.checks.nested import is_numbers, leaves, with_leaves
from minidl.checks.report import CheckReport
from minidl.interfaces import Array

CONSTANT_NAMES = re.compile("mask|target|label|y_true", re.IGNORECASE)


class Arguments:
    """Nested containers, seen as a flat list of inputs."""

    def __init__(self, backend: Backend, values: Any) -> None:
        self.backend, self.values = backend, values
        self.inputs = [
            Input(path, leaf, to_host(backend, leaf) if self.is_array(leaf) or is_numbers(leaf) else None)
            for path, leaf in leaves(values).items()
        ]
        if len({x.name for x in self.inputs}) < len(self.inputs):
            raise ValueError(f"two inputs have the same name: {', '.join(x.name for x in self.inputs)}")

    def is_array(self, a: Any) -> bool:
        return isinstance(a, np.ndarray | self.backend.xp.ndarray)

    def filled_with(self, arrays: Arrays, keep_types: bool) -> Any:
        """A copy with these arrays in their places. `keep_types` turns them back into lists and numbers."""

        def leaf(x: Input) -> Any:
            if x.name not in arrays:
                is_list = not keep_types and np.ndim(x.array)
                return self.backend.asarray(x.array.copy()) if is_list else _fresh(x.value)
            if self.is_array(x.value) or not keep_types:
                return arrays[x.name]
            a = self.backend.to_host(arrays[x.name])
            return type(x.value)(a.tolist()) if a.ndim else a[()]

        return with_leaves(self.values, {x.path: leaf(x) for x in self.inputs})

    def by_name(self, result: Any, function: str) -> Arrays:
        """The gradients in what `function` returned, under the names of their inputs."""
        return {x.name: gradient for x, gradient in match(self.inputs, result, function).items()}

    def find_required(self, function: Differentiable, keywords: set[str]) -> None:
        """Each float array that affects the output needs a gradient, except masks, targets and settings."""
        floats = [x for x in self.inputs if self.is_array(x.value) and x.kind in "fc"]
        start = {x.name: x.array for x in floats}
        out = function.output(start)
        settings = keywords | {x.path[0] for x in self.inputs if x.array is None and len(x.path) == 2}
        for x in floats:
            a = start[x.name]
            moved = start | {x.name: 1.1 * a + np.random.default_rng(0).uniform(0.1, 0.2, a.shape)}
            is_unused = _holds(lambda: np.array_equal(function.output(moved), out, equal_nan=True))  # noqa: B023
            x.is_weight = not (is_unused or _is_mask(a) or CONSTANT_NAMES.search(str(x.path[-1])))
            x.required = x.is_weight and x.path[0] not in settings

    def variables(self, function: Differentiable, gradients: Arrays, report: CheckReport) -> Arrays:
        """The inputs for which there is a gradient. The report lists the others as skipped."""
        point, backward = {}, function.names[1]
        answered = {x.path[:-1] for x in self.inputs if len(x.path) > 1 and x.name in gradients}
        for x in self.inputs:
            gradient = gradients.get(x.name)
            if gradient is None:
                if x.name not in gradients and x.path[:-1] in answered and x.is_weight:
                    raise CheckFailure(f"{backward} returned no gradient for {x.name}")
                if x.kind in "fc" or np.ndim(x.array) or getattr(x.value, "ndim", 0):
                    report.skipped[x.name] = f"{backward} returns no gradient for it"
                continue
            is_zero = _holds(lambda: not to_host(self.backend, gradient).any())  # noqa: B023
            if self._can_vary(function, x) and not (x.kind == "b" and is_zero):
                point[x.name] = x.array.astype(float) if x.kind == "b" else x.array
            elif is_zero and (x.array is not None or not np.ndim(gradient)):
                report.skipped[x.name] = "it cannot take fractional values"
            else:
                raise CheckFailure(
                    f"the gradient in {x.name} cannot be checked: {function.names[0]} must accept "
                    "a float64 NumPy array in its place. If it is a constant, return None for it"
                )
        if not point and gradients:
            raise CheckFailure(f"{backward} returned no gradient for {', '.join(gradients)}")
        return point

    def _can_vary(self, function: Differentiable, x: Input) -> bool:
        if x.array is None or x.kind in "fc":
            return x.array is not None
        return _holds(lambda: function.output({x.name: x.array.astype(float)}) is not None)


def _is_mask(a: Array) -> bool:
    """Does it hold infinities, or only 0 and one other value?"""
    values = np.unique(a)
    return bool(np.isinf(values).any() or (len(values) == 2 and 0 in values))


def _holds(condition: Callable[[], bool]) -> bool:
    """The condition, which runs the user's code on inputs that it may refuse in any way. Then it is false."""
    with suppress(Exception), np.errstate(all="ignore"):
        return condition()
    return False


def _fresh(argument: Any) -> Any:
    """A copy, so that running means and random generators start every call alike."""
    with suppress(TypeError):  # a module, such as numpy, cannot be copied
        return copy.deepcopy(argument)
    return argument
