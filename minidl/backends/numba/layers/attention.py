"""Self-attention on tiles: a dense layer, the heads, and another dense layer. Each head computes

    S = QKᵀ        A = softmax(S/√d)        O = AV

Every product is one of kind "lanes", because each sample has its own matrices. A causal head works in
bands of queries, and stores for each band only the keys up to its end. That saves almost half of the work.
"""

from functools import partial
from typing import Any

import numpy as np

from minidl.backends.numba.code import Code, Int, IntTable, Memory
from minidl.backends.numba.elementwise import exp
from minidl.backends.numba.layers.base import Twin
from minidl.backends.numba.layers.dense import TokenDenseTwin
from minidl.backends.numba.passes import Pass, rows, vectors
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Buffer, Call, offsets, pairs
from minidl.interfaces import Array, Shape
from minidl.layers import Dense, SelfAttention

BAND = 12

# For each row of S, `queries` has its start, the end of the keys that it sees, and its end.


def softmax(code: Code, queries: IntTable, d: Int, A: Memory) -> None:
    """In place."""
    L, scale = code.lanes, 1 / np.sqrt(d.real())
    for start, seen, end in queries:
        largest, total = code.variable(A[start]), code.variable(0)
        for n in code.range(start, seen, L):
            largest.value = code.where(A[n] > largest.value, A[n], largest.value)
        for n in code.range(start, seen, L):
            A[n] = e = exp((A[n] - largest.value) * scale)
            total.value += e
        inverse = 1 / total.value
        for n in code.range(start, seen, L):
            A[n] *= inverse
        for n in code.range(seen, end, L):
            A[n] = 0


def dot(code: Code, start: Int, stop: Int, a: Memory, b: Memory) -> Any:
    total = code.variable(0)
    for n in code.range(start, stop, code.lanes):
        total.value += a[n] * b[n]
    return total.value


def softmax_slope(code: Code, queries: IntTable, d: Int, dS: Memory, dA: Memory, A: Memory) -> None:
    """dS = A (dA − Σ A dA)/√d. The Jacobian is symmetric, so this also takes RS to RA."""
    scale = 1 / np.sqrt(d.real())
    for start, seen, end in queries:
        mean = dot(code, start, seen, A, dA)
        for n in code.range(start, end, code.lanes):
            dS[n] = A[n] * (dA[n] - mean) * scale


def softmax_curvature(code: Code, queries: IntTable, d: Int, RdS: Memory, *arrays: Memory) -> None:
    """RdS += (RA (dA − Σ A dA) − A Σ RA dA)/√d."""
    (dA, A, RA), scale = arrays, 1 / np.sqrt(d.real())
    for start, seen, _ in queries:
        mean, Rmean = dot(code, start, seen, A, dA), dot(code, start, seen, RA, dA)
        for n in code.range(start, seen, code.lanes):
            RdS[n] += (RA[n] * (dA[n] - mean) - A[n] * Rmean) * scale


Term = tuple[Buffer, Buffer]


class AttentionTwin(Twin, of=SelfAttention):
    """From the queries, keys and values to the heads' outputs."""

    curved = True

    @classmethod
    def create(cls, layer: Any, shape: Shape, start: int, L: int) -> list[Twin]:
        before = TokenDenseTwin(Dense(layer.features, 3 * layer.features), shape, start, L)
        before.in_groups(layer.features // layer.heads)
        start += before.weights
        after = TokenDenseTwin(Dense(layer.features, layer.features), shape, start, L)
        return [before, cls(layer, shape, start, L), after]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        (T, features), L = self.out_shape, self.L
        self.d = features // self.layer.heads
        self.inner, self.heads = offsets((self.d, L)), offsets((self.layer.heads, self.d * L)).tolist()
        self.in_head, self.in_output = rows((T, self.d), L), rows(self.out_shape, L)
        """Where each token starts, in a head's part of the input and in the output."""
        self.inputs = 3 * self.layer.heads * vectors((T, self.d))

        band = BAND if self.layer.causal else T
        self.bands = [slice(start, min(start + band, T)) for start in range(0, T, band)]
        stored = np.minimum((np.arange(T) // band + 1) * band, T)
        self.starts = (np.cumsum(stored | 1) - (stored | 1)) * L
        seen = np.arange(1, T + 1) if self.layer.causal else stored
        self.queries = pairs(self.starts, self.starts + seen * L, self.starts + stored * L)
        self.keys, self.size = offsets((T, L)), int((stored | 1).sum()) * L

    def qkv(self, x: Buffer, head: int) -> list[Buffer]:
        """The input holds each head's queries in one piece, then the keys, and then the values."""
        heads, size = self.layer.heads, vectors((self.shape[0], self.d)) * self.L
        return [x + (n * heads + self.heads.index(head)) * size for n in range(3)]

    def scores(self, p: Pass, tokens: Array, *terms: Term) -> Buffer:
        """The sum of XYᵀ over the terms. Y is part of an input, and `tokens` has the rows of X."""
        S, k = p.temporary(self.size), pairs(self.inner, self.inner)
        i, j = pairs(self.starts, tokens), pairs(self.keys, self.in_head)
        for n, (X, Y) in enumerate(terms):
            calls = (multiply("lanes", S, X, Y, i=i[b], j=j[: b.stop], k=k, add=n > 0) for b in self.bands)
            p.each_tile(*calls)
        return S

    def mix(self, p: Pass, out: Buffer, tokens: Array, *terms: Term, transposed: bool = False) -> None:
        """out = the sum of SY, or of SᵀY. `tokens` has the rows on the side of the queries."""
        queries, keys = pairs(tokens, self.starts), pairs(self.in_head, self.keys)
        j = pairs(self.inner, self.inner)
        tables = [
            (keys[b], queries[b.start :]) if transposed else (queries[b], keys[: b.stop]) for b in self.bands
        ]
        for n, (S, Y) in enumerate(terms):
            product = partial(multiply, "lanes", out, S, Y, j=j, add=n > 0, by_rows=True)
            p.each_tile(*(product(i=i, k=k[:, ::-1]) for i, k in tables))

    def by_query(self, p: Pass, kernel: Any, *buffers: Buffer) -> Buffer:
        p.each_tile(Call(kernel, (self.queries, self.d, *buffers), {}, 10 * self.size // self.L))
        return buffers[0]

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        p.keep(self, x=x)
        y = p.temporary(self.outputs * self.L)
        for head in self.heads:
            Q, K, V = self.qkv(x, head)
            A = self.by_query(p, softmax, self.scores(p, self.in_head, (Q, K)))
            p.keep((self, head), A=A)
            self.mix(p, y + head, self.in_output, (A, V))
        return y

    def tangent(self, p: Pass, Rx: Buffer) -> Buffer:
        x, Ry = p.recall(self, "x"), p.temporary(self.outputs * self.L)
        for head in self.heads:
            (Q, K, V), (RQ, RK, RV), A = self.qkv(x, head), self.qkv(Rx, head), p.recall((self, head), "A")
            RS = self.scores(p, self.in_head, (RQ, K), (Q, RK))
            RA = self.by_query(p, softmax_slope, RS, RS, A)
            p.keep((self, head), RA=RA)
            self.mix(p, Ry + head, self.in_output, (RA, V), (A, RV))
        return Ry

    def input_grad(self, p: Pass, dy: Buffer) -> Buffer:
        x, dx = p.recall(self, "x"), p.temporary(self.inputs * self.L)
        for head in self.heads:
            (Q, K, V), (dQ, dK, dV), A = self.qkv(x, head), self.qkv(dx, head), p.recall((self, head), "A")
            dA = self.scores(p, self.in_output, (dy + head, V))
            p.keep((self, head), dA=dA)
            dS = self.by_query(p, softmax_slope, p.overwrite(dA), dA, A)
            p.keep((self, head), dS=dS)
            self.mix(p, dV, self.in_output, (A, dy + head), transposed=True)
            self.mix(p, dQ, self.in_head, (dS, K))
            self.mix(p, dK, self.in_head, (dS, Q), transposed=True)
        return dx

    def hvp(self, p: Pass, Rdy: Buffer) -> Buffer:
        """The product rule, applied to each line of `input_grad`."""
        x, Rx, dy = (p.recall(self, name) for name in ("x", "Rx", "dy"))
        Rdx = p.temporary(self.inputs * self.L)
        for head in self.heads:
            (Q, K, V), (RQ, RK, RV), (RdQ, RdK, RdV) = (self.qkv(a, head) for a in (x, Rx, Rdx))
            A, RA, dA, dS = (p.recall((self, head), name) for name in ("A", "RA", "dA", "dS"))
            self.mix(p, RdV, self.in_output, (A, Rdy + head), (RA, dy + head), transposed=True)
            RdA = self.scores(p, self.in_output, (Rdy + head, V), (dy + head, RV))
            RdS = self.by_query(p, softmax_slope, RdA, RdA, A)
            self.by_query(p, softmax_curvature, RdS, dA, A, RA)
            self.mix(p, RdQ, self.in_head, (RdS, K), (dS, RK))
            self.mix(p, RdK, self.in_head, (RdS, Q), (dS, RQ), transposed=True)
        return Rdx
