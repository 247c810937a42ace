"""The part of the Hessian that Gauss-Newton leaves out, learned from Jacobians that we have anyway.

The Hessian of ½‖r‖² is G + S, with S = Σ rᵢ∇²rᵢ. Where the residuals stay large, S matters, and Gauss-Newton
converges only linearly. After a step s, S should satisfy S s = z, with z = (J₊ − J)ᵀr₊. With y = g₊ − g,

    S ← τS                                              τ = min(1, |sᵀz| / |sᵀSs|)
    S ← S + (u yᵀ + y uᵀ) / yᵀs − (uᵀs) y yᵀ / (yᵀs)²    u = z − Ss

This is the update of Dennis, Gay and Welsch (1981). Nocedal and Wright (2006), section 10.3.
"""

import numpy as np

from minidl.interfaces import Array
from minidl.optim.functions.jacobian import JacobianCurvature

SLOW = 0.2  # Gauss-Newton is doing well as long as each step lowers f by more than this fraction


class SecondOrderTerm:
    def __init__(self) -> None:
        self.S: Array = None
        self.useful = False
        """Whether the last step made slow progress, and G + S predicted its fall better than G."""

    def learn(self, before: JacobianCurvature, after: JacobianCurvature) -> None:
        m, n = after.J.shape
        if m < n:  # S would take more memory than J, and such a fit is usually exact
            return
        s, y = after.x - before.x, after.gradient - before.gradient
        z, S = (after.J - before.J).T @ after.r, np.zeros((n, n)) if self.S is None else self.S
        fall = before.value - after.value
        surprise = -s @ (before.gradient + before @ s / 2) - fall  # by how much G's prediction was too high
        self.useful = fall < SLOW * before.value and abs(surprise - s @ S @ s / 2) < abs(surprise)
        if abs(s @ S @ s) > abs(s @ z):
            S = S * abs(s @ z / (s @ S @ s))
        if y @ s > 0:
            u, v = z - S @ s, y / (y @ s)
            S = S + np.outer(u, v) + np.outer(v, u) - (u @ s) * np.outer(v, v)
        self.S = S if np.isfinite(S).all() else np.zeros_like(S)

    def added_to(self, G: JacobianCurvature) -> JacobianCurvature:
        """The model with G + S = LLᵀ, as one with the Jacobian Lᵀ. It is G itself if S would not help."""
        if self.useful:
            try:
                L = np.linalg.cholesky(G.dense() + self.S)
                return G.with_factor(L.T, np.linalg.solve(L, G.gradient))
            except np.linalg.LinAlgError:
                pass
        return G
