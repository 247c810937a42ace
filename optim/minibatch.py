"""How methods that choose their own step length are adapted to mini-batches. All of it is in this file.

A line search, a trust region or a damping loop finds a point w₊ that is good for the batch in hand. Going
all the way there also fits the noise of that batch, and the next batch undoes it. So the step is relaxed:

    w ← w + η (w₊ − w)

η is the optimizer's `lr`. As for every optimizer, it is the factor on the step that the method proposes.
On one fixed function η is 1 by default, no adaptation applies, and the method is the textbook's.
On mini-batches η falls linearly to 0 over the run, and each method names an `Adaptation` from below.

Those adaptations bound the length of a step, which would freeze a model whose targets are in the thousands.
For such targets the method works on the variables of `minidl.units`. In `fit` it does so on a full batch too,
where the first steps would otherwise saturate the hidden units.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.objective import Objective
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.line_search.searches import ExactStep, FixedStep, LineSearch, StrongWolfe
from minidl.optim.settings import require_whole
from minidl.units import ScaledOutputs, output_unit

STEADY_LR = 0.25
"""The default η on mini-batches when nobody has said how long the run is."""


@dataclass
class Adaptation:
    """Relaxation alone."""

    first_lr: float = 1.0
    """Where the default η starts."""

    @classmethod
    def suited_to(cls, search: LineSearch) -> "Adaptation":
        """A fixed step makes no leaps and has the length that the user chose, so it needs nothing more."""
        return Adaptation() if isinstance(search, FixedStep) else cls()

    def iterate(self, method: Any, batch: Problem, w: Array) -> Step:
        """One iteration of the method on a mini-batch."""
        record: Step = method.iterate(batch, w)
        return record

    def fraction(self, w: Array, w_new: Array) -> float:
        """How much of the move from w to w₊ may be made."""
        return 1.0


class MoveLimit(Adaptation):
    """A move is cut to 3% of ‖w‖, or to about 0.1 if that is more, so that weights can leave zero.

    Where f is flat, one batch can justify a leap that switches every ReLU off for good. On CIFAR-10 that
    still happens with a limit of 10%.
    """

    def fraction(self, w: Array, w_new: Array) -> float:
        length = float(np.linalg.norm(w_new - w))
        return min(1.0, longest_move(w) / length) if length else 1.0


def longest_move(w: Array) -> float:
    return 0.03 * math.sqrt(max(float(w @ w), 10.0))


class RadiusLimit(Adaptation):
    """For trust regions. The model fits each batch well, so Δ would grow. It is held to the same limit."""

    def iterate(self, method: Any, batch: Problem, w: Array) -> Step:
        method.radius = min(method.radius, longest_move(w))
        return super().iterate(method, batch, w)


@dataclass
class OverRelaxation(MoveLimit):
    """For CG. Noise keeps β small, so steps to the minimum of each line zigzag across the stiffest direction.

    Going past that minimum breaks the zigzag. On a parabola, any η below 2 still lowers f.
    """

    first_lr: float = 1.8

    @classmethod
    def suited_to(cls, search: LineSearch) -> Adaptation:
        ends_near_minimum = isinstance(search, StrongWolfe | ExactStep)
        return cls() if ends_near_minimum else MoveLimit.suited_to(search)


class LongerFirstMatrix(MoveLimit):
    """For L-BFGS. A new batch's gradient lies mostly outside the stored pairs, where H is just γI.

    The usual γ = sᵀy / yᵀy reflects the stiffest directions, and would crawl there. So γ = sᵀs / sᵀy, the
    inverse of the curvature along the newest s.
    """

    def iterate(self, method: Any, batch: Problem, w: Array) -> Step:
        record = super().iterate(method, batch, w)
        if method.pairs:
            s, _, rho = method.pairs[-1]
            method.gamma = rho * float(s @ s)
        return record


@dataclass
class DampingFloor(Adaptation):
    """For Levenberg-Marquardt. A mini-batch is easy to fit, so λ would collapse and each step would overfit.

    So λ is kept above `floor` · f. With D = I, that bounds ‖p‖² by 1 / (2 floor) whatever the scale of f.
    """

    floor: float = 1.0

    def iterate(self, method: Any, batch: Problem, w: Array) -> Step:
        G = batch.gauss_newton(w)
        (f,) = batch.backend.floats(G.value)
        if math.isfinite(f):
            method.damping = max(method.damping, self.floor * f)
        record: Step = method.damped_step(batch, w, G)
        return record


def relax(w: Array, w_new: Array, eta: float) -> None:
    w += eta * (w_new - w)


class MiniBatchOptimizer(Optimizer):
    """A subclass writes `move`, and is told η and whether the objective is a mini-batch."""

    STATE = ["mini_batches", "unit"]
    mini_batches = False
    unit = 1.0  # of the last layer's weights
    tests_steps = True
    """Whether the method evaluates the point that it moves to. If not, each iteration is relaxed alone."""
    limits_full_batches = False
    """Whether the method bounds its steps on a fixed function too."""
    _objective: Problem | None = None
    _scaled: ScaledOutputs | None = None

    def __init__(self, lr: LearningRate | None, first_lr: float = 1.0) -> None:
        super().__init__(1.0 if lr is None else lr)
        self.first_lr = first_lr if lr is None else None

    @abstractmethod
    def move(self, objective: Problem, w: Array, eta: float, mini_batch: bool) -> Step: ...

    def reset(self) -> None:
        super().reset()
        self._objective = self._scaled = None

    def step(self, objective: Problem, w: Array) -> Step:
        if self.total_steps is not None:
            self.mini_batches = self.steps_per_epoch > 1
        elif self._objective is not None:  # in a user's own loop, a new objective stands for a new batch
            self.mini_batches = objective is not self._objective
        self._objective, mini_batch = objective, self.mini_batches
        done, total, eta = self.t - self.earlier_steps, self.total_steps or 0, self.next_lr()
        if mini_batch and self.first_lr is not None:
            eta = self.first_lr * (1 - done / total) if done < total else STEADY_LR

        if self.tests_steps and (done == 0 or (done == 1 and not total)):
            needed = mini_batch or self.limits_full_batches
            unit = output_unit(objective, w, needed) if needed or total else 1.0
            if self.earlier_steps == 0 or not 1 / 64 < unit / self.unit < 64:  # the state is in the old unit
                self.unit = unit
        if self.unit == 1 or not isinstance(objective, Objective):
            return self.move(objective, w, eta, mini_batch)
        if not (self._scaled and self._scaled.original is objective.model and self._scaled.s == self.unit):
            self._scaled = ScaledOutputs(objective.model, self.unit)
        u = self._scaled.to_u(w)
        record = self.move(self._scaled.objective(objective), u, eta, mini_batch)
        w[...] = self._scaled.to_w(u)
        return record


class RelaxedOptimizer(MiniBatchOptimizer):
    """A subclass writes `iterate`, the textbook's iteration. One step makes `iterations` of them."""

    STATE = []

    def __init__(self, lr: LearningRate | None, adaptation: Adaptation, iterations: int = 1) -> None:
        super().__init__(lr, adaptation.first_lr)
        require_whole(1, iterations=iterations)
        self.adaptation, self.iterations = adaptation, iterations

    @abstractmethod
    def iterate(self, objective: Problem, w: Array) -> Step:
        """Move w, in place, to the point that the method proposes."""

    def move(self, objective: Problem, w: Array, eta: float, mini_batch: bool) -> Step:
        if self.tests_steps:
            return self.relaxed(objective, w, eta, mini_batch, self.iterations)
        return merged([self.relaxed(objective, w, eta, mini_batch, 1) for _ in range(self.iterations)])

    def relaxed(self, objective: Problem, w: Array, eta: float, mini_batch: bool, iterations: int) -> Step:
        """Iterate from w to w₊, and then move w part of the way there."""
        iterate = partial(self.adaptation.iterate, self) if mini_batch else self.iterate
        w_new = w.copy() if mini_batch or eta != 1 else w
        records = [iterate(objective, w_new)]
        while records[-1].accepted and len(records) < iterations:
            records.append(iterate(objective, w_new))
        record = merged(records)
        if w_new is not w and record.accepted:
            fraction = eta * self.adaptation.fraction(w, w_new) if mini_batch else eta
            objective.backend.apply(relax, w, w_new, fraction)
            record.step_size *= fraction
        return record


def merged(records: list[Step]) -> Step:
    """The first iteration's record, with the trials of all."""
    records[0].trials = sum(record.trials for record in records)
    return records[0]
