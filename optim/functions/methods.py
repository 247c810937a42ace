"""The names that `method=` accepts: ours and SciPy's, in any letter case."""

from minidl.interfaces import Stepper
from minidl.optim.functions.fast_lbfgs import FastLBFGS
from minidl.optim.registry import NAMES, make

SPELLINGS = {"l-bfgs-b": "lbfgs", "l-bfgs": "lbfgs"}

NEAREST = {
    "nelder-mead": "bfgs",
    "powell": "bfgs",
    "cobyla": "bfgs",
    "cobyqa": "bfgs",
    "slsqp": "bfgs",
    "tnc": "newton-cg",
    "trust-constr": "trust-exact",
    "trust-krylov": "trust-ncg",
    "trf": "lm",
    "dogbox": "lm",
}
"""SciPy's methods that we lack, and what to try instead."""


def optimizer_for(method: str | Stepper) -> Stepper:
    """A new optimizer of that name, or the optimizer that was given."""
    if not isinstance(method, str):
        if isinstance(method, type) or not hasattr(method, "step"):
            raise TypeError(f"method must be a name or an optimizer, such as optim.BFGS(), not {method!r}")
        return method
    name = SPELLINGS.get(method.lower(), method.lower())
    if name in NEAREST:
        raise ValueError(f"minidl does not have SciPy's method {method!r}: try {NEAREST[name]!r}")
    return FastLBFGS() if name == "lbfgs" else make(name if name in NAMES else method)
