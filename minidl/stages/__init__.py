"""A stage is one or more layers, seen as a function of a flat slice of the parameter vector.

The reference backend makes each layer a stage. The `numba` backend fuses each run of built-in layers
into one, and leaves a user's layers between them as they are.
"""

from collections.abc import Callable, Sequence
from functools import partial

from minidl.interfaces import ArrayModule
from minidl.layers import Layer, Residual, Weights
from minidl.stages.chain import Chain, Skip
from minidl.stages.single import LayerStage, Stage, split

__all__ = ["Chain", "LayerStage", "Skip", "Stage", "layer_stages", "split"]

Layers = Sequence[tuple[Layer, Weights]]


def layer_stages(
    xp: ArrayModule, layers: Layers, inner: Callable[[Layers], list[Stage]] | None = None
) -> list[Stage]:
    """One stage per layer. `inner` makes the stages inside a Residual; by default, this function does."""
    inner = inner or partial(layer_stages, xp)
    return [
        Skip(inner(layer.children(weights))) if type(layer) is Residual else LayerStage(xp, layer, weights)
        for layer, weights in layers
    ]
