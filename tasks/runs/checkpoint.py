"""Save the state of a run in one file, and put it back.

An optimizer gives its state by `state_dict`. If a user's optimizer has no such method, its public attributes
are its state.
"""

import sys
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from minidl import Backend, Sequential
from minidl.interfaces import Array, Stepper
from minidl.io import archive
from minidl.optim import Optimizer
from minidl.system import FileInUseError
from minidl.tasks.runs import migrations, ranks
from minidl.tasks.runs.packing import Packer, Unpacker
from minidl.trainable import Trainable


class Checkpoint:
    """One file that holds a run's model, which `minidl.load` opens, and the state to resume from.

    checkpoint.restore(backend, w=model.params, optimizer=optimizer)
    for ...:
        optimizer.step(objective, model.params)
        if checkpoint.due():
            checkpoint.save(model, last=False, w=model.params, optimizer=optimizer)
    """

    def __init__(self, path: Path, interval: float = 10.0) -> None:
        self.path = path
        self.interval = interval
        self.interrupted = False
        """Set from outside to have the run save at its next step, and then stop."""
        self._next_save = 0.0  # after the first step, so that a state that cannot be saved is found at once

    def due(self) -> bool:
        return ranks.agree(self.interrupted or time.monotonic() >= self._next_save)

    def save(self, model: Sequential, *, last: bool = True, **state: Any) -> None:
        """While another program holds the file, only the last save of a run waits. Others are left out."""
        start = time.monotonic()
        packer = Packer(model.backend)
        meta = {
            "model": model.describe(),
            "state": {name: packer.pack(state_of(v)) for name, v in state.items()},
            "views": packer.views(),
        }
        arrays = {"params": model.backend.to_host(model.params), **packer.arrays}
        ranks.first(self._write, meta, arrays, wait=last or self.interrupted)
        if ranks.agree(self.interrupted):
            raise KeyboardInterrupt
        now = time.monotonic()
        # A large replay buffer is saved less often, so that saving stays under a twentieth of the run.
        self._next_save = now + max(self.interval, 20 * (now - start))

    def _write(self, meta: dict[str, Any], arrays: dict[str, Any], wait: bool) -> None:
        while True:
            try:
                return archive.write(self.path, meta, arrays)
            except FileInUseError as error:
                print(f"{error}: close it, so that the run can be saved", file=sys.stderr)
                if not wait:
                    return

    def keep_model_only(self) -> None:
        """Drop the state once the run is over: it can be hundreds of times the size of the model."""
        if self.path.exists():
            meta, arrays = archive.read(self.path)
            with suppress(FileInUseError):
                archive.write(self.path, {"model": meta["model"]}, {"params": arrays["params"]})

    def restore(self, backend: Backend, **state: Any) -> bool:
        """Fill the given arrays, lists, dicts and objects in place. False if nothing was saved yet."""
        if not self.path.exists():
            return False
        meta, arrays = archive.read(self.path)
        unpacker = Unpacker(backend, arrays, {type(value).__module__ for value in state.values()})
        try:
            for name, fresh in state.items():
                if isinstance(fresh, np.ndarray):  # the weights: an optimizer may keep views of them
                    fresh[:] = unpacker.unpack(meta["state"][name])
                    arrays[meta["state"][name][1]] = fresh
            for key, (owner, offset, strides) in meta.get("views", {}).items():
                arrays[key] = np.ndarray(arrays[key].shape, arrays[key].dtype, arrays[owner], offset, strides)
            for name, fresh in state.items():
                saved = unpacker.unpack(migrations.upgraded(meta["state"][name], fresh), state_of(fresh))
                if hasattr(fresh, "load_state_dict"):
                    fresh.load_state_dict(saved)
                    if keeps_attributes(fresh):
                        vars(fresh).update(saved)
                elif isinstance(fresh, dict):
                    fresh.update(saved)
                elif saved is not fresh:
                    fresh[:] = saved
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{self.path} is not a checkpoint of this run: {error!r}") from None
        return True


def peak_memory(optimizer: Stepper, objective: Trainable, w: Array) -> int | None:
    """Bytes in the optimizer's state plus the most that one more step allocates; None on a GPU.

    The step moves a copy of w, but it does change the optimizer: call this when the run is over.
    """
    if not isinstance(w, np.ndarray) or tracemalloc.is_tracing():
        return None
    packer = Packer(objective.backend)
    packer.pack(state_of(optimizer))
    w = w.copy()
    objective.backend.release()
    tracemalloc.start()
    try:
        optimizer.step(objective, w)
        return tracemalloc.get_traced_memory()[1] + sum(a.nbytes for a in packer.arrays.values())
    finally:
        tracemalloc.stop()


def keeps_attributes(value: Any) -> bool:
    """Whether the state is just some attributes. Those are not copied, so that views stay views."""
    methods = "state_dict", "load_state_dict"
    return all(getattr(type(value), name, None) is getattr(Optimizer, name) for name in methods)


def state_of(value: Any) -> Any:
    if keeps_attributes(value):
        return {name: getattr(value, name) for name in value.state_names()}
    return value.state_dict() if hasattr(value, "load_state_dict") else value
