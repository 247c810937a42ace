"""Layers as JSON data, and back. Nothing is pickled, so a file holds settings but no code."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minidl.layers import BUILT_IN, Conv2d, Dense, Embedding, GroupNorm, LayerNorm, Positions, SelfAttention
from minidl.layers.base import Layer
from minidl.layers.composite import nested

UNMARKED = {"AvgPool2d", "Conv2d", "Dense", "Flatten", "MaxPool2d", "ReLU", "Rescale", "Sigmoid", "Tanh"}
"""Files of version 0.1 do not say which layers are built in. These were the built-in ones then."""


def attributes(value: object) -> dict[str, Any]:
    state = object.__getstate__(value)  # a dict or, for a class with __slots__, a pair of them
    parts: Any = state if isinstance(state, tuple) else [state]
    return {name: attribute for part in parts for name, attribute in (part or {}).items()}


def describe_layer(layer: Layer) -> dict[str, Any]:
    """A layer is the name of its class, and its attributes. Raises ValueError if one cannot be saved."""
    name = type(layer).__name__
    settings = {key: encode(value, f"{name}.{key}") for key, value in attributes(layer).items()}
    return {"type": name, "built_in": type(layer) in BUILT_IN, "settings": settings}


def encode(value: Any, where: str) -> Any:
    """JSON data from which `decode` makes an equal value of the same type."""
    kind = type(value)
    if kind in (bool, int, float, str, type(None)):
        return value
    if kind is tuple:
        return [encode(item, where) for item in value]
    if kind is list:
        return {"list": encode(tuple(value), where)}
    if kind is dict:
        return {"dict": encode(tuple(value.items()), where)}
    if kind is slice:
        return {"slice": encode((value.start, value.stop, value.step), where)}
    if kind is np.ndarray and value.dtype.kind in "biufU" and value.size:
        return {"array": value.tolist(), "dtype": value.dtype.str}
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return {"scalar": encode(np.array(value), where)}
    if kind is np.ufunc and value in filter(callable, vars(np).values()):
        return {"ufunc": value.__name__}
    if isinstance(value, Layer):
        return describe_layer(value)
    raise ValueError(
        f"{where} holds a {kind.__name__}, which cannot be saved: make it an attribute or method of the class"
    )


def rebuild_layers(descriptions: list[Any], own: Iterable[type[Layer]], parameters: int) -> list[Layer]:
    """The layers that `describe_layer` described, if they hold no more weights than the file does."""
    built_in, given = ({cls.__name__: cls for cls in classes} for classes in (BUILT_IN, own))

    def decode(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(decode, value))
            case {"list": items}:
                return list(decode(items))
            case {"dict": items}:
                return dict(decode(items))
            case {"slice": bounds}:
                return slice(*decode(bounds))
            case {"array": entries, "dtype": dtype}:
                return np.array(entries, dtype)
            case {"scalar": array}:
                return decode(array)[()]
            case {"ufunc": name} if isinstance(getattr(np, name), np.ufunc):
                return getattr(np, name)
            case dict():
                return rebuild(value)
        return value

    def rebuild(description: dict[str, Any]) -> Layer:
        name, settings = description["type"], {k: decode(v) for k, v in description["settings"].items()}
        if description.get("built_in", name in UNMARKED and given.get(name) in (None, *BUILT_IN)):
            return built_in[name](**settings)
        if name not in given or given[name] in BUILT_IN:
            raise ValueError(f"it has a layer that is not built in: call load(path, layers=[{name}])")
        layer = object.__new__(given[name])
        for key, value in settings.items():
            object.__setattr__(layer, key, value)
        return layer

    layers = [rebuild(description) for description in descriptions]
    if sum(map(least_weights, nested(layers))) > parameters:
        raise ValueError("its layers claim more weights than it holds")
    return layers


def least_weights(layer: Layer) -> int:
    """A lower bound that needs no memory, so that a damaged file cannot make `init` allocate too much."""
    match layer if type(layer) in BUILT_IN else None:
        case Dense(rows, columns) | Embedding(rows, columns) | Positions(rows, columns):
            return rows * columns
        case LayerNorm(channels) | GroupNorm(_, channels):
            return channels
        case SelfAttention(features):
            return features**2
        case Conv2d(inputs, outputs, size):
            return inputs * outputs * size**2
    return 0
