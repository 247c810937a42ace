"""The largest eigenvalues of a symmetric matrix H, from products alone: the block Lanczos method.

The rows of V are an orthonormal basis of the space spanned by B, HB, H²B, ..., for a random block B of k
vectors. (A single vector would find a repeated eigenvalue only once.) Each round solves a small problem:

    T = VHVᵀ        Ts = θs        u = Vᵀs        e = Hu − θu

Some eigenvalue of H lies within ‖e‖ of θ, and usually much nearer. The errors e span the next block.
When the basis is full, it restarts from the best vectors u (Wu and Simon, 2000).
"""

import math
from collections.abc import Callable

import numpy as np

from minidl.interfaces import Array, ArrayModule, Operations
from minidl.memory import require_memory

LEAST_ROUNDS = 4
"""A random vector can look like an eigenvector, if most eigenvalues are equal."""
MOST_ROUNDS = 2000


def largest_eigenvalues(backend: Operations, times_H: Callable[[Array], Array], like: Array, k: int) -> Array:
    """The k largest, in falling order, on the host; NaN if H is not finite. H acts on vectors `like` this."""
    xp, P, eps = backend.xp, like.size, float(np.finfo(like.dtype).eps)
    rng, capacity = np.random.default_rng(0), min(P, 24 + 6 * k)
    require_memory("the Lanczos basis", (2 * capacity, P), like.dtype, "ask for fewer eigenvalues")
    V, HV, m = xp.empty((capacity, P), like.dtype), xp.empty((capacity, P), like.dtype), 0
    T = np.zeros((capacity, capacity))

    def random_vector() -> Array:
        return backend.asarray(rng.standard_normal(P), like.dtype)

    block = [random_vector() for _ in range(k if capacity < P else P)]
    for rounds in range(1, MOST_ROUNDS):
        for v in block:
            while (v := orthonormal(xp, V[:m], v)) is None:  # the space holds v already: look outside it
                v = random_vector()
            V[m], HV[m] = v, times_H(v)
            T[m, : m + 1], m = backend.to_host(V[: m + 1] @ HV[m]), m + 1
        if not np.isfinite(T).all():
            return np.full(k, math.nan)
        theta, vectors = np.linalg.eigh(T[:m, :m], UPLO="L")
        theta, S = theta[::-1], backend.asarray(vectors.T[::-1], like.dtype)
        size = abs(theta).max() or 1.0
        E = S[:k] @ HV[:m] / float(size)
        E -= (E @ V[:m].T) @ V[:m]  # the part of Hu that lies in the space is θu
        errors = backend.to_host(xp.linalg.norm(E, axis=1))
        unfinished = (errors > math.sqrt(eps) * abs(theta[:k]) / size + 10 * eps) | (rounds < LEAST_ROUNDS)
        if m == P or not unfinished.any():
            return theta[:k].copy()
        block = [E[int(i)] for i in np.flatnonzero(unfinished)]
        if m + len(block) > capacity:
            best = capacity // 2
            V[:best], HV[:best], m = S[:best] @ V[:m], S[:best] @ HV[:m], best
            T[:m, :m] = np.diag(theta[:m])
    raise ArithmeticError(
        f"the eigenvalues did not converge in {MOST_ROUNDS} rounds: is the Hessian symmetric?"
    )


def orthonormal(xp: ArrayModule, V: Array, v: Array) -> Array | None:
    """The unit vector along the part of v that is orthogonal to the rows of V; None if there is no such part.

    Rounding leaves a little of V in the result, so this is done twice.
    """
    for _ in range(2):
        v = v - (V @ v) @ V
        length = float(xp.linalg.norm(v))
        if length < 1e-15:
            return None
        v = v / length
    return v if length > 0.5 else None
