"""One whole training run, in minidl or in PyTorch, from the same weights, batches and learning rates."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import minidl as dl
from minidl import optim
from minidl.tasks import networks
from minidl.tasks.data import Dataset

WARM_UP = 0.3
"""The share of a run in which Adam's rate rises. It then falls linearly to zero."""


@dataclass(frozen=True)
class Recipe:
    optimizer: str
    batch: int
    steps: int
    knob: float | None = None
    """Adam's highest learning rate, or StochasticLM's damping. None leaves every default as it is."""
    settings: tuple[tuple[str, Any], ...] = ()
    """Or else, any arguments of the optimizer."""

    def make(self) -> optim.Optimizer:
        if self.knob is None:
            return optim.make(self.optimizer, **dict(self.settings))
        if self.optimizer == "adam":
            return optim.Adam(optim.Warmup(optim.Linear(self.knob), math.ceil(WARM_UP * self.steps)))
        return optim.make(self.optimizer, damping=self.knob)

    def is_checked(self, step: int) -> bool:
        """Whether a run with a target is evaluated after this step: at each twentieth of its second half."""
        return 2 * step >= self.steps and 20 * step // self.steps > 20 * (step - 1) // self.steps


class Outcome(NamedTuple):
    seconds: float
    """Training alone, without compiling and evaluating."""
    loss: float
    accuracy: float
    """On the test part, as the loss. Both are NaN if the run diverged."""


def train(recipe: Recipe, data: Dataset, seed: int, target: float | None = None) -> Outcome:
    """Follow the recipe to its end, or until the test accuracy reaches the target."""
    model = dl.Sequential(networks.layers(data.name), seed=seed)
    loss = dl.CrossEntropy() if data.classes else dl.MSE()
    test = dl.Objective(model, loss, data.x_test, data.y_test)

    def reached(history: dl.History) -> bool:
        return bool(target and recipe.is_checked(history.step) and score()[1] >= target)

    def score() -> tuple[float, float]:
        value, accuracy = test.evaluate(model.params)
        return value, math.nan if accuracy is None else accuracy

    history = dl.fit(
        *(model, loss, recipe.make(), data.x_train, data.y_train),
        steps=recipe.steps,
        batch_size=recipe.batch,
        seed=seed,
        callback=reached,
    )
    if history.status == "diverged":
        return Outcome(history.seconds[-1], math.nan, math.nan)
    return Outcome(history.seconds[-1], *score())


def train_torch(
    settings: Mapping[str, Any], recipe: Recipe, data: Dataset, seed: int, target: float | None = None
) -> Outcome:
    """`train`, for Adam in PyTorch, with the `settings` that were fastest for one step."""
    import torch
    from torch.nn.functional import cross_entropy

    from minidl.bench.peers.with_torch import LAYOUTS, make_optimizer, translate

    torch.set_num_threads(settings["threads"])
    layout = LAYOUTS[settings.get("layout", "channels-first")]
    net = translate(dl.Sequential(networks.layers(data.name), seed=seed, backend="numpy"))
    net.to(memory_format=layout)
    forward = torch.compile(net) if settings.get("compiled") else net
    x, x_test = (torch.from_numpy(a).to(memory_format=layout) for a in (data.x_train, data.x_test))
    y, y_test = torch.from_numpy(data.y_train), torch.from_numpy(data.y_test)
    adam = make_optimizer("Adam", {}, net, settings["update"])
    steps_per_epoch = math.ceil(len(x) / recipe.batch)
    rates = recipe.make()
    rates.prepare(recipe.steps, steps_per_epoch)

    def score() -> tuple[float, float]:
        with torch.inference_mode():
            z = torch.cat([net(chunk) for chunk in x_test.split(500)])
        return float(cross_entropy(z, y_test)), float((z.argmax(1) == y_test).double().mean())

    seconds = 0.0
    for step in range(recipe.steps):
        start = time.perf_counter()
        epoch, i = divmod(step, steps_per_epoch)
        if i == 0:
            order = np.random.default_rng([seed, epoch]).permutation(len(x))
            batches = torch.from_numpy(order).split(recipe.batch)
        adam.param_groups[0]["lr"] = rates.next_lr()
        adam.zero_grad()
        cross_entropy(forward(x[batches[i]]), y[batches[i]]).backward()
        adam.step()
        seconds += time.perf_counter() - start
        if target and recipe.is_checked(step + 1) and score()[1] >= target:
            break
    return Outcome(seconds, *score())
