"""`tasks.compare` and `tasks.tune`: the commands of those names, for a model and data held in Python."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from minidl import Loss
from minidl.tasks import data as datasets
from minidl.tasks.data.arrays import Arrays, from_npz
from minidl.tasks.data.matching import for_model
from minidl.tasks.experiments import comparison, presets, tuning
from minidl.tasks.experiments.comparison import Comparison
from minidl.tasks.experiments.runner import Runner
from minidl.tasks.experiments.tuning import Tuning
from minidl.tasks.runs import entries, fingerprints, folders, ranks
from minidl.tasks.runs.results import Settings
from minidl.tasks.runs.user_model import MakeModel, UserModel
from minidl.validation import require_whole


def compare(
    make_model: MakeModel,
    loss: Loss,
    data: Any,
    optimizers: entries.Optimizers = presets.DEFAULT_OPTIMIZERS,
    *,
    seeds: int = 3,
    trials: int = 6,
    epochs: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    batch_size: int | str | None = None,
    weight_decay: float = 0.0,
    clip: float | None = None,
    warmup: int = 0,
    validation: float | None = None,
    patience: int | None = None,
    sharpness: bool = False,
    target: float | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Comparison:
    """Tune each optimizer in `trials` runs on a validation split (0: not at all), then race them.

    make_model: returns a Sequential or a list of layers. Fresh weights are drawn again for each seed,
        by make_model itself if it takes a `seed`. Trained weights are kept.
    data: (x_train, y_train) with or without (x_test, y_test), a data set's name, an .npz file or a Dataset.
    optimizers: names, or a mapping from labels to names, classes, functions or instances.
    batch_size: a number or "full", for all optimizers; by default each has its own, and it is tuned.
    weight_decay, clip, warmup, patience: as in `fit`, for all optimizers.
    validation: the fraction of the training samples that picks each run's best weights; `patience` has one.
    sharpness: whether each run records the Hessian's largest eigenvalue as a curve.
    out: a folder that gets each run as it ends, and the report; `resume` goes on from what is there,
        if the data, the model, the loss and the optimizers are still the same.
    """
    given: dict[str, Any] = {"epochs": epochs, "steps": steps, "seconds": seconds, "batch_size": batch_size}
    given |= {"weight_decay": weight_decay, "clip": clip, "warmup": warmup}
    given |= {"validation": validation, "patience": patience, "sharpness": sharpness}
    runner, setups = _prepare(make_model, loss, data, optimizers, given, progress, saved=out is not None)
    require_whole(1, seeds=seeds)
    require_whole(0, trials=trials)
    comparison.check_target(runner, setups, target)
    if resume and out is None:
        raise ValueError("resume=True needs out, the folder to go on from")
    with ExitStack() as stack:
        folder = None
        if out is not None:
            plan = {"command": "tasks.compare", "seeds": seeds, "trials": trials, "batch_size": batch_size}
            plan |= _describe(runner, setups, seeds)
            folder = stack.enter_context(folders.hold(Path(out), plan, resume, needs_resume=True))
        tuned = None
        if trials:
            keep = {s.optimizer: ["batch_size"] for s in setups if batch_size}
            tuned = tuning.search(runner, setups, trials, folder, keep=keep)
            setups = [replace(s, **tuned.chosen(s.task, s.optimizer)) for s in setups]
        result = Comparison(runner.run_all(comparison.seeded(setups, seeds), folder), target, tuned)
        if folder:
            ranks.first(result.write, folder)
    return result


def tune(
    make_model: MakeModel,
    loss: Loss,
    data: Any,
    optimizers: entries.Optimizers = presets.DEFAULT_OPTIMIZERS,
    *,
    trials: int = 12,
    epochs: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    weight_decay: float = 0.0,
    clip: float | None = None,
    warmup: int = 0,
    validation: float | None = None,
    patience: int | None = None,
    progress: bool = True,
) -> Tuning:
    """The search alone, with the arguments of `compare`. It never sees the test set."""
    given: dict[str, Any] = {"epochs": epochs, "steps": steps, "seconds": seconds}
    given |= {"weight_decay": weight_decay, "clip": clip, "warmup": warmup}
    given |= {"validation": validation, "patience": patience}
    return tuning.search(*_prepare(make_model, loss, data, optimizers, given, progress, saved=False), trials)


def _prepare(
    make_model: MakeModel,
    loss: Loss,
    data: Any,
    optimizers: entries.Optimizers,
    given: dict[str, Any],
    progress: bool,
    saved: bool,
) -> tuple[Runner, list[Settings]]:
    own = UserModel(make_model)
    factories = entries.factories(optimizers)
    model = own.original()
    dataset = _dataset(data, own, loss)
    runner = Runner(None, {dataset.name: dataset}, factories, own, loss, silent=not progress)
    given = given | {"backend": model.backend.name, "dtype": model.dtype.name}
    options: dict[str, dict[str, Any]] = {label: {} for label in factories}
    setups = presets.settings_for_all(runner, [dataset.name], options, "defaults", given)
    runner.check(setups, saved=saved)
    runner.announce(setups)
    return runner, setups


def _describe(runner: Runner, setups: list[Settings], seeds: int) -> dict[str, Any]:
    """Entries of plan.json for all that decides these runs, the objects behind their names included."""
    models = [runner.model(replace(setups[0], seed=seed)) for seed in range(seeds)]
    assert models[0]
    plan: dict[str, Any] = {f"{s.optimizer} on {s.task}": asdict(s) for s in setups}
    plan |= fingerprints.of_settings("the data", runner.dataset(setups[0].task))
    plan |= fingerprints.of_settings("the loss", runner.loss)
    plan["the checksum of the model's layers"] = fingerprints.checksum(models[0].layers)
    plan["the checksum of the model's weights"] = fingerprints.checksum(models)
    for settings in setups:
        plan |= fingerprints.of_settings(settings.optimizer, runner.optimizer(settings))
    return plan


def _dataset(data: Any, own: UserModel, loss: Loss) -> datasets.Dataset:
    prepare = partial(for_model, model=own(0), loss=loss, trained=own.has_own_weights)
    if isinstance(data, datasets.Dataset):
        return data
    if isinstance(data, str | PathLike):
        return from_npz(data, prepare) if datasets.is_file(data) else datasets.load(data)
    if isinstance(data, Mapping):
        return prepare(Arrays.checked(**data))
    if not isinstance(data, tuple | list) or len(data) not in (2, 4):
        raise TypeError("data must be (x_train, y_train), or (x_train, y_train, x_test, y_test)")
    arrays = [*data[0], *data[1]] if isinstance(data[0], tuple) and len(data[0]) == 2 else data
    return prepare(Arrays.checked(*arrays))
