"""Users' own arrays, and the data sets that need no files."""

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.tasks import data, networks
from tests.fuzz import mutations, survivors

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(60, 3, 6, 8), dtype=np.uint8)
VECTORS = RNG.normal(size=(60, 4))
LABELS = np.arange(60) % 12


def assert_same(a, b):
    for part in ("x_train", "y_train", "x_test", "y_test"):
        np.testing.assert_allclose(getattr(a, part), getattr(b, part), atol=1e-5, strict=True)


@pytest.fixture
def saved(tmp_path):
    def load(**arrays):
        np.savez(tmp_path / "mine.npz", **arrays)
        return data.load(tmp_path / "mine.npz")

    return load


@pytest.mark.parametrize(
    ("clean", "other"),
    [
        (IMAGES, IMAGES / 255),
        (IMAGES, IMAGES.astype(np.float16)),
        (IMAGES, IMAGES.astype(">i4")),
        (IMAGES, np.asfortranarray(IMAGES)),
        (IMAGES, IMAGES.transpose(0, 2, 3, 1).copy()),
        (IMAGES[:, :1], IMAGES[:, 0]),
        (IMAGES[:, :1], IMAGES[:, 0, :, :, None]),
        (IMAGES // 128, IMAGES > 127),
        (VECTORS, VECTORS * [1e-200, 1, 1e3, 1e200] + [0, 1e9, 0, 0]),
        (VECTORS[:, :1], VECTORS[:, 0]),
    ],
)
def test_inputs_in_any_layout(saved, clean, other):
    assert_same(saved(x_train=other, y_train=LABELS), data.from_arrays(clean, LABELS))


@pytest.mark.parametrize(
    ("labels", "first_class"),
    [
        (LABELS[:, None], "0"),
        (LABELS[None], "0"),
        (LABELS.astype(np.float32), "0"),
        (LABELS.astype(np.uint8) + 1, "1"),
        (LABELS.astype(str), "0"),
        (np.eye(12)[LABELS], "0"),
        (np.eye(12, dtype=bool)[LABELS], "0"),
        (np.array(list("abcdefghijkl"))[LABELS], "a"),
        (np.array([f"<b>{letter}é".encode() for letter in "abcdefghijkl"])[LABELS], "<b>aé"),
    ],
)
def test_labels_in_any_spelling(saved, labels, first_class):
    dataset = saved(x_train=VECTORS, y_train=labels)
    assert_same(dataset, data.from_arrays(VECTORS, LABELS))
    assert (dataset.outputs, dataset.classes[0]) == (12, first_class)


@pytest.mark.parametrize(
    ("y", "kind", "classes"),
    [
        (LABELS > 5, None, ("False", "True")),
        (np.where(LABELS > 5, 1.0, -1.0), None, ("-1", "1")),
        (np.array([0, 1, 3])[LABELS % 3], None, ("0", "1", "2", "3")),
        (np.array(["b", "a"], object)[LABELS % 2], None, ("a", "b")),
        (LABELS % 3 * 10, "classification", ("0", "10", "20")),
        (LABELS, "regression", None),
        (np.arange(60) * 37 + 1000, None, None),
        (VECTORS, None, None),
    ],
)
def test_labels_are_told_from_quantities(y, kind, classes):
    assert data.from_arrays(VECTORS, y, kind=kind).classes == classes


@pytest.mark.parametrize(
    "y",
    [
        RNG.integers(65, 91, 900),
        RNG.integers(0, 91, 900),
        RNG.integers(0, 91, 900).astype(str),
        RNG.integers(18, 80, 900).astype(float),
        RNG.poisson(2, 900),
        RNG.choice(RNG.integers(10_000, 99_999, 40), 900),
        np.array(["1.5", "2.5", "3.5"])[np.arange(900) % 3],
        np.array([f"{value:.3f}".replace(".", ",") for value in RNG.random(900)]),
        np.array(["NA", *RNG.random(899).astype(str)]),
    ],
)
def test_targets_with_two_plausible_readings_are_asked_about(y):
    with pytest.raises(ValueError, match="could be labels or quantities; add kind="):
        data.from_arrays(RNG.normal(size=(900, 2)), y)


def test_real_numbers_saved_as_text_are_quantities():
    assert_same(
        data.from_arrays(VECTORS, VECTORS[:, 0].astype(str)), data.from_arrays(VECTORS, VECTORS[:, 0])
    )


@pytest.mark.parametrize(
    "extra",
    [
        {"test_x": VECTORS, "test_y": LABELS},
        {"x_val": VECTORS},
        {"sample_weight": np.ones(60)},
        {"task": "regression"},
        {"X_train": VECTORS + 1},
    ],
)
def test_an_entry_that_would_be_ignored_is_refused_by_name(saved, extra):
    with pytest.raises(ValueError, match=next(iter(extra))):
        saved(x_train=VECTORS, y_train=LABELS, **extra)


def test_notes_in_a_file_do_no_harm(saved):
    assert saved(x_train=VECTORS, y_train=LABELS, feature_names=list("abcd"), seed=3).outputs == 12


def test_masked_entries_are_refused():
    with pytest.raises(ValueError, match="x_train has masked entries"):
        data.from_arrays(np.ma.masked_less(VECTORS, -1), LABELS)


@pytest.mark.parametrize(
    "x",
    [
        np.column_stack([VECTORS, 7.3 * (1 + VECTORS[:, 0] ** 2) / (1 + VECTORS[:, 0] ** 2)]),
        np.column_stack([VECTORS, 7.3 + 1e-12 * VECTORS[::-1, 0]]),
        1.7e9 + 30 * VECTORS,
        (1e6 + VECTORS).astype(np.float32),
        VECTORS * [1e-60, 1e60, 1, 1],
        10**17 + RNG.integers(10**5, size=(60, 2)),
        np.uint64(2**63) + RNG.integers(10**9, size=(60, 2), dtype=np.uint64),
        1.7e9 + VECTORS[:, 0],
        IMAGES.transpose(0, 2, 3, 1),
        1.7e9 + IMAGES.transpose(0, 2, 3, 1),
        IMAGES[:, 0],
        IMAGES[:, 0, :, :, None] > 100,
    ],
)
def test_a_saved_model_gives_the_very_predictions_that_were_scored(tmp_path, x):
    y = 1.7e9 + 30 * VECTORS[:, 1]
    dataset = data.from_arrays(x, y, x, y)
    model = dl.Sequential(networks.default_layers(dataset.input_shape, 1), backend="numpy")
    dataset.in_user_units(model).save(tmp_path / "model.npz")
    expected = y.mean() + y.std() * model(dataset.x_test).astype(float)
    np.testing.assert_allclose(dl.load(tmp_path / "model.npz", "numpy")(x), expected, rtol=0, atol=1e-4)


def test_a_column_that_is_constant_up_to_rounding_is_ignored():
    column = np.nextafter(7.3, 7.3 + LABELS % 3 - 1)
    dataset = data.from_arrays(np.column_stack([VECTORS, column, 1e15 + LABELS % 2]), LABELS)
    assert not dataset.x_train[:, 4].any() and dataset.x_train[:, 5].std() == pytest.approx(1)
    assert "1 ignored as constant" in dataset.describe()


def test_a_file_can_settle_what_is_ambiguous(saved):
    x = IMAGES[:, :, :3, :3]
    dataset = saved(X_train=np.moveaxis(x, 1, 3), y_train=LABELS, channels="last", kind="regression")
    assert_same(dataset, data.from_arrays(x, LABELS, channels="first", kind="regression"))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"y_train": LABELS[:50]}, "60 samples, but y_train has 50"),
        ({"y_train": LABELS % 3 * 10}, "labels or quantities"),
        ({"y_train": VECTORS > 0}, "not one-hot"),
        ({"y_train": np.zeros(60)}, "from 2 to 10,000 classes, not 1"),
        ({"y_train": np.where(LABELS == 7, np.nan, LABELS)}, "sample 7 of y_train holds nan"),
        ({"y_train": IMAGES}, "y_train must be"),
        ({"x_train": VECTORS * 1e305}, "not a number of usable size"),
        ({"x_train": np.full(60, np.inf, np.float16)}, "holds inf"),
        ({"x_train": VECTORS + 1j}, "complex"),
        ({"x_train": VECTORS.astype(str)}, "holds text"),
        ({"x_train": VECTORS[:0]}, "no samples"),
        ({"x_train": IMAGES[:, :, :3, :3]}, "first or last"),
        ({"x_train": IMAGES[:, None]}, "vectors or images"),
        ({"x_test": VECTORS}, "both x_test and y_test"),
        ({"x_test": VECTORS[:, :3], "y_test": LABELS}, r"shape \(4,\), x_test \(3,\)"),
        ({"x_test": VECTORS, "y_test": LABELS + 1}, "label '12', which y_train lacks"),
        ({"x_test": VECTORS, "y_test": LABELS.astype(str)}, "text, and the other numbers"),
        ({"x_train": IMAGES, "x_test": IMAGES / 255, "y_test": LABELS}, "up to 1, and the other up to 255"),
        ({"x_train": 2**62 + LABELS}, "float64 cannot tell apart"),
        ({"kind": "ranking"}, "kind must be"),
    ],
)
def test_bad_arrays_are_refused_by_name(saved, arrays, cause):
    with pytest.raises(ValueError, match=f"mine.npz: .*{cause}"):
        saved(**{"x_train": VECTORS, "y_train": LABELS} | arrays)


def test_missing_entries_and_unknown_names(saved):
    with pytest.raises(ValueError, match=r"must hold x_train and y_train, but holds \['x'\]"):
        saved(x=VECTORS)
    with pytest.raises(ValueError, match="choose from digits, mnist"):
        data.load("minst")


def test_fuzzed_npz(tmp_path, saved):
    clean = saved(x_train=VECTORS, y_train=LABELS)
    path = tmp_path / "mine.npz"
    for dataset in survivors(data.load, path, mutations(path.read_bytes(), 300)):
        assert_same(dataset, clean)


def test_scaling_comes_from_the_training_part_and_hides_constants():
    x = np.column_stack([VECTORS, np.full(60, 0.1)])
    dataset = data.from_arrays(x, LABELS, x + 1, LABELS)
    expected = (VECTORS + 1 - VECTORS.mean(axis=0)) / VECTORS.std(axis=0)
    np.testing.assert_allclose(dataset.x_test, np.column_stack([expected, np.zeros(60)]), atol=1e-6)


def test_holdout_splits_the_training_part_at_random():
    dataset = data.from_arrays(np.arange(60.0), np.sort(LABELS) // 4, VECTORS[:, 0], LABELS // 4)
    held = dataset.holdout(0.25)
    assert len(held.x_test) == 15 and set(held.y_test) == {0, 1, 2}
    np.testing.assert_array_equal(np.sort(np.vstack([held.x_train, held.x_test]), 0), dataset.x_train)
    assert_same(held, dataset.holdout(0.25))


def test_regression_in_awkward_units_learns_and_predicts_in_them(tmp_path, saved):
    x = RNG.uniform(150, 450, (500, 2))
    y = 3000 + 1500 * np.sin(x[:, 0] / 60) + 4 * x[:, 1]
    raw = saved(x_train=x, y_train=y)
    assert_same(raw, data.from_arrays((x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std()))

    model = dl.Sequential(networks.default_layers(raw.input_shape, raw.outputs), backend="numpy")
    dl.fit(model, dl.MSE(), optim.Adam(lr=0.01), raw.x_train, raw.y_train, epochs=40)
    raw.in_user_units(model).save(tmp_path / "model.npz")
    errors = dl.load(tmp_path / "model.npz", backend="numpy")(x)[:, 0] - y
    assert np.sqrt(np.mean(errors**2)) < 0.1 * y.std()


def test_a_saved_classifier_takes_raw_pixels_and_knows_its_classes(tmp_path):
    names = np.array(["cat", "dog"])[LABELS % 2]
    dataset = data.from_arrays(IMAGES, names, IMAGES, names)
    model = dl.Sequential(networks.default_layers(dataset.input_shape, 2), seed=3, backend="numpy")
    dataset.in_user_units(model).save(tmp_path / "model.npz")
    loaded = dl.load(tmp_path / "model.npz", backend="numpy")
    np.testing.assert_allclose(loaded(IMAGES), model(dataset.x_train), atol=1e-5)
    assert tuple(loaded.classes) == ("cat", "dog")


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    bundled = load_digits()
    assert_same(data.load("digits"), data.from_arrays(bundled.images, bundled.target))


def test_sinc():
    sinc = data.load("sinc")
    x = sinc.x_train.astype(np.float64)
    assert x.shape == (20_000, 1) and (x.min(), x.max()) == (-1, 1) and sinc.classes is None
    np.testing.assert_allclose(sinc.y_train, np.sin(10 * np.pi * x) / (10 * np.pi * x), atol=1e-6)
