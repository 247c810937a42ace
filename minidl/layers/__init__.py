"""Layers, each with its derivatives written by hand under its forward pass."""

from minidl.layers.attention import SelfAttention
from minidl.layers.base import Layer, Weights
from minidl.layers.composite import Residual
from minidl.layers.conv import Conv2d
from minidl.layers.dense import Dense
from minidl.layers.elementwise import ReLU, Rescale, Sigmoid, SiLU, Tanh
from minidl.layers.normalization import GroupNorm, LayerNorm
from minidl.layers.pool import AvgPool2d, MaxPool2d
from minidl.layers.shapes import ChannelsFirst, Flatten
from minidl.layers.tokens import Embedding, Positions

__all__ = [
    "BUILT_IN",
    "AvgPool2d",
    "ChannelsFirst",
    "Conv2d",
    "Dense",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "MaxPool2d",
    "Positions",
    "ReLU",
    "Rescale",
    "Residual",
    "SelfAttention",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "Weights",
]

BUILT_IN = (
    *(Dense, Conv2d, AvgPool2d, MaxPool2d, Flatten, ChannelsFirst),
    *(ReLU, Sigmoid, SiLU, Tanh, Rescale, LayerNorm, GroupNorm),
    *(Residual, Embedding, Positions, SelfAttention),
)
