"""The hardware and the versions behind a result."""

import platform
import re
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from minidl.system import usable_cores


def describe() -> dict[str, str]:
    cores = usable_cores()
    facts = {"processor": _processor(), "cores": str(cores)}
    if numba := sys.modules.get("numba"):
        facts["threads"] = str(min(numba.config.NUMBA_NUM_THREADS, cores))
    if cupy := sys.modules.get("cupy"):
        with suppress(AttributeError, RuntimeError):  # CuPy imports on a machine with no GPU too.
            facts["GPU"] = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    facts |= {"system": platform.platform(terse=True), "python": platform.python_version()}
    for package in ("minidl", "numpy", "numba", "scipy", "gymnasium", "cupy-cuda12x", "cupy-cuda13x"):
        with suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return found[1] if found else platform.processor() or platform.machine()
