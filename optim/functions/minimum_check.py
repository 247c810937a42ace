"""The default stopping test of `minimize`. A survey is costly, so the gradient says when it is due."""

import math

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from minidl.interfaces import Array
from minidl.optim.functions.differences import EPS, Accuracy, largest
from minidl.optim.functions.driver import Verdict
from minidl.optim.functions.problems import PlainProblem
from minidl.optim.functions.results import Iterate, Status
from minidl.optim.functions.stopping import AT_MINIMUM, Path, stalled
from minidl.optim.functions.survey import Shape, Survey, arbitrary

# With more variables than this, the whole Hessian costs too much, and we look along a few directions only.
MAX_DENSE = 50
MAX_DENSE_WITHOUT_JAC = 20
CG_ITERATIONS = 10


class MinimumTest:
    tolerance = 1e-8

    def __init__(self, problem: PlainProblem, x: Array, can_rescale: bool = False) -> None:
        """can_rescale: whether it helps to call a slow run stalled, because it will go on in better units."""
        self.problem, self.path, self.can_rescale = problem, Path(x), can_rescale
        self.threshold = math.nan  # the next survey is made when the gradient falls to this
        self.survey: Survey | None = None
        self.iterations = 0

    def __call__(self, here: Iterate, stuck: bool) -> Verdict | None:
        problem, x, gradient = self.problem, here.x, here.grad_norm
        self.path.visit(x)
        if math.isnan(self.threshold):
            self.threshold, self.first_value = max(1e-9 * gradient, 1e-8), here.fun
        self.iterations += 1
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
        sizes = self.path.sizes()
        if overdue and self.can_rescale and sizes.max() > 1e6 * sizes.min():
            self.can_rescale = False
            return Verdict(Status.STALLED, self.why_not())
        if stuck:
            problem.refine(x, Accuracy.BEST)
        return None

    def confirmed(self, here: Iterate) -> bool:
        """Survey each variable alone, which gives their units, and then the principal axes in those units."""
        x, sizes = here.x, self.path.sizes()
        if self.problem.jac and x.size > MAX_DENSE:
            return self.passes(here, self.few_directions(x, sizes), 1 / sizes)
        if self.problem.jac and self.plain_to_see(here):
            return True
        alone = Survey(self.problem.value, x, np.eye(x.size), sizes)
        weights = np.array([math.sqrt(a.c) / largest(a.direction) if a.bowl else 0.0 for a in alone.axes])
        if not self.accepts(here, alone, weights):
            return False
        units = np.where(weights > 0, 1 / weights, sizes)
        few = not self.problem.jac and x.size > MAX_DENSE_WITHOUT_JAC
        directions = self.few_directions if few else self.principal_axes
        return x.size == 1 or self.passes(here, directions(x, units), weights)

    def plain_to_see(self, here: Iterate) -> bool:
        """A short cut with the user's gradient, where the Hessian is clearly positive definite."""
        H = self.problem.hessian(here.x)
        weights = np.sqrt(np.diag(H))
        scaled = H / weights / weights[:, None]
        if not (np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled)[0] > 1e-5):
            return False
        p = -np.linalg.solve(scaled, here.grad / weights) / weights
        close = self.path.negligible(p, here.x, weights, self.tolerance) or -p @ here.grad <= 20 * EPS * abs(
            here.fun
        )
        # The values of f along one line are enough to expose a wrong gradient.
        return bool(close) and self.passes(here, arbitrary(p.size)[None] / weights, weights)

    def passes(self, here: Iterate, directions: Array, weights: Array) -> bool:
        return self.accepts(here, Survey(self.problem.value, here.x, directions, self.path.sizes()), weights)

    def accepts(self, here: Iterate, survey: Survey, weights: Array) -> bool:
        self.survey, path = survey, self.path
        close = path.negligible(survey.step, here.x, weights, self.tolerance) or survey.at_bottom()
        if close and survey.objection() is None:
            return True
        if here.fun == 0:  # a penalty that has been brought down to zero may well be flat there
            return survey.fall == 0 and self.first_value > 0
        zero = path.exact_zero(self.problem.value, here.x, self.tolerance)
        if zero is None:
            return False
        there = Survey(self.problem.value, zero, np.array([a.direction for a in survey.axes]), path.sizes())
        return there.fall == 0 and there.objection() is None

    def principal_axes(self, x: Array, units: Array) -> Array:
        """The Hessian's eigenvectors, as rows. A variable that it does not involve stays on its own axis."""
        H = np.nan_to_num(units * self.problem.hessian(x) * units[:, None], posinf=0, neginf=0)
        vectors, involved = np.eye(x.size), np.ix_(H.any(axis=0), H.any(axis=0))
        vectors[involved] = np.linalg.eigh(H[involved])[1]
        return vectors.T * units

    def few_directions(self, x: Array, units: Array) -> Array:
        """A rough Newton step, found in these units, and one arbitrary direction."""
        g = units * self.problem.value_and_grad(x)[1]
        H = LinearOperator((x.size, x.size), lambda u: units * self.problem.hvp(x, units * u), dtype=float)
        u = cg(H, g / (largest(g) or 1), maxiter=CG_ITERATIONS)[0]
        return units * np.array([u] * bool(np.isfinite(u).all() and u.any()) + [arbitrary(x.size)])

    def why_not(self) -> str:
        objection = self.survey and self.survey.objection()
        if objection and self.survey and Shape.SLOPE not in self.survey.shapes:
            return objection
        return stalled(self.problem)
