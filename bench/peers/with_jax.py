"""An SGD step in JAX, compiled as one function."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

import minidl as dl
from minidl.bench.harness.case import RULES, Case, Choices, Workload, alternatives
from minidl.bench.harness.networks import network
from minidl.bench.harness.suite import Options, Skipped
from minidl.interfaces import Array


def choices(case: Case, options: Options) -> Choices:
    takes_images = len(network(case.network, case.input_shape)[1]) == 3
    return [alternatives(layout=["NHWC", "NCHW"] if takes_images else ["NCHW"])]


def forward(layers: Any, w: dict[str, Any], x: Any, layout: str) -> Any:
    def window(size: int) -> list[int]:
        return [size if axis in "HW" else 1 for axis in layout]

    if layout == "NHWC":
        x = x.transpose(0, 2, 3, 1)
    for i, layer in enumerate(layers):
        match layer:
            case dl.Conv2d(stride=stride, padding=padding):
                x = lax.conv_general_dilated(
                    x,
                    w[f"{i}.weight"],
                    window_strides=(stride, stride),
                    padding=[(padding, padding)] * 2,
                    dimension_numbers=(layout, "OIHW", layout),
                )
                x += w[f"{i}.bias"].reshape([-1 if axis == "C" else 1 for axis in layout])
            case dl.Dense():
                x = x @ w[f"{i}.weight"].T + w[f"{i}.bias"]
            case dl.MaxPool2d(size, stride):
                x = lax.reduce_window(x, -np.inf, lax.max, window(size), window(stride or size), "VALID")
            case dl.ReLU():
                x = jax.nn.relu(x)
            case dl.Flatten():
                x = x.transpose([layout.index(axis) for axis in "NCHW"]).reshape(len(x), -1)
            case _:
                raise Skipped(f"no JAX translation of {type(layer).__name__}")
    return x


def prepare(case: Case, layout: str) -> Workload:
    model, x, y = case.build()
    w = {name: jnp.array(array) for name, array in model.state_dict().items()}
    names, lr = list(w), RULES["sgd"][1]["lr"]

    def loss(w: Any, x: Any, y: Any) -> Any:
        log_p = jax.nn.log_softmax(forward(model.layers, w, x, layout))
        return -jnp.take_along_axis(log_p, y[:, None], axis=1).mean()

    def sgd(w: Any, x: Any, y: Any) -> Any:
        return jax.tree.map(lambda w, g: w - lr * g, w, jax.grad(loss)(w, x, y))

    compiled = jax.jit(sgd, donate_argnums=0)

    def step() -> None:
        nonlocal w
        w = compiled(w, x, y)

    def change(_: object) -> Array:
        return np.concatenate([np.ravel(w[name]) for name in names]) - model.params

    return Workload(step, change, lambda: jax.block_until_ready(w))
