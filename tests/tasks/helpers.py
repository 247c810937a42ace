"""Helpers for tests of the commands."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np

from minidl.tasks.cli import commands as cli
from minidl.tasks.runs.results import Curve, RunResult, Settings


@dataclass
class Outcome:
    code: int
    out: str
    error: str


def minidl(*arguments):
    """Run a command in this process, through the same entry point as the shell."""
    out, err = io.StringIO(), io.StringIO()
    argv = mock.patch.object(sys, "argv", ["minidl", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            cli.main()
        except SystemExit as end:
            if isinstance(end.code, str):
                return Outcome(1, out.getvalue(), end.code)
            return Outcome(end.code or 0, out.getvalue(), err.getvalue())


def read(path):
    """Strict JSON: NaN and Infinity are errors."""

    def refuse(constant):
        raise AssertionError(f"{path} holds {constant}")

    return json.loads(path.read_text(encoding="utf-8"), parse_constant=refuse)


def blobs(samples=160):
    """Three classes of points in five dimensions, well apart."""
    rng = np.random.default_rng(0)
    y = np.arange(samples) % 3
    return rng.normal(size=(samples, 5)) + 4 * np.eye(5)[y], y


def invented(optimizer, accuracies, *, seed=0, status="finished", task="t", **fields):
    """A result whose test accuracy takes these values, one a second."""
    points = list(range(len(accuracies)))
    curves = {"test_accuracy": Curve(points, points, list(accuracies))}
    settings = Settings(task, optimizer, seed=seed, epochs=1)
    return RunResult(settings, status, test_accuracy=accuracies[-1], train_loss=1.0, curves=curves, **fields)
