"""Run a function in a process of its own, so that no contender inherits another's threads or memory."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from minidl.bench.harness.suite import Skipped

T = TypeVar("T")


def python(*arguments: str, env: Mapping[str, str] | None = None) -> float:
    """Run a fresh interpreter to its end, with `env` added to the environment, and return the seconds."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], env={**os.environ, **(env or {})}, capture_output=True, text=True
    )
    if done.returncode:
        raise ChildProcessError(f"a benchmark process ended with status {done.returncode}\n{done.stderr}")
    return time.perf_counter() - start


def isolated(function: Callable[..., T], *arguments: Any, env: Mapping[str, str] | None = None) -> T:
    """Call a module-level function in a fresh process. Skips and bad input are raised again here."""
    with tempfile.TemporaryDirectory() as folder:
        message = Path(folder, "message")
        message.write_bytes(pickle.dumps((function, arguments)))
        python("-m", __name__, str(message), env=env)
        answer: T | Exception = pickle.loads(message.read_bytes())
    if isinstance(answer, Exception):
        raise answer
    return answer


def peak_megabytes() -> float | None:
    """The most memory that this process has held, where Linux can tell.

    `getrusage` will not do: it starts from the peak of the parent process.
    """
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 / 1e6 if peak else None


def _answer(message: Path) -> None:
    function, arguments = pickle.loads(message.read_bytes())
    try:
        answer = function(*arguments)
    except (Skipped, ValueError, TypeError, MemoryError, OSError) as error:
        answer = error
    message.write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
