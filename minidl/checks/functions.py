"""Checks for plain array code, which does not have to use minidl."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minidl.backends import get_backend
from minidl.checks.arguments import Arguments
from minidl.checks.calls import Arrays, CheckFailure, Function, reporting, require_shape, to_host
from minidl.checks.report import CheckReport
from minidl.checks.verify import TOLERANCE, verify
from minidl.interfaces import Array


def check_gradient(
    fun: Callable[[Any], Any],
    grad: Callable[[Any], Any],
    x: Any,
    *,
    backend: str = "numpy",
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Is `grad(x)` the gradient of the number `fun(x)`?

    `x` is an array of any shape, or holds arrays in dicts, lists and objects; `grad` returns the same kind
    of thing. Both functions get float64 arrays of `backend`. An entry is wrong if its relative error exceeds
    `tolerance` and cannot be explained by the error of the finite differences.
    """
    device = get_backend(backend)
    arguments = Arguments(device, x)
    is_array = [each.path for each in arguments.inputs] == [()]
    if is_array:
        arguments = Arguments(device, to_host(device, x))
    for each in arguments.inputs:
        each.required = each.kind in "fc"

    def forward(arrays: Arrays) -> tuple[Array, Any]:
        argument = arguments.filled_with(arrays, keep_types=False)
        value = to_host(device, fun(argument))
        if value.size != 1:
            raise CheckFailure(f"fun returned shape {value.shape}, not one number: see check_jacobian")
        return value.reshape(()), argument

    def backward(_: Array, argument: Any) -> Arrays:
        return {"x": grad(argument)} if is_array else arguments.by_name(grad(argument), "grad")

    function = Function(forward, backward, device, ("fun", "grad"))
    with reporting(_name(grad, "grad")) as report:
        point = {each.name: each.array for each in arguments.inputs if is_array or each.required}
        if not is_array:
            lists = {each.name: each.array for each in arguments.inputs if np.ndim(each.array)}
            point = arguments.variables(function, function.returned_gradients(lists | point), report)
        verify(report, function, point, seed, tolerance, dout=np.ones(()))
    return report


def check_jacobian(
    fun: Callable[[Any], Any],
    jac: Callable[[Any], Any],
    x: Any,
    *,
    backend: str = "numpy",
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Is `jac(x)`, of shape `fun(x).shape + x.shape`, the Jacobian of `fun`?"""
    device = get_backend(backend)

    def forward(arrays: Arrays) -> tuple[Array, Array]:
        return to_host(device, fun(arrays["x"])), arrays["x"]

    def backward(dout: Array, x: Array) -> Arrays:
        jacobian, weights = to_host(device, jac(x)), device.to_host(dout)
        require_shape(jacobian, weights.shape + x.shape, "the Jacobian")
        mixture = np.tensordot(weights, jacobian, weights.ndim)
        return {"x": mixture.astype(np.result_type(jacobian, np.float32))}  # only as precise as the Jacobian

    function = Function(forward, backward, device, ("fun", "jac"))
    with reporting(_name(jac, "jac")) as report:
        verify(report, function, {"x": to_host(device, x)}, seed, tolerance)
    return report


def check_backward(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    /,
    *args: Any,
    backend: str = "numpy",
    seed: int = 0,
    tolerance: float = TOLERANCE,
    **kwargs: Any,
) -> CheckReport:
    """With `out, cache = forward(*args)`, does `backward(dout, cache)` give the gradients of ⟨dout, out⟩?

    There may be several outputs, as in `h, c, cache = forward(...)` with `backward(dh, dc, cache)`.
    Every gradient that backward returns is checked. It must return one, or None, for each floating-point
    array in `args`, however nested. Keyword arguments go to forward too, and need no gradient.
    """
    device = get_backend(backend)
    order = [p.name for p in _positional(forward)]
    names = order[: len(args)] + [f"args[{i}]" for i in range(len(order), len(args))]
    keywords = sorted(kwargs, key=[*inspect.signature(forward).parameters, *kwargs].index)
    arguments = Arguments(device, dict(zip(names, args)) | {name: kwargs[name] for name in keywords})
    takes = _required_count(backward)

    def run_forward(arrays: Arrays) -> tuple[Any, Any]:
        values = arguments.filled_with(arrays, keep_types=True)
        result = forward(*(values[name] for name in names), **{name: values[name] for name in keywords})
        if not isinstance(result, tuple) or len(result) < 2:
            raise CheckFailure("forward should return a pair: out, cache")
        *outputs, cache = result
        if takes > 2 and len(outputs) == 1 and isinstance(outputs[0], tuple | list):
            outputs = list(outputs[0])  # (h, c), cache = forward(...) with backward(dh, dc, cache)
        used = takes - 1 if takes > 1 else len(outputs)
        for i in range(used, len(outputs)):
            report.skipped[f"output {i}"] = "backward takes no gradient for it"
        return dict(enumerate(outputs[:used])), cache

    def run_backward(douts: dict[int, Any], cache: Any) -> Arrays:
        return arguments.by_name(backward(*douts.values(), cache), "backward")

    function = Function(run_forward, run_backward, device)
    with reporting(_name(backward, "backward")) as report:
        arguments.find_required(function, set(kwargs))
        arrays = {x.name: x.array for x in arguments.inputs if arguments.is_array(x.value)}
        floats = {name: a.astype(float) for name, a in arrays.items() if a.dtype.kind == "f"}
        point = arguments.variables(function, function.returned_gradients(floats), report)
        function.constants = {
            x.name: x.array
            for x in arguments.inputs
            if x.name in arrays.keys() - point.keys()
            and len(x.path) == 1
            and (x.is_weight or x.kind in "iub")
        }
        verify(report, function, point, seed, tolerance)
    return report


def _name(function: object, default: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else default


def _positional(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _required_count(function: Callable[..., Any]) -> int:
    return sum(p.default is p.empty for p in _positional(function))
