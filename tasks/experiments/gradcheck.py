"""`minidl gradcheck`: check every derivative on one backend, and plot why the step size matters."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import minidl as dl
from minidl.checks.networks import random_input
from minidl.checks.slopes import RATIO, Quotients, level_of
from minidl.interfaces import Array, Shape
from minidl.tasks import networks
from minidl.tasks.reports import style
from minidl.tasks.runs import folders, plugins

SAMPLES = 3
CLASSES = 4
LOSSES = (dl.CrossEntropy(), dl.MSE(), dl.Hinge(p=2), dl.Hinge(p=1))
IMAGE_LAYERS = (
    dl.ChannelsFirst((2, 17, 13)),
    dl.Rescale(0.5, 0.1),
    dl.Conv2d(2, 3, 3, stride=2, padding=1),
    dl.ReLU(),
    dl.MaxPool2d(3, stride=2),
    dl.Conv2d(3, 4, 2),
    dl.GroupNorm(2, 4),
    dl.Tanh(),
    dl.AvgPool2d(2, stride=1),
    dl.Flatten(),
    dl.Dense(8, 6),
    dl.Sigmoid(),
    dl.Dense(6, CLASSES),
)
TOKEN_LAYERS = (
    dl.Embedding(5, 4),
    dl.Positions(3, 4),
    dl.SelfAttention(4, 2, causal=True),
    dl.LayerNorm(4),
    dl.Residual([dl.Dense(4, 4), dl.Tanh()]),
    dl.SiLU(),
)
BUILT_IN = ((IMAGE_LAYERS, (17, 13, 2)), (TOKEN_LAYERS, (3,)))
"""Two models that hold every built-in layer between them, each with the shape of one sample."""


def gradcheck(
    *,
    backend: str = "numba",
    model: str | None = None,
    input_shape: Shape | None = None,
    seed: int = 0,
    plot: Path | None = None,
) -> bool:
    """Check each layer of a model and then the whole model; by default, every built-in layer and loss."""
    rng = np.random.default_rng(seed)
    reports: list[dl.CheckReport] = []
    for layers, shape in _find(model, input_shape):
        x = random_input(layers[0], (SAMPLES, *shape), rng)
        reports += _layer_reports(layers, x, backend, seed)
        network = dl.Sequential([*layers, dl.Flatten()], seed, "float64", backend)
        if network.params.size and all(reports):  # a faulty layer would only be found again, less clearly
            y = rng.standard_normal(network(x).shape)
            reports.append(dl.check_model(network, dl.MSE(), x, y, seed=seed))
    if model is None:
        z, labels = rng.standard_normal((SAMPLES, CLASSES)), rng.integers(CLASSES, size=SAMPLES)
        reports += [dl.check_loss(loss, z, labels, backend=backend, seed=seed) for loss in LOSSES]
    print(f"on {backend}, in float64", *reports, sep="\n")
    print(f"{sum(map(bool, reports))} of {len(reports)} checks passed")
    if plot is not None:
        if model is None:  # a smooth network, so that no kink disturbs the slopes of the curves
            network = dl.Sequential(networks.layers("sinc"), seed, "float64", backend)
            x = rng.standard_normal((SAMPLES, 1))
        _plot_errors(network, x, rng, plot)
        print(f"wrote {plot}")
    return all(reports)


def _find(model: str | None, input_shape: Shape | None) -> Sequence[tuple[Sequence[dl.Layer], Shape]]:
    """The models to check, each with the shape of one sample."""
    if input_shape is not None and min(input_shape, default=0) < 1:
        raise ValueError(f"--input-shape must be positive numbers, such as 1,28,28, not {input_shape}")
    if model is None:
        if input_shape is not None:
            raise ValueError("--input-shape describes the input of a model, so it needs --model")
        return BUILT_IN
    if ":" not in model:
        return [(networks.layers(model), input_shape or networks.INPUT_SHAPES[model])]
    layers = plugins.layers(model)
    first = next((layer for layer in layers if not isinstance(layer, dl.Flatten)), None)
    if input_shape is not None:
        return [(layers, input_shape)]
    if isinstance(first, dl.Dense):
        return [(layers, (first.in_features,))]
    raise ValueError(f"give the shape of one sample for {model}, such as --input-shape 1,28,28")


def _layer_reports(layers: Sequence[dl.Layer], x: Array, backend: str, seed: int) -> Iterator[dl.CheckReport]:
    """Each layer is checked on the input that the layers before it produce."""
    rng = np.random.default_rng(seed)
    for i, layer in enumerate(layers):
        try:
            report = dl.check_layer(layer, x, backend=backend, seed=seed)
        except ValueError as error:
            raise ValueError(f"layer {i} ({type(layer).__name__}): {error}") from error
        report.title = f"{i}: {type(layer).__name__}"
        yield report
        x = layer.forward(np, layer.init(rng), x)[0]


def step_errors(network: dl.Sequential, x: Array, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
    """Steps h, and each formula's relative error at them, for the loss's slope along one random direction."""
    if not network.params.size:
        raise ValueError("the plot needs a model with weights")
    y, w = rng.standard_normal(network(x).shape), network.backend.to_host(network.params)
    d = rng.standard_normal(w.shape) / np.sqrt(w.size)
    double, single = (dl.Objective(network.to(dtype=t), dl.MSE(), x, y) for t in ("float64", "float32"))
    slope = network.backend.to_host(double.value_and_grad(w)[1]) @ d

    line = Quotients(lambda t: float(double.value(w + t * d)))
    coarse = Quotients(lambda t: float(single.value(w + t * d)))
    levels = range(level_of(1e-13), 1)
    central = np.array([line.central(k) for k in levels])
    one_sided = np.array([(line.phi(RATIO**k) - line.phi(0.0)) / RATIO**k for k in levels])
    estimates = {
        "one-sided: error ∝ h": one_sided,
        "central: error ∝ h²": central,
        "extrapolated, as in the checks: error ∝ h⁴": np.array([line.slope(k) for k in levels]),
        "central, in float32": np.array([coarse.central(k) for k in levels]),
        "central, if the gradient were 0.1% off": central / 1.001,
    }
    return RATIO ** np.array(levels), {name: np.abs(each / slope - 1) for name, each in estimates.items()}


def _plot_errors(network: dl.Sequential, x: Array, rng: np.random.Generator, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    steps, errors = step_errors(network, x, rng)
    looks = [("#E69F00", "-"), ("#0072B2", "-"), ("#009E73", "-"), ("#888888", ":"), ("#b2182b", "--")]
    with matplotlib.rc_context(style.RC):
        figure = Figure(figsize=(7.2, 4.8))
        axes = figure.subplots()
        for (name, error), (colour, dashes) in zip(errors.items(), looks):
            axes.loglog(steps, error, color=colour, linestyle=dashes, marker=".", label=name)
        axes.set_title("Rounding spoils short steps; curvature and kinks spoil long ones")
        axes.set(xlabel="step h", ylabel="relative difference from backpropagation")
        figure.legend(loc="outside lower center", ncols=2)
        picture = io.BytesIO()
        figure.savefig(picture, format=path.suffix[1:] or "png")
    folders.write_new(path.parent, {path.name: picture.getvalue()})
