"""The stopping test of `least_squares`. The Gauss-Newton step costs no calls, so we look at it every time.

That step removes the part of r that lies in the range of J. `gtol` bounds that part, relative to ‖r‖. We
need a survey of f only where J has lost rank, or the optimizer is stuck.
"""

import math
from itertools import zip_longest

import numpy as np

from minidl.interfaces import Array
from minidl.optim.functions.differences import FIRST_STEP, Accuracy, best_stencil, largest
from minidl.optim.functions.driver import Ending
from minidl.optim.functions.jacobian import JacobianCurvature
from minidl.optim.functions.problems import Residuals
from minidl.optim.functions.results import Iterate, Status
from minidl.optim.functions.stopping import AT_MINIMUM, Extent, stalled
from minidl.optim.functions.survey import Profile, Survey, arbitrary

FLAT = "the residuals do not change near x: try another start"
DRIFTED = "the fit has drifted to where some parameters lose their effect: try another start"


class FitTest:
    tolerance = 1e-12
    """A Gauss-Newton step is negligible if it is this small, relative to x."""

    def __init__(self, problem: Residuals, x: Array, gtol: float) -> None:
        self.problem, self.extent, self.gtol = problem, Extent(x), gtol
        self.x0 = self.lowest = x  # the start, and the lowest point that the last survey saw
        self.exact = self.full_rank = False  # at the last point that was examined
        self.objection = stalled(problem)

    def __call__(self, here: Iterate, stuck: bool) -> Ending | None:
        problem, x = self.problem, here.x
        self.extent.visit(x)
        G = problem.gauss_newton(x)
        size = np.linalg.norm(G.r) or largest(G.r)  # the squares of tiny residuals may underflow
        self.exact = bool(size <= G.rounding) or self.extent.exact_zero(problem.value, x, 1e-10) is not None
        if self.exact:
            return AT_MINIMUM
        if G.value == 0:
            return Ending(Status.STALLED, "the residuals are too small to square in float64: scale them up")
        settled = self.settled(G)
        # Before we believe finite differences we refine them: once, and again if doubts remain.
        for accuracy in (Accuracy.CENTRAL, Accuracy.BEST):
            if (settled or stuck) and problem.refine(x, accuracy):
                G = problem.gauss_newton(x)
                settled, stuck = self.settled(G), False
            if settled or stuck:
                self.full_rank = G.spectrum.rank == G.free.sum()
                self.exact = bool(size <= 10 * G.rounding)
            if settled and (self.exact or (self.full_rank and self.values_agree(G))):
                return self.at_minimum(G)
        if not (settled or stuck):
            return None
        if self.confirmed(G):
            return self.at_minimum(G)
        return Ending(Status.STALLED, self.objection) if settled else None

    def settled(self, G: JacobianCurvature) -> bool:
        """Whether the Gauss-Newton step is too small to matter."""
        # A residual that no variable acts on must not make the others look small.
        allowed = self.gtol * math.sqrt(G.r**2 @ (abs(G.J) @ G.free > 0)) + G.rounding
        # One column at a time is enough to say no, and saves the singular values.
        norms = np.sqrt(G.diagonal())
        generous = allowed + 10 * self.tolerance * (norms @ self.extent.sizes())
        if not np.all(abs(G.gradient) * G.free <= generous * norms):
            return False
        spectrum, kept = G.spectrum, G.spectrum.nonzero
        removable = spectrum.U[:, kept].T @ G.r
        if np.linalg.norm(removable) <= allowed:
            return True
        p = -spectrum.Vt[kept].T @ (removable / spectrum.sigma[kept]) / spectrum.norms
        return self.extent.negligible(p, G.x, norms * G.free, self.tolerance)

    def at_minimum(self, G: JacobianCurvature) -> Ending:
        """A wrong factor in a column of `jac` leaves the minimum in place, but spoils the standard errors."""
        v = arbitrary(G.x.size) * G.spectrum.alive / G.spectrum.norms
        if not (self.problem.jac and v.any()):
            return AT_MINIMUM
        v /= largest(v / self.extent.sizes())
        found = best_stencil(lambda t: self.problem.output(G.x + t * v), 0.0, G.r, FIRST_STEP, 1.0)
        gap = largest(found.linear - found.step * (G.J @ v))
        if found.error < 1e-4 and gap > 0.003 * (largest(found.linear) + largest(found.quadratic)):
            return Ending(Status.STALLED, stalled(self.problem, "the residuals do not change as jac says"))
        return AT_MINIMUM

    def values_agree(self, G: JacobianCurvature) -> bool:
        """The values of f along one line are enough to expose a Jacobian that has led to a wrong point."""
        spectrum = G.spectrum
        if not (self.problem.jac and spectrum.rank):
            return True
        v = (arbitrary(len(spectrum.sigma)) / np.maximum(spectrum.sigma, spectrum.noise)) @ spectrum.Vt
        survey = Survey(self.problem.value, G.x, [v / spectrum.norms], self.extent.sizes())
        return self.nothing_to_gain(G, survey)

    def nothing_to_gain(self, G: JacobianCurvature, survey: Survey) -> bool:
        # Large residuals bend f in a way that J does not show, so a survey may find a little more than J.
        allowed = (10 * self.gtol * np.linalg.norm(G.r) + 10 * G.rounding) ** 2
        tiny = self.extent.negligible(survey.step, G.x, G.spectrum.norms, 1e-10)
        all_bowls = len(survey.bowls) == len(survey.axes)
        return bool(survey.fall <= allowed) or (tiny and all_bowls) or survey.at_bottom()

    def confirmed(self, G: JacobianCurvature) -> bool:
        """Whether a survey finds a minimum. If not, `objection` says why."""
        spectrum = G.spectrum
        dead = G.free & ~spectrum.alive  # a variable whose column is zero is in no singular vector
        own_axes = [np.eye(1, dead.size, int(i))[0] for i in np.flatnonzero(dead)]
        directions = [*spectrum.Vt / spectrum.norms, *own_axes]
        survey = Survey(self.problem.value, G.x, directions, self.extent.sizes())
        self.lowest = survey.lowest()
        objection = survey.objection()
        if objection and Profile.SLOPE not in survey.profiles:
            self.objection = objection
            return False
        self.objection = stalled(self.problem) if spectrum.rank else FLAT
        if objection or not self.nothing_to_gain(G, survey):
            return False
        # Along a direction that J is blind to, f may still have a clear minimum, or be constant.
        silent = [axis for axis, kept in zip_longest(survey.axes, spectrum.nonzero) if not kept]
        clear = (axis.constant or (axis.bowl and axis.stencil.step < 1e-2) for axis in silent)
        if all(clear) or spectrum.rank + np.sum(~G.free) >= self.usual_rank(G.x):
            return True
        self.objection = DRIFTED
        return False

    def usual_rank(self, x: Array) -> int:
        """The rank of J at the start and near it. With a redundant parameter, it is low everywhere."""
        shrunk = np.where(self.x0 == 0, x, self.x0) * np.random.default_rng(0).uniform(0.1, 0.6, (2, x.size))
        spectra = [self.problem.spectrum(point) for point in (self.x0, *shrunk)]
        return max((int(np.sum(s.sigma > 100 * s.noise)) for s in spectra if s), default=0)

    def why_not(self) -> str:
        return self.objection
