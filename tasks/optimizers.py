"""Our optimizers and users' own, made the same way."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from minidl.interfaces import Stepper
from minidl.optim import Optimizer, registry
from minidl.optim.settings import choose
from minidl.tasks import plugins

Factory: TypeAlias = Callable[..., Any]

LEARNING_RATES = (1e-4, 1.0)
"""The range to search for an optimizer that takes `lr` and declares no ranges."""


def make(name: str, **settings: Any) -> Stepper:
    """A fresh optimizer for a name on the command line: "adam", or "mine.py:Mine"."""
    return build(find(name), name, **settings)


def find(name: str) -> Factory:
    factory = plugins.load(name) if ".py" in name else choose("optimizer", name, registry.FACTORIES)
    if not callable(factory):
        raise TypeError(f"{name} must be a class, or a function that returns an optimizer")
    return factory  # type: ignore[no-any-return]


def build(factory: Factory, name: str, /, schedule: str | None = None, **settings: Any) -> Stepper:
    for setting in settings:
        choose(f"{name} setting", setting, inspect.signature(factory).parameters)
    optimizer: Any = factory(**settings)
    if schedule is not None:
        lr = optimizer.lr
        optimizer = factory(
            **{**settings, "lr": choose("schedule", schedule, registry.SCHEDULES)(getattr(lr, "lr", lr))}
        )
    if not callable(getattr(optimizer, "step", None)):
        raise TypeError(f"{name} is not an optimizer: it has no method step(objective, w)")
    return optimizer


def open_settings(factory: Factory) -> Mapping[str, Any]:
    """The arguments of a factory with their defaults, less those that a `functools.partial` has fixed."""
    fixed = factory.keywords if isinstance(factory, functools.partial) else {}
    parameters = inspect.signature(factory).parameters.items()
    return {name: parameter.default for name, parameter in parameters if name not in fixed}


def takes_a_schedule(factory: Factory) -> bool:
    return "lr" in open_settings(factory) and issubclass(_class_of(factory), Optimizer)


def search_space(factory: Factory) -> dict[str, Any]:
    """What to tune: the ranges that the optimizer declares, as far as its factory leaves them open."""
    declared = getattr(_class_of(factory), "search_space", None) or {"lr": LEARNING_RATES}
    return {
        name: values for name, values in declared.items() if name in ("batch_size", *open_settings(factory))
    }


def _class_of(factory: Factory) -> type:
    inner = factory.func if isinstance(factory, functools.partial) else factory
    return inner if isinstance(inner, type) else type(factory())
