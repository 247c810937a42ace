"""Check a Hessian-vector product against differences of the gradient g.

H is symmetric, so for random u and v:      ⟨Hu, v⟩ = d/dt ⟨u, g(x + tv)⟩   at t = 0

Each array of x gets its own t. One product then checks them all, and a failure names the array.
"""

from collections.abc import Callable

import numpy as np

from minidl.backends import Backend
from minidl.checks.calls import Arrays, Function
from minidl.checks.comparison import entry_sizes, random_like
from minidl.checks.neighborhood import Neighborhood
from minidl.checks.slopes import EPS
from minidl.checks.verify import Search
from minidl.interfaces import Array


def product_errors(
    backend: Backend,
    gradient: Callable[[Arrays], Arrays],
    product: Callable[[Arrays, Arrays], Arrays],
    x: Arrays,
    rng: np.random.Generator,
    tolerance: float,
) -> dict[str, float]:
    """The relative error of `product(x, u)` in each array. All arrays are those of the backend."""
    sizes = {
        name: entry_sizes(np.nan_to_num(backend.to_host(a), posinf=0, neginf=0)) for name, a in x.items()
    }
    v = {name: backend.asarray(random_like(size, rng)) for name, size in sizes.items()}

    def forward(t: Arrays) -> tuple[Arrays, Arrays]:
        moved = {
            name: x[name] + (t[name] - 1) * v[name] for name in x
        }  # from t = 1, so that steps have a scale
        return gradient(moved), moved

    def backward(u: Arrays, moved: Arrays) -> dict[str, Array]:
        return {name: (Hu * v[name]).sum() for name, Hu in product(moved, u).items()}

    function = Function(forward, backward, backend, ("the gradient", "the Hessian product"))
    here = Neighborhood(function, {name: np.ones(()) for name in x}, None, rng)
    findings = Search(tolerance, EPS).off_kinks(here, list(x), [])
    return {
        name: np.inf if found.entries("kink") else max(each.error for each in found.comparisons)
        for name, found in findings.items()
    }
