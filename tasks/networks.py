"""The network of each task, and a default one for data of any shape."""

import math
from itertools import pairwise

from minidl import (
    Conv2d,
    Dense,
    Embedding,
    Flatten,
    GroupNorm,
    Layer,
    LayerNorm,
    MaxPool2d,
    Positions,
    ReLU,
    Residual,
    SelfAttention,
    SiLU,
    Tanh,
)
from minidl.interfaces import Shape

INPUT_SHAPES: dict[str, Shape] = {
    "mnist": (1, 28, 28),
    "fashion-mnist": (1, 28, 28),
    "mnist-small": (1, 28, 28),
    "cifar10": (3, 32, 32),
    "cifar10-resnet": (3, 32, 32),
    "shakespeare": (64,),
    "digits": (1, 8, 8),
    "sinc": (1,),
    "cartpole": (4,),
    "flappy": (4, 84, 84),
}
"""The shape of one sample, for each network."""


def layers(name: str) -> list[Layer]:
    """The layers of the network called `name`."""
    match name:
        case "mnist" | "fashion-mnist":
            return _lenet(channels=(1, 20, 50), widths=(800, 500, 10))
        case "mnist-small":
            return _lenet(channels=(1, 10, 20), widths=(320, 50, 10))
        case "cifar10":
            return _lenet(channels=(3, 6, 16), widths=(400, 120, 84, 10))
        case "cifar10-resnet":
            return [
                *(*_block(3, 16), MaxPool2d(2)),
                *(*_block(16, 32), Residual(_block(32, 32)), MaxPool2d(2)),
                *(*_block(32, 64), Residual(_block(64, 64)), MaxPool2d(2)),
                *(Flatten(), Dense(1024, 10)),
            ]
        case "shakespeare":
            return _transformer(vocabulary=65, context=64, width=64, heads=4, blocks=2)
        case "digits":
            return [Flatten(), *_perceptron((64, 32, 10), ReLU())]
        case "sinc":
            return _perceptron((1, 20, 1), Tanh())
        case "cartpole":
            return _perceptron((4, 128, 2), ReLU())
        case "flappy":
            return [
                *(Conv2d(4, 32, 8, stride=4), ReLU()),
                *(Conv2d(32, 64, 4, stride=2), ReLU()),
                *(Conv2d(64, 64, 3), ReLU()),
                Flatten(),
                *_perceptron((3136, 512, 2), ReLU()),
            ]
    raise ValueError(f"unknown network {name!r}; choose from {', '.join(INPUT_SHAPES)}")


def default_layers(input_shape: Shape, outputs: int) -> list[Layer]:
    """A small network for samples of shape (features,) or (channels, height, width)."""
    if len(input_shape) == 1:
        return _perceptron((input_shape[0], 64, 32, outputs), Tanh())
    channels, height, width = input_shape
    stages: list[Layer] = []
    filters = 16
    while min(height, width) >= 8:
        stages += [Conv2d(channels, filters, 3, padding=1), ReLU(), MaxPool2d(2)]
        channels, height, width = filters, height // 2, width // 2
        filters = min(2 * filters, 64)
    features = math.prod((channels, height, width))
    return [*stages, Flatten(), *_perceptron((features, 64, outputs), ReLU())]


def _transformer(vocabulary: int, context: int, width: int, heads: int, blocks: int) -> list[Layer]:
    """From (N, T) token ids, with T ≤ `context`, to scores for the token that follows each of them."""
    attention = Residual([LayerNorm(width), SelfAttention(width, heads, causal=True)])
    perceptron = Residual([LayerNorm(width), *_perceptron((width, 4 * width, width), SiLU())])
    inputs = [Embedding(vocabulary, width), Positions(context, width)]
    return [*inputs, *[attention, perceptron] * blocks, LayerNorm(width), Dense(width, vocabulary)]


def _block(inputs: int, outputs: int) -> list[Layer]:
    return [Conv2d(inputs, outputs, 3, padding=1), GroupNorm(4, outputs), ReLU()]


def _perceptron(widths: Shape, activation: Layer) -> list[Layer]:
    """Dense layers, with `activation` after all but the last."""
    stages = [(Dense(inputs, outputs), activation) for inputs, outputs in pairwise(widths)]
    return [layer for stage in stages for layer in stage][:-1]


def _lenet(channels: Shape, widths: Shape) -> list[Layer]:
    """5×5 convolutions, each with a ReLU and a 2×2 max pool, and then dense layers."""
    stages = [(Conv2d(inputs, outputs, 5), ReLU(), MaxPool2d(2)) for inputs, outputs in pairwise(channels)]
    return [*(layer for stage in stages for layer in stage), Flatten(), *_perceptron(widths, ReLU())]
