"""A user's arrays, prepared for the user's own model.

Standard units help most models, but they would ruin token ids, put targets out of a Sigmoid's reach, and
make trained weights useless. So the model and the loss are tried out, to see what they can take.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

import numpy as np

from minidl import ChannelsFirst, Flatten, Layer, Objective, Rescale, Sequential
from minidl.interfaces import Shape
from minidl.losses import MSE, CrossEntropy, Hinge, Loss
from minidl.status import sample_losses
from minidl.tasks.data import targets
from minidl.tasks.data.arrays import Arrays, channels_first
from minidl.tasks.data.dataset import Dataset
from minidl.tasks.data.units import Samples, Units, by_channel

_TRIED = 256  # samples on which a trained model is tried


@np.errstate(all="ignore")
def for_model(arrays: Arrays, model: Sequential, loss: Loss | None, trained: bool) -> Dataset:
    """The data set in the layout and the units that suit `model`. No `loss` means the usual one."""
    layouts = _layouts(arrays, model)
    x = channels_first(arrays.x[:1]) if layouts[0] else arrays.x[:1]
    y, classes = _targets(arrays, model, model.layout(x).output_shape, loss)
    loss = loss or (CrossEntropy() if classes else MSE())
    choices: list[tuple[Dataset, Units | None, Units | None]] = []
    for rearrange in layouts if trained else layouts[:1]:
        raw = arrays.unscaled(rearrange, y, classes)
        x_units = _input_units(raw, model)
        y_units = None if classes else _target_units(raw, x_units, model, loss)
        choices += [(raw, *units) for units in product((x_units, None), (y_units, None))]
    best = choices[0]
    if trained:  # Take the units in which it predicts best, unless it predicts nothing in any.
        skills = [_skill(model, loss, *choice) for choice in choices]
        best = choices[int(np.argmax(skills))] if max(skills) > 0.05 else best
    return best[0].in_units(best[1], best[2], model.dtype)


def _layouts(arrays: Arrays, model: Sequential) -> list[bool]:
    """The values of `rearrange` that give inputs which the model can take, the likelier first."""
    x = arrays.x[:1]
    fitting = []
    for rearrange in (False, True) if x.ndim in (3, 4) else (False,):
        with suppress(ValueError):
            model.layout(channels_first(x) if rearrange else x)
            fitting.append(rearrange)
    if len(fitting) == 2 and x.ndim == 4 and not isinstance(model.layers[0], ChannelsFirst):
        return [True, False] if arrays.channel_side() == "last" else fitting
    if x.ndim == 4 and arrays.channels == "first":
        return [False]
    return fitting or [False]


def _targets(
    arrays: Arrays, model: Sequential, outputs: Shape, loss: Loss | None
) -> tuple[Samples, tuple[str, ...] | None]:
    """As `targets.encode`. The loss and the model's outputs settle what the targets alone leave open."""
    y, K = arrays.y, outputs[-1]
    numbers = targets.as_numbers(y)
    whole = numbers is not None and targets.is_whole(numbers)
    one_per_row = K > 1 and y.shape[1:] == (outputs[:-1] or (1,))  # as labels are
    if loss is None or isinstance(loss, MSE):
        are_labels = targets.is_one_hot(y) or (one_per_row and (whole or numbers is None))
    else:
        look_like_labels = one_per_row and (_are_indices(y, K) or len(np.unique(y)) == K)
        are_labels = isinstance(loss, CrossEntropy | Hinge) or look_like_labels
    if (arrays.kind or ("classification" if are_labels else "regression")) == "regression":
        y = targets.encode(y, "regression")[0]
        # A user's loss may be written for targets of shape (N,).
        return y[:, 0] if loss and y.shape[1] == 1 and _losses(loss, outputs, y[:3]) is None else y, None

    per_token = y.shape[1 : len(outputs)] == outputs[:-1]
    places = (len(y), *outputs[:-1]) if per_token else (len(y),)
    labels, classes = _labels(y.reshape(math.prod(places), -1), model, K)
    return labels.reshape(places), classes


def _labels(y: Samples, model: Sequential, K: int) -> tuple[Samples, tuple[str, ...]]:
    """For each row of y, its index among the model's K outputs, and the names of those."""
    labels, classes = targets.encode(y, "classification")
    assert classes
    own = () if model.classes is None else tuple(map(str, model.classes))
    if {classes[label] for label in np.unique(labels)} <= set(own):
        return np.array([own.index(name) if name in own else 0 for name in classes])[labels], own
    if y.shape[1] == 1 and _are_indices(y, K) and (own or len(classes) != K):
        return y[:, 0].astype(float).astype(np.int64), own or tuple(map(str, range(K)))
    if own and y.shape[1] == 1:
        unknown = next(name for name in classes if name not in own)
        raise ValueError(f"the label {unknown!r} is not among the model's classes")
    if len(classes) > K:
        raise ValueError(f"the labels name {len(classes):,} classes, but the model has {K:,} outputs")
    return labels, own or classes


def _are_indices(y: Samples, K: int) -> bool:
    """Whether all of y are whole numbers from 0 to K − 1."""
    numbers = targets.as_numbers(y)
    return numbers is not None and targets.is_whole(numbers) and bool(0 <= numbers.min() <= numbers.max() < K)


def _input_units(raw: Dataset, model: Sequential) -> Units | None:
    """Standard units, except for token ids, and for a model that has units of its own or rejects these."""
    x = raw.x_train
    if any(isinstance(layer, Rescale) for layer in _front(model)):
        return None
    has_channels = x.ndim == 2 or (x.ndim == 4 and (raw.user_shape or x.shape[1] <= x.shape[3]))
    columns = x if has_channels else x.reshape(len(x), 1, -1)
    ids = np.array(list(_are_ids(model, x.shape[1:], by_channel(columns))))
    if ids.all():
        return None
    reshapes = any(isinstance(layer, Flatten | ChannelsFirst) for layer in _front(model))
    units = Units.of(x, axis=-1) if x.ndim == 3 and not reshapes else Units.of(columns)
    units = Units(np.where(ids, 0, units.mean), np.where(ids, 1, units.std), units.axis)
    return None if _outputs(model, units.standardize(x[:_TRIED])) is None else units


def _front(model: Sequential) -> tuple[Layer, ...]:
    """The layers up to the first that has weights."""
    places = [int(name.partition(".")[0]) for name in model.shapes]
    return model.layers[: min(places, default=len(model.layers)) + 1]


def _are_ids(model: Sequential, shape: Shape, columns: Samples) -> Iterator[bool]:
    """For each column, whether the model looks its values up: it ignores a fraction, or rejects one."""
    front = Sequential(_front(model), dtype="float64", backend="numpy")
    front.params = np.random.default_rng(0).normal(size=front.params.size) / np.sqrt(np.prod(shape))
    for i in range(columns.shape[1]):
        x = np.ones((2, *columns.shape[1:]))
        x[:, i] = [[1.1], [1.2]]
        if columns[:, i].min() < 0 or not targets.is_whole(columns[:, i]):
            yield False
        else:
            z = _outputs(front, x.reshape(2, *shape))
            yield z is None or np.allclose(z[0], z[1], rtol=1e-12, atol=0)


def _target_units(raw: Dataset, x_units: Units | None, model: Sequential, loss: Loss) -> Units | None:
    """Units in which the targets are of size 1, and within the range of the model's outputs."""
    x = x_units.standardize(raw.x_train[:32]) if x_units else raw.x_train[:32]
    if isinstance(model.layers[-1], Rescale) or not _depends_on_errors_alone(loss, model, x, raw.y_train):
        return None
    y, z = raw.y_train, _extreme_outputs(model, x)
    K = z.shape[-1] if z.shape[1:] == y.shape[1:] else 1
    axis, y, z = -1 if y.ndim > 2 else 1, y.reshape(-1, K), z.reshape(-1, K)
    units, low, high = Units.of(y), y.min(axis=0).astype(float), y.max(axis=0).astype(float)
    floor, ceiling = np.nanmin(z, axis=0), np.nanmax(z, axis=0)
    has_floor, has_ceiling = floor > -1e5, ceiling < 1e5
    bounded = has_floor & has_ceiling
    in_reach = bounded & ((floor - 1e-6 <= low) & (high <= ceiling + 1e-6) | (ceiling - floor < 1e-6))
    if in_reach.all():
        return None
    # Between two bounds, the targets fill the middle 80%. With one bound, they start from it.
    std = np.select([in_reach, bounded], [1, (high - low) / (0.8 * (ceiling - floor))], units.std)
    means = [0, (low + high - std * (floor + ceiling)) / 2, low - std * floor, high - std * ceiling]
    return Units(np.select([in_reach, bounded, has_floor, has_ceiling], means, units.mean), std, axis)


def _extreme_outputs(model: Sequential, x: Samples) -> Samples:
    """Outputs with huge weights in the last layer that has any. A bounded output stays near its bounds."""
    copy, rng = model.to("numpy", "float64"), np.random.default_rng(0)
    last = next(reversed(model.shapes), "").partition(".")[0]
    weights = [w for name, w in copy.unflatten(copy.params).items() if name.startswith(f"{last}.")]
    outputs = []
    for sign in (1, -1) * 4:
        for w in weights:
            w[...] = 1e9 * rng.normal(size=w.shape) if sign > 0 else -w
        outputs.append(copy(x))
    return np.concatenate(outputs)


def _depends_on_errors_alone(loss: Loss, model: Sequential, x: Samples, y: Samples) -> bool:
    """Whether ℓ(z + c, y + c) = ℓ(z, y). Other losses, such as a likelihood of counts, need y as it is."""
    outputs, y = model.layout(x).output_shape, np.random.default_rng(0).uniform(0.1, 0.9, (3, *y.shape[1:]))
    before, after = _losses(loss, outputs, y), _losses(loss, outputs, y, shift=-2.0)
    return isinstance(loss, MSE) or (before is not None and after is not None and np.allclose(before, after))


def _losses(loss: Loss, outputs: Shape, y: Samples, shift: float = 0.0) -> Samples | None:
    """ℓ(0.5 + shift, y + shift) for each sample, or None if the loss cannot take such targets."""
    z = np.full((len(y), *outputs), 0.5 + shift)
    with suppress(Exception):  # A user's code may reject them in any way.
        losses = loss.losses(np, z, loss.targets(y + shift, z.shape))
        return losses if losses.shape == (len(y),) else None
    return None


def _outputs(model: Sequential, x: Samples) -> Samples | None:
    """model(x), or None if the model cannot take x."""
    with suppress(Exception):  # A user's code may reject it in any way.
        z = model.backend.to_host(model(x))
        return z if np.isfinite(z).all() else None
    return None


def _skill(
    model: Sequential, loss: Loss, raw: Dataset, x_units: Units | None, y_units: Units | None
) -> float:
    """The fraction by which the model's loss in these units is below that of a constant output."""
    rows = np.random.default_rng(0).permutation(len(raw.x_train))[:_TRIED]
    x, y = raw.x_train[rows], raw.y_train[rows]
    tried = Dataset(raw.name, x, y, x[:1], y[:1]).in_units(x_units, y_units, model.dtype)
    with suppress(ValueError, ZeroDivisionError):
        samples = Objective(model, loss, tried.x_train, tried.y_train)
        reached, constant = sample_losses(samples, len(samples))
        return float(np.nan_to_num((constant - reached) / abs(constant)))
    return 0.0
