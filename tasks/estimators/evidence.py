"""Levenberg-Marquardt that chooses its own weight penalty, by MacKay's evidence rule.

    f(w) = E + ½ l2 ‖w‖²        E is the mean squared error of n observations

Suppose that the noise has variance σ², and that the weights were drawn with variance τ². The most probable
weights then minimize f with l2 = 2σ² / (nτ²). After each step, both variances are estimated again:

    γ = Σᵢ λᵢ / (λᵢ + l2)        τ² = ‖w‖² / γ        σ² = κE / (1 − γ/n)

The λᵢ are the eigenvalues of JᵀJ/N, so γ counts the directions in w that the data determine.

MacKay's rule has κ = 1, which is right for a linear model. But a network also turns its features towards
the noise, and with κ = 1 it often goes on to fit a small table exactly. So κ grows with γ/n:

    κ = min((1 − γ/n)⁻⁷, 10)

The two constants were chosen by experiment. Where there is no noise, E falls so far that κ matters little.

Cost: one more Cholesky factor per step, and its inverse. MacKay (1992); Foresee and Hagan (1997).
"""

import numpy as np
from scipy.linalg import lapack

from minidl.curvature.gauss_newton import GaussNewtonMatrix
from minidl.interfaces import Array
from minidl.objective import Objective
from minidl.optim.base import ModelStep
from minidl.optim.gauss_newton.levenberg_marquardt import LevenbergMarquardt

MAX_CHANGE = 1.5
"""The largest factor on l2 in one step. Before the network has learned, the whole signal looks like noise."""
LEAST_L2 = 1e-13
"""Below this, the rounding errors in JᵀJ would count towards γ."""


def effective_parameters(G: GaussNewtonMatrix) -> float:
    """γ = size − μ trace((A + μI)⁻¹), with μ = N·l2. A is JᵀJ or JJᵀ: their nonzero eigenvalues are equal."""
    A, mu = G.JJt if G.rows < G.w.size else G.JtJ, G.N * G.l2
    L, failed = lapack.dpotrf(A + mu * np.eye(len(A)), lower=True)
    if failed:  # μ is lost in the rounding of A, so it restrains nothing
        return len(A)
    return float(len(A) - mu * np.square(lapack.dtrtri(L, lower=True)[0]).sum())


class BayesianLM(LevenbergMarquardt):
    """It changes its objective's `l2`, which must start above 0. It needs a full batch and float64."""

    STATE = []

    def __init__(self, n: float) -> None:
        super().__init__(damping=1.0, geodesic=True)
        self.n = n

    @np.errstate(all="ignore")  # γ = n asks for an infinite l2
    def iterate(self, objective: Objective, w: Array) -> ModelStep:  # type: ignore[override]
        G, l2, n = objective.gauss_newton(w), objective.l2, self.n
        record = self.damped_step(objective, w, G)

        gamma, (E, _) = np.minimum(effective_parameters(G), n), objective.evaluate(w)
        kappa = min((1 - gamma / n) ** -7, 10)
        tau2, sigma2 = w @ w / gamma, kappa * E / (1 - gamma / n)
        wanted = 2 * sigma2 / (n * tau2)

        # Going all the way would make l2 oscillate. fmin ignores the 0/0 of constant targets.
        factor = max(np.fmin(np.sqrt(wanted / l2), MAX_CHANGE), 1 / MAX_CHANGE)
        objective.l2 = max(float(factor * l2), LEAST_L2)
        return record
