"""A scikit-learn regressor that is trained by Levenberg-Marquardt."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from minidl.interfaces import Array, Stepper
from minidl.layers import Layer, ReLU, Rescale, Sigmoid, SiLU, Tanh
from minidl.model import Sequential
from minidl.objective import Objective
from minidl.optim import LevenbergMarquardt, StochasticLM
from minidl.status import History
from minidl.tasks.data.units import Units
from minidl.tasks.estimators.evidence import BayesianLM
from minidl.tasks.estimators.weights import WeightedMSE, distinct_rows, independent_samples
from minidl.tasks.networks import perceptron
from minidl.training import descend
from minidl.validation import as_array, choose, require_whole, within

ACTIVATIONS = {"silu": SiLU, "tanh": Tanh, "logistic": Sigmoid, "relu": ReLU}
FLOATS = ["float64", "float32"]  # float32 is kept, so that `Units` knows how its values were rounded

FIRST_ALPHA = 0.005
"""Where the evidence rule starts. A large penalty would pull all weights to 0, which is a local minimum."""
MAX_SIZE, MAX_WORK = 1500, 3e10
"""The largest matrix, and the most multiplications in a step, for which the full batch is the default."""
BATCH_SIZE = 128


class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A dense network that is fitted to a table in any units. docs/regression.md has examples.

    hidden_layer_sizes: the width of each hidden layer.
    activation: "silu", "tanh", "logistic" or "relu".
    solver: "lm" on the full batch, "stochastic-lm" on mini-batches, or "auto" to choose by size.
    alpha: the weight penalty, on standardized data. By default, "lm" finds it by the evidence rule.
    max_iter: the most passes over the data. The default is 100 for "lm", and 20 for "stochastic-lm".
    tol, n_iter_no_change: training stops once so many passes have changed the loss by less than the
        fraction `tol`, or have not lowered the validation loss.
    validation_fraction: the part of the data that is held out to stop training, unless the evidence rule
        is in use. With 0, nothing is held out.
    random_state: it decides the first weights, the held-out rows and the mini-batches.

    Each output gets its own network, because each has its own noise and needs its own penalty. After `fit`,
    these lists have one entry per output: `models_` holds the trained `Sequential`, which works in the
    table's own units, and `solver_`, `alpha_` and `n_iter_` say how it was trained.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (24, 12),
        activation: str = "silu",
        *,
        solver: str = "auto",
        alpha: float | None = None,
        max_iter: int | None = None,
        tol: float = 1e-3,
        n_iter_no_change: int = 10,
        validation_fraction: float = 0.1,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """y is (samples,) or (samples, outputs)."""
        require_whole(1, max_iter=self.max_iter, n_iter_no_change=self.n_iter_no_change)
        within("n_iter_no_change", self.n_iter_no_change, 1)  # it may not be None
        within("tol", self.tol, 0)
        within("validation_fraction", self.validation_fraction, 0, 1)
        refuse_masked(X=X, y=y, sample_weight=sample_weight)
        x, y = validate_data(self, X, y, dtype=FLOATS, multi_output=True)
        y = check_array(y, dtype=FLOATS, ensure_2d=False, input_name="y").reshape(len(x), -1)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        fits = [self._fit_output(*distinct_rows(x, column[:, None], sample_weight), seed) for column in y.T]
        self.models_, self.solver_, self.alpha_, self.n_iter_ = map(list, zip(*fits))
        return self

    def predict(self, X: Any) -> Array:
        """(samples,) if there is one output, and otherwise (samples, outputs)."""
        check_is_fitted(self, "models_")
        refuse_masked(X=X)
        x = validate_data(self, X, dtype=FLOATS, reset=False)
        z = np.hstack([model(x) for model in self.models_])
        return z[:, 0] if len(self.models_) == 1 else z

    def _fit_output(self, x: Array, y: Array, s: Array, seed: int) -> tuple[Sequential, str, float, int]:
        """Train in standard units, and then put the changes of units into the model."""
        network = Sequential(self._layers(x.shape[1]), seed, "float64", "numpy")
        inputs, target = Units.of(x), Units.of(y)
        y_and_s = np.column_stack([target.standardize(y, "float64"), s / s.mean()])
        objective = Objective(network, WeightedMSE(), inputs.standardize(x, "float64"), y_and_s)
        solver, alpha, passes = self._train(objective, independent_samples(x, s), seed)

        first = Rescale(inputs.scale.tolist(), centre=inputs.mean.tolist())
        last = Rescale(target.std.item(), target.mean.item())
        model = Sequential([first, *network.layers, last], seed, "float64", "numpy")
        model.params = network.params
        return model, solver, alpha, passes

    def _layers(self, features: int) -> Sequence[Layer]:
        activation = choose("activation", self.activation, ACTIVATIONS)
        widths = [features, *np.ravel(self.hidden_layer_sizes).tolist(), 1]
        for width in widths:
            require_whole(1, hidden_layer_sizes=width)
            within("hidden_layer_sizes", width, 1)
        return perceptron(widths, activation())

    def _train(self, objective: Objective, n: float, seed: int) -> tuple[str, float, int]:
        size = min(len(objective), objective.model.params.size)  # of JJᵀ or JᵀJ, whichever is smaller
        small = size <= MAX_SIZE and len(objective) * size**2 <= MAX_WORK
        full_batch = choose("solver", self.solver, {"auto": small, "lm": True, "stochastic-lm": False})

        optimizer: Stepper
        if full_batch and self.alpha is None:
            objective.l2 = 2 * FIRST_ALPHA / n
            optimizer, validation = BayesianLM(n), None
        else:
            objective.l2 = 2 * within("alpha", self.alpha or 0, 0) / n
            optimizer = LevenbergMarquardt(damping=1.0, geodesic=True) if full_batch else StochasticLM()
            objective, validation = held_out(objective, self.validation_fraction, seed)

        history = descend(
            objective,
            optimizer,
            epochs=self.max_iter or (100 if full_batch else 20),
            batch_size=None if full_batch else BATCH_SIZE,
            seed=seed,
            validation=validation,
            patience=None if validation is None else self.n_iter_no_change,
            callback=self._has_settled if full_batch else None,
        )
        if history.last and not history.last.valid:  # a loss that only rises with its penalty is no failure
            raise FloatingPointError(f"training diverged: {history.message}")
        solver = "lm" if full_batch else "stochastic-lm"
        return solver, objective.l2 * n / 2, history.step // history.steps_per_epoch

    def _has_settled(self, history: History) -> bool:
        losses = history.loss[-self.n_iter_no_change - 1 :]
        return history.step > self.n_iter_no_change and max(losses) <= (1 + self.tol) * min(losses)


def held_out(objective: Objective, fraction: float, seed: int) -> tuple[Objective, Objective | None]:
    """A random split into training and validation samples. A tiny table has none to spare."""
    order, count = np.random.default_rng(seed).permutation(len(objective)), int(fraction * len(objective))
    return objective.batch(order[count:]), objective.batch(order[:count]) if count else None


def refuse_masked(**arrays: Any) -> None:
    """scikit-learn would drop a mask, and use the values under it. `as_array` refuses them."""
    for name, array in arrays.items():
        if np.ma.isMaskedArray(array):
            as_array(array, name)
