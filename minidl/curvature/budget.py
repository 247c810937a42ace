"""How the Gauss-Newton matrix spends its memory. No choice here changes the system that is solved.

At least a third of the memory is for the pass over one chunk of samples. The rest holds the solver's matrices
and the stored blocks of J. Sizes are counted in numbers, not bytes.
"""

import math
from dataclasses import dataclass

DENSE_PIECE = 4_000_000
"""Entries of J that are formed at once on the way to JᵀJ. More would not be faster."""


@dataclass(frozen=True)
class Budget:
    numbers: int
    N: int
    """Samples."""
    R: int
    """Rows of J per sample."""
    P: int
    """Parameters."""
    pass_size: int
    """One sample's forward pass. Its backward pass for one row of J takes at most as much again."""
    row_size: int
    """One stored row of J."""

    def solver(self, cg_iterations: int) -> str:
        rows, groups = self.N * self.R, self.groups()
        gram_fits = rows < self.P and 4 * rows**2 <= self.numbers
        pairs_fit = self.samples_stored() >= min(self.N, 2)
        faster_than_cg = (groups - 1) * self.R <= 2 * cg_iterations  # both sides count passes over the data
        return "sample" if gram_fits and pairs_fit and faster_than_cg else self.solver_in_parameters()

    def solver_in_parameters(self) -> str:
        return "parameter" if self.numbers >= 3 * self.P**2 else "cg"

    def samples_stored(self) -> int:
        """How many samples' rows of J fit beside the Gram matrix and its two working copies."""
        room = max(2 * self.numbers // 3 - 3 * (self.N * self.R) ** 2, self.numbers // 12)
        return room // max(1, self.R * self.row_size)

    def groups(self) -> int:
        """1 if J can be stored. Otherwise, a number of groups of samples, of which any two can be."""
        stored = self.samples_stored()
        return 1 if max(stored, 2) >= self.N else math.ceil(self.N / max(1, stored // 2))

    def working(self, solver: str) -> int:
        """The room for one chunk's passes. In sample space they get whatever the solver does not need."""
        rows = self.N * self.R
        spare = self.numbers - 3 * rows**2 - rows * self.row_size if solver == "sample" else 0
        return max(self.numbers // 3, spare)

    def all_at_once(self) -> bool:
        """Whether J can be stored as one pass leaves it."""
        per_sample = self.pass_size * (1 + self.R) + self.row_size
        return self.groups() == 1 and self.N * per_sample <= self.working("sample")

    def chunk(self, solver: str) -> int:
        """The most samples in one pass."""
        if solver == "sample" and self.all_at_once():
            return self.N
        most = self.working(solver) // (2 * self.pass_size + 2 * self.row_size)
        if solver == "parameter":
            most = min(most, max(64, DENSE_PIECE // max(1, self.R * self.P)))
        return max(1, most)

    def rows_at_once(self, samples: int, dense: bool) -> int:
        """How many rows of J to compute together for each of so many samples."""
        most = (self.numbers // 3 // samples - self.pass_size) // (self.pass_size + 2 * self.row_size)
        return max(1, min(most, DENSE_PIECE // (samples * self.P)) if dense else most)

    def samples_kept(self, solver: str) -> int:
        """For how many samples to keep the forward pass. Only conjugate gradients need it many times."""
        return self.numbers // 3 // self.pass_size if solver == "cg" else 0
