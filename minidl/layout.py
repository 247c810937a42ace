"""The shape of one sample at each layer of a model, and the memory that it takes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from minidl.interfaces import Operations, Shape
from minidl.layers import BUILT_IN, AvgPool2d, Conv2d, Layer, MaxPool2d, Residual, Weights
from minidl.layers.probe import probe

WINDOWED = Conv2d, AvgPool2d, MaxPool2d
"""Their plain code copies every window, and their kernels copy none."""


class Layout(NamedTuple):
    """What one sample of a given shape becomes in a model."""

    output_shape: Shape
    activations: int
    """How many numbers its forward pass holds."""
    row_size: int
    """How many numbers it takes to store one of its rows of the Jacobian."""


def find_layout(
    backend: Operations,
    layers: Sequence[tuple[Layer, Weights]],
    shape: Shape,
    fused: Callable[[Layer], bool],
) -> Layout:
    """Raises ValueError, and names the layer, if a layer cannot take what it gets or cannot be trained."""
    activations, row_size = math.prod(shape), 0
    for i, (layer, weights) in enumerate(layers):
        try:
            if type(layer) is Residual:
                output, cached, stored = find_layout(backend, layer.children(weights), shape, fused)
                layer.require_same(shape, output)
            else:
                known = type(layer) in BUILT_IN and layer.output_shape(shape)
                output = known or probe(backend, layer, shape)
                cached = 0 if type(layer) in WINDOWED and fused(layer) else layer.cache_size(shape)
                stored = layer.row_size(weights, shape)
        except ValueError as error:
            raise ValueError(f"layer {i} ({type(layer).__name__}): {error}") from None
        activations, row_size = activations + math.prod(output) + cached, row_size + stored
        shape = output
    return Layout(shape, activations, row_size)
