"""Turn what a user's functions return into float64 arrays, without dropping anything that it means."""

from typing import Any

import numpy as np

from minidl.interfaces import Array, Shape


def numbers(name: str, given: Any, complex_ok: bool = False) -> Array:
    """A copy in float64, or in complex128 where that is allowed. Masked entries become NaN."""
    if given is None:
        raise TypeError(f"{name} is None, not a number")
    if hasattr(given, "matmat"):  # SciPy's LinearOperator
        raise TypeError(
            f"{name} must be an array, not an operator: a Hessian's product can be given as hessp"
        )
    array = np.asarray(given.toarray() if hasattr(given, "toarray") else given)  # SciPy's sparse matrices
    if array.dtype.kind not in ("fiubOc" if complex_ok else "fiubO"):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype.name}")
    array = array.astype(complex if array.dtype.kind == "c" else float)
    if isinstance(given, np.ma.MaskedArray):
        array[np.ma.getmaskarray(given)] = np.nan
    return array


def start_vector(x0: Any) -> Array:
    x = np.atleast_1d(numbers("x0", x0))
    if x.ndim != 1 or x.size == 0:
        raise ValueError(f"x0 must be a vector, not shape {x.shape}")
    if not np.isfinite(x).all():
        raise ValueError("x0 must be finite")
    return x


def shaped(name: str, given: Any, shape: Shape, complex_ok: bool = False) -> Array:
    """What the function `name` returned, in this shape. Only axes of length 1 may be missing or extra."""
    array = numbers(f"the result of {name}", given, complex_ok)
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"{name} must return shape {shape}, not {array.shape}")
    return array.reshape(shape)


class ResidualLayout:
    """How residuals become one real vector. The first residuals that a function returns decide it.

    They may have any shape. Masked ones are left out, and a complex one counts as two: its real and its
    imaginary part.
    """

    def __init__(self, first: Any) -> None:
        r = numbers("the result of residuals", first, complex_ok=True)
        self.shape, self.complex = r.shape, r.dtype.kind == "c"
        self.kept = ~np.ma.getmaskarray(first).ravel() if np.ma.is_masked(first) else slice(None)
        if r.ravel()[self.kept].size == 0:
            raise ValueError("there are no residuals: the function returned an empty or wholly masked array")

    def vector(self, r: Any) -> Array:
        return self._rows(shaped("residuals", r, self.shape, complex_ok=True).ravel())

    def matrix(self, J: Any, n: int) -> Array:
        """The Jacobian may have the residuals' shape and one more axis, or one row per residual."""
        rows = int(np.prod(self.shape))
        shape = (*self.shape, n) if np.ndim(J) > 2 else (rows, n)
        return self._rows(shaped("jac", J, shape, self.complex).reshape(rows, n))

    def _rows(self, a: Array) -> Array:
        a = a[self.kept]
        if self.complex:
            return np.concatenate([a.real, a.imag])
        # A real function that turns complex, as a root of a negative number may, has left its domain.
        return np.where(a.imag == 0, a.real, np.nan) if a.dtype.kind == "c" else a
