"""What all the pictures share: a figure that shows in a notebook, and a legend that fits."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from minidl.tasks.reports import style

LONGEST_NAME = 24  # characters


class Picture(Figure):
    """A figure that keeps our style and shows in a notebook, without pyplot or any global setting."""

    def draw(self, renderer: Any) -> None:
        with matplotlib.rc_context(style.RC):  # ticks are made while drawing
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return png(self)

    def legend_below(self, entries: Mapping[str, Any]) -> None:
        """Show these artists under these labels, in as many columns as fit. The figure grows to hold them."""
        if not entries:
            return
        for columns in range(min(len(entries), 6), 0, -1):
            legend = self.legend(
                list(entries.values()), list(entries), loc="outside lower center", ncols=columns
            )
            box = legend.get_window_extent()
            if box.width < 0.97 * self.bbox.width or columns == 1:
                break
            legend.remove()
        self.set_figheight(self.get_figheight() + box.height / self.dpi)

    def fix_layout(self) -> None:
        """Place everything now. Automatic layout would move it a little each time that it is drawn."""
        for _ in range(2):  # panels of a fixed shape need the second pass
            self.draw_without_rendering()
        self.set_layout_engine("none")


def picture(name: str, title: str, width: float, height: float) -> Picture:
    figure = Picture(figsize=(max(width, 6.4), height), dpi=110)
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.06)
    figure.suptitle(f"{short(name)}: {title}")
    return figure


def png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi="figure")
    return file.getvalue()


def short(name: str) -> str:
    """A user's name for a label. A long one loses its middle."""
    if len(name) > LONGEST_NAME:
        name = f"{name[: LONGEST_NAME // 3]}…{name[-2 * LONGEST_NAME // 3 :]}"
    return style.literal(name)


def count_on_x(axes: Axes, label: str = "iteration") -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def legend_entries(*panels: Axes) -> dict[str, Any]:
    return {label: artist for axes in panels for artist, label in zip(*axes.get_legend_handles_labels())}
