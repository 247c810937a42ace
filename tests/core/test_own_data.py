"""A user's data arrive in many containers and units."""

import joblib
import numpy as np
import pytest
import scipy.sparse

import minidl as dl
from minidl import optim

RNG = np.random.default_rng(0)
X, Y = RNG.integers(2, size=(40, 3)).astype(float), RNG.integers(2, size=40)


def trained(x, y, model=None):
    model = model or dl.Sequential([dl.Dense(3, 2)])
    dl.fit(model, dl.CrossEntropy(), optim.Adam(), x, y, batch_size=16)
    return model.params


def read_only(a):
    a = a.astype("float32")
    a.flags.writeable = False
    return a


@pytest.mark.parametrize(
    "wrap",
    [np.ma.masked_invalid, read_only, np.ndarray.tolist, lambda a: a.astype(object), np.asfortranarray],
)
def test_the_container_changes_nothing(wrap):
    np.testing.assert_array_equal(trained(wrap(X), wrap(Y)), trained(X, Y))


@pytest.mark.parametrize(
    "types", [(float, bool, int), ("Int64", "Float32", "boolean"), ("category", int, bool)]
)
def test_a_frame_of_mixed_columns_trains(types):
    pd = pytest.importorskip("pandas", reason="pandas is not installed")
    frame = pd.DataFrame(X).astype(dict(enumerate(types)))
    np.testing.assert_array_equal(trained(frame, pd.Series(Y, dtype="Int64")), trained(X, Y))


def test_a_missing_value_or_a_text_column_is_named():
    pd = pytest.importorskip("pandas", reason="pandas is not installed")
    frame = pd.DataFrame(X).astype("Int64")
    with pytest.raises(ValueError, match="x must hold real numbers"):
        trained(frame.astype({1: str}), Y)
    frame.iloc[3, 1] = pd.NA
    with pytest.raises(ValueError, match="<NA>"):
        trained(frame, Y)


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (np.ma.masked_equal(X, 0), Y, "x has masked entries"),
        (X, np.ma.masked_equal(Y, 0), "y has masked entries"),
        (scipy.sparse.csr_array(X), Y, r"x.toarray\(\)"),
        (X + 0j, Y, "not complex128"),
        ([[1, 2, 3], [1, 2]], [0, 1], "differ in length"),
        ([[1, 2, None]], [0], "None"),
    ],
)
def test_no_conversion_drops_what_an_array_means(x, y, cause):
    with pytest.raises(ValueError, match=cause):
        trained(x, y)


def test_a_model_trains_after_joblib_has_mapped_it_into_read_only_memory(tmp_path):
    model = dl.Sequential([dl.Dense(3, 2)])
    joblib.dump(model, tmp_path / "model")  # as joblib.Parallel sends large arrays
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_array_equal(trained(X, Y, mapped), trained(X, Y, model))


@pytest.mark.parametrize(("centre", "unit"), [(1.7e9, 30.0), (7.3, 2.0**-50), (0.0, 1e-60), (1e60, 1e59)])
def test_a_saved_model_works_in_any_units(centre, unit, tmp_path, backend):
    x = RNG.integers(-3, 4, size=(5, 2, 2, 3))
    layers = [dl.Flatten(), dl.Dense(12, 2), dl.Tanh()]
    ends = dl.ChannelsFirst((3, 2, 2)), dl.Rescale(1 / unit, centre=centre), dl.Rescale(30, 1.7e9)
    dl.Sequential([*ends[:2], *layers, ends[2]]).save(tmp_path / "model")
    model = dl.load(tmp_path / "model", backend)
    z = (model.backend.to_host(model(centre + unit * x)) - 1.7e9) / 30
    np.testing.assert_allclose(z, dl.Sequential(layers)(x.transpose(0, 3, 1, 2)), atol=1e-5)


@pytest.mark.parametrize("optimizer", [optim.LevenbergMarquardt, optim.LBFGS])
def test_a_float32_model_trains_in_raw_units(optimizer, backend):
    model = dl.Sequential([dl.Rescale(1, centre=1.7e9), dl.Dense(3, 1), dl.Rescale(1, 1e12)], backend=backend)
    dl.fit(model, dl.MSE(), optimizer(), 1.7e9 + X, 1e12 + X @ [1, 2, 3], steps=12, batch_size=None)
    np.testing.assert_allclose(model.backend.to_host(model.params), [1, 2, 3, 0], atol=0.01)


def test_a_saved_model_of_one_variable_takes_a_vector():
    model = dl.Sequential([dl.Rescale(2), dl.Dense(1, 2)])
    np.testing.assert_array_equal(model(X[:, 0]), model(X[:, :1]))


def test_rescale_can_act_on_the_features_of_a_sequence():
    x = RNG.normal(size=(2, 3, 3))
    np.testing.assert_allclose(dl.Sequential([dl.Rescale([1, 2, 3], axis=-1)])(x), x * [1, 2, 3], rtol=1e-6)
