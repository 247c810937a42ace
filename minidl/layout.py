"""The shape of one sample at each layer of a model, and the memory that it takes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from minidl.interfaces import Operations, Shape
from minidl.layers import BUILT_IN, Conv2d, Layer, Weights
from minidl.layers.probe import probe


class Layout(NamedTuple):
    """What one sample of a given shape becomes in a model."""

    output_shape: Shape
    activations: int
    """How many numbers its forward pass holds."""
    row_size: int
    """How many numbers it takes to store one of its rows of the Jacobian."""


def find_layout(
    backend: Operations, layers: Sequence[tuple[Layer, Weights]], shape: Shape, fused: Callable[[Layer], bool]
) -> Layout:
    """Raises ValueError, and names the layer, if a layer cannot take what it gets or cannot be trained."""
    activations, row_size = math.prod(shape), 0
    for i, (layer, weights) in enumerate(layers):
        try:
            output = layer.output_shape(shape) if type(layer) in BUILT_IN else None
            output = output or probe(backend, layer, shape)
        except ValueError as error:
            raise ValueError(f"layer {i} ({type(layer).__name__}): {error}") from None
        unfolds_nothing = type(layer) is Conv2d and fused(layer)
        activations += math.prod(output) + (0 if unfolds_nothing else layer.cache_size(shape))
        row_size += layer.row_size(weights, shape)
        shape = output
    return Layout(shape, activations, row_size)
