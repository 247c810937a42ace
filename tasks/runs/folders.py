"""Where results go, and the rule that none are overwritten or mixed with those of other settings."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

from minidl.tasks.runs import ranks
from minidl.tasks.runs.results import read_json, write_json

ROOT = Path("runs")
PLAN = "plan.json"
_OUTPUTS = (
    "result.json",
    "results.json",
    "checkpoint.npz",
    "report.html",
    "curves.csv",
    "tuned.json",
    "figures",
)


def choose(name: str, out: Path | None, resume: bool = False) -> Path:
    """`out` if the user named one; otherwise a new folder for `name`, or to resume, its latest."""
    return out or ranks.first(_latest if resume else _fresh, name)


def _fresh(name: str) -> Path:
    """A folder under runs/ that does not exist yet."""
    stem = f"{slug(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    candidates = (ROOT / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(folder for folder in candidates if not folder.exists())


def _latest(name: str) -> Path:
    """The newest folder that `_fresh` gave for this name."""
    found = sorted(plan.parent for plan in ROOT.glob(f"{slug(name)}-{'[0-9]' * 8}-*/{PLAN}"))
    if not found:
        raise FileNotFoundError(f"there is nothing to resume in {ROOT}/; name the folder with --out")
    return found[-1]


def claim(folder: Path, plan: dict[str, Any], *, resume: bool) -> None:
    """Record in `folder` what is about to run there, or check that it is what was begun there."""
    ranks.first(_claim, folder, plan, resume)


def _claim(folder: Path, plan: dict[str, Any], resume: bool) -> None:
    begun = (folder / PLAN).exists() and any(
        chain(folder.rglob("result.json"), folder.rglob("checkpoint.npz"))
    )
    if begun:
        changes = list(_differences(read_json(folder / PLAN), json.loads(json.dumps(plan))))
        if changes:
            named = "; ".join(list(dict.fromkeys(changes))[:4])
            raise ValueError(f"{folder} holds results of other settings ({named}); choose another --out")
        if not resume:
            raise FileExistsError(f"{folder} holds this run already; add --resume, or choose another --out")
        return
    refuse_to_overwrite(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / PLAN, plan)


def task_of(path: Path) -> str:
    """The task of the run that a folder, or a file in it, belongs to."""
    folder = path if path.is_dir() else path.parent
    if (folder / "result.json").exists():
        return str(read_json(folder / "result.json")["settings"]["task"])
    if (folder / PLAN).exists() and "task" in (plan := read_json(folder / PLAN)):
        return str(plan["task"])
    raise ValueError(f"{folder} is not the folder of one run, which would hold result.json")


def refuse_to_overwrite(folder: Path) -> None:
    for name in _OUTPUTS:
        if (folder / name).exists():
            raise FileExistsError(f"{folder / name} would be overwritten; choose another folder")


def checksums(names: Iterable[str | None]) -> dict[str, str]:
    """For those names that mean a user's file, a checksum, so that a resume notices an edit."""
    files = {name.rpartition(":")[0] if ".py:" in name else name for name in names if name}
    sums = {}
    for name in sorted(files):
        if name.lower().endswith((".py", ".npz")):
            with Path(name).expanduser().open("rb") as file:
                sums[f"the checksum of {name}"] = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    return sums


def slug(name: str) -> str:
    """A user's name as a safe file name. One that had to change gets a checksum, so no two collide."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[-40:]
    return name if safe == name != "" else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"


def _differences(old: Any, new: Any, name: str = "the plan") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), key)
    elif old != new and not isinstance(old, dict) and not isinstance(new, dict):
        yield f"{name} was {old}, now {new}"
    elif old != new:
        yield f"{name} is new" if isinstance(new, dict) else f"{name} is left out"
