"""The default stopping test of `minimize`. A survey is costly, so the gradient says when it is due."""

import math

import numpy as np

from minidl.curvature.linear import conjugate_gradients
from minidl.interfaces import Array
from minidl.optim.functions.differences import EPS, Accuracy, largest
from minidl.optim.functions.driver import Ending
from minidl.optim.functions.problems import PlainProblem
from minidl.optim.functions.results import Iterate, Status
from minidl.optim.functions.stopping import AT_MINIMUM, Extent, stalled
from minidl.optim.functions.survey import Profile, Survey, arbitrary

# With more variables than this, the whole Hessian costs too much, and we look along a few directions only.
MAX_DENSE = 50
MAX_DENSE_WITHOUT_JAC = 20
CG_ITERATIONS = 10


class MinimumTest:
    tolerance = 1e-8
    """A Newton step is negligible if it is this small, relative to x."""

    def __init__(self, problem: PlainProblem, x: Array, can_rescale: bool = False) -> None:
        """can_rescale: whether it helps to call a slow run stalled, because it will go on in better units."""
        self.problem, self.extent, self.can_rescale = problem, Extent(x), can_rescale
        self.threshold = math.nan  # the next survey is made when the gradient falls to this
        self.survey: Survey | None = None
        self.iterations = 0
        self.first_value = math.nan

    def __call__(self, here: Iterate, stuck: bool) -> Ending | None:
        problem, x, gradient = self.problem, here.x, here.grad_norm
        self.extent.visit(x)
        if math.isnan(self.threshold):
            self.threshold, self.first_value = max(1e-9 * gradient, 1e-8), here.fun
        self.iterations += 1
        # The gradient of a run that crawls may never get there, so we also look at 256, 512, ... iterations.
        overdue = self.iterations >= 256 and self.iterations.bit_count() == 1
        if not (stuck or overdue or gradient <= self.threshold):
            return None
        if problem.refine(x, Accuracy.CENTRAL):
            gradient = largest(problem.derivative(x))
            if gradient > self.threshold and not overdue:
                return None
        self.threshold = min(self.threshold, gradient / 100) if gradient else -1.0

        if not (self.survey and np.array_equal(self.survey.x, x)) and self.confirmed(here):
            return AT_MINIMUM
        sizes = self.extent.sizes()
        if overdue and self.can_rescale and sizes.max() > 1e6 * sizes.min():
            self.can_rescale = False
            return Ending(Status.STALLED, self.why_not())
        if stuck:
            problem.refine(x, Accuracy.BEST)
        return None

    def confirmed(self, here: Iterate) -> bool:
        """Survey each variable alone, which gives their units, and then the principal axes in those units."""
        x, sizes = here.x, self.extent.sizes()
        if self.problem.jac and x.size > MAX_DENSE:
            return self.passes(here, self.few_directions(x, sizes), 1 / sizes)
        if self.problem.jac and self.hessian_confirms(here):
            return True
        alone = Survey(self.problem.value, x, np.eye(x.size), sizes)
        weights = np.array([math.sqrt(a.c) / largest(a.direction) if a.bowl else 0.0 for a in alone.axes])
        if not self.accepts(here, alone, weights):
            return False
        units = np.where(weights > 0, 1 / weights, sizes)
        few = not self.problem.jac and x.size > MAX_DENSE_WITHOUT_JAC
        directions = self.few_directions if few else self.principal_axes
        return x.size == 1 or self.passes(here, directions(x, units), weights)

    def hessian_confirms(self, here: Iterate) -> bool:
        """A short cut with the user's gradient, where the Hessian is clearly positive definite."""
        H = self.problem.hessian(here.x)
        weights = np.sqrt(np.diag(H))
        scaled = H / weights / weights[:, None]
        if not (np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled)[0] > 1e-5):
            return False
        p = -np.linalg.solve(scaled, here.grad / weights) / weights
        fall = -p @ here.grad / 2
        close = fall <= 10 * EPS * abs(here.fun) or self.extent.negligible(p, here.x, weights, self.tolerance)
        # The values of f along one line are enough to expose a wrong gradient.
        return bool(close) and self.passes(here, arbitrary(p.size)[None] / weights, weights)

    def passes(self, here: Iterate, directions: Array, weights: Array) -> bool:
        return self.accepts(
            here, Survey(self.problem.value, here.x, directions, self.extent.sizes()), weights
        )

    def accepts(self, here: Iterate, survey: Survey, weights: Array) -> bool:
        """Whether x is at the bottom along the survey's axes, or as good as at a minimum where x is zero."""
        self.survey, extent = survey, self.extent
        close = extent.negligible(survey.step, here.x, weights, self.tolerance) or survey.at_bottom()
        if close and survey.objection() is None:
            return True
        if here.fun == 0:  # a penalty that has been brought down to zero may well be flat there
            return survey.fall == 0 and self.first_value > 0
        zero = extent.exact_zero(self.problem.value, here.x, self.tolerance)
        if zero is None:
            return False
        there = Survey(self.problem.value, zero, np.array([a.direction for a in survey.axes]), extent.sizes())
        return there.fall == 0 and there.objection() is None

    def principal_axes(self, x: Array, units: Array) -> Array:
        """The Hessian's eigenvectors, as rows. A variable that it does not involve stays on its own axis."""
        H = np.nan_to_num(units * self.problem.hessian(x) * units[:, None], posinf=0, neginf=0)
        vectors, involved = np.eye(x.size), np.ix_(H.any(axis=0), H.any(axis=0))
        vectors[involved] = np.linalg.eigh(H[involved])[1]
        return vectors.T * units

    def few_directions(self, x: Array, units: Array) -> Array:
        """A rough Newton step, found in these units, and one arbitrary direction."""
        problem, g = self.problem, units * self.problem.value_and_grad(x)[1]
        u = conjugate_gradients(
            problem.backend,
            lambda v: units * problem.hvp(x, units * v),
            g / (largest(g) or 1),
            1.0,
            CG_ITERATIONS,
        )
        return units * np.array([u if 0 < largest(u) < math.inf else np.ones_like(u), arbitrary(x.size)])

    def why_not(self) -> str:
        objection = self.survey and self.survey.objection()
        if objection and self.survey and Profile.SLOPE not in self.survey.profiles:
            return objection
        return stalled(self.problem)
