"""A user's model, as a function of theirs makes it: fresh for each seed, or with the weights that it has."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from minidl import Layer, Sequential

MakeModel: TypeAlias = Callable[..., Sequential | Iterable[Layer]]


class UserModel:
    """`make` returns a Sequential or a list of layers. If it takes a `seed`, it draws its own weights."""

    def __init__(self, make: MakeModel, name: str = "make_model") -> None:
        if isinstance(make, Sequential) or not callable(make):
            raise TypeError(f"{name} must be a function that returns a model, such as lambda: model")
        self.make, self.name = make, name
        self.takes_seed = "seed" in inspect.signature(make).parameters
        self._made: dict[int, Sequential] = {}

    def __call__(self, seed: int, dtype: str | None = None, backend: str | None = None) -> Sequential:
        """The model that a run with this seed starts from. Training it leaves the user's own unchanged."""
        if self.takes_seed or self.has_own_weights:
            return self.original(seed if self.takes_seed else 0).to(backend, dtype)
        original = self.original()
        model = Sequential(original.layers, seed, dtype or original.dtype, backend or original.backend)
        model.classes = original.classes
        return model

    def original(self, seed: int = 0) -> Sequential:
        """What `make` returns. It is called once, so that every optimizer starts from the same weights."""
        if seed not in self._made:
            made = self.make(seed=seed) if self.takes_seed else self.make()
            if not isinstance(made, Sequential | Iterable):
                raise TypeError(
                    f"{self.name} returned a {type(made).__name__}, not a Sequential or a list of layers"
                )
            self._made[seed] = made if isinstance(made, Sequential) else Sequential(made, seed)
        return self._made[seed]

    @cached_property
    def has_own_weights(self) -> bool:
        """Whether the weights were trained, loaded or set by hand, and not just drawn from a seed."""
        model = self.original()
        fresh = Sequential(model.layers, model.seed, model.dtype, "numpy")
        return not np.array_equal(fresh.params, model.backend.to_host(model.params))
