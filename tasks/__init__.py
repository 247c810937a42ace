"""Data sets, games, experiments and reports, and the command line that runs them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from minidl.tasks.experiments.api import compare, tune
    from minidl.tasks.experiments.comparison import Comparison
    from minidl.tasks.experiments.tuning import Tuning
    from minidl.tasks.text import sample
    from minidl.tasks.tracing.api import Trace, trace

__all__ = ["Comparison", "Trace", "Tuning", "compare", "sample", "trace", "tune"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `minidl --help` is instant."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Trace": "tracing.api", "trace": "tracing.api", "sample": "text"}.get(name, "experiments.api")
    return getattr(import_module(f"{__name__}.{module}"), name)
