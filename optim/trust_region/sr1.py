"""SR1: the only symmetric change of rank one that makes B agree with a step, Bs = y.

    B ← B + v vᵀ / vᵀs        v = y − Bs

Unlike BFGS, it keeps Bs = y for all earlier steps on a quadratic, so n independent steps give the Hessian.
B may become indefinite, as the Hessian may be, so the steps come from a trust region. B also learns from
rejected steps. An update is skipped if vᵀs is tiny beside ‖v‖ ‖s‖.

Cost: one gradient and O(P³) work per try. Nocedal and Wright (2006), section 6.2.
"""

import numpy as np

from minidl.interfaces import Array, Problem
from minidl.memory import require_memory
from minidl.optim.base import LearningRate
from minidl.optim.trust_region.method import Subproblem, TrustRegion


def sr1_update(B: Array, s: Array, y: Array) -> Array:
    v = y - B @ s
    safe = abs(v @ s) > 1e-8 * np.linalg.norm(v) * np.linalg.norm(s)
    return B + np.outer(v, v) / (v @ s) if safe else B


class SR1(TrustRegion):
    """`matrix` is B. It starts as I, and is scaled to yᵀy / sᵀy by the first step. See `TrustRegion`."""

    STATE = ["matrix"]
    matrix: Array = None

    def __init__(
        self, subproblem: str | Subproblem = "exact", radius: float = 1.0, *, lr: LearningRate | None = None
    ) -> None:
        super().__init__(subproblem, radius, lr=lr)

    def hessian(self, objective: Problem, w: Array) -> Array:
        require_memory("SR1's matrix", (w.size, w.size), w.dtype, "use LBFGS (lbfgs) instead")
        return np.diag(np.ones_like(w)) if self.matrix is None else self.matrix

    def try_step(self, objective: Problem, w: Array, p: Array, g: Array, B: Array) -> tuple[float, Array]:
        f_new, g_new = objective.value_and_grad(w + p)
        s, y = p, g_new - g
        if objective.backend.all_finite(y):
            if self.matrix is None and 0 < (scale := float((y @ y) / abs(s @ y))) < np.inf:
                B = scale * B
            B = self.matrix = sr1_update(B, s, y)
        return float(f_new), B

    def inverse_hessian(self) -> Array:
        return None if self.matrix is None else np.linalg.pinv(self.matrix)
