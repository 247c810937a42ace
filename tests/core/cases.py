"""Seeded random networks, with a loss and a batch for each."""

from dataclasses import dataclass

import numpy as np

import minidl as dl

BATCHES = [1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 64, 67]  # on either side of the kernels' vector widths
LOSSES = [dl.CrossEntropy(), dl.MSE(), dl.Hinge(p=2), dl.Hinge(p=1), dl.CrossEntropy()]
TOLERANCES = {"float64": 1e-10, "float32": 1e-4}


def distance(a, b):
    return np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b)


@dataclass
class Case:
    layers: list
    loss: dl.Loss
    x: np.ndarray
    y: np.ndarray
    l2: float

    def objective(self, backend, dtype="float64"):
        """The weights and the data are float32 numbers, so that every dtype starts from the same point."""
        model = dl.Sequential(self.layers, backend="numpy").to(backend, dtype)
        return dl.Objective(model, self.loss, self.x, self.y, self.l2)

    def value_and_grad(self, backend, dtype="float64"):
        objective = self.objective(backend, dtype)
        f, g = objective.value_and_grad(objective.model.params)
        assert g.dtype == dtype
        return float(f), objective.backend.to_host(g)


def random_case(seed):
    rng = np.random.default_rng(seed)

    def between(low, high):
        return int(rng.integers(low, high + 1))

    def activation():
        return [[dl.ReLU()], [dl.ReLU()], [dl.Tanh()], [dl.Sigmoid()], []][between(0, 4)]

    def add(*new):
        nonlocal shape
        for layer in new:
            layers.append(layer)
            shape = layer.output_shape(shape)

    def pool():
        kind, size = [dl.MaxPool2d, dl.AvgPool2d][between(0, 1)], between(1, min(3, *shape[1:]))
        return kind(size, stride=[None, 1, 2, 3][between(0, 3)])

    layers, is_image = [], seed % 6 != 5
    input_shape = shape = (between(1, 3), between(7, 17), between(7, 17)) if is_image else (between(1, 20),)
    if is_image and between(0, 4) == 0:
        add(pool())
    for _ in range(between(1, 3) if is_image else 0):
        padding = between(0, 2)
        size = between(1, min(5, min(shape[1:]) + 2 * padding))
        add(dl.Conv2d(shape[0], between(1, 9), size, [1, 1, 2, 3][between(0, 3)], padding), *activation())
        if between(0, 2):
            add(pool(), *(activation() if between(0, 3) == 0 else []))
    add(dl.Flatten())
    for _ in range(between(0, 2)):
        add(dl.Dense(shape[0], between(3, 19)), *activation())
    add(dl.Dense(shape[0], between(2, 7)))

    N, loss = BATCHES[(seed + seed // len(BATCHES)) % len(BATCHES)], LOSSES[seed % len(LOSSES)]
    y = rng.standard_normal((N, *shape), "float32") if loss == dl.MSE() else rng.integers(shape[0], size=N)
    return Case(layers, loss, rng.standard_normal((N, *input_shape), "float32"), y, 0.01 * between(0, 1))
