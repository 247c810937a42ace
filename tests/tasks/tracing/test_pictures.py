"""Each picture shows the numbers of its runs, and can be read."""

import matplotlib
import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.contour import ContourSet

from minidl import optim
from minidl.tasks.tracing.api import trace
from tests.tasks.tracing.layout import faults


@pytest.fixture(scope="module")
def rosenbrock():
    return trace("rosenbrock", optimizers=["cg", "lm", "dogleg"])


def test_the_paths_are_the_iterates(rosenbrock):
    for axes, result in zip(rosenbrock.figures["paths"].axes, rosenbrock.results.values(), strict=True):
        assert np.array_equal(axes.lines[-1].get_xydata(), [iterate.x for iterate in result.history])
        assert result.success and result.x == pytest.approx([1, 1])


def test_each_contour_label_is_the_value_of_f_where_it_stands(rosenbrock):
    (lines,) = [c for c in rosenbrock.figures["paths"].axes[0].collections if getattr(c, "labelTexts", None)]
    assert isinstance(lines, ContourSet) and len(lines.labelTexts) >= 4
    values = rosenbrock.landscape.values(text.get_position() for text in lines.labelTexts)
    assert values == pytest.approx([float(text.get_text()) for text in lines.labelTexts], rel=0.02, abs=0.03)


def test_each_rejected_try_of_lm_is_drawn_from_its_iterate_to_a_higher_point(rosenbrock):
    (drawn,) = [c for c in rosenbrock.figures["paths"].axes[1].collections if isinstance(c, LineCollection)]
    starts, ends = np.array(drawn.get_segments()).transpose(1, 0, 2)
    assert len(starts) == sum(iterate.step.trials - 1 for iterate in rosenbrock.results["lm"].history[1:]) > 5
    assert np.all(rosenbrock.landscape.values(ends) > rosenbrock.landscape.values(starts))


def test_each_step_of_a_trust_region_method_starts_at_the_centre_of_its_circle_and_stays_inside(rosenbrock):
    circles = rosenbrock.figures["paths"].axes[2].patches
    points = np.array([iterate.x for iterate in rosenbrock.results["dogleg"].history])
    radii = np.array([circle.radius for circle in circles])
    assert np.array_equal([circle.center for circle in circles], points[:-1])
    fractions = np.linalg.norm(np.diff(points, axis=0), axis=1) / radii
    assert fractions.max() == pytest.approx(1)
    assert np.array_equal(rosenbrock.figures["trust-region"].axes[0].lines[0].get_ydata()[1:], radii)


def test_only_the_accepted_trial_lies_in_the_wolfe_region(rosenbrock):
    top = rosenbrock.figures["line-search"].axes[0]
    regions = [path.vertices[:, 0] for path in top.collections[0].get_paths()]
    alphas = [text.get_position()[0] for text in top.texts]
    inside = [any(region.min() <= alpha <= region.max() for region in regions) for alpha in alphas]
    assert len(inside) > 1
    assert inside == [False] * (len(inside) - 1) + [True]
    height = top.texts[-1].get_position()[1]
    assert np.interp(alphas[-1], *top.lines[1].get_data()) == pytest.approx(height, 1e-4)


def test_a_linear_rate_is_a_straight_line_to_its_end_and_the_spectrum_is_the_hessians():
    settings = matplotlib.rcParams.copy()
    shown = trace(lambda x: 7 + (x - 1) ** 2, 3, [optim.SGD(0.1)], steps=20)
    axes = shown.figures["convergence"].axes[0]
    on_screen = axes.transData.transform(axes.lines[0].get_xydata())
    assert len(on_screen) == 21 and np.abs(np.diff(on_screen, 2, axis=0)).max() < 1e-3
    assert shown.figures["spectra"].axes[0].lines[0].get_ydata() == pytest.approx(2, rel=1e-3)
    assert shown.figures["paths"]._repr_png_().startswith(b"\x89PNG")
    assert not any(map(faults, shown.figures.values()))
    assert dict.__eq__(matplotlib.rcParams, settings)


def test_the_pictures_have_no_clipped_or_overprinted_text(rosenbrock):
    assert not any(map(faults, rosenbrock.figures.values()))


def test_many_optimizers_with_long_names_on_a_function_with_no_minimum():
    optimizers = {f"my own gradient descent, number {k}": optim.SGD(k / 4) for k in range(1, 7)}
    shown = trace(lambda x: x[0] ** 2 - x[1] ** 2, [1, 0.1], optimizers | {"bfgs": "bfgs"}, steps=12)
    assert not any(map(faults, shown.figures.values()))
    assert max(shown.figures["paths"].axes[0].get_ylim()) < 10
    assert len({line.get_color() for line in shown.figures["convergence"].axes[0].lines}) == 7


@pytest.mark.parametrize("units, offset", [([1e9, 1e-6], 0), ([1e-12, 1], 0), ([1, 1], [1e10, 0])])
def test_the_frame_fits_the_path_whatever_the_units(units, offset):
    shown = trace(
        lambda x: (x - offset) / units - [2, 3],
        np.add(units, offset),
        jac=lambda x: np.diag(np.divide(1, units)),
        optimizers=["gauss-newton"],
    )
    axes = shown.figures["paths"].axes[0]
    sides = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1) / units
    assert np.all((sides > [1, 2]) & (sides < 4))


def test_the_spectrum_says_when_it_leaves_eigenvalues_out(rosenbrock):
    shown = trace(lambda x: x * [1, 1e-8], [1, 1], optimizers=["gauss-newton"])
    assert all("left out" in axes.get_title() for axes in shown.figures["spectra"].axes)
    assert not faults(shown.figures["spectra"])
    assert not any("left out" in axes.get_title() for axes in rosenbrock.figures["spectra"].axes)


def test_the_close_up_ends_where_the_short_runs_do():
    shown = trace(lambda x: x @ (x * [1, 10, 100]), [1, 1, 1], optimizers=["newton", "steepest"], steps=40)
    end = shown.figures["convergence"].axes[3].get_xlim()[1]
    assert end == pytest.approx(1.1 * shown.results["newton"].history[-1].nfev)
