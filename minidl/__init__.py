"""A small, autograd-free deep-learning library whose subject is the optimizer."""

from pathlib import Path

from minidl import system
from minidl.backends import BACKENDS, Backend, get_backend
from minidl.checks.functions import check_backward, check_gradient, check_hessian, check_jacobian
from minidl.checks.networks import check_layer, check_loss, check_model
from minidl.checks.report import CheckReport
from minidl.equations.objective import Equations
from minidl.layers import (
    AvgPool2d,
    ChannelsFirst,
    Conv2d,
    Dense,
    Embedding,
    Flatten,
    GroupNorm,
    Layer,
    LayerNorm,
    MaxPool2d,
    Positions,
    ReLU,
    Rescale,
    Residual,
    SelfAttention,
    Sigmoid,
    SiLU,
    Tanh,
)
from minidl.losses import MSE, CrossEntropy, Hinge, Loss
from minidl.model import Sequential, load
from minidl.objective import Objective
from minidl.status import History
from minidl.training import descend, fit

__all__ = [
    "BACKENDS",
    "MSE",
    "AvgPool2d",
    "Backend",
    "ChannelsFirst",
    "CheckReport",
    "Conv2d",
    "CrossEntropy",
    "Dense",
    "Embedding",
    "Equations",
    "Flatten",
    "GroupNorm",
    "Hinge",
    "History",
    "Layer",
    "LayerNorm",
    "Loss",
    "MaxPool2d",
    "Objective",
    "Positions",
    "ReLU",
    "Rescale",
    "Residual",
    "SelfAttention",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "check_backward",
    "check_gradient",
    "check_hessian",
    "check_jacobian",
    "check_layer",
    "check_loss",
    "check_model",
    "descend",
    "fit",
    "get_backend",
    "load",
]

# In a clone without symbolic links, minidl/optim is a plain file. Then optim/ is found beside this folder.
if Path(__file__).with_name("optim").is_file():
    __path__.append(str(Path(__file__).parents[1]))

system.escape_unprintable()
