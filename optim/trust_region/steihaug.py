"""Steihaug's step: the conjugate gradients of Newton-CG, stopped at the boundary of the trust region.

The first iterate is the Cauchy point. Each later one lowers the model and is longer than the last, so the
path leaves the region only once. Along a direction of negative curvature the model falls without end, and
the step follows it to the boundary.

Cost: Hessian products alone, so it suits networks. Nocedal and Wright (2006), Algorithm 7.2.
"""

import math

import numpy as np

from minidl.interfaces import Array
from minidl.optim.line_search.newton_cg import CG_ITERATIONS, FORCING, conjugate_steps
from minidl.optim.trust_region.dogleg import to_boundary


def steihaug(
    B: Array, g: Array, radius: float, forcing: float = FORCING, cg_iterations: int = CG_ITERATIONS
) -> Array:
    p = np.zeros_like(g)
    for d, alpha in conjugate_steps(B, g, forcing, cg_iterations):
        if alpha == math.inf or np.linalg.norm(p + alpha * d) >= radius:
            return to_boundary(p, d, radius)
        p = p + alpha * d
    return p
