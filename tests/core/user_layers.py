"""Layers as a user would write them."""

import numpy as np

import minidl as dl


class Gain(dl.Layer):
    """A learned factor for each of two channels."""

    def init(self, rng):
        return {"gain": rng.uniform(1, 2, 2)}

    def forward(self, xp, w, x):
        gain = w["gain"].reshape(2, *[1] * (x.ndim - 2))
        return gain * x, (gain, x)

    def backward(self, xp, w, cache, dy):
        gain, x = cache
        return gain * dy, {"gain": (dy * x).sum(axis=(0, *range(2, x.ndim)))}


class Dropout(dl.Layer):
    def forward(self, xp, w, x):
        return x * xp.asarray(np.random.default_rng().random(x.shape) > 0.01), None


class BatchNorm(dl.Layer):
    def forward(self, xp, w, x):
        return x - x.mean(axis=0), None
