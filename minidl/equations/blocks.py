"""A dense layer's columns of the Jacobian, when the layer carries derivatives as well as values.

Every entry c of the stack passes through the same W, and only the value, c = 0, gets the bias. So the row
of one point is a sum of outer products, where δ is the residual's gradient in the layer's outputs:

    ∂r/∂W = Σ_c δ_c a_cᵀ        ∂r/∂b = δ₀

With the value alone, this is `curvature.jacobian.Outer`. Here too, only the two factors are stored.
"""

from typing import NamedTuple

from minidl.backends import Backend
from minidl.interfaces import Array


class OuterSum(NamedTuple):
    delta: Array  # (derivatives, N, outputs)
    a: Array  # (derivatives, N, inputs)

    @property
    def columns(self) -> int:
        return int(self.delta.shape[2] * (self.a.shape[2] + 1))

    def write(self, backend: Backend, out: Array) -> None:
        outputs = self.delta.shape[2]
        backend.outer_sums(self.delta, self.a, out[:, :-outputs])
        out[:, -outputs:] = self.delta[0]

    def times(self, backend: Backend, v: Array) -> Array:
        outputs = self.delta.shape[2]
        dy = self.a @ v[:-outputs].reshape(outputs, -1).T
        dy[0] += v[-outputs:]
        return backend.xp.einsum("cno,cno->n", self.delta, dy)

    def transpose_times(self, backend: Backend, z: Array, out: Array) -> None:
        outputs, inputs = self.delta.shape[2], self.a.shape[2]
        dy = self.delta * z[:, None]
        out[:-outputs] = (dy.reshape(-1, outputs).T @ self.a.reshape(-1, inputs)).ravel()
        out[-outputs:] = z @ self.delta[0]
