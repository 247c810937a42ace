"""The commands, as a user types them."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.tasks import Comparison, data
from minidl.tasks.cli import options
from minidl.tasks.experiments import presets
from tests.tasks.helpers import blobs, minidl, read

NET = "import minidl as dl\ndef make():\n    return [dl.Dense({}, 4), dl.Tanh(), dl.Dense(4, {})]\n"
PLAIN = """
from minidl.optim import Step

class Plain:
    def __init__(self, lr=0.5):
        self.lr = lr

    def step(self, objective, w):
        f, g = objective.value_and_grad(w)
        w -= self.lr * g
        return Step(f)

class Broken:
    def step(self, objective, w):
        w += [1, 2]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("blobs.npz", **dict(zip(("x_train", "y_train"), blobs())))
    Path("mine.py").write_text(PLAIN)
    Path("net.py").write_text(NET.format(5, 3))


def test_compare_on_digits_runs_the_whole_field_and_each_learns():
    outcome = minidl("compare", "--seeds", 1, "--epochs", 3)
    (out,) = Path("runs").iterdir()
    runs = read(out / "results.json")["runs"]
    assert [run["settings"]["optimizer"] for run in runs] == list(presets.DEFAULT_OPTIMIZERS)
    assert all(run["test_accuracy"] > 0.75 and run["peak_memory"] > 0 for run in runs)
    assert len({run["curves"]["train_loss"]["value"][0] for run in runs}) == 1  # the same initial weights
    assert (
        all(name in outcome.out for name in presets.DEFAULT_OPTIMIZERS)
        and str(out / "report.html") in outcome.out
    )

    page = (out / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"} and np.__version__ in page
    assert (out / "figures/digits.png").read_bytes()[1:4] == b"PNG"
    assert (out / "figures/digits.pdf").read_bytes()[1:4] == b"PDF"
    with (out / "curves.csv").open() as file:
        rows = [r for r in csv.DictReader(file) if (r["optimizer"], r["curve"]) == ("sgd", "test_accuracy")]
    assert [float(row["value"]) for row in rows] == runs[0]["curves"]["test_accuracy"]["value"]
    assert Comparison.load(out).results[0].test_accuracy == runs[0]["test_accuracy"]


def test_train_reports_what_its_saved_model_does():
    assert minidl("train", "blobs.npz", "--optimizer", "lbfgs", "--epochs", 5, "--out", "o").code == 0
    result, model = read(Path("o/result.json")), dl.load("o/checkpoint.npz")
    _, (x, y) = data.dataset.split(*blobs(), 0.2)
    assert result["test_accuracy"] == np.mean(model(x).argmax(axis=1) == y) > 0.9
    assert (result["status"], result["settings"]["epochs"]) == ("finished", 5) and result["seconds"] > 0


def test_a_model_of_a_built_in_set_takes_what_load_gives():
    outcome = minidl("train", "digits", "--epochs", 3, "--out", "o")
    digits, model = data.load("digits"), dl.load("o/checkpoint.npz")
    accuracy = np.mean(model(digits.x_test).argmax(axis=1) == digits.y_test)
    assert read(Path("o/result.json"))["test_accuracy"] == accuracy > 0.7
    assert "classification, 10 classes" in outcome.out


def test_a_regression_in_awkward_units_is_learned_and_predicted_in_them():
    x = np.random.default_rng(0).uniform(150, 450, (400, 2))
    y = 3000 + 800 * np.sin(x[:, 0] / 60) + 2 * x[:, 1]
    np.savez("plant.npz", x_train=x, y_train=y)
    minidl("train", "plant.npz", "--optimizer", "lm", "--epochs", 10, "--out", "o")
    assert np.sqrt(np.mean((dl.load("o/checkpoint.npz")(x)[:, 0] - y) ** 2)) < 0.05 * y.std()


def test_one_diverges_one_is_refused_and_users_own_optimizer_and_model_finish(monkeypatch):
    def refuse(*_):
        raise MemoryError("too large")

    monkeypatch.setattr(optim.BFGS, "step", refuse)
    field = ["--optimizers", "sgd,bfgs,mine.py:Plain", "--set", "sgd.lr=1e38", "--model", "net.py:make"]
    outcome = minidl("compare", "blobs.npz", *field, "--epochs", 5, "--seeds", 2, "--out", "o")
    runs = read(Path("o/results.json"))["runs"]
    assert outcome.code == 0 and [run["status"] for run in runs] == ["diverged", "failed", "finished"] * 2
    assert runs[2]["parameters"] == 39 and runs[2]["test_accuracy"] > 0.9
    assert runs[2]["train_loss"] != runs[5]["train_loss"]
    for text in (outcome.out, Path("o/report.html").read_text(encoding="utf-8")):
        assert "diverged" in text and "bfgs: too large" in text


def test_a_loss_that_blows_up_but_stays_finite_has_diverged():
    minidl("train", "blobs.npz", "--optimizer", "sgd", "--lr", 1e4, "--steps", 2, "--out", "o")
    result = read(Path("o/result.json"))
    assert result["status"] == "diverged" and "rose" in result["message"]


def test_nothing_is_overwritten_and_differences_are_named():
    command = ["train", "blobs.npz", "--model", "net.py:make", "--steps", 3]
    minidl(*command, "--out", "o")
    before = {file: file.read_bytes() for file in Path("o").iterdir()}
    assert "add --resume" in minidl(*command, "--out", "o").error
    assert "lr was 0.003, now 0.5" in minidl(*command, "--out", "o", "--resume", "--lr", 0.5).error
    assert "command was train, now compare" in minidl("compare", "blobs.npz", "--out", "o").error
    assert minidl(*command, "--out", "o", "--resume").code == 0
    Path("net.py").write_text(NET.format(5, 3) + "# edited\n")
    assert "checksum of net.py" in minidl(*command, "--out", "o", "--resume").error
    Path("o/plan.json").unlink()
    assert "would be overwritten" in minidl(*command, "--out", "o").error
    assert all(file.read_bytes() == before[file] for file in Path("o").iterdir())

    minidl(*command), minidl(*command)
    assert len(list(Path("runs").iterdir())) == 2


def test_compare_picks_up_after_its_last_finished_run(monkeypatch):
    command = ["compare", "blobs.npz", "--optimizers", "sgd,adam", "--seeds", 1, "--steps", 4]
    with monkeypatch.context() as patch:
        patch.setattr(optim.Adam, "step", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert "--resume" in minidl(*command).error
    monkeypatch.setattr(optim.SGD, "step", lambda *_: pytest.fail("a finished run was repeated"))
    assert minidl(*command, "--resume").code == 0
    (out,) = Path("runs").iterdir()
    assert [run["steps"] for run in read(out / "results.json")["runs"]] == [4, 4]


def test_what_tune_finds_is_a_preset():
    field = ["blobs.npz", "--optimizers", "mine.py:Plain", "--steps", 5]
    assert "--preset t" in minidl("tune", *field, "--trials", 4, "--out", "t").out
    found = read(Path("t/tuned.json"))["settings"]["blobs.npz"]["mine.py:Plain"]
    assert len(list(Path("t/figures").glob("*-sensitivity.png"))) == 1
    minidl("train", "blobs.npz", "--optimizer", "mine.py:Plain", "--steps", 1, "--preset", "t", "--out", "o")
    assert found.items() <= read(Path("o/result.json"))["settings"].items()
    assert "not for sinc" in minidl("train", "sinc", "--preset", "t").error


def test_compare_plots_a_game():
    pytest.importorskip("gymnasium")
    agent = ["--agent", "warmup=100", "--agent", "evaluation_episodes=1", "--agent", "fresh_episodes=2"]
    minidl("compare", "cartpole", "--optimizers", "adam", "--seeds", 1, "--steps", 300, *agent, "--out", "o")
    (run,) = read(Path("o/results.json"))["runs"]
    assert run["env_steps"] == 300 and run["mean_return"] > 0 and Path("o/figures/cartpole.png").exists()
    assert minidl("play", "o/cartpole/adam/seed-0", "--gif", "a.gif", "--seconds", 0.1).code == 0
    assert Path("a.gif").read_bytes()[:3] == b"GIF"


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("train absent.npz", "absent.npz"),
        ("train mine.py", "mine.py"),
        ("train blobs.npz --optimizer adma", "unknown optimizer 'adma'"),
        ("train blobs.npz --optimizer mine.py:Absent", "defines no 'Absent'"),
        ("train blobs.npz --set speed=3", "unknown adam setting 'speed'"),
        ("train blobs.npz --set lr=fast", "lr"),
        ("train blobs.npz --lr -1", "lr must be"),
        ("train blobs.npz --lr nan", "lr must be"),
        ("train blobs.npz --epochs 0", "epochs must be positive"),
        ("train blobs.npz --epochs 1 --steps 1", "one budget"),
        ("train blobs.npz --batch-size many", "--batch-size"),
        ("train blobs.npz --backend tpu", "unknown backend"),
        ("train blobs.npz --dtype int8", "dtype"),
        ("train blobs.npz --loss l1", "unknown loss"),
        ("train blobs.npz --preset best", "unknown preset"),
        ("train blobs.npz --optimizer mine.py:Plain --schedule linear", "schedule"),
        ("train blobs.npz --agent gamma=0.5", "for games"),
        ("train blobs.npz --resume", "nothing to resume"),
        ("train blobs.npz --model wide.py:make", "cannot take x"),
        ("train blobs.npz --model narrow.py:make", "label"),
        ("train nan.npz", "holds nan"),
        ("train cut.npz", "cut.npz"),
        ("compare blobs.npz --optimizers sgd,adma", "unknown optimizer"),
        ("compare blobs.npz --set rmsprop.lr=1", "not among the optimizers"),
        ("compare blobs.npz --target 95", "from 0 to 1"),
        ("tune blobs.npz --ranges wide", "--ranges"),
    ],
)
def test_misuse_is_one_line_that_names_the_cause_and_leaves_no_folder(arguments, cause):
    Path("wide.py").write_text(NET.format(6, 3))
    Path("narrow.py").write_text(NET.format(5, 2))
    np.savez("nan.npz", x_train=[[1.0], [np.nan]], y_train=[0, 1])
    Path("cut.npz").write_bytes(Path("blobs.npz").read_bytes()[:500])
    outcome = minidl(*arguments.split())
    assert outcome.code == 1 and cause in outcome.error and "\n" not in outcome.error
    assert not Path("runs").exists()


def test_an_error_inside_a_users_file_gives_its_line():
    assert "(mine.py, line 15)" in minidl("train", "blobs.npz", "--optimizer", "mine.py:Broken").error


def test_help_names_everything_and_imports_nothing_heavy():
    assert set(optim.NAMES) <= set(options.OPTIMIZERS.split(", "))
    assert set(data.NAMES) <= set(options.TASKS.split(", "))
    command = [sys.executable, "-X", "importtime", "-m", "minidl.tasks", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, encoding="utf-8")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "reproduce" in done.stdout and "typer" in imported
    assert not imported & {"numba", "scipy", "matplotlib", "sklearn", "gymnasium", "pooch"}
