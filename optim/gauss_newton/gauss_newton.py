"""Gauss-Newton: linearize the residuals, and jump to the minimum of that model.

    G d = −g        for f = ½‖r‖²,  G = JᵀJ and g = Jᵀr

Cost: one Jacobian and one solve per step. It fits a linear model in one step, but where G is nearly
singular d is huge, so the step is backtracked; `line_search="fixed"` gives the bare method.
`LevenbergMarquardt` is the sturdier cure. Nocedal and Wright (2006), section 10.3.
"""

from minidl.interfaces import Array
from minidl.optim.base import LearningRate
from minidl.optim.line_search.descent import LineSearchMethod
from minidl.optim.line_search.line import Point
from minidl.optim.line_search.searches import LineSearch


class GaussNewton(LineSearchMethod):
    """See `LineSearchMethod` for the settings."""

    has_memory = False
    STATE = []

    def __init__(
        self,
        line_search: str | LineSearch = "armijo",
        *,
        lr: LearningRate | None = None,
        max_trials: int | None = None,
    ) -> None:
        super().__init__(line_search, lr, 1, max_trials)

    def direction(self, here: Point) -> Array:
        return here.objective.gauss_newton(here.w).solve(0.0)

    def first_trial(self, slope: float) -> float:
        return 1.0
