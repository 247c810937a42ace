"""Optimizers by the names that the command line and `method=` use."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from minidl.optim import schedules
from minidl.optim.base import Optimizer
from minidl.optim.first_order.adadelta import Adadelta
from minidl.optim.first_order.adagrad import Adagrad
from minidl.optim.first_order.adam import Adam
from minidl.optim.first_order.adamw import AdamW
from minidl.optim.first_order.rmsprop import RMSprop
from minidl.optim.first_order.schedule_free import ScheduleFree
from minidl.optim.first_order.sgd import SGD
from minidl.optim.gauss_newton.gauss_newton import GaussNewton
from minidl.optim.gauss_newton.levenberg_marquardt import LevenbergMarquardt
from minidl.optim.gauss_newton.stochastic_lm import StochasticLM
from minidl.optim.line_search.bfgs import BFGS
from minidl.optim.line_search.conjugate_gradient import ConjugateGradient
from minidl.optim.line_search.dfp import DFP
from minidl.optim.line_search.lbfgs import LBFGS
from minidl.optim.line_search.newton import Newton
from minidl.optim.line_search.newton_cg import NewtonCG
from minidl.optim.line_search.steepest_descent import SteepestDescent
from minidl.optim.matrix.kfac import KFAC
from minidl.optim.matrix.muon import Muon
from minidl.optim.matrix.shampoo import Shampoo
from minidl.optim.matrix.soap import SOAP
from minidl.optim.settings import choose
from minidl.optim.trust_region.method import TrustRegion
from minidl.optim.trust_region.sr1 import SR1

T = TypeVar("T")

FACTORIES: dict[str, Callable[..., Optimizer]] = {
    "gd": SGD,
    "sgd": SGD,
    "momentum": partial(SGD, momentum=0.9),
    "nesterov": partial(SGD, momentum=0.9, nesterov=True),
    "adagrad": Adagrad,
    "adadelta": Adadelta,
    "rmsprop": RMSprop,
    "adam": Adam,
    "adamw": AdamW,
    "schedule-free": ScheduleFree,
    "muon": Muon,
    "shampoo": Shampoo,
    "soap": SOAP,
    "kfac": KFAC,
    "steepest": SteepestDescent,
    "cg": ConjugateGradient,
    "cg-fr": partial(ConjugateGradient, beta="fr"),
    "cg-pr": partial(ConjugateGradient, beta="pr"),
    "cg-hs": partial(ConjugateGradient, beta="hs"),
    "cg-dy": partial(ConjugateGradient, beta="dy"),
    "bfgs": BFGS,
    "lbfgs": LBFGS,
    "dfp": DFP,
    "newton": Newton,
    "newton-cg": NewtonCG,
    "dogleg": partial(TrustRegion, subproblem="dogleg"),
    "trust-ncg": partial(TrustRegion, subproblem="steihaug"),
    "trust-exact": partial(TrustRegion, subproblem="exact"),
    "sr1": SR1,
    "gauss-newton": GaussNewton,
    "lm": LevenbergMarquardt,
    "stochastic-lm": StochasticLM,
}
NAMES = tuple(FACTORIES)

FULL_BATCH = ("gd",)
"""Names that also mean: all samples in every step."""

SCHEDULES: dict[str, Callable[[float], float | schedules.Schedule]] = {
    "constant": float,
    "linear": schedules.Linear,
    "cosine": schedules.Cosine,
    "exponential": schedules.Exponential,
    "inverse-time": schedules.InverseTime,
    "time-based": schedules.TimeBased,
    "step": schedules.StepDecay,
}


def make(name: str, *, schedule: str | None = None, **settings: Any) -> Optimizer:
    """A fresh optimizer. `schedule` names a schedule that starts from `lr`, given or default."""
    return build(choose("optimizer", name, FACTORIES), name, schedule, settings)


def build(factory: Callable[..., T], name: str, schedule: str | None, settings: Mapping[str, Any]) -> T:
    for setting in settings:
        choose(f"{name} setting", setting, inspect.signature(factory).parameters)
    optimizer = factory(**settings)
    if schedule is None:
        return optimizer
    lr = vars(optimizer)["lr"]
    first = lr.lr if isinstance(lr, schedules.Schedule) else lr(0) if callable(lr) else lr
    return factory(**{**settings, "lr": choose("schedule", schedule, SCHEDULES)(first)})
