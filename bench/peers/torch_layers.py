"""A minidl model as a PyTorch module with the same weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import linear, scaled_dot_product_attention

import minidl as dl
from minidl.bench.harness.suite import Skipped

ATTENTIONS = ("matmul", "sdpa", "MultiheadAttention")
"""Three ways to compute attention in PyTorch. Which is fastest depends on the sizes."""


class TorchResidual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


class TorchPositions(nn.Embedding):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x + self.weight[: x.shape[1]]


class TorchSelfAttention(nn.MultiheadAttention):  # type: ignore[misc]
    def __init__(self, layer: dl.SelfAttention, way: str) -> None:
        super().__init__(layer.features, layer.heads, batch_first=True)
        self.causal, self.way = layer.causal, way
        self.mask: Any = None

    def forward(self, x: Any) -> Any:
        N, T, F = x.shape
        if self.mask is None:
            self.mask = x.new_full((T, T), -torch.inf if self.causal else 0).triu(1)
        if self.way == "MultiheadAttention":
            return super().forward(x, x, x, need_weights=False, attn_mask=self.mask, is_causal=self.causal)[0]
        projected = linear(x, self.in_proj_weight, self.in_proj_bias).view(N, T, 3, self.num_heads, -1)
        Q, K, V = (part.transpose(1, 2) for part in projected.unbind(2))
        if self.way == "sdpa":
            heads = scaled_dot_product_attention(Q, K, V, is_causal=self.causal)
        else:
            S = torch.baddbmm(self.mask, Q.flatten(0, 1), K.flatten(0, 1).mT, alpha=self.head_dim**-0.5)
            heads = S.softmax(-1).unflatten(0, (N, -1)) @ V
        return self.out_proj(heads.transpose(1, 2).reshape(N, T, F))


def translate(model: dl.Sequential, attention: str = ATTENTIONS[0]) -> Any:
    net = nn.Sequential(*_modules(model.layers, attention)).to(getattr(torch, model.params.dtype.name))
    net.load_state_dict({name: torch.from_numpy(array) for name, array in model.state_dict().items()})
    return net


def _modules(layers: Iterable[dl.Layer], attention: str) -> list[Any]:
    modules: list[Any] = []
    for layer in layers:
        match layer:
            case dl.Conv2d(in_channels, out_channels, kernel_size, stride, padding):
                module = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding)
            case dl.Dense(in_features, out_features):
                module = nn.Linear(in_features, out_features)
            case dl.MaxPool2d(kernel_size, stride) | dl.AvgPool2d(kernel_size, stride):
                module = getattr(nn, type(layer).__name__)(kernel_size, stride)
            case dl.ReLU():  # in place, unless that would overwrite the input or what a backward pass needs
                previous = modules[-1] if modules else None
                module = nn.ReLU(inplace=isinstance(previous, nn.Conv2d | nn.Linear | nn.GroupNorm))
            case dl.Flatten() | dl.Tanh() | dl.Sigmoid() | dl.SiLU():
                module = getattr(nn, type(layer).__name__)()
            case dl.GroupNorm(groups=groups, channels=channels):
                module = nn.GroupNorm(groups, channels)
            case dl.LayerNorm(features=features):
                module = nn.LayerNorm(features)
            case dl.Embedding(count, features):
                module = nn.Embedding(count, features)
            case dl.Positions(length, features):
                module = TorchPositions(length, features)
            case dl.SelfAttention():
                module = TorchSelfAttention(layer, attention)
            case dl.Residual(inner):
                module = TorchResidual(*_modules(inner, attention))
            case _:
                raise Skipped(f"no PyTorch translation of {type(layer).__name__}")
        modules.append(module)
    return modules
