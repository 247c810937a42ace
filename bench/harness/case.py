"""A case: one piece of work, described so that minidl and each peer do exactly the same."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

import minidl as dl
from minidl.bench.harness.networks import network, output_shape
from minidl.interfaces import Array, Shape

# Class names and arguments that mean the same in minidl.optim and torch.optim. The rates are small, so that
# thousands of steps on one batch never drive the gradients down to slow denormal numbers. ε is large, so
# that the first step depends on the gradient's size, and not on the signs of its rounding errors.
RULES: dict[str, tuple[str, dict[str, Any]]] = {
    "sgd": ("SGD", {"lr": 1e-2}),
    "momentum": ("SGD", {"lr": 1e-3, "momentum": 0.9}),
    "nesterov": ("SGD", {"lr": 1e-3, "momentum": 0.9, "nesterov": True}),
    "adagrad": ("Adagrad", {"lr": 1e-4, "eps": 1e-3}),
    "adadelta": ("Adadelta", {"lr": 1e-2}),
    "rmsprop": ("RMSprop", {"lr": 1e-4, "eps": 1e-3}),
    "adam": ("Adam", {"lr": 1e-4, "eps": 1e-3}),
    "adamw": ("AdamW", {"lr": 1e-4, "eps": 1e-3}),
}
LM_DAMPING = 0.01
LBFGS_ITERATIONS = 10


@dataclass(frozen=True)
class Case:
    network: str
    batch: int
    optimizer: str = "sgd"
    job: Literal["step", "update", "inference", "per-sample", "hvp", "further hvp"] = "step"
    """A step includes the gradient on a NumPy batch. An update only applies a gradient that it is given.
    An "hvp" is a Hessian-vector product from scratch. A "further hvp" may reuse work done at the same w."""
    dtype: str = "float32"
    input_shape: Shape | None = None

    def __str__(self) -> str:
        if self.job == "update":
            return self.optimizer
        work = self.optimizer if self.job == "step" else self.job
        return f"{self.network}, batch {self.batch}, {work}" + ", float64" * (self.dtype == "float64")

    def build(self, backend: str = "numpy") -> tuple[dl.Sequential, Array, Array]:
        """The model, inputs and targets: real targets for LM and for a single output, otherwise labels."""
        with threadpool_limits(1, "blas"):  # or its workers would still be spinning when the clock starts
            layers, input_shape = network(self.network, self.input_shape)
            model = dl.Sequential(layers, seed=0, dtype=self.dtype, backend=backend)
            rng = np.random.default_rng(0)
            shape = (self.batch, *input_shape)
            x: Array = rng.standard_normal(shape).astype(self.dtype)
            if isinstance(layers[0], dl.Embedding):
                x = rng.integers(layers[0].count, size=shape)
            *tokens, outputs = output_shape(layers, input_shape)
            if self.optimizer != "lm" and outputs > 1:
                return model, x, rng.integers(outputs, size=(self.batch, *tokens))
            # Targets near the outputs make LM's one try succeed, so there is a step to compare.
            z = model.to(backend="numpy")(x)
            return model, x, (z + 0.02 * (1 + rng.standard_normal(z.shape))).astype(self.dtype)


def direction(model: dl.Sequential) -> Array:
    """The vector that the Hessian multiplies."""
    return np.random.default_rng(1).standard_normal(model.params.size).astype(model.dtype)


@dataclass(frozen=True)
class Workload:
    """A case that one contender has made ready to run."""

    run: Callable[[], Any]
    answer: Callable[[Any], Array]
    """Given what the first `run` returned, gives the NumPy array on which all contenders must agree."""
    synchronize: Callable[[], None] = lambda: None
    context: AbstractContextManager[Any] = field(default_factory=nullcontext)
    """All the runs take place inside this context."""
    iterations: int = 1
    """The time of a run is divided by this."""
