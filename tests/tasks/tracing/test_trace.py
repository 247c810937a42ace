import numpy as np
import pytest
from PIL import Image

import minidl as dl
from minidl.tasks.tracing import PICTURES, problems, trace
from minidl.tasks.tracing.runs import race

MINE = """
import numpy as np
from minidl import optim

def bowl(x):
    return x[0] ** 2 - np.log(x[0]) + 3 * x[1] ** 2 - 5

class Plain:
    def step(self, objective, w):
        f, g = objective.value_and_grad(w)
        w -= 0.1 * g
        return optim.Step(f)
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path / "mine.py"


@pytest.fixture(scope="module")
def rosenbrock():
    landscape = problems.rosenbrock()
    return landscape, race(landscape, ["cg", "lm"], 100, None)


@pytest.mark.parametrize("name", problems.LANDSCAPES)
def test_each_problem_has_the_jacobian_and_the_minima_that_it_claims(name):
    landscape = problems.find(name, None)
    dl.check_jacobian(landscape.fun, landscape.jac, np.add(landscape.start, 0.3)).assert_ok()
    for minimum in landscape.minima:
        assert landscape.problem().value(np.array(minimum, dtype=float)) < 1e-9


def test_all_pictures_and_the_film_are_written(tmp_path, capsys):
    written = trace("quadratic", ["lbfgs", "lm"], out=tmp_path / "new", steps=3, gif=True)
    assert [path.name for path in written] == [
        *(f"quadratic-{name}.png" for name in PICTURES),
        "quadratic.gif",
    ]
    with Image.open(written[-1]) as film:
        assert film.n_frames == 4
    assert "converged" in capsys.readouterr().out


def test_a_picture_with_nothing_to_show_is_left_out(tmp_path):
    written = trace("network", ["adam"], out=tmp_path, steps=3, lr=0.01)
    assert [path.name for path in written] == ["network-convergence.png", "network-spectra.png"]


def test_a_users_function_and_optimizer_and_a_run_that_blows_up(mine, tmp_path, capsys):
    written = trace(f"{mine}:bowl", ["gd", "lbfgs"], out=tmp_path, start=[2, 1], steps=20, lr=5)
    assert len(written) == 4
    assert "not_finite" in capsys.readouterr().out
    (run,) = race(problems.find(f"{mine}:bowl", [2, 1]), [f"{mine}:Plain"], 100, None)
    assert run.points[-1] == pytest.approx([0.5**0.5, 0], abs=1e-5)


def test_the_chosen_rate_is_the_fastest_stable_one():
    (run,) = race(problems.quadratic(), ["gd"], 50, None)
    assert run.lr == 0.1  # the next on the grid is past 2/18


def test_the_paths_are_the_iterates(rosenbrock):
    for axes, run in zip(PICTURES["paths"](*rosenbrock).axes, rosenbrock[1], strict=True):
        drawn = axes.lines[-1].get_xydata()
        assert len(drawn) == run.result.nit + 1
        assert drawn[[0, -1]].ravel() == pytest.approx([-1.2, 1, 1, 1], abs=1e-6)


def test_only_the_accepted_trial_lies_in_the_wolfe_region(rosenbrock):
    top = PICTURES["line-search"](*rosenbrock).axes[0]
    regions = [path.vertices[:, 0] for path in top.collections[0].get_paths()]
    alphas = [text.get_position()[0] for text in top.texts]
    inside = [any(region.min() <= alpha <= region.max() for region in regions) for alpha in alphas]
    assert len(inside) > 1
    assert inside == [False] * (len(inside) - 1) + [True]
    assert np.interp(alphas[-1], *top.lines[0].get_data()) == pytest.approx(
        top.texts[-1].get_position()[1], 1e-4
    )


def test_the_spectra_of_the_quadratic_are_its_eigenvalues():
    landscape = problems.quadratic()
    for axes in PICTURES["spectra"](landscape, race(landscape, ["lm"], 5, None)).axes:
        assert set(axes.lines[0].get_ydata().round(6)) == {1, 18}


@pytest.mark.parametrize(
    ("problem", "settings", "words"),
    [
        ("valley", {}, "unknown problem"),
        ("beale", {"start": [1, 2, 3]}, "2 variables"),
        ("beale", {"start": [1, np.nan]}, "finite"),
        ("beale", {"optimizers": ["adm"]}, "adm"),
        ("{mine}:bowl", {}, "--start"),
        ("{mine}:bowl", {"start": [-1, 0]}, "not finite at the start"),
        ("{mine}:bowl", {"start": [1] * 201}, "at most 200"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(problem, settings, words, mine, tmp_path):
    with pytest.raises(ValueError, match=words):
        trace(problem.format(mine=mine), out=tmp_path / "new", **settings)
    assert not (tmp_path / "new").exists()
