"""DFP: the first quasi-Newton method. It is BFGS with s and y exchanged, and H and B exchanged.

    H ← H − H y yᵀH / yᵀHy + s sᵀ / sᵀy                       d = −H g
    B ← (I − ρ y sᵀ) B (I − ρ s yᵀ) + ρ y yᵀ,  ρ = 1 / sᵀy     d = −B⁻¹g

With exact steps it visits the same points as BFGS. With rough ones it is slow to correct an H that is too
small, so its Wolfe search is stricter.

Cost: as BFGS, with about two gradients per step. Nocedal and Wright (2006), equations 6.13 and 6.15.
"""

from minidl.interfaces import Array
from minidl.optim.line_search.bfgs import BFGS, hessian_update, inverse_update


class DFP(BFGS):
    """The settings are those of `BFGS`."""

    c2 = 0.1
    STATE = []

    def update(self, matrix: Array, s: Array, y: Array) -> Array:
        return (hessian_update if self.form == "inverse" else inverse_update)(matrix, s=y, y=s)
