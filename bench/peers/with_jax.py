"""An SGD step in JAX, compiled as one function."""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

import minidl as dl
from minidl.bench.harness.case import RULES, Case, Workload
from minidl.bench.harness.networks import network
from minidl.bench.harness.suite import Choices, Options, Skipped, alternatives
from minidl.interfaces import Array


def choices(case: Case, options: Options) -> Choices:
    takes_images = len(network(case.network, case.input_shape)[1]) == 3
    return [alternatives(layout=["NHWC", "NCHW"] if takes_images else ["NCHW"])]


def forward(layers: Any, weights: dict[str, Any], x: Any, layout: str) -> Any:
    def window(size: int) -> list[int]:
        return [size if axis in "HW" else 1 for axis in layout]

    def per_channel(a: Any) -> Any:
        return a.reshape([-1 if axis == "C" else 1 for axis in layout])

    for i, layer in enumerate(layers):
        w = {name.split(".", 1)[1]: a for name, a in weights.items() if name.startswith(f"{i}.")}
        match layer:
            case dl.Conv2d(stride=stride, padding=padding):
                strides, margins, axes = (stride, stride), [(padding, padding)] * 2, (layout, "OIHW", layout)
                x = lax.conv_general_dilated(x, w["weight"], strides, margins, dimension_numbers=axes)
                x += per_channel(w["bias"])
            case dl.Dense():
                x = x @ w["weight"].T + w["bias"]
            case dl.MaxPool2d(size, stride):
                x = lax.reduce_window(x, -np.inf, lax.max, window(size), window(stride or size), "VALID")
            case dl.ReLU():
                x = jax.nn.relu(x)
            case dl.Flatten():
                x = x.transpose([layout.index(axis) for axis in "NCHW"]).reshape(len(x), -1)
            case dl.SiLU():
                x = jax.nn.silu(x)
            case dl.Residual(inner):
                x += forward(inner, w, x, layout)
            case dl.GroupNorm(groups=groups):
                C = layout.index("C")
                grouped = x.reshape(*x.shape[:C], groups, -1, *x.shape[C + 1 :])
                x = jax.nn.standardize(grouped, tuple({1, 2, 3, 4} - {C})).reshape(x.shape)
                x = x * per_channel(w["weight"]) + per_channel(w["bias"])
            case dl.LayerNorm():
                x = jax.nn.standardize(x) * w["weight"] + w["bias"]
            case dl.Embedding():
                x = w["weight"][x]
            case dl.Positions():
                x += w["weight"][: x.shape[1]]
            case dl.SelfAttention(_, heads, causal):
                projected = x @ w["in_proj_weight"].T + w["in_proj_bias"]
                Q, K, V = jnp.unstack(projected.reshape(*x.shape[:2], 3, heads, -1), axis=2)
                x = jax.nn.dot_product_attention(Q, K, V, is_causal=causal).reshape(x.shape)
                x = x @ w["out_proj.weight"].T + w["out_proj.bias"]
            case _:
                raise Skipped(f"no JAX translation of {type(layer).__name__}")
    return x


@functools.cache
def compiled_step(layers: tuple[dl.Layer, ...], layout: str) -> Any:
    def loss(w: Any, x: Any, y: Any) -> Any:
        x = x.transpose(0, 2, 3, 1) if layout == "NHWC" else x
        log_p = jax.nn.log_softmax(forward(layers, w, x, layout))
        return -jnp.take_along_axis(log_p, y[..., None], axis=-1).mean()

    def sgd(w: Any, x: Any, y: Any) -> Any:
        return jax.tree.map(lambda w, g: w - RULES["sgd"][1]["lr"] * g, w, jax.grad(loss)(w, x, y))

    return jax.jit(sgd, donate_argnums=0)


def prepare(case: Case, layout: str) -> Workload:
    model, x, y = case.build()
    w = {name: jax.device_put(array.copy()) for name, array in model.state_dict().items()}
    names, compiled = list(w), compiled_step(model.layers, layout)

    def step() -> None:
        nonlocal w
        w = compiled(w, x, y)

    def change(_: object) -> Array:
        return np.concatenate([np.ravel(w[name]) for name in names]) - model.params

    return Workload(step, change, lambda: jax.block_until_ready(w))
