import numpy as np
import pytest

import minidl as dl


class Gain(dl.Layer):
    """A user's layer, with only what a user must write."""

    def init(self, rng):
        return {"gain": np.ones(3)}

    def forward(self, xp, w, x):
        return w["gain"] * x, x

    def backward(self, xp, w, x, dy):
        return w["gain"] * dy, {"gain": (x * dy).sum(axis=0)}


class LostGain(Gain):
    def backward(self, xp, w, x, dy):
        return dy, super().backward(xp, w, x, dy)[1]


class AveragedGradient(Gain):
    def backward(self, xp, w, x, dy):
        return w["gain"] * dy, {"gain": (x * dy).mean(axis=0)}


class WrongShape(Gain):
    def backward(self, xp, w, x, dy):
        return w["gain"] * dy, {"gain": x * dy}


class StepsItself(Gain):
    def backward(self, xp, w, x, dy):
        w["gain"] -= 0.1
        return super().backward(xp, w, x, dy)


class WrongJvp(Gain):
    def jvp(self, xp, w, x, cache, dw, dx):
        return w["gain"] * dx


class WrongPerSample(Gain):
    def per_sample_grads(self, xp, w, x, cache, dy):
        return {"gain": (x * dy)[::-1]}


class WrongWeightGrads(Gain):
    def weight_grads(self, xp, w, x, dy):
        return {"gain": 2 * (x * dy).sum(axis=0)}

    def per_sample_grads(self, xp, w, x, cache, dy):
        return {"gain": x * dy}


class WrongInputGrad(Gain):
    def input_grad(self, xp, w, x, dy):
        return dy


class HiddenByInputGrad(LostGain):
    def input_grad(self, xp, w, x, dy):
        return w["gain"] * dy


class UnlistedWeight(Gain):
    def backward(self, xp, w, x, dy):
        return w["gain"] * dy, {"gain": (x * dy).sum(axis=0), "bias": dy.sum(axis=0)}


class WeightNamedX(dl.Layer):
    def init(self, rng):
        return {"x": np.ones((4, 3))}

    def forward(self, xp, w, x):
        return x + w["x"], None

    def backward(self, xp, w, cache, dy):
        return 2 * dy, {"x": dy}


class Curved(Gain):
    def jvp(self, xp, w, x, cache, dw, dx):
        return w["gain"] * dx + dw["gain"] * x

    def hvp(self, xp, w, x, cache, dy, vw, vx):
        return vw["gain"] * dy, {"gain": (vx * dy).sum(axis=0)}


class WrongHvp(Curved):
    def hvp(self, xp, w, x, cache, dy, vw, vx):
        return vw["gain"] * dy, {"gain": 1.001 * (vx * dy).sum(axis=0)}


class OnlyFirst(Gain):
    def backward(self, xp, w, x, dy):
        return None, super().backward(xp, w, x, dy)[1]


class Centre(dl.Layer):
    def forward(self, xp, w, x):
        return x - x.mean(axis=0), None

    def backward(self, xp, w, cache, dy):
        return dy - dy.mean(axis=0), {}


class LostTwo(dl.MSE):
    def gradients(self, xp, z, y):
        return super().gradients(xp, z, y) / 2


class WrongResidual(dl.MSE):
    def residuals(self, xp, z, y):
        S, r = super().residuals(xp, z, y)
        return S, -r


class WrongCurvature(dl.MSE):
    def residuals(self, xp, z, y):
        S, r = super().residuals(xp, z, y)
        return 2 * S, r / 2


class BrokenResiduals(dl.MSE):
    def residuals(self, xp, z, y):
        return z @ z, z


class WrongOneResidual(dl.MSE):
    def one_residual(self, xp, z, y):
        return z[:, None], z[:, :1]


class WrongLossHvp(dl.MSE):
    def hvp(self, xp, z, y, v):
        return v


class Averaged(dl.MSE):
    def losses(self, xp, z, y):
        return super().losses(xp, z, y).mean()


Z = np.random.default_rng(0).normal(size=(5, 3))
LABELS = [0, 1, 2, 1, 0]


def test_a_right_layer_passes(backend):
    report = dl.check_layer(Gain(), (4, 3), backend=backend)
    assert report.ok
    assert report.errors.keys() == {"x", "gain", "samples", "per-sample"}
    assert "jvp" in report.skipped
    assert "samples" in dl.check_layer(Gain(), (1, 3), backend=backend).skipped


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (LostGain, "the gradient in x is wrong"),
        (AveragedGradient, "the gradient in gain is wrong"),
        (WrongShape, "shape (4, 3)"),
        (StepsItself, "mutated its input gain"),
        (WrongJvp, "jvp disagrees"),
        (WrongPerSample, "per_sample_grads disagrees"),
        (WrongWeightGrads, "gain is wrong"),
        (WrongInputGrad, "x is wrong"),
        (HiddenByInputGrad, "backward disagrees"),
        (UnlistedWeight, "'bias', but init"),
        (WeightNamedX, "the input x is wrong"),
        (WrongHvp, "hvp is not the derivative of the gradient in gain "),
        (Centre, "mixes samples"),
    ],
)
def test_a_faulty_layer_is_named(layer, words, backend):
    (fault,) = dl.check_layer(layer(), (4, 3), backend=backend).faults
    assert words in fault


def test_a_layer_that_cannot_take_the_shape_is_misuse():
    with pytest.raises(ValueError, match="takes 4 features"):
        dl.check_layer(dl.Dense(4, 2), (3, 5))


@pytest.mark.parametrize("loss", [dl.MSE(), dl.CrossEntropy(), dl.Hinge(), dl.Hinge(p=1)], ids=repr)
@pytest.mark.parametrize("scale", [0, 1, 50])
def test_our_losses_pass(loss, scale, backend):
    dl.check_loss(loss, scale * Z, LABELS, backend=backend).assert_ok()


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (LostTwo, "0.5 times"),
        (WrongResidual, "Sᵀr"),
        (WrongCurvature, "SᵀS"),
        (Averaged, "shape ()"),
        (WrongLossHvp, "hvp is not"),
        (BrokenResiduals, "no usable S"),
        (WrongOneResidual, "one_residual"),
    ],
)
def test_a_faulty_loss_is_named(loss, words, backend):
    (fault,) = dl.check_loss(loss(), Z, LABELS, backend=backend).faults
    assert words in fault


def test_a_float32_model_is_checked_in_float64_and_left_alone(backend):
    model = dl.Sequential(
        [dl.Dense(3, 3), Gain(), dl.ReLU(), dl.Dense(3, 3)], dtype="float32", backend=backend
    )
    before = model.state_dict()
    report = dl.check_model(model, dl.CrossEntropy(), Z.astype("float32"), LABELS, l2=0.1)
    assert report.ok
    assert report.max_error < 1e-7
    np.testing.assert_equal(model.state_dict(), before)


def test_second_derivatives_are_checked_where_they_are_hand_written(backend):
    def check(layer, loss):
        model = dl.Sequential([dl.Dense(3, 3), dl.Tanh(), layer, dl.ReLU(), dl.Dense(3, 3)], backend=backend)
        return dl.check_model(model, loss, Z, LABELS, l2=0.1)

    assert dl.check_layer(Curved(), (4, 3), backend=backend).errors["hvp"] < 1e-7
    assert check(Curved(), dl.CrossEntropy()).errors["hvp"] < 1e-7
    assert "gradient in 2.gain " in check(WrongHvp(), dl.CrossEntropy()).faults[0]
    assert not check(Curved(), WrongLossHvp())
    assert "hvp" in check(Gain(), dl.CrossEntropy()).skipped


def test_a_first_layer_needs_no_gradient_in_its_input(backend):
    report = dl.check_layer(OnlyFirst(), (4, 3), backend=backend)
    assert (report.ok, report.checked[0], next(iter(report.skipped))) == (True, "gain", "the input")


class RepeatsLost(dl.Embedding):
    def backward(self, xp, w, ids, dy):
        dW = xp.zeros_like(w["weight"])
        dW[ids] += dy
        return None, {"weight": dW}


def test_token_ids_are_held_fixed_and_nested_layers_are_checked():
    assert dl.check_layer(dl.Embedding(3, 2), (4, 5)).checked[0] == "weight"
    assert "`+=`" in str(dl.check_layer(RepeatsLost(3, 2), (4, 5)))
    with pytest.raises(ValueError, match="token ids"):
        dl.check_layer(dl.Embedding(3, 2), np.array([[0, 3]]))
    assert "hvp" in dl.check_layer(dl.Residual([dl.Tanh(), Curved()]), (4, 3)).checked
    assert not dl.check_layer(dl.Residual([dl.Tanh(), WrongHvp()]), (4, 3))
    assert "1.gain is wrong" in str(dl.check_layer(dl.Residual([dl.Tanh(), AveragedGradient()]), (4, 3)))
    model = dl.Sequential([dl.Embedding(3, 2), dl.Dense(2, 3)], backend="numpy")
    assert "hvp" in dl.check_model(model, dl.CrossEntropy(), [LABELS], [LABELS]).checked


def test_a_loss_takes_one_output_per_token():
    z, y = np.stack([Z, -Z]), [LABELS, LABELS]
    assert dl.check_loss(dl.CrossEntropy(), z, y)
    assert not dl.check_loss(LostTwo(), z, z + 1)


def test_a_last_layer_of_zeros_hides_no_bug_before_it():
    model = dl.Sequential([dl.Dense(3, 3), LostGain(), dl.Dense(3, 3)], backend="numpy")
    model.params[-12:] = 0
    assert "0.weight is wrong" in str(dl.check_model(model, dl.CrossEntropy(), Z, LABELS))


def test_a_model_names_the_weights_that_a_faulty_layer_spoils(backend):
    model = dl.Sequential([dl.Dense(3, 3), AveragedGradient(), dl.Dense(3, 3)], backend=backend)
    (fault,) = dl.check_model(model, dl.CrossEntropy(), Z, LABELS).faults
    assert "1.gain" in fault
    assert "0.2 times" in fault


@pytest.mark.parametrize("layer", [dl.ReLU(), dl.MaxPool2d(2), dl.MaxPool2d(3, stride=1)], ids=repr)
def test_zeros_and_ties_are_kinks(layer, backend):
    report = dl.check_layer(layer, np.zeros((2, 1, 4, 4)), backend=backend)
    assert report.ok
    assert "kink" in report.notes[0]


def test_a_tie_goes_to_the_first_place_on_every_backend(backend):
    model = dl.Sequential([dl.Conv2d(2, 1, 1), dl.MaxPool2d(2), dl.Flatten()], backend=backend)
    model.params = [1, 0, 0]
    # The first channel makes the tie, and the second one labels each place.
    x = np.array([[[[0, 7], [7, 7]], [[1, 10], [100, 1000]]]])
    assert model.backend.to_host(model.vjp(x, [[1]])).tolist() == [7, 10, 1]
