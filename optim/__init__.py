"""Optimizers, one method a file. Each is vector algebra over an objective, and knows no layer."""

from minidl.interfaces import Step
from minidl.optim.adadelta import Adadelta
from minidl.optim.adagrad import Adagrad
from minidl.optim.adam import Adam
from minidl.optim.adamw import AdamW
from minidl.optim.base import Optimizer
from minidl.optim.bfgs import BFGS
from minidl.optim.conjugate_gradient import ConjugateGradient
from minidl.optim.descent import LineSearchMethod, SearchStep
from minidl.optim.driver import Iterate, Result, Status
from minidl.optim.gauss_newton import GaussNewton
from minidl.optim.lbfgs import LBFGS
from minidl.optim.levenberg_marquardt import LevenbergMarquardt
from minidl.optim.line_search import Armijo, ExactStep, FixedStep, StrongWolfe, Trial
from minidl.optim.minimizers import LeastSquaresResult, least_squares, minimize
from minidl.optim.parallel_search import ParallelWolfe
from minidl.optim.registry import FULL_BATCH, NAMES, SCHEDULES, make
from minidl.optim.rmsprop import RMSprop
from minidl.optim.schedules import (
    Cosine,
    Exponential,
    InverseTime,
    Linear,
    Schedule,
    StepDecay,
    TimeBased,
    Warmup,
)
from minidl.optim.sgd import SGD
from minidl.optim.stochastic_lm import StochasticLM

__all__ = [
    "BFGS", "FULL_BATCH", "LBFGS", "NAMES", "SCHEDULES", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW",
    "Armijo", "ConjugateGradient", "Cosine", "ExactStep", "Exponential", "FixedStep", "GaussNewton",
    "InverseTime", "Iterate", "LeastSquaresResult", "LevenbergMarquardt", "LineSearchMethod", "Linear",
    "Optimizer", "ParallelWolfe", "RMSprop", "Result", "Schedule", "SearchStep", "Status", "Step",
    "StepDecay", "StochasticLM", "StrongWolfe", "TimeBased", "Trial", "Warmup", "least_squares", "make",
    "minimize",
]  # fmt: skip
