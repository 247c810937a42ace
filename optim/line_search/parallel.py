"""A strong Wolfe search that tries several steps at once, one on each MPI rank.

It is for batches too small to share. Every rank holds the whole batch and runs the same optimizer. In a
round, rank 0 tries the α that a search on its own would try, and the others try

    α/2, 2α, α/4, 4α, ...        until a minimum is bracketed
    evenly spaced steps          inside the bracket from then on

Cost: one gradient on each rank per round; the chosen trial's gradient is then sent to all.
"""

from dataclasses import dataclass
from typing import cast

from minidl import mpi
from minidl.optim.line_search.line import Line
from minidl.optim.line_search.searches import Phi, StrongWolfe, Trial, decreases, extrapolate, interpolate


@dataclass
class ParallelWolfe(StrongWolfe):
    """`max_trials` limits the rounds. Of the steps that meet both conditions, it takes the lowest."""

    def __call__(self, phi: Phi, alpha: float) -> float:
        line, comm = cast(Line, phi), mpi.world()
        if isinstance(line.origin.objective, mpi.SharedObjective):
            raise ValueError("the ranks can share the batch or the line search, but not both")
        alphas = around(alpha, comm.size)
        trials: list[Trial] = []
        for _ in range(self.max_trials):
            trials += comm.allgather(line(alphas[comm.rank]))
            decreasing = [trial for trial in trials if decreases(line, trial, self.c1)]
            wolfe = [trial for trial in decreasing if abs(trial.slope) <= self.c2 * abs(line.start.slope)]
            best = min(wolfe or decreasing or [line.start], key=lambda trial: trial.value)
            if wolfe:
                break
            alphas = next_round(line, best, trials, comm.size)
            if best.alpha in alphas:  # the bracket has shrunk to a point
                break

        line.trials = [line.start, *trials]
        if best.alpha > 0:
            owner, point = trials.index(best) % comm.size, line.point(best.alpha)
            g = mpi.broadcast(point.objective.backend, point.g if comm.rank == owner else line.d, owner)
            point.evaluation = best.value, g
        return best.alpha


def around(alpha: float, count: int) -> list[float]:
    """α, α/2, 2α, α/4, 4α, ..."""
    return [alpha * 2.0 ** (-(k + 1) // 2 if k % 2 else k // 2) for k in range(count)]


def next_round(line: Line, low: Trial, trials: list[Trial], count: int) -> list[float]:
    """The steps to try next. A minimum lies between `low` and the nearest trial that φ falls towards."""
    downhill = [trial for trial in (line.start, *trials) if low.slope * (trial.alpha - low.alpha) < 0]
    if not downhill:
        return [extrapolate(line.start, low, line.rounding) * 2**k for k in range(count)]
    high = min(downhill, key=lambda trial: abs(trial.alpha - low.alpha))
    spaced = [low.alpha + (high.alpha - low.alpha) * k / count for k in range(1, count)]
    return [interpolate(low, high, line.rounding), *spaced]
