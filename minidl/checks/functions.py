"""Checks for plain array code, which does not have to use minidl."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from minidl.backends import Backend, get_backend
from minidl.checks.arguments import Arguments
from minidl.checks.calls import Arrays, CheckFailure, Differentiable, reporting, require_shape, to_host
from minidl.checks.report import CheckReport
from minidl.checks.verify import TOLERANCE, verify
from minidl.interfaces import Array

DOUT_NAME = re.compile("d|.*grad")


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
        each.required = each.kind in ("fciu" if isinstance(x, Mapping) and len(each.path) == 1 else "fc")

    def forward(arrays: Arrays) -> tuple[Array, Any]:
        argument = arguments.filled_with(arrays, keep_types=False)
        value = to_host(device, fun(argument))
        if value.size != 1:
            raise CheckFailure(f"fun returned shape {value.shape}, not one number: see check_jacobian")
        return value.reshape(()), argument

    def backward(_: Array, argument: Any) -> Arrays:
        return {"x": grad(argument)} if is_array else arguments.by_name(grad(argument), "grad")

    function = Differentiable(forward, backward, device, ("fun", "grad"), form="gradient")
    with reporting(_name(grad, "grad")) as report:
        point = {each.name: each.array for each in arguments.inputs if is_array or each.required}
        if not is_array:
            point = arguments.variables(function, function.returned_gradients(point), report)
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
    function = _matrix_function(device, fun, partial(_mix_rows, device, jac, "Jacobian"), ("fun", "jac"))
    with reporting(_name(jac, "jac")) as report:
        verify(report, function, {"x": to_host(device, x)}, seed, tolerance)
    return report


def check_hessian(
    grad: Callable[[Any], Any],
    hess: Callable[..., Any],
    x: Any,
    *,
    backend: str = "numpy",
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Is `hess` the derivative of `grad`? Check `grad` itself first, with `check_gradient`.

    As in SciPy, there are two forms: `hess(x)` is the Hessian, of shape `x.shape + x.shape`, and a function
    of two arguments, `hessp(x, p)`, is the product of the Hessian and p.
    """
    device = get_backend(backend)

    def gradient(x: Array) -> Array:
        g = to_host(device, grad(x))
        require_shape(g, x.shape, "the result of grad")
        return g

    def product(x: Array, p: Array) -> Array:
        if (Hp := hess(x, p)) is not None:  # a missing result has its own message
            require_shape(to_host(device, Hp), x.shape, "the result of hessp")
        return Hp

    is_product = _required_count(hess) == 2
    times = product if is_product else partial(_mix_rows, device, hess, "Hessian")
    function = _matrix_function(device, gradient, times, ("grad", "hessp" if is_product else "hess"))
    with reporting(_name(hess, function.names[1])) as report:
        report.skipped["grad"] = "check_gradient checks it"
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
    parameters, takes = [p.name for p in _positional(backward)], _required_count(backward)
    takes_dout = len(parameters) != 1  # the backward pass of a loss may take only the cache

    def run_forward(arrays: Arrays) -> tuple[Any, Any]:
        values = arguments.filled_with(arrays, keep_types=True)
        result = forward(*(values[name] for name in names), **{name: values[name] for name in keywords})
        if not isinstance(result, tuple) or len(result) < 2:
            raise CheckFailure("forward should return a pair: out, cache")
        outputs, used, saved = _split_result(result, parameters, takes)
        for i in range(used, len(outputs)):
            report.skipped[f"output {i}"] = "backward takes no gradient for it"
        if not takes_dout and np.ndim(outputs[0]):
            raise CheckFailure("backward should take dout and the cache, since the output is not one number")
        return dict(enumerate(outputs[:used])), saved

    def run_backward(douts: dict[int, Any], saved: tuple[Any, ...]) -> Arrays:
        return arguments.by_name(backward(*(douts.values() if takes_dout else ()), *saved), "backward")

    function = Differentiable(
        run_forward, run_backward, device, form="backward" if takes_dout else "gradient"
    )
    with reporting(_name(backward, "backward")) as report:
        arguments.find_required(function, set(kwargs))
        arrays = {x.name: x.array for x in arguments.inputs if arguments.is_array(x.value)}
        floats = {name: a.astype(float) for name, a in arrays.items() if a.dtype.kind == "f"}
        point = arguments.variables(function, function.returned_gradients(floats), report)
        fixed = [x for x in arguments.inputs if x.name in arrays.keys() - point.keys() and len(x.path) == 1]
        function.constants = {x.name: x.array for x in fixed if x.is_weight or x.kind in "iub"}
        verify(report, function, point, seed, tolerance, dout=None if takes_dout else np.ones(()))
    return report


def _split_result(
    result: tuple[Any, ...], names: list[str], takes: int
) -> tuple[tuple[Any, ...], int, tuple[Any, ...]]:
    """Forward's outputs, how many of them backward takes a gradient for, and what else backward takes.

    `names` are the parameters of backward, of which the first `takes` have no default.
    """
    douts = len(list(takewhile(DOUT_NAME.match, names)))
    if 0 < douts < takes - 1 and takes == len(result) and "cache" not in names[-1]:
        return result[:douts], douts, result[douts:]  # out, x, w = forward(...) with backward(dout, x, w)
    outputs = result[:-1]
    if takes > 2 and len(outputs) == 1 and isinstance(outputs[0], tuple | list):
        outputs = tuple(outputs[0])  # (h, c), cache = forward(...) with backward(dh, dc, cache)
    return outputs, takes - 1 if takes > 1 else 1 if len(names) == 1 else len(outputs), result[-1:]


def _matrix_function(
    backend: Backend, fun: Callable[[Any], Any], product: Callable[[Any, Any], Any], names: tuple[str, str]
) -> Differentiable:
    """A function of x whose Jacobian J is known through `product(x, u)`, which is Jᵀu."""

    def forward(arrays: Arrays) -> tuple[Array, Array]:
        return to_host(backend, fun(arrays["x"])), arrays["x"]

    return Differentiable(forward, lambda u, x: {"x": product(x, u)}, backend, names, form="matrix")


def _mix_rows(backend: Backend, matrix: Callable[[Any], Any], what: str, x: Array, u: Array) -> Array:
    J, u = to_host(backend, matrix(x)), backend.to_host(u)
    require_shape(J, u.shape + x.shape, f"the {what}")
    return np.tensordot(u, J, u.ndim).astype(np.result_type(J, np.float32))  # only as precise as J


def _name(function: object, default: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else default


def _positional(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _required_count(function: Callable[..., Any]) -> int:
    return sum(p.default is p.empty for p in _positional(function))
