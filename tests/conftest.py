import os
from pathlib import Path

import pytest


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    """The name of each backend in turn."""
    return request.param


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("MINIDL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MINIDL_DATA does not name a folder with the real data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="PyTorch, the oracle, is not installed")
