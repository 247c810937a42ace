"""The network of each task, and a default one for data of any shape."""

import math
from collections.abc import Sequence
from itertools import pairwise

import minidl as dl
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


def layers(name: str) -> list[dl.Layer]:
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
                *(*_block(3, 16), dl.MaxPool2d(2)),
                *(*_block(16, 32), dl.Residual(_block(32, 32)), dl.MaxPool2d(2)),
                *(*_block(32, 64), dl.Residual(_block(64, 64)), dl.MaxPool2d(2)),
                *(dl.Flatten(), dl.Dense(1024, 10)),
            ]
        case "shakespeare":
            return _transformer(vocabulary=65, context=64, width=64, heads=4, blocks=2)
        case "digits":
            return [dl.Flatten(), *perceptron((64, 32, 10), dl.ReLU())]
        case "sinc":
            return perceptron((1, 20, 1), dl.Tanh())
        case "cartpole":
            return perceptron((4, 128, 2), dl.ReLU())
        case "flappy":
            return [
                *(dl.Conv2d(4, 32, 8, stride=4), dl.ReLU()),
                *(dl.Conv2d(32, 64, 4, stride=2), dl.ReLU()),
                *(dl.Conv2d(64, 64, 3), dl.ReLU()),
                dl.Flatten(),
                *perceptron((3136, 512, 2), dl.ReLU()),
            ]
    raise ValueError(f"unknown network {name!r}; choose from {', '.join(INPUT_SHAPES)}")


def default_layers(input_shape: Shape, outputs: int) -> list[dl.Layer]:
    """A small network for samples of shape (features,) or (channels, height, width)."""
    if len(input_shape) == 1:
        return perceptron((input_shape[0], 64, 32, outputs), dl.Tanh())
    channels, height, width = input_shape
    stages: list[dl.Layer] = []
    filters = 16
    while min(height, width) >= 8:
        stages += [dl.Conv2d(channels, filters, 3, padding=1), dl.ReLU(), dl.MaxPool2d(2)]
        channels, height, width = filters, height // 2, width // 2
        filters = min(2 * filters, 64)
    features = math.prod((channels, height, width))
    return [*stages, dl.Flatten(), *perceptron((features, 64, outputs), dl.ReLU())]


def _transformer(vocabulary: int, context: int, width: int, heads: int, blocks: int) -> list[dl.Layer]:
    """From (N, T) token ids, with T ≤ `context`, to scores for the token that follows each of them."""
    attention = dl.Residual([dl.LayerNorm(width), dl.SelfAttention(width, heads, causal=True)])
    dense = dl.Residual([dl.LayerNorm(width), *perceptron((width, 4 * width, width), dl.SiLU())])
    inputs = [dl.Embedding(vocabulary, width), dl.Positions(context, width)]
    return [*inputs, *[attention, dense] * blocks, dl.LayerNorm(width), dl.Dense(width, vocabulary)]


def _block(inputs: int, outputs: int) -> list[dl.Layer]:
    return [dl.Conv2d(inputs, outputs, 3, padding=1), dl.GroupNorm(4, outputs), dl.ReLU()]


def perceptron(widths: Sequence[int], activation: dl.Layer) -> list[dl.Layer]:
    """Dense layers, with `activation` after all but the last."""
    stages = [(dl.Dense(inputs, outputs), activation) for inputs, outputs in pairwise(widths)]
    return [layer for stage in stages for layer in stage][:-1]


def _lenet(channels: Shape, widths: Shape) -> list[dl.Layer]:
    """5×5 convolutions, each with a ReLU and a 2×2 max pool, and then dense layers."""
    stages = [(dl.Conv2d(*pair, kernel_size=5), dl.ReLU(), dl.MaxPool2d(2)) for pair in pairwise(channels)]
    return [*(layer for stage in stages for layer in stage), dl.Flatten(), *perceptron(widths, dl.ReLU())]
