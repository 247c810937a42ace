"""The contour lines of a function of two variables, with their values written on them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.contour import ContourSet

from minidl.interfaces import Array
from minidl.tasks.tracing.problems import Landscape

GRID = 140
ASPECT = 0.8
SHADES = LinearSegmentedColormap.from_list("height", ["#ffffff", "#c9d3dd"])


class Contours:
    """The contours of f in a frame around some points. They are computed once, for any number of panels."""

    def __init__(self, landscape: Landscape, points: Array) -> None:
        self.landscape = landscape
        points = np.vstack([points, *landscape.minima])
        low, high = points.min(axis=0), points.max(axis=0)
        span, centre = high - low, (low + high) / 2
        # A variable that hardly moves gets the range of the other. Their units may differ, so f is the judge.
        effects = np.array(
            [np.ptp(landscape.values([centre - h, centre, centre + h])) for h in np.diag(span / 2)]
        )
        is_still = (span <= 1e-13 * abs(high)) | (
            (effects < 1e-9 * effects.max()) & (span < 1e-9 * span.max())
        )
        span = np.where(is_still, span[~is_still].max(initial=0) or max(1e-9 * abs(high).max(), 1), span)
        if span.max() < 10 * span.min():  # equal scales on both axes, so that a circle looks round
            span = max(span[0], span[1] / ASPECT) * np.array([1, ASPECT])
        self.corner, self.size = centre - 0.65 * span, 1.3 * span
        self.x, self.y = np.linspace(self.corner, self.corner + self.size, GRID).T
        self.f = np.ma.masked_invalid([landscape.values([x, y] for x in self.x) for y in self.y])
        self.f = np.ma.masked_outside(self.f, -1e200, 1e200)  # Matplotlib overflows beyond these
        self.levels = round_levels(self.f.compressed())

    def draw(self, axes: Axes, path: Array) -> None:
        """Draw the contours, with labels that keep away from `path`."""
        axes.set(xlim=self.x[[0, -1]], ylim=self.y[[0, -1]], xlabel="$x_1$", ylabel="$x_2$")
        axes.set_box_aspect(ASPECT)
        axes.locator_params(nbins=4, steps=[1, 2, 5, 10])
        axes.grid(False)
        if len(self.levels) > 1:
            shades = SHADES(np.linspace(0, 1, len(self.levels) + 1))
            axes.contourf(self.x, self.y, self.f, self.levels, colors=shades, extend="both")
            lines = axes.contour(
                self.x, self.y, self.f, self.levels, colors="#a3aeba", linewidths=0.5, linestyles="-"
            )
            if places := self._label_places(lines, path):
                lines.clabel(manual=places, fmt="%.12g", fontsize=7, colors="#4a5560", inline_spacing=2)
        axes.plot(*self.landscape.start, "o", color="black", markerfacecolor="white", zorder=4)
        for minimum in self.landscape.minima:
            axes.plot(*minimum, "*", color="black", markersize=9, zorder=4)

    def _label_places(self, lines: ContourSet, path: Array) -> list[Array]:
        """For every second level, the point of its line with the most room, if that is enough for a label."""
        # Distances are fractions of the frame.
        along = np.linspace(path[:-1], path[1:], 10).reshape(-1, 2)
        taken = (np.vstack([along, self.landscape.start, *self.landscape.minima]) - self.corner) / self.size
        taken = np.unique(np.clip(taken, -1, 2).round(2), axis=0)
        labels = np.full((1, 2), np.inf)
        for level, line in list(zip(self.levels, lines.get_paths()))[1::2]:
            points = (np.asarray(line.vertices) - self.corner) / self.size
            to_path, to_labels = (
                np.linalg.norm(points[:, None] - p, axis=2).min(axis=1) for p in (taken, labels)
            )
            to_edge = np.minimum(points, 1 - points).min(axis=1)
            room = np.minimum.reduce([to_path, to_labels / 2, to_edge])
            if room.max(initial=0) > 0.025 + 0.012 * len(f"{level:.12g}"):
                labels = np.vstack([labels, points[room.argmax()]])
        return list(self.corner + labels[1:] * self.size)


def round_levels(f: Array) -> Array:
    """Round numbers that suit any scale of f: they split its values unevenly, with more near the bottom."""
    if not f.size:
        return f
    quantiles = np.unique(np.quantile(f, np.linspace(0, 1, 15) ** 2))
    units = 10 ** np.floor(np.log10(np.diff(quantiles)))[:-1]
    return np.unique(np.round(quantiles[1:-1] / units) * units) + 0.0  # adding 0.0 turns −0 into 0
