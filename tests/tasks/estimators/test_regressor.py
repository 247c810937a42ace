import pickle

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import minidl as dl
from minidl.tasks.estimators import MLPRegressor


def table(samples, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (samples, 2))
    return x, np.sin(2 * x[:, 0]) * np.exp(x[:, 1]) + noise * rng.normal(size=samples)


def error(regressor):
    """The RMSE against the function without its noise."""
    x, y = table(500, 0, seed=1)
    return np.sqrt(np.mean((regressor.predict(x) - y) ** 2))


def fitted(x, y, sample_weight=None, **settings):
    return MLPRegressor(random_state=0, **settings).fit(x, y, sample_weight)


@parametrize_with_checks([MLPRegressor((6,), max_iter=15)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_clean_data_are_fitted_closely():
    assert error(fitted(*table(200, 0))) < 1e-3


def test_noise_is_not_fitted():
    x, y = table(80, 0.5)
    assert error(fitted(x, y)) < 0.3 < 0.5 < error(fitted(x, y, alpha=0, validation_fraction=0))


def test_held_out_rows_guard_a_fit_with_no_penalty():
    assert error(fitted(*table(150, 0.5), alpha=0)) < 0.35


def test_diabetes_is_predicted_as_well_as_by_a_linear_model():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    linear = LinearRegression().fit(x[:250], y[:250])
    assert fitted(x[:250], y[:250]).score(x[250:], y[250:]) > linear.score(x[250:], y[250:]) - 0.03


def test_units_change_nothing():
    x, y = table(60, 0.2)
    other = x * [1e-12, 30] + [0, 1.7e9]
    assert np.allclose(fitted(other, 1e20 * y).predict(other) / 1e20, fitted(x, y).predict(x), atol=1e-4)


def test_a_noisy_output_does_not_spoil_a_clean_one():
    (x, noisy), (_, clean) = table(60, 0.5), table(60, 0)
    both = fitted(x, np.column_stack([noisy, clean, np.full(60, 7.0)])).predict(x)
    assert np.array_equal(both.T, [fitted(x, noisy).predict(x), fitted(x, clean).predict(x), np.full(60, 7)])


@pytest.mark.parametrize("solver", ["lm", "stochastic-lm"])
def test_rows_of_little_weight_have_little_effect(solver):
    x, y = table(300, 0.05)
    wrong = np.arange(300) % 3 == 0
    assert error(fitted(x, y + 3 * wrong, np.where(wrong, 1e-4, 1), solver=solver, max_iter=30)) < 0.15


def test_neither_copies_nor_large_weights_count_as_evidence():
    x, y = table(60, 0.5)
    expected = fitted(x, y).predict(x)
    assert np.allclose(fitted(np.tile(x, (5, 1)), np.tile(y, 5)).predict(x), expected)
    assert np.allclose(fitted(x, y, np.full(60, 1e6)).predict(x), expected)


def test_equal_rows_count_where_the_inputs_are_categories():
    rng = np.random.default_rng(0)
    x, chances = np.eye(6)[rng.integers(6, size=3000)], np.linspace(0.1, 0.9, 6)
    assert np.allclose(fitted(x, rng.random(3000) < x @ chances).predict(np.eye(6)), chances, atol=0.06)


def test_a_large_problem_gets_mini_batches():
    regressor = fitted(*table(1600, 0.1), hidden_layer_sizes=(40, 40))
    assert regressor.solver_ == ["stochastic-lm"] and error(regressor) < 0.05
    assert fitted(*table(1600, 0.1), max_iter=1).solver_ == ["lm"]


def test_alpha_is_the_penalty_of_ridge_regression():
    x, y = table(30, 0.1)
    x, y = (x - x.mean(axis=0)) / x.std(axis=0), y - y.mean()
    ridge = x @ np.linalg.solve(x.T @ x + 20 * np.eye(2), x.T @ y)
    regressor = fitted(x, y, hidden_layer_sizes=(), alpha=20, validation_fraction=0)
    assert np.allclose(regressor.predict(x), ridge, atol=1e-6) and regressor.alpha_ == [pytest.approx(20)]


def test_the_model_works_alone_in_the_tables_units(tmp_path):
    x, y = table(40, 0.1)
    regressor = pickle.loads(pickle.dumps(fitted(x + 1000, 50 * y)))
    regressor.models_[0].save(tmp_path / "model.npz")
    assert np.allclose(dl.load(tmp_path / "model.npz", "numpy")(x + 1000)[:, 0], regressor.predict(x + 1000))


def test_grid_search_over_a_pipeline_on_a_data_frame():
    pd = pytest.importorskip("pandas", reason="pandas is not installed")
    x, y = table(60, 0.1)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "flag": x[:, 0] > 0})
    pipeline = make_pipeline(StandardScaler(), MLPRegressor(random_state=0))
    search = GridSearchCV(pipeline, {"mlpregressor__hidden_layer_sizes": [(), 8]}, cv=2).fit(frame, y)
    assert search.best_params_ == {"mlpregressor__hidden_layer_sizes": 8}


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_layer_sizes": (8, 0)},
        {"activation": "gelu"},
        {"solver": "adam"},
        {"alpha": -1},
        {"alpha": "auto"},
        {"tol": None},
        {"n_iter_no_change": None},
        {"hidden_layer_sizes": None},
        {"activation": ["tanh", "relu"]},
        {"sample_weight": 2.0},
        {"max_iter": 0},
        {"validation_fraction": 1},
        {"sample_weight": [-1] + [1] * 9},
    ],
)
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        fitted(*table(10, 0), **settings)


def test_masked_entries_are_refused():
    x, y = table(10, 0)
    with pytest.raises(ValueError, match="y has masked entries"):
        fitted(x, np.ma.masked_greater(y, 0))
