"""The exact step of Moré and Sorensen (1983).

p minimizes the model within ‖p‖ ≤ Δ if and only if, for some λ ≥ 0,

    (B + λI) p = −g        λ (Δ − ‖p‖) = 0        B + λI is positive semidefinite

If Newton's step is a minimum and lies inside, λ = 0. Otherwise write B = Q diag(σ) Qᵀ with σ₁ the lowest
eigenvalue, and c = Qᵀg. In these coordinates pⱼ = −cⱼ / (σⱼ + λ), whose length falls as λ grows past −σ₁.
1/‖p‖ is nearly linear in λ, so Newton's method solves 1/‖p‖ = 1/Δ in a few iterations:

    λ ← λ + (‖p‖² / ‖q‖²) (‖p‖ − Δ) / Δ        ‖q‖² = Σ pⱼ² / (σⱼ + λ)

In the hard case c₁ = 0, and p is still too short at λ = −σ₁. Then the first eigenvector makes up the rest
of the length. That is how this method leaves a saddle point.

Cost: one Hessian and O(P³) work. Nocedal and Wright (2006), section 4.3.
"""

import numpy as np

from minidl.interfaces import Array
from minidl.optim.line_search.newton import newton_step


def exact_step(B: Array, g: Array, radius: float) -> Array:
    if not np.isfinite(B).all():
        return g * np.nan
    newton = newton_step(B, g)
    if newton is not None and np.linalg.norm(newton) <= radius:
        return newton

    sigma, Q = np.linalg.eigh(B)
    c = Q.T @ g
    shifted = sigma - min(sigma[0], 0)  # σ + λ, kept as one number so that no digits cancel near λ = −σ₁
    shifted += max((abs(c) / radius - shifted).max(), 0)  # up to here, one entry of p alone is longer than Δ
    for _ in range(100):
        inverse = np.divide(1, shifted, out=np.zeros_like(c), where=shifted > 0)
        p = -c * inverse
        length = np.linalg.norm(p)
        if length <= radius * (1 + 1e-12):
            break
        shifted += length**2 / (p**2 @ inverse) * (length - radius) / radius

    if sigma[0] < 0 and shifted[0] == 0:  # the hard case
        p[0] = np.sqrt(max(radius * radius - length**2, 0))
    return Q @ p
