"""Keeping a subclass consistent when it rewrites part of a working layer or loss.

`Dense.jvp` was derived from `Dense.forward`. If a subclass rewrites `forward` and inherits that `jvp`, it is
trained with the derivative of another function. So it gets the general default in place of the inherited one.
"""

from collections.abc import Mapping, Sequence


def reset_outdated(cls: type, base: type, main: str, derived: Mapping[str, Sequence[str]]) -> None:
    """Put back `base`'s default for each derived method, if `cls` rewrites a method that it depends on.

    A class is a working one if it defines the method `main`. Mixins count like any other parent.
    """
    parents = [parent for parent in cls.__mro__ if parent is not base]

    def position(name: str) -> int:
        return next((i for i, parent in enumerate(parents) if name in vars(parent)), len(parents))

    last_working = max((i for i, parent in enumerate(parents) if main in vars(parent)), default=0)
    outdated = [
        name
        for name, sources in derived.items()
        if min(map(position, sources)) < min(position(name), last_working) and position(name) < len(parents)
    ]
    for name in outdated:
        setattr(cls, name, vars(base)[name])
