"""Steepest descent: go down the gradient, as far as a line search says.

    d = −g

With exact steps on a quadratic whose condition number is κ, each step multiplies f − f* by at most
((κ − 1) / (κ + 1))². Successive directions are orthogonal, so the path zigzags.

Cost: one or two gradients per step. Nocedal and Wright (2006), section 3.3.
"""

from minidl.interfaces import Array
from minidl.optim.line_search.descent import LineSearchMethod
from minidl.optim.line_search.line import Point


class SteepestDescent(LineSearchMethod):
    """See `LineSearchMethod` for the settings."""

    has_memory = False
    STATE = []

    def direction(self, here: Point) -> Array:
        return -here.g
