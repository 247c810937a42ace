"""Users' own models and optimizers, named on the command line as `file.py:name`."""

import functools
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from minidl import Layer
from minidl.tasks.runs.user_model import UserModel


def load(spec: str) -> Any:
    """The object that `file.py:name` names. The file runs only once in a process."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(f"expected file.py:name, got {spec!r}")
    if not Path(file).is_file():
        raise FileNotFoundError(f"there is no file {file}")
    module = _run(Path(file).resolve())
    if not hasattr(module, name):
        raise ValueError(f"{file} defines no {name!r}")
    return getattr(module, name)


def layers(spec: str) -> list[Layer]:
    """The layers from a function `file.py:make` that returns a Sequential or a list of layers."""
    return list(UserModel(load(spec), spec).original().layers)


def place(error: BaseException) -> str:
    """The last line of a user's file that the error passed through, if there is one."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [(f, line) for f, line in frames if f.f_globals.get("__name__", "").startswith("minidl_plugin_")]
    return f" ({Path(own[-1][0].f_code.co_filename).name}, line {own[-1][1]})" if own else ""


@functools.cache
def _run(path: Path) -> ModuleType:
    # The prefix keeps a user's random.py or optim.py from replacing the module of that name.
    spec = importlib.util.spec_from_file_location(f"minidl_plugin_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # Like a script, the file may import its neighbours.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {frames[-1].lineno}" if frames else path
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    return module
