import gc
import os

import pytest

from minfer.backend.detect import has_compiler, on_gpu


def pytest_configure(config):
    # Tests keep out of the user's cache, but share compiled kernels between workers and runs.
    os.environ.setdefault("MINFER_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "minfer"))
    # Numba and the HTML parser make millions of objects. Looking for cycles after every 700, as
    # Python would, takes about a tenth of their time.
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not on_gpu():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("compiler") and not has_compiler():
        pytest.skip("needs numba-cuda and NVVM, which are not installed")


@pytest.fixture(autouse=True)
def english(monkeypatch):
    monkeypatch.setenv("MINFER_LANG", "en")


@pytest.fixture
def torch():
    """PyTorch, for a test that needs its GPU tensors."""
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch is a CPU build")
    return torch


@pytest.fixture
def without_numba(monkeypatch):
    """Compiling is most of the time. Wrong answers are to fail without it, as on macOS."""
    monkeypatch.setattr("minfer.sim.launcher._compile_check", None)
