"""Files that version 0.1.0 wrote still open, and its interrupted runs end where its unbroken ones did.

`released/0.1.0` was written by commit 5c1ad89: each command in `commands.json`, stopped early by Ctrl-C.
`expected.npz` holds the final weights of the same commands left to run, and one model's outputs.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import minidl as dl
from tests.tasks.helpers import minidl, read

RELEASED = Path(__file__).parent / "released" / "0.1.0"
COMMANDS = json.loads((RELEASED / "commands.json").read_bytes())
EXPECTED = dict(np.load(RELEASED / "expected.npz"))


def test_a_model_gives_the_same_outputs_and_classes():
    model = dl.load(RELEASED / "model.npz")
    x = np.load(RELEASED / "data.npz")["x_train"][:4]
    np.testing.assert_allclose(model(x), EXPECTED["outputs"], atol=1e-5)
    assert model.classes == ("cat", "dog")


@pytest.mark.parametrize("name", COMMANDS)
def test_an_interrupted_run_goes_on(name, tmp_path, monkeypatch):
    if name == "game":
        pytest.importorskip("gymnasium")
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))
    stopped = dl.load(f"{name}/checkpoint.npz").params
    assert minidl(*COMMANDS[name].split(), "--out", name, "--resume").code == 0
    assert read(Path(name, "result.json"))["status"] == "finished"
    assert abs(stopped - EXPECTED[name]).max() > 1e-3
    np.testing.assert_allclose(dl.load(f"{name}/checkpoint.npz").params, EXPECTED[name], atol=1e-5)
