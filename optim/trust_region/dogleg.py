"""The Cauchy point and the dogleg: two cheap steps within the trust region.

    pᵁ = −(gᵀg / gᵀBg) g        the minimum of the model along the gradient
    pᴮ = −B⁻¹g                  Newton's step

The Cauchy point is pᵁ, cut off at the boundary. It lowers the model by at least ½‖g‖ min(Δ, ‖g‖/‖B‖).
The dogleg goes on from pᵁ straight towards pᴮ, until it arrives there or meets the boundary.

That path needs a positive definite B. Otherwise pᴮ comes from the modified Hessian of Newton's method, and
the dogleg is kept only if it beats the Cauchy point. Nocedal and Wright (2006), section 4.1.
"""

import math

import numpy as np

from minidl.interfaces import Array
from minidl.optim.line_search.newton import modified_newton_step


def to_boundary(p: Array, d: Array, radius: float) -> Array:
    """p + τd with τ ≥ 0 and length Δ, for a p inside the region."""
    u = d / np.linalg.norm(d)
    pu, room = float(p @ u), max(radius * radius - float(p @ p), 0.0)
    return p + (math.sqrt(pu * pu + room) - pu) * u


def cauchy_point(B: Array, g: Array, radius: float) -> Array:
    gg, gBg = float(g @ g), float(g @ (B @ g))
    if gg == 0:
        return np.zeros_like(g)
    return -min(radius / math.sqrt(gg), gg / gBg if gBg > 0 else math.inf) * g


def dogleg(B: Array, g: Array, radius: float) -> Array:
    cauchy, newton = cauchy_point(B, g, radius), modified_newton_step(B, g)
    if np.linalg.norm(newton) <= radius:
        p = newton
    elif math.isclose(np.linalg.norm(cauchy), radius):
        return cauchy
    else:
        p = to_boundary(cauchy, newton - cauchy, radius)
    return min(p, cauchy, key=lambda p: float(g @ p + p @ (B @ p) / 2))
