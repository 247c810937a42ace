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
    shaken: bool = False
    """Whether to move the initial weights, whose ones and zeros would hide a missing term."""

    def objective(self, backend, dtype="float64"):
        """The weights and the data are float32 numbers, so that every dtype starts from the same point."""
        model = dl.Sequential(self.layers, backend="numpy")
        model.params += self.shaken * np.random.default_rng(0).uniform(-0.2, 0.2, model.params.size)
        return dl.Objective(model.to(backend, dtype), self.loss, self.x, self.y, self.l2)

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


def nested_case(seed):
    """A residual network on images or on vectors, or a transformer."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def activation():
        return pick(dl.SiLU(), dl.SiLU(), dl.Tanh(), dl.ReLU())

    def block(parts, depth):
        inner = [layer for _ in range(pick(1, 2)) for layer in pick(*parts)()]
        if depth and pick(True, False):
            inner.insert(pick(0, len(inner)), block(parts, depth - 1))
        return dl.Residual(inner)

    F, K, N, T = pick(4, 6, 12), pick(2, 3, 5), BATCHES[seed % 10], pick(1, 3, 7)
    parts = [
        lambda: [dl.LayerNorm(F), dl.Dense(F, 9), activation(), dl.Dense(9, F)],
        lambda: [dl.Dense(F, F), activation()],
        lambda: [dl.SiLU()],
    ]
    targets = (N,)
    if seed % 3 == 0:
        x, head = rng.integers(11, size=(N, T)), [dl.Embedding(11, F), dl.Positions(T + pick(0, 2), F)]
        if seed % 4 == 1:
            x, head = rng.standard_normal((N, T, F), "float32"), []
        head.append(dl.Residual([dl.LayerNorm(F), dl.SelfAttention(F, pick(1, 2), causal=seed % 2 == 0)]))
        parts.append(lambda: [dl.SelfAttention(F, pick(1, 2, F), pick(True, False))])
        tail, targets = [dl.LayerNorm(F), dl.Dense(F, K)], (N, T)
        if seed % 4 == 2:
            tail, targets = [dl.Flatten(), dl.Dense(T * F, K)], (N,)
    elif seed % 3 == 1:
        x = rng.standard_normal((N, 2, 5, 4), "float32")
        head = [dl.Conv2d(2, F, 3, padding=1), dl.GroupNorm(pick(1, 2, F), F)]
        parts = [lambda: [dl.Conv2d(F, F, 3, padding=1), dl.GroupNorm(2, F), activation()], parts[2]]
        tail = [pick(dl.MaxPool2d, dl.AvgPool2d)(2), dl.Flatten(), dl.Dense(4 * F, K)]
    else:
        x, head, tail = rng.standard_normal((N, F), "float32"), [], [dl.GroupNorm(1, F), dl.Dense(F, K)]
    loss = LOSSES[seed // 3 % len(LOSSES)]
    y = rng.standard_normal((*targets, K), "float32") if loss == dl.MSE() else rng.integers(K, size=targets)
    return Case([*head, block(parts, 2), block(parts, 1), *tail], loss, x, y, pick(0, 0.01), shaken=True)
