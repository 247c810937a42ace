"""Our optimizers and users' own, made the same way."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from minidl.interfaces import Stepper
from minidl.optim import Optimizer, registry
from minidl.tasks.runs import plugins, search_spaces
from minidl.validation import choose

Factory: TypeAlias = Callable[..., Any]


def find(name: str) -> Factory:
    factory = plugins.load(name) if ".py" in name else choose("optimizer", name, registry.FACTORIES)
    if not callable(factory):
        raise TypeError(f"{name} must be a class, or a function that returns an optimizer")
    return factory


def build(factory: Factory, name: str, /, schedule: str | None = None, **settings: Any) -> Stepper:
    if schedule is not None and not takes_a_schedule(factory):
        raise ValueError(
            f"{name} cannot follow a schedule: that takes a subclass of optim.Optimizer with lr="
        )
    try:
        optimizer: Stepper = registry.build(factory, name, schedule, settings)
    except TypeError as error:
        raise TypeError(f"cannot make {name} from {settings}: {error}") from error
    if not callable(getattr(optimizer, "step", None)):
        raise TypeError(f"{name} is not an optimizer: it has no method step(objective, w)")
    return optimizer


def first_lr(factory: Factory) -> float | None:
    """The factory's own learning rate if that is a number, or a common one if it insists on being told."""
    lr = open_settings(factory).get("lr")
    return 0.01 if lr is inspect.Parameter.empty else lr if isinstance(lr, float) else None


def open_settings(factory: Factory) -> Mapping[str, Any]:
    """The arguments of a factory with their defaults, less those that a `functools.partial` has fixed."""
    fixed = factory.keywords if isinstance(factory, functools.partial) else {}
    parameters = inspect.signature(factory).parameters.items()
    return {name: parameter.default for name, parameter in parameters if name not in fixed}


def takes_a_schedule(factory: Factory) -> bool:
    return "lr" in open_settings(factory) and issubclass(_class_of(factory), Optimizer)


def search_space(factory: Factory) -> dict[str, Any]:
    """What to tune: the ranges that the optimizer declares, as far as its factory leaves them open."""
    declared = search_spaces.of(_class_of(factory))
    names = ("batch_size", *open_settings(factory))
    return {name: values for name, values in declared.items() if name in names}


def _class_of(factory: Factory) -> type:
    inner = factory.func if isinstance(factory, functools.partial) else factory
    if isinstance(inner, type):
        return inner
    lr = first_lr(factory)
    return type(factory() if lr is None else factory(lr=lr))
