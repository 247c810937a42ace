"""A small, autograd-free deep-learning library whose subject is the optimizer."""

from minidl.backends import BACKENDS, Backend, get_backend
from minidl.checks import (
    CheckReport,
    check_backward,
    check_gradient,
    check_hessian,
    check_jacobian,
    check_layer,
    check_loss,
    check_model,
)
from minidl.layers import (
    AvgPool2d,
    ChannelsFirst,
    Conv2d,
    Dense,
    Flatten,
    Layer,
    MaxPool2d,
    ReLU,
    Rescale,
    Sigmoid,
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
    "Flatten",
    "Hinge",
    "History",
    "Layer",
    "Loss",
    "MaxPool2d",
    "Objective",
    "ReLU",
    "Rescale",
    "Sequential",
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
