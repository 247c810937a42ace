"""The networks that get timed: the tasks' own, other shapes, random ones, and the user's."""

import math
from itertools import pairwise

import numpy as np

import minidl as dl
from minidl.interfaces import Shape
from minidl.layers.composite import nested
from minidl.tasks import networks
from minidl.tasks.runs import plugins

Network = tuple[list[dl.Layer], Shape]
"""Layers, and the shape of one input."""


def output_shape(layers: list[dl.Layer], input_shape: Shape) -> Shape:
    """The shape that these layers give one input."""
    x = np.zeros((1, *input_shape))
    for layer in layers:
        x, _ = layer.forward(np, layer.init(np.random.default_rng(0)), x)
    return tuple(x.shape[1:])


def dense(*widths: int) -> Network:
    return networks.perceptron(widths, dl.ReLU()), widths[:1]


def classifier(features: list[dl.Layer], input_shape: Shape, *hidden: int) -> Network:
    head, _ = dense(math.prod(output_shape(features, input_shape)), *hidden, 10)
    return [*features, dl.Flatten(), *head], input_shape


def convolutional(channels: int, kernel: int, stride: int = 1, padding: int = 0) -> Network:
    first = dl.Conv2d(3, channels, kernel, stride, padding)
    second = dl.Conv2d(channels, channels, kernel, stride, padding)
    return classifier([first, dl.ReLU(), second, dl.ReLU(), dl.MaxPool2d(2)], (3, 24, 24))


def random_network(seed: int) -> Network:
    """One in four is dense; the others have up to three convolutions of any kernel, stride and padding."""
    rng = np.random.default_rng(seed)

    def draw(low: int, high: int) -> int:
        return int(rng.integers(low, high + 1))

    if seed % 4 == 3:
        return dense(*(draw(8, 300) for _ in range(draw(2, 5))), 10)
    side = draw(12, 36)
    input_shape = (draw(1, 4), side, side)
    features: list[dl.Layer] = []
    for _ in range(draw(1, 3)):
        channels, side, _ = output_shape(features, input_shape)
        kernel = draw(1, min(7, side))
        stride = 2 if draw(1, 4) == 1 else 1
        features.append(dl.Conv2d(channels, draw(3, 40), kernel, stride, draw(0, kernel // 2)))
        features.append([dl.ReLU(), dl.ReLU(), dl.Tanh(), dl.Sigmoid()][draw(0, 3)])
        if output_shape(features, input_shape)[1] >= 4 and draw(0, 2):
            features.append(dl.MaxPool2d(2) if draw(0, 2) else dl.AvgPool2d(2))
    return classifier(features, input_shape, draw(16, 128))


def vgg(side: int, *stages: tuple[int, ...]) -> Network:
    """Each stage has a padded 3×3 convolution for each of its channel counts, and then a pool."""
    features: list[dl.Layer] = []
    channels = 3
    for stage in stages:
        for filters in stage:
            features += [dl.Conv2d(channels, filters, 3, padding=1), dl.ReLU()]
            channels = filters
        features.append(dl.MaxPool2d(2))
    return classifier(features, (3, side, side))


def wide_network(side: int) -> Network:
    """Three to five random convolutions of 32 to 256 channels, mostly 3×3. The image's side is the seed."""
    rng = np.random.default_rng(side)
    input_shape = (3, side, side)
    widths = np.sort(np.round(32 * 8 ** rng.random(rng.integers(3, 6)))).astype(int).tolist()
    features: list[dl.Layer] = []
    for channels, filters in pairwise([3, *widths]):
        kernel, stride = int(rng.choice([1, 3, 3, 3, 3, 5])), 2 if rng.random() < 0.15 else 1
        features += [dl.Conv2d(channels, filters, kernel, stride, kernel // 2), dl.ReLU()]
        side = output_shape(features, input_shape)[1]
        if side > 32 or (side >= 8 and rng.random() < 0.5):
            features.append(dl.MaxPool2d(2))
    return classifier(features, input_shape)


VGG = {
    "vgg-128-channels": lambda: vgg(32, (32, 32), (64, 64), (128,)),
    "vgg-256-channels": lambda: vgg(32, (64,), (128, 128), (256, 256)),
    "vgg-224-pixels": lambda: vgg(224, (16,), (32,), (64,), (64,), (64,)),
}
SHAPES = {
    "conv-1x1": lambda: convolutional(24, kernel=1),
    "conv-3x3-padded": lambda: convolutional(13, kernel=3, padding=1),
    "conv-3x3-wide": lambda: convolutional(64, kernel=3, padding=1),
    "conv-5x5-stride-2": lambda: convolutional(27, kernel=5, stride=2, padding=2),
    "conv-7x7": lambda: convolutional(11, kernel=7),
    "dense-wide": lambda: dense(784, 2048, 2048, 10),
    "dense-deep": lambda: dense(*[64] * 16, 10),
}


def network(name: str, input_shape: Shape | None = None) -> Network:
    """A task's network, one named above, "random-SEED", "wide-SIDE", "dense-4-8-2" or "net.py:make"."""
    family, *numbers = name.split("-")
    if ":" in name:
        layers = plugins.layers(name)
        return layers, input_shape or _smallest_input(layers)
    if make := (SHAPES | VGG).get(name):
        return make()
    if family in ("random", "wide") and len(numbers) == 1:
        return (random_network if family == "random" else wide_network)(int(numbers[0]))
    if family == "dense" and len(numbers) > 1:
        return dense(*map(int, numbers))
    return networks.layers(name), networks.INPUT_SHAPES[name]


def _smallest_input(layers: list[dl.Layer]) -> Shape:
    """The vector, or else the smallest square image, that these layers accept."""
    first = next((layer for layer in layers if isinstance(layer, dl.Dense | dl.Conv2d)), None)
    if isinstance(first, dl.Dense):
        return (first.in_features,)
    if first is not None:
        model = dl.Sequential(layers, backend="numpy")
        for side in range(1, 129):
            try:
                model(np.zeros((1, first.in_channels, side, side)))
            except ValueError:
                continue
            return first.in_channels, side, side
    raise ValueError("cannot tell the shape of this model's input: give --input-shape")


def gradient_flops(layers: list[dl.Layer], input_shape: Shape) -> int:
    """The multiplications and additions in the matrix products of one sample's forward and backward pass.

    Each forward product has two backward ones of its size, but nothing needs the gradient of the data.
    """
    products, shape = [], input_shape
    for layer in nested(layers):
        shape = output_shape([layer], shape)
        match layer:
            case dl.Dense(in_features):
                products.append(2 * in_features * math.prod(shape))
            case dl.Conv2d(in_channels, _, kernel_size):
                products.append(2 * in_channels * kernel_size**2 * math.prod(shape))
            case dl.SelfAttention(features):  # four dense layers, QKᵀ and AV
                products.append(2 * (4 * features + 2 * shape[0]) * math.prod(shape))
            case dl.Embedding():
                products.append(0)
    return 3 * sum(products) - sum(products[:1])
