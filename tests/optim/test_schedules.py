import math

import numpy as np
import pytest

import minidl as dl
from minidl import optim


def rates(schedule, steps, total=None, per_epoch=1):
    optimizer = optim.SGD(schedule)
    if total:
        optimizer.prepare(total, per_epoch)
    return [optimizer.next_lr() for _ in range(steps)]


@pytest.mark.parametrize("decay", [0, 1e-4, 0.1, 3])
def test_time_based_is_the_recurrence(decay):
    expected = [0.5]
    for n in range(1, 50):
        expected.append(expected[-1] / (1 + decay * n))
    assert rates(optim.TimeBased(0.5, decay), 50) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.InverseTime(6, 1), [6, 3, 2, 1.5]),
        (optim.Exponential(8, math.log(2)), [8, 4, 2, 1]),
        (optim.StepDecay(8, 0.25, every=2), [8, 8, 2, 2, 0.5]),
        (optim.Linear(5, 2, end=1), [5, 3, 1, 1, 1]),
        (optim.Cosine(4, 3), [4, 3, 1, 0, 0]),
        (optim.Warmup(6, 3), [2, 4, 6, 6, 6]),
        (optim.Warmup(optim.Linear(4, 2), 2), [2, 4, 4, 2, 0, 0]),
        (lambda n: 1 / (n + 1), [1, 1 / 2, 1 / 3]),
    ],
)
def test_by_hand_and_past_the_end(schedule, expected):
    assert rates(schedule, len(expected)) == pytest.approx(expected)


def test_a_schedule_counts_what_it_says():
    assert rates(optim.InverseTime(6, 1), 5, total=6, per_epoch=2) == [6, 6, 3, 3, 2]
    assert rates(optim.InverseTime(6, 1, unit="step"), 3, total=6, per_epoch=2) == [6, 3, 2]


def test_a_warm_up_as_long_as_the_run_stays_finite():
    assert rates(optim.Warmup(optim.Cosine(3), 3), 5, total=3) == [1, 2, 3, 0, 0]


def test_a_schedule_that_spans_the_run_spans_each_run_and_others_go_on():
    def two_runs(schedule):
        optimizer, seen = optim.SGD(schedule), []
        for total, per_epoch, taken in ((8, 2, 4), (2, 1, 2)):  # the first run is interrupted
            optimizer.prepare(total, per_epoch)
            seen += [optimizer.next_lr() for _ in range(taken)]
        return seen

    assert two_runs(optim.Linear(8)) == pytest.approx([8, 7, 6, 5, 8, 4])
    assert two_runs(optim.Linear(8, length=8)) == pytest.approx([8, 7, 6, 5, 4, 3])
    assert two_runs(optim.StepDecay(8, every=1)) == pytest.approx([8, 8, 4, 4, 2, 1])  # counts epochs


def test_fit_tells_a_schedule_the_length_of_the_run():
    model, seen = dl.Sequential([dl.Dense(1, 1)]), []
    x = np.ones((4, 1))
    sgd = optim.SGD(optim.Linear(0.4))
    dl.fit(
        model, dl.MSE(), sgd, x, x, epochs=2, batch_size=2, callback=lambda h: seen.append(h.last.step_size)
    )
    assert seen == pytest.approx([0.4, 0.3, 0.2, 0.1])
    with pytest.raises(ValueError, match="length="):
        rates(optim.Linear(1), 1)
