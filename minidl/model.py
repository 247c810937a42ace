"""A model: layers, and one flat vector that holds all their weights."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np

from minidl.backends import Backend, get_backend
from minidl.equations.derivatives import input_derivatives, require_rules
from minidl.interfaces import Array, Shape
from minidl.io import archive
from minidl.io.saving import describe_layer, rebuild_layers
from minidl.layers import BUILT_IN, Embedding, Layer, Rescale
from minidl.layers.base import require_layers, with_weights
from minidl.layers.composite import nested
from minidl.layers.probe import same
from minidl.layout import Layout, find_layout
from minidl.memory import require_memory
from minidl.network import Network
from minidl.stages import split
from minidl.validation import as_array, real_array, require_finite


class Sequential:
    """Layers applied in order. `params` holds their weights, flattened and joined in that order."""

    def __init__(
        self, layers: Iterable[Layer], seed: int = 0, dtype: Any = "float32", backend: str | Backend = "numba"
    ) -> None:
        self.layers = require_layers(layers, "a model")
        if any(isinstance(layer, Embedding) for layer in self.layers[1:]):
            raise ValueError("an Embedding must be a model's first layer, where token ids can be checked")
        if dtype not in ("float32", "float64", np.float32, np.float64, float):
            raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.backend = backend if isinstance(backend, Backend) else get_backend(backend)
        self.classes: Sequence[str] | None = None
        """The names of the outputs, if they have any."""

        self.seed, rng = seed, np.random.default_rng(seed)
        weights = [{name: np.asarray(a) for name, a in layer.init(rng).items()} for layer in self.layers]
        named = {f"{i}.{name}": a for i, own in enumerate(weights) for name, a in own.items()}
        self.shapes: dict[str, Shape] = {name: a.shape for name, a in named.items()}
        flat = np.concatenate([np.empty(0), *(a.ravel() for a in named.values())])
        self._params = self.backend.asarray(flat, self.dtype)
        self._layouts: dict[Shape, Layout] = {}
        self._connect()

    def _connect(self) -> None:
        self.network = Network(self.backend, with_weights(self.layers, self.unflatten(self._params)))
        self.output_dtype = np.dtype("float64") if self.network.exact_outputs else self.dtype

    def __repr__(self) -> str:
        layers = "".join(f"    {layer!r},\n" for layer in self.layers)
        facts = f"{self.params.size:,} parameters, {self.dtype}, {self.backend.name}"
        return f"Sequential([\n{layers}])  # {facts}"

    # The function and its derivatives

    def __call__(self, x: Any) -> Array:
        x = self.inputs(x)
        if len(x) == 0:
            return self.backend.xp.empty((0, *self.layout(x).output_shape), self.output_dtype)
        outputs = [self.network.infer(self._params, x[rows]) for rows in self.chunks(x)]
        return outputs[0] if len(outputs) == 1 else self.backend.xp.concatenate(outputs)

    def jvp(self, x: Any, v: Any) -> Array:
        """Jv: how the outputs move as the parameters move along v."""
        return self.network.jvp(self._params, self._forward(x)[1], self.vector(v, "v"))

    def vjp(self, x: Any, u: Any) -> Array:
        """Jᵀu: the gradient of ⟨u, outputs⟩ in the parameters."""
        z, caches = self._forward(x)
        u = real_array(self.backend, u, self.dtype, "u")
        if u.shape != z.shape:
            raise ValueError(f"u must have the outputs' shape {z.shape}, not {u.shape}")
        return self.network.vjp(self._params, caches, u)

    def jacobian(self, x: Any) -> Array:
        """J, the derivative of each output in each parameter: (N, outputs, P)."""
        z, caches = self._forward(x)
        xp, N, K = self.backend.xp, len(z), z[0].size
        require_memory("the Jacobian", (N * K, self.params.size), self.dtype, "use jvp and vjp")
        unit_vectors = [xp.broadcast_to(e.reshape(z.shape[1:]), z.shape) for e in xp.eye(K, dtype=self.dtype)]
        J = self.network.jacobian(self._params, caches, unit_vectors).dense()
        return J.reshape(K, N, -1).transpose(1, 0, 2)

    def derivatives(self, x: Any) -> tuple[Array, Array, Array]:
        """The outputs u and their derivatives in the d inputs: (N, K), (N, K, d) and (N, K, d, d)."""
        x, layers = self.points(x), with_weights(self.layers, self.unflatten(self._params))
        stack = (1 + x.shape[1]) ** 2
        chunks = self.chunks(x, self.backend.chunk_activations // (stack * self.layout(x).activations))
        parts = zip(*(input_derivatives(self.backend, layers, x[rows]) for rows in chunks))
        u, du, d2u = (self.backend.xp.concatenate(part).astype(self.output_dtype) for part in parts)
        return u, du, d2u

    def _forward(self, x: Any) -> tuple[Array, list[Any]]:
        x = self.inputs(x)
        if len(x) == 0:
            raise ValueError("x holds no samples")
        return self.network.forward(self._params, x)

    # Checked arguments

    def inputs(self, x: Any) -> Array:
        """x on this backend, after a check of its shape and values. Only a Rescale gets it in float64."""
        given, dtype = as_array(x, "x"), self.dtype
        if self.network.exact_inputs:
            dtype = dtype if np.can_cast(given.dtype, dtype) else np.dtype("float64")
            if given.ndim == 1 and isinstance(first := self.layers[0], Rescale) and np.size(first.scale) == 1:
                given = given[:, None]  # the raw inputs of a model of one variable
        x = real_array(self.backend, given, dtype, "x")
        self.layout(x)
        require_finite(self.backend, x, "x")
        self.layers[0].check_input(given)
        return x

    def points(self, x: Any) -> Array:
        """`inputs`, after a check that the model can be differentiated in them."""
        require_rules(with_weights(self.layers, self.unflatten(self._params)))
        x = as_array(x, "x")
        if x.ndim != 2 or len(x) == 0:
            raise ValueError(f"x must have shape (points, inputs), with at least one point, not {x.shape}")
        return self.inputs(x)

    def vector(self, v: Any, name: str) -> Array:
        """v on this backend and in this dtype, if it has one entry for each parameter."""
        if v is self._params:
            return v
        v = real_array(self.backend, v, self.dtype, name)
        if v.shape != self._params.shape:
            raise ValueError(f"{name} must have the parameters' shape {self._params.shape}, not {v.shape}")
        return v

    def layout(self, x: Array) -> Layout:
        shape = x.shape[1:]
        if shape not in self._layouts:
            if not shape or 0 in shape:
                raise ValueError(f"x must hold a row, an image or a sequence per sample, not shape {x.shape}")
            layers = with_weights(self.layers, self.unflatten(self._params))
            try:
                self._layouts[shape] = find_layout(self.backend, layers, shape, self.network.fuses)
            except ValueError as error:
                raise ValueError(f"the model cannot take x of shape {x.shape}: {error}") from None
        return self._layouts[shape]

    def chunks(self, x: Array, most: int | None = None) -> list[slice]:
        """Nearly equal runs of samples, each small enough to pass through the network at once."""
        fitting = max(64, self.backend.chunk_activations // self.layout(x).activations)
        most = min(fitting, max(1, most or fitting))
        if len(x) <= most:
            return [slice(0, len(x))]
        multiple = 32 if most >= 32 else 16 if most >= 16 else 1  # whole vectors for the kernels
        size = math.ceil(len(x) / math.ceil(len(x) / (most - most % multiple)))
        size += -size % multiple
        return [slice(start, min(start + size, len(x))) for start in range(0, len(x), size)]

    # Weights

    @property
    def params(self) -> Array:
        return self._params

    @params.setter
    def params(self, w: Any) -> None:
        self._params[...] = self.vector(w, "params")

    def unflatten(self, v: Array) -> dict[str, Array]:
        """Any vector like `params`, or a stack of them, as named views."""
        if v.shape[-1:] != self._params.shape:
            raise ValueError(f"expected {self._params.size} entries, one per parameter, not shape {v.shape}")
        return split(v, self.shapes)

    def state_dict(self) -> dict[str, Array]:
        """Host copies of the weights, under PyTorch's keys and in its shapes."""
        return self.unflatten(self.backend.to_host(self._params).copy())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.keys() != self.shapes.keys():
            missing = sorted(self.shapes.keys() - state.keys())
            extra = sorted(state.keys() - self.shapes.keys())
            raise ValueError(f"the state does not fit: missing keys {missing}, unexpected keys {extra}")
        w = self.backend.xp.empty_like(self._params)
        for name, view in self.unflatten(w).items():
            array = real_array(self.backend, state[name], self.dtype, name)
            if array.shape != view.shape:
                raise ValueError(f"{name} must have shape {view.shape}, not {array.shape}")
            view[...] = array
        self.params = w

    def to(self, backend: str | Backend | None = None, dtype: Any = None) -> "Sequential":
        """A copy of this model, on another backend or in another dtype."""
        dtype = self.dtype if dtype is None else dtype
        model = Sequential(self.layers, self.seed, dtype, backend or self.backend)
        model.params, model.classes = self.backend.to_host(self._params), self.classes
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "network"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The copy owns its weights, even if they arrive in read-only memory that other processes share.
        self._params = self.backend.asarray(self._params).copy()
        self._connect()

    # Files

    def describe(self) -> dict[str, Any]:
        """Everything but the weights, as JSON data. Raises ValueError if the model cannot be saved."""
        layers = [describe_layer(layer) for layer in self.layers]
        classes = None if self.classes is None else [np.asarray(name).item() for name in self.classes]
        return {"layers": layers, "dtype": self.dtype.name, "classes": classes}

    def save(self, path: str | PathLike[str]) -> None:
        """The file holds no code. So if any layer is the user's, it holds an example for `load` to check."""
        description, arrays = self.describe(), {"params": self.backend.to_host(self._params)}
        if self._layouts and any(type(layer) not in BUILT_IN for layer in nested(self.layers)):
            arrays |= self._example(next(iter(self._layouts)))
        archive.write(path, {"model": description}, arrays)

    @np.errstate(all="ignore")
    def _example(self, shape: Shape) -> dict[str, Array]:
        """Inputs in every layer's domain, whose outputs another machine's rounding would not change."""
        rng, host = np.random.default_rng(0), self.backend.to_host
        for x in (rng.uniform(-2, 2, (2, *shape)), rng.uniform(0.1, 1, (2, *shape)), np.zeros((2, *shape))):
            with suppress(Exception):
                z, nearby = self(x), self.network.infer(self._params * (1 + 1e-6), self.inputs(x))
                if same(host(z), host(nearby), 1e-4):
                    return {"example_x": x, "example_z": host(z)}
        return {}


def load(
    path: str | PathLike[str], backend: str | Backend = "numba", layers: Iterable[type[Layer]] = ()
) -> Sequential:
    """The model in a saved file or a checkpoint. Name the classes of any `layers` of your own."""
    meta, arrays = archive.read(path)
    chosen = backend if isinstance(backend, Backend) else get_backend(backend)
    try:
        description, params = meta["model"], arrays["params"]
        rebuilt = rebuild_layers(description["layers"], layers, params.size)
        model = Sequential(rebuilt, dtype=description["dtype"], backend=chosen)
        model.params = params
        model.classes = None if description["classes"] is None else tuple(description["classes"])
        if "example_x" in arrays:
            with np.errstate(all="ignore"):
                z = chosen.to_host(model(arrays["example_x"]))
            if not same(arrays["example_z"], z, 1e-3):
                raise ValueError("the classes in `layers` do not compute what they did when it was saved")
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot load a model from {path}: {cause}") from None
    return model
