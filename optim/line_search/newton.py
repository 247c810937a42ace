"""Newton's method: jump to the minimum of the quadratic that has the gradient g and the Hessian B of f.

    (B + τI) d = −g

Near a minimum B is positive definite, τ is 0, the step α = 1 is accepted, and the error is squared at each
step. Elsewhere B may be indefinite, and d could then point uphill. So τ is doubled until B + τI has a
Cholesky factor.

Cost: one Hessian and O(P³) work per step. Nocedal and Wright (2006), Algorithms 3.2 and 3.3.
"""

import numpy as np

from minidl.interfaces import Array
from minidl.optim.line_search.descent import LineSearchMethod
from minidl.optim.line_search.line import Point


def newton_step(B: Array, g: Array, tau: float = 0.0) -> Array | None:
    """−(B + τI)⁻¹g, or None if that matrix is not positive definite."""
    from scipy.linalg import cho_solve

    try:
        L = np.linalg.cholesky(B + tau * np.eye(len(B)))
    except np.linalg.LinAlgError:
        return None
    return -cho_solve((L, True), g, check_finite=False)


def modified_newton_step(B: Array, g: Array) -> Array:
    """−(B + τI)⁻¹g, for the first τ of 0, β, 2β, 4β, ... that works. It is −g if B is zero or not finite."""
    size = abs(B).max()
    if not 0 < size < np.inf:
        return -g
    B, g = B / size, g / size  # the step is the same, and τ can neither underflow nor overflow
    tau, beta = 0.0, max(-2 * B.diagonal().min(), 1e-8)
    while (d := newton_step(B, g, tau)) is None:
        tau = max(2 * tau, beta)
    return d


class Newton(LineSearchMethod):
    """See `LineSearchMethod` for the settings. `line_search="fixed"` always takes the whole step."""

    has_memory = False
    STATE = []

    def direction(self, here: Point) -> Array:
        backend = here.objective.backend
        B, g = backend.to_host(here.objective.hessian(here.w)), backend.to_host(here.g)
        return backend.asarray(modified_newton_step(B, g), g.dtype)

    def first_trial(self, slope: float) -> float:
        return 1.0
