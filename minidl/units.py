"""A change of variables for targets that are far larger than 1.

Only the last layer has to grow with the targets. So its weights are measured in a larger unit s:

    u = w / s in the last layer, and u = w elsewhere

Multiplying that layer's outputs by s then gives the same function of u as the model was of w. The loss
and its minimum stay as they were, but a step of a given length now suits every layer.
"""

import copy
import math

import numpy as np

from minidl.interfaces import Array, Problem
from minidl.layers import Conv2d, Dense, Rescale
from minidl.model import Sequential
from minidl.objective import Objective

LARGE = 16
"""Targets up to this many times the size of an untrained model's outputs need no change of unit."""


def last_weights(model: Sequential) -> tuple[int, slice]:
    """The position of the last layer that has weights, and where those lie in w."""
    position = list(model.shapes)[-1].partition(".")[0]
    size = sum(math.prod(shape) for key, shape in model.shapes.items() if key.partition(".")[0] == position)
    return int(position), slice(model.params.size - size, None)


@np.errstate(all="ignore")
def output_unit(objective: Problem, w: Array, needed: bool = True) -> float:
    """s, a power of two so that nothing is rounded. Unless `needed`, only far larger targets get one."""
    if not isinstance(objective, Objective):
        return 1.0
    model, xp, x, y = objective.model, objective.backend.xp, objective.x[:256], objective.y[:256]
    position, last = last_weights(model)
    if y.dtype.kind != "f" or y.shape[1:] != model.layout(x).output_shape:
        return 1.0
    if type(model.layers[position]) not in (Dense, Conv2d) or objective.loss.gradients(xp, y, y).any():
        return 1.0  # the layer is not linear in its weights, or y is not the output that the loss wants
    shape = model.shapes[f"{position}.weight"]
    typical = np.random.default_rng(0).normal(size=w[last].size) / math.sqrt(math.prod(shape[1:]))

    def shortfall(s: float) -> float:
        """How many times larger the targets are than the outputs, with last weights of size s."""
        trial = w.copy()
        trial[last] = objective.backend.asarray(s * typical, w.dtype)
        return float(abs(y).mean() / abs(model.network.infer(trial, x)).mean())

    s = shortfall(1.0)
    if not ((LARGE if needed else LARGE**2) < s < math.inf and 1 / LARGE < shortfall(s) < LARGE):
        return 1.0
    if objective.l2 and needed and s > LARGE**2:
        raise ValueError(
            f"the targets are {s:,.0f} times as large as the outputs: with l2 > 0 this optimizer needs them "
            "standardized, or a model that ends in Rescale(their standard deviation, their mean)"
        )
    return 1.0 if objective.l2 else 2.0 ** math.floor(math.log2(s))  # a penalty on u would be another f


class ScaledOutputs:
    """A model's objectives as functions of u."""

    def __init__(self, model: Sequential, s: float) -> None:
        position, self.last = last_weights(model)
        layers = [*model.layers[: position + 1], Rescale(s, 0), *model.layers[position + 1 :]]
        self.original, self.s = model, s
        self.model = Sequential(layers, dtype=model.dtype, backend=model.backend)

    def objective(self, objective: Objective) -> Objective:
        scaled = copy.copy(objective)
        parts = {name: part for name, part in vars(objective).items() if isinstance(part, Objective)}
        vars(scaled).update({name: self.objective(part) for name, part in parts.items()}, model=self.model)
        return scaled

    def to_u(self, w: Array) -> Array:
        u = w.copy()
        u[self.last] /= self.s
        return u

    def to_w(self, u: Array) -> Array:
        w = u.copy()
        w[self.last] *= self.s
        return w
