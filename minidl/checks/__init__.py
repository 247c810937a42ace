"""Gradient checks that choose their own step, tell a kink from a bug, and say what is wrong.

From the bottom up: `slopes` measures one derivative with an error bar, `comparison` compares a gradient with
such slopes, `calls` runs the user's code safely, `diagnosis` names the mistake, and `verify` uses them all.
"""

from minidl.checks.functions import check_backward, check_gradient, check_jacobian
from minidl.checks.networks import check_layer, check_loss, check_model
from minidl.checks.report import CheckReport

__all__ = [
    "CheckReport",
    "check_backward",
    "check_gradient",
    "check_jacobian",
    "check_layer",
    "check_loss",
    "check_model",
]
