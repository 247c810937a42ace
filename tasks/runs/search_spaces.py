"""What `minidl tune` searches for each optimizer: arguments of its constructor, and the batch size."""

from minidl import optim
from minidl.optim.base import SearchSpace

BATCH_SIZES = [32, 64, 128, 256]
"""For the optimizers that name no batch sizes of their own."""
TRIALS = [2, 4, 20]

SPACES: dict[type, SearchSpace] = {
    optim.SGD: {"lr": (1e-3, 1.0)},
    optim.Adagrad: {"lr": (1e-3, 0.3)},
    optim.Adadelta: {"lr": (0.1, 10.0)},
    optim.RMSprop: {"lr": (1e-4, 3e-2)},
    optim.Adam: {"lr": (1e-4, 3e-2)},
    optim.ScheduleFree: {"lr": (1e-3, 5e-2)},
    optim.Muon: {"lr": (5e-3, 0.1)},
    optim.Shampoo: {"lr": (5e-3, 0.1)},
    optim.SOAP: {"lr": (1e-3, 3e-2)},
    optim.KFAC: {"lr": (0.01, 0.3), "damping": (1e-3, 0.1)},
    optim.ConjugateGradient: {"lr": (0.2, 2.0), "max_trials": TRIALS},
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
    inherited = next(SPACES[parent] for parent in optimizer.__mro__ if parent in SPACES)
    return getattr(optimizer, "search_space", None) or inherited
