"""One look for every figure, and a colour of its own for each optimizer."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

# These colours are from the palettes that Okabe and Ito, and Paul Tol, made for colour-blind readers.
# Each goes to the first of its optimizers that is in a figure.
_PALETTE = {
    "#000000": ("newton",),
    "#332288": ("gauss-newton", "trust-ncg", "adadelta"),
    "#999933": ("rmsprop", "dogleg"),
    "#882255": ("bfgs", "adagrad"),
    "#56B4E9": ("momentum", "nesterov", "newton-cg"),
    "#009E73": ("cg", "cg-fr", "cg-pr", "cg-hs", "cg-dy"),
    "#E69F00": ("lbfgs", "dfp"),
    "#CC79A7": ("lm",),
    "#D55E00": ("stochastic-lm", "trust-exact"),
    "#0072B2": ("adam", "adamw", "sr1"),
    "#888888": ("sgd", "gd", "steepest"),
}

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
    """For each optimizer, the keywords of `Axes.plot`. No two of them get the same colour.

    One whose usual colour is taken, or that has none, gets a free colour of the palette. When the palette is
    used up, new colours are made, and their lines are dashed too.
    """
    names = list(dict.fromkeys(optimizers))
    owners = {colour: next((n for n in usual if n in names), None) for colour, usual in _PALETTE.items()}
    colours = {name: colour for colour, name in owners.items() if name}
    free = (colour for colour, name in owners.items() if name is None)
    dashes = itertools.cycle(("--", "-.", ":"))
    styles = {}
    for name in names:
        colours[name] = colours.get(name) or next(free, None) or _farthest_from(colours.values())
        linestyle = "-" if colours[name] in _PALETTE else next(dashes)
        styles[name] = {"color": colours[name], "linestyle": linestyle}
    return styles


def _farthest_from(colours: Iterable[str]) -> str:
    """Of the colours that are dark enough for a white page, the one that differs most from these."""
    candidates = np.array(list(itertools.product(range(0, 256, 17), repeat=3)))
    candidates = candidates[candidates @ (0.21, 0.72, 0.07) < 170]
    taken = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    distances = (candidates[:, None] - taken) ** 2 @ (2, 4, 3)  # the eye's weights for red, green and blue
    return "#" + bytes(candidates[distances.min(axis=1).argmax()].tolist()).hex()


def literal(text: str) -> str:
    """Escape a user's text, so that Matplotlib does not read it as mathematics."""
    return text.replace("$", r"\$")
