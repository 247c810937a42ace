"""A second chance for a method that has stalled because f is much steeper in some directions than in others.

The method starts again on new variables u, with x = origin + Au. The columns of A are the axes of the last
survey, scaled so that f curves alike along all of them. For many variables, A holds just their sizes.
"""

import math
from typing import Any

import numpy as np
import scipy  # loads its parts on first use, which keeps our own import quick

from minidl.interfaces import Array, Problem, Step, Stepper
from minidl.optim.functions.differences import Accuracy
from minidl.optim.functions.problems import Function
from minidl.optim.functions.survey import Profile, Survey
from minidl.optim.line_search.descent import SearchStep


class Rescaled:
    def __init__(
        self, optimizer: Stepper, problem: Function, origin: Array, survey: Survey, sizes: Array
    ) -> None:
        if Profile.CREST in survey.profiles:  # the gradient is zero on a saddle, so start beside it
            origin = survey.lowest()
        self.optimizer, self.origin, self.u = optimizer, origin, np.zeros_like(origin)
        if len(survey.axes) < origin.size:
            self.A = scipy.sparse.diags_array(sizes)
        else:
            bends = [max(abs(axis.c), abs(axis.stencil.cubic)) or abs(axis.b) for axis in survey.axes]
            unit = survey.fall if 0 < survey.fall < math.inf else max(bends)  # what a move of 1 does to f
            unit = max(unit, 1e6 * survey.noise)  # or finite differences would see only rounding
            lengths = [math.sqrt(unit / bend) if bend > 0 else 0.0 for bend in bends]
            self.A = np.array([axis.direction for axis in survey.axes]).T * lengths

        def value(u: Array) -> float:
            return problem.value(origin + self.A @ u)

        def gradient(u: Array) -> Array:
            return self.A.T @ problem.value_and_grad(origin + self.A @ u)[1]

        # Finite differences along the new axes are far more accurate than along the old ones.
        self.in_u = Function(value, gradient if problem.jac else None)
        if self.in_u.differences:
            self.in_u.differences.refine(Accuracy.CENTRAL)

    def step(self, objective: Problem, w: Array) -> Step:
        record = self.optimizer.step(self.in_u, self.u)
        w[...] = self.origin + self.A @ self.u
        if isinstance(record, SearchStep) and record.direction is not None:
            record.direction = self.A @ record.direction
        return record

    def inverse_hessian(self) -> Any:
        """A H Aᵀ, where H is the method's estimate in u. It is an operator if H is one."""
        H = self.optimizer.inverse_hessian() if hasattr(self.optimizer, "inverse_hessian") else None
        if H is None:
            return None
        return self.A @ H @ self.A.T if isinstance(H, np.ndarray) else RescaledOperator(self.A, H)


class RescaledOperator:
    def __init__(self, A: Any, H: Any) -> None:
        self.A, self.H = A, H

    def __matmul__(self, v: Array) -> Array:
        return self.A @ (self.H @ (self.A.T @ v))

    def todense(self) -> Array:
        return self.A @ self.H.todense() @ self.A.T
