"""Measure a wrong gradient more fully, so that its mistake can be named. A correct gradient never gets here.

With J the true Jacobian of the output, entry i of the gradient is a sum of terms:   gᵢ = Σₒ doutₒ Jₒᵢ
"""

from dataclasses import dataclass

import numpy as np

from minidl.checks.calls import epsilon
from minidl.checks.comparison import SlopeCheck, typical_size
from minidl.checks.neighborhood import Neighborhood
from minidl.checks.slopes import RATIO, Quotients, level_of
from minidl.interfaces import Array

EVERY_ENTRY = 1000
"""An array of up to this many entries is measured in full. Of a larger one, a sample is measured."""
SAMPLE = 16
LARGEST_JACOBIAN = 4_000_000
LEVEL = level_of(1e-5)


@dataclass
class Evidence:
    """A whole claimed derivative, and its true values in some `entries`, which are flat indices."""

    name: str
    whole: Array
    entries: Array
    true: Array
    margin: Array
    """How far each claimed value may be from the true one without being wrong."""

    def __post_init__(self) -> None:
        self.whole = np.asarray(self.whole, float)
        self.claimed = self.whole.flat[self.entries]
        self.gap = np.abs(self.claimed - self.true)
        self.wrong = self.gap > self.margin
        self.clearly_wrong = self.gap > 30 * self.margin
        self.clearly_right = ~self.wrong & (np.abs(self.true) > 30 * self.margin)
        self.indices = np.array(np.unravel_index(self.entries, self.whole.shape or (1,)))

    def agree(self, a: Array, b: Array, least: int = 1, everywhere: bool = False) -> bool:
        """Are a and b equal in the wrong entries, or `everywhere`? At least `least` must be clearly wrong.

        A pattern with free numbers needs more entries than it has numbers. NaN in a leaves an entry out.
        """
        counted = (self.wrong | everywhere) & ~np.isnan(a)
        close = np.abs(a - b) <= self.margin + 1e-3 * self.gap
        return bool(close[counted].all() and (counted & self.clearly_wrong).sum() >= least)


def measure(
    here: Neighborhood, name: str, comparisons: list[SlopeCheck], tolerance: float
) -> tuple[Evidence, Array | None]:
    """The evidence on one gradient and, unless they are too large, the columns of J for its entries."""
    x, gradient = here.point[name], here.gradients[name]
    known = {int(each.entries[0]): each for each in comparisons if len(each.entries) == 1}
    is_small = x.size <= EVERY_ENTRY
    entries = np.arange(x.size) if is_small else np.union1d(list(known), _sample(here, x)).astype(int)
    keep_columns = here.out.size * len(entries) <= LARGEST_JACOBIAN
    true, margin, columns, typical = [], [], [], typical_size(x)
    for i in entries:
        column, error = _column(here, name, i, max(abs(x.flat[i]), typical))
        columns += [column] if keep_columns else []
        true.append(known[i].measured if i in known else np.vdot(here.dout, column))
        margin.append(known[i].uncertainty if i in known else 10 * error)
    values = np.nan_to_num(true)
    rounding = 10 * epsilon(gradient) * np.abs(1.0 * gradient).max() * ~np.isin(entries, list(known))
    margins = np.nan_to_num(np.maximum(margin + rounding, tolerance * np.abs(values)), nan=np.inf)
    evidence = Evidence(name, gradient, entries, values, margins)
    return evidence, np.nan_to_num(np.stack(columns, axis=1)) if keep_columns else None


def measure_matrix(here: Neighborhood, vector: Evidence, J: Array) -> Evidence:
    """The evidence on a claimed Jacobian, entry by entry. Its rows come from unit vectors as dout."""
    outputs, (x,) = np.arange(here.out.size), here.point.values()
    rows = [here.function.gradients(here.point, 1.0 * (outputs == o))[vector.name] for o in outputs]
    entries = outputs[:, None] * x.size + vector.entries
    margin = vector.margin / np.abs(here.dout.reshape(-1, 1)) + 1e-6 * np.abs(J)
    whole = np.reshape(rows, here.out.shape + x.shape)
    return Evidence(here.function.names[1], whole, entries.ravel(), J.ravel(), margin.ravel())


def _sample(here: Neighborhood, x: Array) -> Array:
    """Random entries, each with a partner along every axis, so that patterns along an axis can show."""
    starts = here.rng.integers(x.shape, size=(SAMPLE, x.ndim))
    axes = np.eye(x.ndim)
    partners = [np.where(along, here.rng.integers(x.shape, size=starts.shape), starts) for along in axes]
    return np.ravel_multi_index(tuple(np.concatenate([starts, *partners]).T), x.shape)


def _column(here: Neighborhood, name: str, i: int, size: float) -> tuple[Array, float]:
    """Column i of J, and the error of the gradient's entry that it gives."""
    direction = np.zeros(here.point[name].shape)
    direction.flat[i] = size
    line = Quotients(lambda t: here.output_change(here.moved({name: direction}, t)).ravel())
    error = abs(np.vdot(here.dout, line.central(LEVEL + 1) - line.central(LEVEL))) + here.noise / RATIO**LEVEL
    return line.slope(LEVEL) / size, float(error / size)
