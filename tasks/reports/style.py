"""One look for every figure, and one colour for each optimizer throughout."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

# The palette of Okabe and Ito, with three of Paul Tol's: both are made for colour-blind readers.
_BLUE, _SKY, _GREEN, _ORANGE = "#0072B2", "#56B4E9", "#009E73", "#E69F00"
_VERMILION, _PINK, _BLACK, _GREY = "#D55E00", "#CC79A7", "#000000", "#888888"
_INDIGO, _WINE, _OLIVE = "#332288", "#882255", "#999933"

# Relatives share a colour and differ in their dashes.
_LINES = {
    "sgd": (_GREY, "-"),
    "gd": (_GREY, "--"),
    "momentum": (_SKY, "-"),
    "nesterov": (_SKY, "--"),
    "adam": (_BLUE, "-"),
    "adamw": (_BLUE, "--"),
    "rmsprop": (_BLUE, ":"),
    "adagrad": (_SKY, ":"),
    "adadelta": (_SKY, "-."),
    "cg": (_GREEN, "-"),
    "cg-fr": (_GREEN, "--"),
    "cg-pr": (_GREEN, ":"),
    "cg-hs": (_GREEN, "-."),
    "cg-dy": (_GREEN, (0, (6, 1.5, 1, 1.5, 1, 1.5))),
    "lbfgs": (_ORANGE, "-"),
    "bfgs": (_ORANGE, "--"),
    "lm": (_PINK, "-"),
    "gauss-newton": (_PINK, "--"),
    "stochastic-lm": (_VERMILION, "-"),
}
_SPARE = [(colour, dashes) for dashes in ("-", "--", ":") for colour in (_BLACK, _INDIGO, _OLIVE, _WINE)]

RC: dict[Any, Any] = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.7,
    "pdf.fonttype": 42,  # embedded TrueType, which journals ask for
    "savefig.dpi": 130,
}
"""For `matplotlib.rc_context`."""


def lines(optimizers: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For each optimizer, the keywords of `Axes.plot`. Users' optimizers take spare colours in order."""
    styles = {}
    strangers = 0
    for name in dict.fromkeys(optimizers):
        colour, dashes = _LINES.get(name) or _SPARE[strangers % len(_SPARE)]
        strangers += name not in _LINES
        styles[name] = {"color": colour, "linestyle": dashes}
    return styles


def literal(text: str) -> str:
    """Users' text, such that Matplotlib does not read it as mathematics."""
    return text.replace("$", r"\$")
