"""Suites that time a whole process, from the command to its end."""

import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from minidl import optim
from minidl.bench.harness.case import Case
from minidl.bench.harness.process import isolated, python
from minidl.bench.harness.suite import Options, Skipped, dataset
from minidl.bench.harness.timing import PEER_ENVIRONMENT, measure
from minidl.bench.peers import torch_training
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.runs.results import Settings

MINIDL = ("-m", "minidl.tasks")
BATCH, LEARNING_RATE = 64, 0.002
EPOCHS = {"digits": 20, "mnist": 1, "cifar10": 2}

MNIST_NET = """
import numpy as np, minidl as dl
from minidl import optim
from minidl.tasks import networks
model = dl.Sequential(networks.layers("mnist"))
x, y = np.random.default_rng(0).standard_normal((64, 1, 28, 28)), np.arange(64) % 10
"""
FIRST_STEP = MNIST_NET + "dl.fit(model, dl.CrossEntropy(), optim.Adam(), x, y, steps=1)"
CHECK_MODEL = MNIST_NET + "dl.check_model(model, dl.CrossEntropy(), x[:4], y[:4]).assert_ok()"
CHECK_MILLION = """
import numpy as np, minidl as dl
dl.check_gradient(lambda x: np.sin(x).sum(), np.cos, np.linspace(-1, 1, 10**6)).assert_ok()
"""


def train(options: Options) -> Table:
    tasks = {f"{task}, {epochs} epoch{'s' * (epochs > 1)} of Adam": task for task, epochs in EPOCHS.items()}
    rows: dict[str, Row] = {}
    for name in options.select(tasks):
        try:
            rows[name] = _train(tasks[name], EPOCHS[tasks[name]], options)
        except Skipped as skipped:
            rows[name] = {"minidl s": f"skipped: {skipped}"}
    return Table("A whole training process", rows, f"Batch {BATCH}; imports, loading and evaluation count.")


def _train(task: str, epochs: int, options: Options) -> Row:
    samples = len(dataset(task, options).x_train)
    command = [*MINIDL, "train", task, "--optimizer=adam", f"--lr={LEARNING_RATE}", f"--batch-size={BATCH}"]
    command += [f"--data-dir={options.data_dir}"] if options.data_dir else []
    with tempfile.TemporaryDirectory() as folder:
        python(*command, "--steps=1", f"--out={folder}/warm-up")
        ours = python(*command, f"--epochs={epochs}", f"--out={folder}/run")
        accuracy = json.loads(Path(folder, "run", "result.json").read_bytes())["test_accuracy"]
    row: Row = {"minidl s": ours, "minidl accuracy %": 100 * accuracy}
    if not options.peers:
        return row
    case = Case(task, BATCH, "adam")
    if not (step := measure("PyTorch", [case], options).get(case)):
        return row | {"PyTorch s": "skipped"}
    steps = epochs * math.ceil(samples / BATCH)
    settings = Settings(task, "adam", batch_size=BATCH, steps=steps, evaluations=1)
    rates, start = optim.Linear(LEARNING_RATE), time.perf_counter()
    run = isolated(torch_training.train, settings, rates, step.settings, options, env=PEER_ENVIRONMENT)
    theirs, accuracy = time.perf_counter() - start, run.curves["test_accuracy"].value[-1]
    return row | {"PyTorch s": theirs, "PyTorch accuracy %": 100 * accuracy, "speedup": theirs / ours}


def start_up(options: Options) -> Table:
    def warm(*arguments: str) -> float:
        return min(python(*arguments) for _ in range(3))

    def cold(*arguments: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            return python(*arguments, env={"NUMBA_CACHE_DIR": empty})

    cases: dict[str, Callable[[], float]] = {
        "minidl --help": lambda: warm(*MINIDL, "--help"),
        "first step on mnist, warm cache": lambda: warm("-c", FIRST_STEP),
        "first step on mnist, cold cache": lambda: cold("-c", FIRST_STEP),
        "minidl gradcheck": lambda: warm(*MINIDL, "gradcheck"),
        "check_model on mnist": lambda: warm("-c", CHECK_MODEL),
        "check_gradient, a million variables": lambda: warm("-c", CHECK_MILLION),
        "load mnist": lambda: isolated(_load, "mnist", options),
        "load cifar10": lambda: isolated(_load, "cifar10", options),
    }
    rows: dict[str, Row] = {}
    for name in options.select(cases):
        try:
            rows[name] = {"s": cases[name]()}
        except Skipped:
            rows[name] = {"s": "skipped"}
    note = "Each time is for a whole process, except those for loading data."
    return Table("Start-up and tools", rows, note, plot="s")


def _load(task: str, options: Options) -> float:
    start = time.perf_counter()
    dataset(task, options)
    return time.perf_counter() - start
