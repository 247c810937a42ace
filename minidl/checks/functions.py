"""Checks for plain array code, which does not have to use minidl."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minidl.backends import Backend, get_backend
from minidl.checks.calls import Arrays, CheckFailure, Function, require_shape, to_host
from minidl.checks.report import CheckReport
from minidl.checks.verify import TOLERANCE, as_float64, verify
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

    `x` is an array of any shape, or a dict of arrays; `grad` returns the same kind of thing. Both functions
    get float64 arrays of `backend`. An entry is wrong if its relative error exceeds `tolerance` and cannot be
    explained by the error of the finite differences.
    """
    device = get_backend(backend)
    is_dict = isinstance(x, Mapping)

    def forward(arrays: Arrays) -> tuple[Array, Any]:
        argument = arrays if is_dict else arrays["x"]
        value = to_host(device, fun(argument))
        if value.size != 1:
            raise CheckFailure(f"fun returned shape {value.shape}, not one number: see check_jacobian")
        return value.reshape(()), argument

    def backward(_: Array, argument: Any) -> Arrays:
        gradient = grad(argument)
        if is_dict and not isinstance(gradient, Mapping):
            raise CheckFailure("grad should return a dict, since x is one")
        return dict(gradient) if is_dict else {"x": gradient}

    point = {name: to_host(device, each) for name, each in (x if is_dict else {"x": x}).items()}
    function = Function(forward, backward, device, ("fun", "grad"))
    return verify(_name(grad, "grad"), function, point, seed, tolerance, dout=np.ones(()))


def check_jacobian(
    fun: Callable[[Any], Any],
    jac: Callable[[Any], Any],
    x: Any,
    *,
    backend: str = "numpy",
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Is `jac(x)`, of shape `fun(x).shape + x.shape`, the Jacobian of `fun`?

    What is compared is a random mixture of its rows, so a fault is named by its column: an entry of x.
    """
    device = get_backend(backend)

    def backward(dout: Array, x: Array) -> Arrays:
        jacobian, weights = to_host(device, jac(x)), device.to_host(dout)
        require_shape(jacobian, weights.shape + x.shape, "the Jacobian")
        mixture = np.tensordot(weights, jacobian, weights.ndim)
        return {"x": mixture.astype(np.result_type(jacobian, np.float32))}  # only as precise as the Jacobian

    function = Function(
        lambda arrays: (fun(arrays["x"]), arrays["x"]), backward, device, names=("fun", "jac")
    )
    return verify(_name(jac, "jac"), function, {"x": to_host(device, x)}, seed, tolerance)


def check_backward(
    forward: Callable[..., Any],
    backward: Callable[[Any, Any], Any],
    *args: Any,
    backend: str = "numpy",
    seed: int = 0,
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """With `out, cache = forward(*args)`, does `backward(dout, cache)` give the gradients of ⟨dout, out⟩?

    It must return one gradient for each floating-point array among `args`, in their order; a None among them
    is skipped. Other arguments (labels, sizes, a dict of settings) are constants, copied for each call.
    If it returns a result for every argument, those for plain floats are checked too.
    """
    device = get_backend(backend)
    arguments = dict(zip(_parameter_names(forward, len(args)), args))
    arrays = {name: to_host(device, a) for name, a in arguments.items() if _is_array(device, a)}
    point = {name: a for name, a in arrays.items() if a.dtype.kind in "fc"}
    if not point:
        raise TypeError("check_backward needs a floating-point array among the arguments of forward")

    def run_forward(given: Arrays) -> tuple[Array, Any]:
        result = forward(*(given[name] if name in given else _fresh(a) for name, a in arguments.items()))
        if not (isinstance(result, tuple) and len(result) == 2):
            raise CheckFailure("forward should return a pair: out, cache")
        return result

    def run_backward(dout: Array, cache: Any) -> Arrays:
        return _by_name(backward(dout, cache), list(arguments), list(point))

    constants = {name: a for name, a in arrays.items() if name not in point}
    function = Function(run_forward, run_backward, device, constants=constants)
    if numbers := {name: np.array(a) for name, a in arguments.items() if isinstance(a, float | np.floating)}:
        with contextlib.suppress(CheckFailure):  # the check proper will meet it again
            trial = {name: as_float64(name, a) for name, a in point.items()}
            returned = function.returned_gradients(trial, np.ones(function.output(trial).shape))
            point |= {name: a for name, a in numbers.items() if name in returned}
    return verify(_name(backward, "backward"), function, point, seed, tolerance)


def _by_name(result: Any, arguments: list[str], variables: list[str]) -> Arrays:
    """Match what backward returned to all the arguments or, failing that, to those that vary."""
    if isinstance(result, Mapping):
        raise CheckFailure("backward should return an array or a tuple of arrays, not a dict")
    results = list(result) if isinstance(result, tuple | list) else [result]
    if len(results) == len(arguments):
        return {name: each for name, each in zip(arguments, results) if each is not None}
    gradients = [each for each in results if each is not None]
    if len(gradients) != len(variables):
        raise CheckFailure(
            f"backward should return a gradient for each of {', '.join(variables)}, and returned "
            f"{len(gradients)}. If one of these is a constant, bind it with a lambda"
        )
    return dict(zip(variables, gradients))


def _name(function: object, default: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else default


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"args[{i}]" for i in range(len(names), count)]


def _is_array(backend: Backend, a: object) -> bool:
    return isinstance(a, np.ndarray | backend.xp.ndarray)


def _fresh(argument: Any) -> Any:
    """A copy, so that running means and random generators start every call alike."""
    with contextlib.suppress(TypeError):  # a module, such as numpy, cannot be copied
        return copy.deepcopy(argument)
    return argument
