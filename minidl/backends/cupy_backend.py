"""The `cupy` backend: the reference code, on arrays that live on an NVIDIA GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minidl.backends.reference import Backend
from minidl.interfaces import Array, Scalar

INSTALL = 'in the minidl checkout, run pip install ".[cuda12]" (or ".[cuda13]" for CUDA 13)'


class CupyBackend(Backend):
    name = "cupy"
    asynchronous = True
    chunk_activations = 100_000_000

    def __init__(self) -> None:
        try:
            import cupy
            import cupyx.scipy.linalg  # noqa: F401  This fails now, not in a run, if CUDA's libraries are missing.

            cupy.cuda.runtime.getDeviceCount()  # This raises if there is no driver or no GPU.
        except (ImportError, RuntimeError) as error:
            raise ValueError(
                f"the cupy backend needs an NVIDIA GPU, its driver and CuPy: {INSTALL}. The cause: {error}"
            ) from error
        self.xp = cupy

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), {name: value for name, value in vars(self).items() if name != "xp"}

    def to_host(self, a: Any) -> Array:
        return self.xp.asnumpy(a)

    def floats(self, *scalars: Scalar) -> list[float]:
        on_device = [scalar for scalar in scalars if isinstance(scalar, self.xp.ndarray)]
        read = iter(self.to_host(self.xp.stack(on_device)) if on_device else ())
        return [float(next(read) if isinstance(scalar, self.xp.ndarray) else scalar) for scalar in scalars]

    def synchronize(self) -> None:
        self.xp.cuda.Device().synchronize()

    def cholesky(self, a: Array) -> Callable[[Array], Array] | None:
        from cupyx import errstate
        from cupyx.scipy.linalg import solve_triangular

        try:
            with errstate(linalg="raise"):  # otherwise a failed factor comes back as if it were sound
                lower = self.xp.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return None
        return lambda b: solve_triangular(
            lower, solve_triangular(lower, b, lower=True), lower=True, trans="T"
        )
