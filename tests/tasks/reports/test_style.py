import itertools
import math

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from minidl import optim
from minidl.tasks.reports import style

NAMES = [*optim.NAMES, "mine.py:Mine", "yours", ""]


@pytest.mark.parametrize("count", [2, 6, 11, 12, len(NAMES)])
def test_any_optimizers_get_colours_that_are_far_apart(count):
    rng = np.random.default_rng(count)
    for _ in range(5):
        names = rng.permutation(NAMES)[:count].tolist()
        lines = style.lines(names * 2)
        assert list(lines) == names
        colours = [to_rgb(line["color"]) for line in lines.values()]
        assert min(math.dist(*pair) for pair in itertools.combinations(colours, 2)) > 0.2


def test_the_default_optimizers_keep_their_lines_among_any_others():
    crowd = style.lines(reversed(NAMES))
    for name in ("sgd", "adam", "cg", "lbfgs", "lm", "stochastic-lm"):
        assert crowd[name] == style.lines([name])[name]
