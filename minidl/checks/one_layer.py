"""One layer on one backend, as a function of named arrays: its input and its weights."""

from typing import Any

import numpy as np

from minidl.backends import Backend
from minidl.checks.calls import Arrays
from minidl.interfaces import Array, Shape
from minidl.layers import Layer
from minidl.stages import split


class OneLayer:
    """If `first` is true, the layer has no gradient in its input, which is then held fixed."""

    def __init__(self, backend: Backend, layer: Layer, weights: Arrays, x: Array, first: bool) -> None:
        self.backend, self.layer, self.first = backend, layer, first
        (self.stage,) = backend.stages([(layer, weights)])
        self.shapes = {name: a.shape for name, a in weights.items()}
        self.x_name = "the input x" if "x" in weights else "x"
        self.x = backend.asarray(x)
        self.point = weights if first else {self.x_name: x} | weights

    def forward(self, arrays: Arrays) -> tuple[Array, Any]:
        w = join(self.backend, arrays, self.shapes)
        y, cache = self.stage.forward(w, arrays.get(self.x_name, self.x))
        return y, (w, cache)

    def backward(self, dy: Array, saved: Any) -> Arrays:
        w, cache = saved
        dw = self.backend.xp.full_like(w, np.nan)
        return self._named(self.stage.backward(w, cache, dy, dw, first=self.first), dw)

    def gradients(self, dy: Array, arrays: Arrays) -> Arrays:
        return self.backward(dy, self.forward(arrays)[1])

    def hvp(self, dy: Array, arrays: Arrays, v: Arrays) -> Arrays:
        """The Hessian of ⟨dy, y⟩, times v."""
        xp, (w, cache), v_w = self.backend.xp, self.forward(arrays)[1], join(self.backend, v, self.shapes)
        _, kept = self.stage.hvp_setup(w, cache, dy, self.first)
        _, tangents = self.stage.hvp_forward(w, kept, v_w, v.get(self.x_name))
        Hv = xp.full_like(w, np.nan)
        Rdx = self.stage.hvp_backward(w, kept, v_w, tangents, xp.zeros_like(dy), Hv, self.first)
        return self._named(Rdx, Hv)

    def _named(self, dx: Array, dw: Array) -> Arrays:
        return ({} if self.first else {self.x_name: dx}) | split(dw, self.shapes)


def join(backend: Backend, arrays: Arrays, shapes: dict[str, Shape]) -> Array:
    """The weights among `arrays` as one flat vector. They become views of it, so that mutation shows."""
    xp = backend.xp
    w = xp.concatenate([xp.empty(0), *(arrays[name].ravel() for name in shapes)])
    arrays.update(split(w, shapes))
    return w
