"""What differs from one operating system to another."""

import io
import os
import sys
import time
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


def escape_unprintable() -> None:
    """Piped output on Windows has no ⟨ or λ. Print their escapes, as stderr does, in place of an error."""
    out = sys.stdout
    if isinstance(out, io.TextIOWrapper) and not out.encoding.lower().startswith("utf"):
        out.reconfigure(errors="backslashreplace" if out.errors in ("strict", "surrogateescape") else None)
