"""Layers, each with its derivatives written by hand under its forward pass."""

from minidl.layers.base import Layer, Weights
from minidl.layers.conv import Conv2d
from minidl.layers.dense import Dense
from minidl.layers.elementwise import ReLU, Rescale, Sigmoid, Tanh
from minidl.layers.pool import AvgPool2d, MaxPool2d
from minidl.layers.shapes import ChannelsFirst, Flatten

__all__ = [
    "BUILT_IN",
    "AvgPool2d",
    "ChannelsFirst",
    "Conv2d",
    "Dense",
    "Flatten",
    "Layer",
    "MaxPool2d",
    "ReLU",
    "Rescale",
    "Sigmoid",
    "Tanh",
    "Weights",
]

BUILT_IN = (AvgPool2d, ChannelsFirst, Conv2d, Dense, Flatten, MaxPool2d, ReLU, Rescale, Sigmoid, Tanh)
