"""No command overwrites a file that it did not write for the same settings."""

import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import minidl as dl
from minidl import optim, tasks
from minidl.tasks.reports.report import Report
from minidl.tasks.runs import fingerprints, folders
from tests.tasks.helpers import blobs, invented, minidl, read

TRAIN = ["train", "blobs.npz", "--backend", "numpy", "--steps", 3]
COMPARE = ["compare", "blobs.npz", "--backend", "numpy", "--steps", 3, "--optimizers", "sgd", "--seeds", 1]
TUNE = ["tune", "blobs.npz", "--backend", "numpy", "--optimizers", "sgd", "--trials", 2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Report, "figure", lambda *_: None)  # Drawing would take most of the time.
    np.savez("blobs.npz", **dict(zip(("x_train", "y_train"), blobs())))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_commands_that_start_together_get_a_folder_each():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(folders.choose, ["train"] * 8, [None] * 8))) == 8


def test_a_held_folder_refuses_others_and_a_killed_holder_does_not():
    hold = "from minidl.tasks.runs.locking import *\nwith locked(Path('o')): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        holder.stdout.readline()
        refusals = [minidl(*command, "--out", "o").error for command in (TRAIN, COMPARE, TUNE)]
        with pytest.raises(FileExistsError, match="another command"):
            tasks.Comparison([invented("a", [0.5])]).save("o")
        holder.kill()
    assert all("another command is writing into o" in refusal for refusal in refusals)
    assert minidl(*TRAIN, "--out", "o").code == 0
    assert {path.name for path in Path("o").iterdir()} == {"plan.json", "result.json", "checkpoint.npz"}


@pytest.mark.parametrize("command", [TRAIN, COMPARE, TUNE])
@pytest.mark.parametrize(
    "name, text",
    [
        ("plan.json", '{"mine": 1}'),
        ("plan.json", '{"command": "train"}'),
        ("plan.json", "not JSON"),
        ("report.html", "mine"),
        ("blobs/sgd/seed-0/result.json", "{}"),
    ],
)
def test_a_users_files_are_kept(command, name, text):
    Path("o", name).parent.mkdir(parents=True)
    Path("o", name).write_text(text)
    assert minidl(*command, "--out", "o").code == 1
    assert contents("o") == {Path("o", name): text.encode()}


def test_a_file_put_into_an_unfinished_experiment_is_kept(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(optim.SGD, "step", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        minidl(*COMPARE, "--out", "o")
    with pytest.raises(FileExistsError, match="belongs to a run of compare"):
        tasks.Comparison([invented("a", [0.5])]).save("o")
    Path("o/curves.csv").write_text("mine")
    assert "curves.csv would be overwritten" in minidl(*COMPARE, "--out", "o").error


def test_new_files_replace_nothing_but_their_equals():
    folders.write_new(Path("o"), {"a.png": b"1"})
    assert folders.write_new(Path("o"), {"a.png": b"1"}) == [Path("o/a.png")]
    with pytest.raises(FileExistsError, match=r"a\.png would be overwritten"):
        folders.write_new(Path("o"), {"b.png": b"2", "a.png": b"3"})
    assert contents("o") == {Path("o/a.png"): b"1"}


def test_what_cannot_be_saved_is_found_before_training(monkeypatch):
    monkeypatch.setattr(optim.Adam, "step", lambda *_: pytest.fail("it trained"))
    assert "cannot write into blobs.npz" in minidl(*TRAIN, "--out", "blobs.npz").error
    assert "cannot write into" in minidl(*TRAIN, "--out", "blobs.npz/inside").error
    Path("net.py").write_text(
        "import minidl as dl\nclass Mine(dl.Layer):\n    def __init__(self):\n        self.items = iter([])\n"
        "    def forward(self, xp, w, x):\n        return x, None\n"
        "def make():\n    return [dl.Dense(5, 3), Mine()]\n"
    )
    assert "items" in minidl(*TRAIN, "--model", "net.py:make").error and not Path("runs").exists()


def test_resume_finds_the_folder_with_its_settings():
    minidl(*TRAIN, "--seed", 1), minidl(*TRAIN, "--seed", 2)
    first = min(Path("runs").iterdir())
    assert str(first / "result.json") in minidl(*TRAIN, "--seed", 1, "--resume").out


def test_resume_keeps_the_budget_that_a_run_began_with():
    minidl(*TRAIN, "--out", "o")
    assert "3 steps" in minidl(*TRAIN[:-2], "--out", "o", "--resume").out


@pytest.mark.parametrize("lr, status", [(1e39, "diverged"), (1e-30, "stalled")])
def test_a_run_that_is_not_ok_has_the_same_exit_status_when_resumed(lr, status):
    for command in ([*TRAIN, "--optimizer", "sgd"], COMPARE):
        for resume in ([], ["--resume"]):
            outcome = minidl(*command, "--lr", lr, "--out", command[0], *resume)
            assert outcome.code == 1 and status in outcome.out
    assert minidl(*TUNE, "--steps", 3, "--set", f"lr={lr}", "--out", "t").code == 1
    assert read(Path("t/tuned.json"))["settings"] == {"blobs.npz": {}}


def test_the_command_that_tune_prints_uses_its_tuning_and_budget():
    printed = minidl(*TUNE, "--epochs", 2, "--dtype", "float64", "--out", "tuned").out
    assert minidl(*shlex.split(printed.partition("Race them: minidl")[2]), "--out", "o").code == 0
    settings = read(Path("o/results.json"))["runs"][0]["settings"]
    assert read(Path("tuned/tuned.json"))["settings"]["blobs.npz"]["sgd"].items() <= settings.items()
    assert (settings["epochs"], settings["dtype"], settings["backend"]) == (2, "float64", "numpy")
    assert "write ./tuned for yours" in minidl(*COMPARE, "--preset", "tuned").error
    assert minidl(*COMPARE).code == 0


def test_a_race_from_other_trained_weights_is_refused():
    Path("net.py").write_text("import minidl as dl\ndef make():\n    return dl.load('trained.npz')\n")
    model = dl.Sequential([dl.Dense(5, 3)])
    outcomes = []
    for change in (1, 0, 1):
        model.params += change
        model.save("trained.npz")
        outcomes.append(minidl(*COMPARE, "--model", "net.py:make", "--out", "o"))
    assert "Kept 1 of 1" in outcomes[1].error and "checksum of the model's weights" in outcomes[2].error


def scaled_loss(factor):
    class Scaled(dl.CrossEntropy):
        def losses(self, xp, z, y):
            return factor * super().losses(xp, z, y)

    return Scaled()


def arguments():
    return {
        "make_model": lambda: dl.Sequential([dl.Dense(5, 3)], backend="numpy"),
        "loss": scaled_loss(1.0),
        "data": blobs(),
        "optimizers": {"mine": optim.SGD(0.1, momentum=0.5)},
        **{"seeds": 1, "trials": 0, "steps": 2, "out": "o", "resume": True, "progress": False},
    }


def shifted_weights():
    model = arguments()["make_model"]()
    model.params += 1
    return model


def test_a_resumed_comparison_names_what_has_changed():
    first = tasks.compare(**arguments())
    assert tasks.compare(**arguments()).results[0].seconds == first.results[0].seconds
    before, (x, y) = contents("o"), blobs()
    for change, cause in [
        ({"data": (x[::-1], y)}, "x_train of the data"),
        ({"data": (2 * x, y)}, "x_units of the data"),
        ({"data": (x, np.roll(y, 1))}, "y_train of the data"),
        ({"optimizers": {"mine": optim.SGD(0.1, momentum=0.6)}}, "momentum of mine was 0.5, now 0.6"),
        ({"optimizers": {"mine": optim.SGD(0.2, momentum=0.5)}}, "of mine"),
        ({"optimizers": {"mine": optim.Adam(0.1)}}, "class of mine"),
        ({"loss": scaled_loss(2.0)}, "class of the loss"),
        ({"make_model": shifted_weights}, "weights"),
        ({"make_model": lambda: dl.Sequential([dl.Dense(5, 3), dl.Tanh()], backend="numpy")}, "layers"),
    ]:
        with pytest.raises(ValueError, match=cause):
            tasks.compare(**arguments() | change)
    assert contents("o") == before


def test_fingerprints_are_the_same_in_every_process(monkeypatch):
    Path("script.py").write_text(
        "import dataclasses, numpy as np\nfrom minidl import optim\n"
        "from minidl.tasks.runs import fingerprints\n"
        "@dataclasses.dataclass\nclass Mine:\n    parts: list\n"
        "    def step(self, name):\n        return name in {'a', 'b', 'c'}\n"
        "print(fingerprints.checksum(Mine([set('abcdef'), np.tanh, lambda: 1, object(), optim.LBFGS()])))"
    )
    printed = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        printed.add(subprocess.run([sys.executable, "script.py"], capture_output=True, check=True).stdout)
    assert len(printed) == 1


def test_fingerprints_tell_functions_apart():
    values = [
        lambda x: x + 1,
        lambda x: x + 2,
        lambda x: x - 1,
        np.tanh,
        np.sin,
        abs,
        partial(pow, 2),
        partial(pow, 3),
    ]
    assert len(set(map(fingerprints.checksum, values))) == len(values)
