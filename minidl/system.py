"""What differs from one operating system to another."""

import io
import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

REPLACE_SECONDS = 2.0


class FileInUseError(PermissionError):
    """Windows cannot replace a file that is open."""


def replace(new: Path, path: Path) -> None:
    """Move `new` to `path` in one step. Virus scanners hold a file for a moment, so this waits a little."""
    deadline = time.monotonic() + REPLACE_SECONDS
    while True:
        try:
            return os.replace(new, path)
        except PermissionError as error:
            if not (hasattr(error, "winerror") and path.is_file() and os.access(path, os.W_OK)):
                raise
            if time.monotonic() >= deadline:
                raise FileInUseError(f"cannot replace {path} while a program has it open") from None
            time.sleep(0.05)


def usable_cores() -> int:
    """How many threads can compute at once. A container's quota may allow far fewer than the host has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota()))


def cpu_quota(root: Path = Path("/")) -> float:
    """The tightest limit, in cores, on this process's Linux control group and the groups above it."""
    folders, quota = [], math.inf
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(group.lstrip("/"))
                folders += [root / "sys/fs/cgroup" / controllers / name for name in (own, *own.parents)]
    for folder in folders:
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            with suppress(OSError, ValueError):  # No limit is written as "max" or −1.
                allowed, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota


def escape_unprintable() -> None:
    """Piped output on Windows has no ⟨ or λ. Print their escapes, as stderr does, in place of an error."""
    out = sys.stdout
    if isinstance(out, io.TextIOWrapper) and not out.encoding.lower().startswith("utf"):
        out.reconfigure(errors="backslashreplace" if out.errors in ("strict", "surrogateescape") else None)
