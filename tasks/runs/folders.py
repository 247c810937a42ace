"""Where results go, and the rule that none are overwritten or mixed with those of other settings.

A command holds its folder while it runs, and records its settings there in plan.json. Only a command
with the same plan may write there again.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from minidl.tasks.runs import ranks
from minidl.tasks.runs.locking import locked as locked
from minidl.tasks.runs.results import as_json, read_json, write_json

ROOT = Path("runs")
PLAN = "plan.json"
REPORT_FILES = ("results.json", "report.html", "curves.csv", "results.tex", "figures")

# Where `train`, `compare`, `reproduce` and `tune` keep their runs.
_RUN_FOLDERS = ("", "*/*/seed-*/", "*/*/*/seed-*/", "trials/*/*/seed-*/*/")


@contextmanager
def hold(
    out: Path | None, plan: Mapping[str, Any], resume: bool, *, name: str = "", needs_resume: bool = False
) -> Iterator[Path]:
    """Choose the folder for `plan`, and keep other commands out of it until the block ends.

    With no `out` it is a new folder called after `name` or the plan's command, or with `resume` the
    latest such. Runs of the same plan that are there already are taken up; `needs_resume` allows that
    only with `resume`.
    """
    plan = as_json(plan)
    name = name or plan["command"]
    folder = out or (ranks.first(_latest, name, plan) if resume else choose(name, None))
    with ExitStack() as stack:
        ranks.first(lambda: stack.enter_context(_claimed(folder, plan, resume or not needs_resume)))
        yield folder


def choose(name: str, out: Path | None) -> Path:
    """`out` if the user named one, or else a new folder under runs/."""
    return out or ranks.first(_create, name)


def stored_plan(name: str, out: Path | None) -> dict[str, Any]:
    """The plan in `out`, or in the latest folder for `name`. It is empty if there is none."""
    folders = [out] if out else _earlier(name)
    return _plan_in(folders[-1]) if folders else {}


def write_new(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Write these files, unless one of them would replace a file with other contents."""
    contents = {folder / name: content for name, content in files.items()}
    for path, content in contents.items():
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
            raise FileExistsError(f"{path} would be overwritten; choose another name or folder")
    missing = [path for path in contents if not path.exists()]
    for path in missing:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:  # This fails if another command got there first.
            file.write(contents[path])
    return list(contents)


def refuse_to_overwrite(folder: Path, names: tuple[str, ...]) -> None:
    for name in names:
        if os.path.lexists(folder / name):
            raise FileExistsError(f"{folder / name} would be overwritten; choose another folder")


def refuse_if_claimed(folder: Path) -> None:
    """An unfinished experiment will write its own report into its folder."""
    if plan := _plan_in(folder):
        raise FileExistsError(f"{folder} belongs to a run of {plan['command']}; choose another folder")


def task_of(path: Path) -> str:
    """The task of the run that a folder, or a file in it, belongs to."""
    folder = path if path.is_dir() else path.parent
    if (folder / "result.json").exists():
        return str(read_json(folder / "result.json")["settings"]["task"])
    if "task" in (plan := _plan_in(folder)):
        return str(plan["task"])
    raise ValueError(f"{folder} is not the folder of one run, which would hold result.json")


def slug(name: str) -> str:
    """A user's name as a safe file name. One that had to change gets a checksum, so no two collide."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[-40:]
    return name if safe == name != "" else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"


def _create(name: str) -> Path:
    """Make a folder under runs/. If several commands try the same name, only one `mkdir` succeeds."""
    ROOT.mkdir(exist_ok=True)
    stem = f"{slug(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    for n in count(1):
        folder = ROOT / (f"{stem}-{n}" if n > 1 else stem)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _earlier(name: str) -> list[Path]:
    """The folders that `_create` made for this name, oldest first."""
    return sorted(plan.parent for plan in ROOT.glob(f"{slug(name)}-{'[0-9]' * 8}-*/{PLAN}"))


def _latest(name: str, plan: Mapping[str, Any]) -> Path:
    """The newest folder with this plan, or else the newest of all, whose differences will be named."""
    if not (folders := _earlier(name)):
        raise FileNotFoundError(f"there is nothing to resume in {ROOT}/; name the folder with --out")
    matching = [folder for folder in folders if not any(_differences(_plan_in(folder), plan))]
    return (matching or folders)[-1]


@contextmanager
def _claimed(folder: Path, plan: Mapping[str, Any], may_continue: bool) -> Iterator[None]:
    with locked(folder):
        is_new = not os.path.lexists(folder / PLAN)
        if is_new:
            refuse_to_overwrite(folder, (*REPORT_FILES, "tuned.json", "speedups.json", *_run_files(folder)))
            write_json(folder / PLAN, plan)
        else:
            _check_same_plan(folder, plan, may_continue)
        try:
            yield
        except Exception:
            if is_new and not _run_files(folder):  # Leave the folder free for the corrected command.
                (folder / PLAN).unlink(missing_ok=True)
            raise


def _check_same_plan(folder: Path, plan: Mapping[str, Any], may_continue: bool) -> None:
    if not (stored := _plan_in(folder)):
        raise FileExistsError(f"{folder / PLAN} would be overwritten; choose another --out")
    if changes := list(dict.fromkeys(_differences(stored, plan))):
        named = "; ".join(changes[:4])
        raise ValueError(f"{folder} holds results of other settings ({named}); choose another --out")
    if _run_files(folder) and not may_continue:
        raise FileExistsError(f"{folder} holds this run already; add --resume, or choose another --out")
    if plan["command"] != "train" and not (folder / "results.json").exists():
        # We write results.json first. So without it, these files are not ours.
        refuse_to_overwrite(folder, (*REPORT_FILES, "tuned.json"))


def _plan_in(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        plan = read_json(folder / PLAN)
        if isinstance(plan, dict) and "command" in plan:
            return plan
    return {}


def _run_files(folder: Path) -> list[str]:
    patterns = [place + name for place in _RUN_FOLDERS for name in ("result.json", "checkpoint.npz")]
    return [str(path.relative_to(folder)) for pattern in patterns for path in folder.glob(pattern)]


def _differences(old: Any, new: Any, name: str = "the plan") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), key)
    elif old != new and not isinstance(old, dict) and not isinstance(new, dict):
        yield f"{name} was {old}, now {new}"
    elif old != new:
        yield f"{name} is new" if isinstance(new, dict) else f"{name} is left out"
