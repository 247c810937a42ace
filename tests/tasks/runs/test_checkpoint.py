import array
import io
import math
import random
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.io import archive
from minidl.tasks.runs.checkpoint import Checkpoint, peak_memory


class Pair(NamedTuple):
    s: np.ndarray
    rho: float


@dataclass(frozen=True, slots=True)
class Frozen:
    value: int


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Plain(Holder):
    def step(self, objective, w):
        w -= 1e-6 * objective.value_and_grad(w)[1]


@pytest.fixture
def model():
    return dl.Sequential([dl.Dense(2, 2)], backend="numpy")


def test_every_kind_of_state_comes_back_with_its_type(tmp_path, model):
    rng = np.random.default_rng(3)
    rng.random(5)
    saved = Holder(
        numbers=[1, 2**70, 0.1, math.inf, np.float32(0.1), True, None, "text"],
        pairs=deque([Pair(np.arange(3.0), 0.5)], maxlen=4),
        nested={1: (Frozen(7), array.array("d", [1.5]))},
        status=optim.Status(next(iter(optim.Status))),
        rng=rng,
        rule=math.sin,
        _cache="large",
    )
    Checkpoint(tmp_path / "c.npz").save(model, held=saved)
    fresh = Holder(rule=math.cos)
    assert Checkpoint(tmp_path / "c.npz").restore(model.backend, held=fresh)

    assert [(type(n), n) for n in fresh.numbers] == [(type(n), n) for n in saved.numbers]
    assert fresh.pairs.maxlen == 4 and fresh.pairs[0].s.tolist() == [0, 1, 2] and fresh.pairs[0].rho == 0.5
    assert fresh.nested == saved.nested and fresh.status is saved.status
    assert fresh.rng.random() == rng.random()
    assert fresh.rule is math.cos and not hasattr(fresh, "_cache")
    np.testing.assert_array_equal(dl.load(tmp_path / "c.npz").params, model.params)


def test_row_31_sets_functions_and_every_kind_of_generator_come_back(tmp_path, model):
    def make(seed):
        generators = np.random.RandomState(seed), random.Random(seed)
        return Holder(
            f=np.tanh, g=partial(max, 1), counts=defaultdict(int), generators=generators, seen=set()
        )

    saved, fresh = make(1), make(2)
    saved.seen.add((1, "a"))
    saved.counts["a"] += 1
    Checkpoint(tmp_path / "c.npz").save(model, held=saved)
    Checkpoint(tmp_path / "c.npz").restore(model.backend, held=fresh)
    assert (fresh.f, fresh.g(0), fresh.seen) == (np.tanh, 1, {(1, "a")})
    assert (fresh.counts["a"], fresh.counts["b"]) == (1, 0)
    assert [g.random() for g in fresh.generators] == [g.random() for g in saved.generators]


def test_an_optimizers_own_state_dict_is_what_is_saved(tmp_path, model):
    class Private:
        def __init__(self, m):
            self._m, self.file = m, io.StringIO()

        def state_dict(self):
            return {"m": self._m}

        def load_state_dict(self, state):
            self._m = state["m"]

    Checkpoint(tmp_path / "c.npz").save(model, optimizer=Private(3))
    Checkpoint(tmp_path / "c.npz").restore(model.backend, optimizer=(fresh := Private(0)))
    assert fresh._m == 3


def test_state_that_cannot_be_saved_is_named_and_the_old_file_stays(tmp_path, model):
    checkpoint = Checkpoint(tmp_path / "c.npz")
    checkpoint.save(model, held=Holder(n=1))
    before = checkpoint.path.read_bytes()
    with pytest.raises(TypeError, match="cannot hold a generator"):
        checkpoint.save(model, held=Holder(n=(i for i in "ab")))
    assert checkpoint.path.read_bytes() == before


@pytest.mark.parametrize(
    "entry",
    [
        ["object", ["tempfile", "TemporaryDirectory"], {}],
        ["object", ["minidl.tasks.runs.checkpoint", "Path"], {}],
        ["array", "absent"],
        ["nonsense"],
        7,
    ],
)
def test_a_file_cannot_bring_in_foreign_classes_or_nonsense(tmp_path, model, entry):
    state = {"held": ["object", [__name__, "Holder"], {"x": entry}]}
    archive.write(tmp_path / "c.npz", {"state": state}, {})
    with pytest.raises(ValueError, match="is not a checkpoint of this run"):
        Checkpoint(tmp_path / "c.npz").restore(model.backend, held=Holder())


def test_peak_memory_counts_the_optimizers_state():
    model = dl.Sequential([dl.Dense(500, 200)], backend="numpy")
    objective = dl.Objective(model, dl.MSE(), np.ones((2, 500)), np.ones((2, 200)))
    peaks = []
    for state in (None, model.params.copy()):  # The rule is the same: its temporaries differ on Windows.
        optimizer = Plain(state=state)
        optimizer.step(objective, model.params)
        peaks.append(peak_memory(optimizer, objective, model.params) / model.params.nbytes)
    assert peaks[0] >= 1  # the gradient
    assert peaks[1] - peaks[0] == pytest.approx(1, abs=0.1)  # the state
