"""What the suites that train share. The runs and the tuning are those of `minidl.tasks`."""

import math
from dataclasses import dataclass, replace

from minidl import optim
from minidl.bench.harness.suite import Options, dataset
from minidl.optim.base import SearchSpace
from minidl.tasks.experiments import tuning
from minidl.tasks.experiments.runner import Runner
from minidl.tasks.runs.results import RunResult, Settings

SEEDS = range(5)
TUNING_SEED = 100
VALIDATION_FRACTION = 0.1


@dataclass
class RiseAndFall(optim.Schedule):
    """The rate rises to `lr` in the first 30% of a run, and then falls linearly to 0."""

    def __call__(self, n: int, run: int | None = None) -> float:
        assert run is not None
        rise = math.ceil(0.3 * run)
        return self.lr * ((n + 1) / rise if n < rise else (run - n) / (run - rise))


def adam(peak: float) -> optim.Adam:
    return optim.Adam(RiseAndFall(peak, unit="step"))


def runner_for(task: str, options: Options) -> Runner:
    """In its runs, "adam" is Adam with a warm-up, and takes the setting `peak`."""
    return Runner(datasets={task: dataset(task, options)}, factories={"adam": adam}, silent=True)


def train(runner: Runner, settings: Settings) -> RunResult:
    return runner.run_all({"run": settings}, out=None)[0]


def tune(runner: Runner, start: Settings, space: SearchSpace, trials: int) -> RunResult:
    """The best of the trials, judged on a validation split."""
    start = replace(start, seed=TUNING_SEED, holdout=VALIDATION_FRACTION)
    found = tuning.search(runner, [start], trials, spaces={start.optimizer: space})
    return found.best(start.task, start.optimizer)
