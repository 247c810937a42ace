"""Layers as JSON data, and the way back from a file to a model. Nothing is pickled."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minidl.layers import BUILT_IN, Conv2d, Dense, Layer


def describe_layer(layer: Layer) -> dict[str, Any]:
    """A layer is its class's name and its attributes: numbers, text, arrays or lists of them."""

    def plain(name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": value.tolist(), "dtype": value.dtype.name}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, tuple | list):
            return [plain(name, item) for item in value]
        if isinstance(value, int | float | str | None):
            return value
        raise TypeError(f"{type(layer).__name__}.{name} is a {type(value).__name__}, which cannot be saved")

    return {"type": type(layer).__name__, "settings": {k: plain(k, v) for k, v in vars(layer).items()}}


def rebuild_layers(descriptions: list[Any], own: Iterable[type[Layer]], parameters: int) -> list[Layer]:
    """The layers that `describe_layer` described, if they hold no more weights than the file does."""

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return np.array(value["array"], value["dtype"])
        return tuple(map(restored, value)) if isinstance(value, list) else value

    classes: dict[str, type[Layer]] = {cls.__name__: cls for cls in (*BUILT_IN, *own)}
    layers = []
    for description in descriptions:
        name, settings = description["type"], {k: restored(v) for k, v in description["settings"].items()}
        if name not in classes:
            raise ValueError(f"it has a layer that is not built in: call load(path, layers=[{name}])")
        if classes[name] in BUILT_IN:
            layer = classes[name](**settings)
        else:
            layer = object.__new__(classes[name])
            vars(layer).update(settings)
        if type(layer) is Dense:
            parameters -= layer.in_features * layer.out_features
        if type(layer) is Conv2d:
            parameters -= layer.in_channels * layer.out_channels * layer.kernel_size**2
        if parameters < 0:
            raise ValueError("its layers claim more weights than it holds")
        layers.append(layer)
    return layers
