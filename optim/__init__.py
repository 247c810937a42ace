"""Optimizers, one method per file. Each is vector algebra over an objective, and knows no layer."""

from minidl.interfaces import Step
from minidl.optim.base import ModelStep, Optimizer
from minidl.optim.first_order.adadelta import Adadelta
from minidl.optim.first_order.adagrad import Adagrad
from minidl.optim.first_order.adam import Adam
from minidl.optim.first_order.adamw import AdamW
from minidl.optim.first_order.rmsprop import RMSprop
from minidl.optim.first_order.schedule_free import ScheduleFree
from minidl.optim.first_order.sgd import SGD
from minidl.optim.functions.minimizers import least_squares, minimize
from minidl.optim.functions.results import Iterate, LeastSquaresResult, Result, Status
from minidl.optim.gauss_newton.gauss_newton import GaussNewton
from minidl.optim.gauss_newton.levenberg_marquardt import LevenbergMarquardt
from minidl.optim.gauss_newton.stochastic_lm import StochasticLM
from minidl.optim.line_search.bfgs import BFGS
from minidl.optim.line_search.conjugate_gradient import ConjugateGradient
from minidl.optim.line_search.descent import LineSearchMethod, SearchStep
from minidl.optim.line_search.dfp import DFP
from minidl.optim.line_search.lbfgs import LBFGS
from minidl.optim.line_search.newton import Newton
from minidl.optim.line_search.newton_cg import NewtonCG
from minidl.optim.line_search.parallel import ParallelWolfe
from minidl.optim.line_search.searches import Armijo, ExactStep, FixedStep, StrongWolfe, Trial
from minidl.optim.line_search.steepest_descent import SteepestDescent
from minidl.optim.matrix.kfac import KFAC
from minidl.optim.matrix.muon import Muon
from minidl.optim.matrix.shampoo import Shampoo
from minidl.optim.matrix.soap import SOAP
from minidl.optim.registry import FULL_BATCH, NAMES, SCHEDULES, make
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
from minidl.optim.trust_region.method import TrustRegion
from minidl.optim.trust_region.sr1 import SR1

__all__ = [
    "BFGS", "DFP", "FULL_BATCH", "KFAC", "LBFGS", "NAMES", "SCHEDULES", "SGD", "SOAP", "SR1", "Adadelta",
    "Adagrad", "Adam", "AdamW", "Armijo", "ConjugateGradient", "Cosine", "ExactStep", "Exponential",
    "FixedStep", "GaussNewton", "InverseTime", "Iterate", "LeastSquaresResult", "LevenbergMarquardt",
    "LineSearchMethod", "Linear", "ModelStep", "Muon", "Newton", "NewtonCG", "Optimizer", "ParallelWolfe",
    "RMSprop", "Result", "Schedule", "ScheduleFree", "SearchStep", "Shampoo", "Status", "SteepestDescent",
    "Step", "StepDecay", "StochasticLM", "StrongWolfe", "TimeBased", "Trial", "TrustRegion", "Warmup",
    "least_squares", "make", "minimize",
]  # fmt: skip
