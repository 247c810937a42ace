"""AdamW: shrink the weights, then take Adam's step with the gradient from before the shrinking.

    w ← (1 − α δ) w

An L2 penalty would add δw to g, where Adam divides it by √v, so weights with large gradients
would hardly decay. Here all decay at one rate.

Cost: as Adam. Loshchilov and Hutter (2019), Algorithm 2, with δ multiplied by α as in PyTorch.
"""

from minidl.interfaces import Array, Problem
from minidl.optim.base import LearningRate
from minidl.optim.first_order.adam import Adam, adam_update
from minidl.optim.settings import within


def adamw_update(w: Array, g: Array, m: Array, v: Array, delta: float, alpha: float, *rest: float) -> None:
    w[...] = (1 - alpha * delta) * w
    adam_update(w, g, m, v, alpha, *rest)


class AdamW(Adam):
    """`weight_decay` is δ; the rest is as in `Adam`."""

    STATE = []

    def __init__(
        self,
        lr: LearningRate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(lr, betas, eps)
        self.weight_decay = within("weight_decay", weight_decay, 0)

    def move(self, objective: Problem, w: Array, g: Array, *constants: float) -> None:
        objective.backend.apply(adamw_update, w, g, self.m, self.v, self.weight_decay, *constants)
