"""What the data determine: the rank of a Jacobian, and the covariance of a fit.

With each column of J scaled to length 1, the singular values do not depend on the units of x or r:

    J = U diag(σ) Vᵀ C        C = diag(‖J₁‖, ..., ‖Jₙ‖)

A σ that is no larger than J's own error counts as zero. Moving x along its vector leaves r as it is, so the
data leave open every parameter that has a part in that vector.
"""

import numpy as np

from minidl.interfaces import Array
from minidl.optim.functions.differences import EPS


class Spectrum:
    """`errors` are the relative errors of J's columns."""

    def __init__(self, J: Array, errors: Array) -> None:
        norms = np.linalg.norm(J, axis=0)
        self.alive = norms > 0  # the variables that have any effect
        self.norms = np.where(self.alive, norms, 1.0)
        self.U, self.sigma, Vt = np.linalg.svd(J[:, self.alive] / norms[self.alive], full_matrices=False)
        self.Vt = np.zeros((len(Vt), len(norms)))
        self.Vt[:, self.alive] = Vt
        self.noise = 3 * np.linalg.norm(self.Vt * errors, axis=1) + EPS * max(J.shape)
        self.nonzero = self.sigma > self.noise
        self.rank = int(self.nonzero.sum())

    def factors(self) -> tuple[Array, Array]:
        """U and diag(σ) Vᵀ C, for the σ that are not zero."""
        kept = self.nonzero
        return self.U[:, kept], self.sigma[kept, None] * self.Vt[kept] * self.norms

    def undetermined(self) -> Array:
        """For each parameter, whether the data leave it open."""
        kept = self.nonzero
        outside = 1 - (self.Vt[kept] ** 2).sum(axis=0)  # the square of its part in the other vectors
        blur = self.noise.max(initial=0) / self.sigma[kept].min(initial=1)  # the error of those vectors
        return outside > np.clip(10 * blur, 1e-6, 0.1) ** 2

    def covariance(self, r: Array) -> Array:
        """s² (JᵀJ)⁻¹, where s² = ‖r‖² / (residuals − rank) estimates the variance of the data's noise."""
        kept, spare = self.nonzero, r.size - self.rank
        root = self.Vt[kept] / self.sigma[kept, None] / self.norms
        covariance = root.T @ root * (r @ r / max(spare, 1))
        unknown = self.undetermined() | (spare == 0)
        covariance[unknown] = covariance[:, unknown] = np.inf
        return covariance
