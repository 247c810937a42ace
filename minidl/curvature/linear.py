"""Solving symmetric positive definite systems, directly or by conjugate gradients."""

import math
from collections.abc import Callable

import numpy as np

from minidl.backends import Backend
from minidl.interfaces import Array

Solver = Callable[[Array], Array]
"""The function from b to x."""


def factor_shifted(backend: Backend, A: Array, shift: float | Array) -> Solver:
    """Solves (A + diag(shift)) x = b by Cholesky, from the lower triangle of A; x is NaN if A is not finite.

    A is semidefinite, but rounding can make it slightly indefinite. If the shift is too small to mend that,
    each diagonal entry grows by a few roundings, and then by ten times as many, until the factor exists.
    """
    xp, diagonal = backend.xp, A.diagonal()
    eps = float(np.finfo(A.dtype).eps)
    for roundings in (0, *(10**k for k in range(1, 9))):
        shifted = A.copy()
        extra = roundings * eps * (diagonal + eps * diagonal.max()) + roundings * 1e-30 if roundings else 0
        xp.fill_diagonal(shifted, diagonal + shift + extra)
        if solver := backend.cholesky(shifted):
            return solver
        if not backend.all_finite(diagonal):
            break
    return lambda b: xp.full_like(b, math.nan)


def conjugate_gradients(
    backend: Backend, times_A: Callable[[Array], Array], b: Array, M: float | Array, iterations: int
) -> Array:
    """x with Ax = b, from products alone, preconditioned by the diagonal M.

        α = rᵀz / dᵀAd        x ← x + αd        r ← r − αAd
        z = M⁻¹r              d ← z + (rᵀz / its last value) d

    Nocedal and Wright, Algorithm 5.3. It stops once the residual is down to rounding.
    """
    x, r = backend.xp.zeros_like(b), b
    d = z = r / M
    (rz,) = backend.floats(r @ z)
    enough = rz * float(np.finfo(b.dtype).eps) ** 1.5
    for _ in range(iterations):
        if not rz > enough:
            break
        Ad = times_A(d)
        (curvature,) = backend.floats(d @ Ad)
        if curvature <= 0:
            break
        alpha = rz / curvature
        x, r = x + alpha * d, r - alpha * Ad
        z = r / M
        last, (rz,) = rz, backend.floats(r @ z)
        d = z + rz / last * d
    return x if math.isfinite(rz) else backend.xp.full_like(b, math.nan)
