"""The chain rule: stages applied in order make one larger stage."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from minidl.curvature.jacobian import Block
from minidl.interfaces import Array
from minidl.stages.single import Stage


class Chain:
    """`Stage` explains the methods. Each stage reads its `own` slice of w."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        stops = accumulate(stage.size for stage in stages)
        self.stages = [(stage, slice(stop - stage.size, stop)) for stage, stop in zip(stages, stops)]
        self.size = sum(stage.size for stage in stages)
        self.backwards = {
            first: [
                (i, stage, own, first and own.start == 0)
                for i, (stage, own) in reversed(list(enumerate(self.stages)))
                if own.stop > 0 or not first
            ]
            for first in (False, True)
        }
        """The stages that a gradient must pass through, from the last, each with its own `first`."""

    def infer(self, w: Array, x: Array) -> Array:
        for stage, own in self.stages:
            x = stage.infer(w[own], x)
        return x

    def forward(self, w: Array, x: Array) -> tuple[Array, list[Any]]:
        caches = []
        for stage, own in self.stages:
            x, cache = stage.forward(w[own], x)
            caches.append(cache)
        return x, caches

    def backward(self, w: Array, caches: list[Any], dy: Array, dw: Array, first: bool) -> Array:
        for i, stage, own, is_first in self.backwards[first]:
            dy = stage.backward(w[own], caches[i], dy, dw[own], is_first)
        return None if first else dy

    def jvp(self, w: Array, caches: list[Any], dw: Array, dx: Array | None) -> Array:
        for (stage, own), cache in zip(self.stages, caches):
            dx = stage.jvp(w[own], cache, dw[own], dx)
        return dx

    def jacobian(
        self, w: Array, caches: list[Any], dys: list[Array], first: bool
    ) -> tuple[list[Array], list[Block]]:
        blocks: list[Block] = []
        for i, stage, own, is_first in self.backwards[first]:
            dys, new = stage.jacobian(w[own], caches[i], dys, is_first)
            blocks[:0] = new
        return [] if first else dys, blocks

    def hvp_setup(self, w: Array, caches: list[Any], dy: Array, first: bool) -> tuple[Array, Any]:
        kept = {}
        for i, stage, own, is_first in self.backwards[first]:
            dy, kept[i] = stage.hvp_setup(w[own], caches[i], dy, is_first)
        return None if first else dy, kept

    def hvp_forward(self, w: Array, kept: Any, v: Array, Rx: Array | None) -> tuple[Array, Any]:
        tangents = {}
        for i, (stage, own) in enumerate(self.stages):
            if i in kept:
                Rx, tangents[i] = stage.hvp_forward(w[own], kept[i], v[own], Rx)
        return Rx, tangents

    def hvp_backward(
        self, w: Array, kept: Any, v: Array, tangents: Any, Rdy: Array, Hv: Array, first: bool
    ) -> Array:
        for i, stage, own, is_first in self.backwards[first]:
            Rdy = stage.hvp_backward(w[own], kept[i], v[own], tangents[i], Rdy, Hv[own], is_first)
        return None if first else Rdy

    def leaves(self) -> Iterator[Stage]:
        """The stages that do the work, at any depth."""
        for stage, _ in self.stages:
            yield from stage.leaves() if isinstance(stage, Chain) else [stage]


class Skip(Chain):
    """x + the chain: the stage of a `Residual`. The term x passes every derivative on unchanged."""

    def infer(self, w: Array, x: Array) -> Array:
        return x + super().infer(w, x)

    def forward(self, w: Array, x: Array) -> tuple[Array, list[Any]]:
        f, caches = super().forward(w, x)
        return x + f, caches

    def backward(self, w: Array, caches: list[Any], dy: Array, dw: Array, first: bool) -> Array:
        dx = super().backward(w, caches, dy, dw, first)
        return None if first else dy + dx

    def jvp(self, w: Array, caches: list[Any], dw: Array, dx: Array | None) -> Array:
        df = super().jvp(w, caches, dw, dx)
        return df if dx is None else dx + df

    def jacobian(
        self, w: Array, caches: list[Any], dys: list[Array], first: bool
    ) -> tuple[list[Array], list[Block]]:
        dxs, blocks = super().jacobian(w, caches, dys, first)
        return [dy + dx for dy, dx in zip(dys, dxs)], blocks

    def hvp_setup(self, w: Array, caches: list[Any], dy: Array, first: bool) -> tuple[Array, Any]:
        dx, kept = super().hvp_setup(w, caches, dy, first)
        return None if first else dy + dx, kept

    def hvp_forward(self, w: Array, kept: Any, v: Array, Rx: Array | None) -> tuple[Array, Any]:
        Rf, tangents = super().hvp_forward(w, kept, v, Rx)
        return Rf if Rx is None else Rx + Rf, tangents

    def hvp_backward(
        self, w: Array, kept: Any, v: Array, tangents: Any, Rdy: Array, Hv: Array, first: bool
    ) -> Array:
        Rdx = super().hvp_backward(w, kept, v, tangents, Rdy, Hv, first)
        return None if first else Rdy + Rdx
