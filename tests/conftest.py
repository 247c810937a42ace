import os
import sys
from pathlib import Path

import pytest

import minidl as dl
from tests import fake_cupy


@pytest.fixture(params=["numpy", "numba", "cupy"])
def backend(request):
    """The name of each backend in turn."""
    if request.param == "cupy":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture
def cupy(request):
    """CuPy where there is a GPU, and its stand-in elsewhere."""
    try:
        return dl.get_backend("cupy").xp
    except ValueError:
        return request.getfixturevalue("stand_in")


@pytest.fixture
def stand_in(monkeypatch):
    """For one test, `import cupy` and the `cupy` backend give the stand-in."""
    for name, module in fake_cupy.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    dl.get_backend.cache_clear()
    yield fake_cupy.cupy
    dl.get_backend.cache_clear()


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("MINIDL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MINIDL_DATA does not name a folder with the real data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="PyTorch, the oracle, is not installed")
