"""Data sets, games, experiments and reports, and the command line that runs them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from minidl.tasks.experiments.api import compare, tune
    from minidl.tasks.experiments.comparison import Comparison
    from minidl.tasks.experiments.tuning import Tuning

__all__ = ["Comparison", "Tuning", "compare", "tune"]


def __getattr__(name: str) -> Any:
    """Import on use, so that `minidl --help` need not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from minidl.tasks.experiments import api

    return getattr(api, name)
