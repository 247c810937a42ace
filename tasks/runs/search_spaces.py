"""What `minidl tune` searches for each optimizer: arguments of its constructor, and the batch size."""

from minidl import optim
from minidl.optim.base import SearchSpace

BATCHES = [32, 64, 128, 256]
TRIALS = [2, 4, 20]

SPACES: dict[type, SearchSpace] = {
    optim.SGD: {"lr": (1e-3, 1.0), "batch_size": BATCHES},
    optim.Adagrad: {"lr": (1e-3, 0.3), "batch_size": BATCHES},
    optim.Adadelta: {"lr": (0.1, 10.0), "batch_size": BATCHES},
    optim.RMSprop: {"lr": (1e-4, 3e-2), "batch_size": BATCHES},
    optim.Adam: {"lr": (1e-4, 3e-2), "batch_size": BATCHES},
    optim.ScheduleFree: {"lr": (1e-3, 5e-2), "batch_size": BATCHES},
    optim.Muon: {"lr": (5e-3, 0.1), "batch_size": BATCHES},
    optim.Shampoo: {"lr": (5e-3, 0.1), "batch_size": BATCHES},
    optim.SOAP: {"lr": (1e-3, 3e-2), "batch_size": BATCHES},
    optim.KFAC: {"lr": (0.01, 0.3), "damping": (1e-3, 0.1), "batch_size": BATCHES},
    optim.ConjugateGradient: {"lr": (0.2, 2.0), "max_trials": TRIALS, "batch_size": BATCHES},
    optim.BFGS: {"lr": (0.05, 1.0), "batch_size": [128, 256, 512, 1024]},
    optim.LBFGS: {
        "lr": (0.2, 1.0),
        "iterations": [1, 2, 4],
        "max_trials": TRIALS,
        "batch_size": [64, 128, 256, 512],
    },
    optim.GaussNewton: {"lr": (0.01, 1.0), "batch_size": [32, 64, 128]},
    optim.LevenbergMarquardt: {"lr": (0.1, 1.0), "floor": (0.01, 30.0), "batch_size": [32, 64, 128]},
    optim.StochasticLM: {"lr": (0.3, 1.5), "damping": (30.0, 2000.0), "batch_size": [64, 128, 256, 512]},
    optim.LineSearchMethod: {"lr": (0.1, 1.5), "batch_size": [64, 128, 256, 512]},
    optim.TrustRegion: {"lr": (0.1, 1.5), "batch_size": [64, 128, 256, 512]},
    object: {"lr": (1e-4, 1.0)},
}


def of(optimizer: type) -> SearchSpace:
    """The class's own `search_space`, or else that of the nearest class that it derives from."""
    return getattr(optimizer, "search_space", None) or next(
        SPACES[c] for c in optimizer.__mro__ if c in SPACES
    )
