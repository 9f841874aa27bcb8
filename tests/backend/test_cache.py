"""The disk cache of compiled kernels."""

import numpy as np
import pytest

from minfer.backend.compiler import cache as _cache
from minfer.backend.view import View
from minfer.kernels.fp32.config import Layout
from minfer.kernels.fused import make_fused
from minfer.kernels.naive import naive
from minfer.ops.plans import TILES

pytestmark = pytest.mark.compiler
PACKED = [View(0, (2, 2), (8, 4), np.dtype("f4"))] * 3
STRIDED = [View(0, (2, 2), (32, 8), np.dtype("f4"))] * 3


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    from minfer.backend.compiler import build as _compile

    seen, real = [], _compile.compile_kernel
    monkeypatch.setenv("MINFER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_compile, "compile_kernel", lambda *a: (seen.append(a), real(*a))[1])
    return seen


def test_a_kernel_is_compiled_once(compilations):
    cubin, entry = _cache.machine_code(naive, PACKED, (8, 0))
    assert cubin.startswith(b"\x7fELF") and entry.encode() in cubin
    assert _cache.machine_code(naive, PACKED, (8, 0)) == (cubin, entry)
    assert len(compilations) == 1


def test_another_layout_or_gpu_is_another_kernel(compilations):
    _cache.machine_code(naive, PACKED, (8, 0))
    _cache.machine_code(naive, STRIDED, (8, 0))
    _cache.machine_code(naive, PACKED, (7, 5))
    assert len(compilations) == 3


@pytest.mark.parametrize("file", ["kernels/a.py", "kernels/new/deep/a.py", "intrinsics/new/a.py"])
def test_an_edit_at_any_depth_is_compiled_anew(file, compilations, tmp_path, monkeypatch):
    source = tmp_path / "package" / file
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(_cache, "_PACKAGE", tmp_path / "package")

    def compiles(text, *, restarted):
        source.write_text(text)
        if restarted:
            monkeypatch.setattr(_cache, "_SOURCES", _cache.hash_of_sources(*_cache._FOLDERS))
        before = len(compilations)
        _cache.machine_code(naive, PACKED, (8, 0))
        return len(compilations) > before

    assert compiles("TILE = 8", restarted=True)
    assert not compiles("TILE = 8", restarted=True)
    assert compiles("TILE = 16", restarted=True)
    # A process that sees an edit may hold either version, so it neither reads nor writes.
    assert compiles("TILE = 32", restarted=False)
    assert compiles("TILE = 32", restarted=True)


def test_kernels_from_one_factory_have_different_keys():
    layouts = [Layout(*(bool(n >> bit & 1) for bit in range(3))) for n in range(8)]
    kernels = [make_fused(t, x, a) for t in TILES for x in layouts for a in (None, "relu", "gelu")]
    keys = {_cache._describe(kernel) for kernel in kernels}
    assert len(keys) == len(kernels) and not any(" at 0x" in key for key in keys)


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:-1] + b"?"])
def test_a_damaged_file_is_compiled_again(damage, compilations, tmp_path):
    _cache.machine_code(naive, PACKED, (8, 0))
    (path,) = tmp_path.glob("*/naive-*")
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        _cache.machine_code(naive, PACKED, (8, 0))
    assert len(compilations) == 2


def test_without_a_place_to_write_kernels_still_compile(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MINFER_CACHE_DIR", str(tmp_path / "file"))
    with pytest.warns(UserWarning, match="MINFER_CACHE_DIR"):
        assert _cache.machine_code(naive, PACKED, (8, 0))[0].startswith(b"\x7fELF")


@pytest.mark.parametrize(("patience", "told"), [(0, True), (600, False)])
def test_a_long_compilation_says_why_once(patience, told, compilations, caplog, monkeypatch):
    monkeypatch.setattr(_cache, "PATIENCE", patience)
    for _ in range(2):
        _cache.machine_code(naive, PACKED, (8, 0))
    said = [each.message for each in caplog.records if each.name == "minfer"]
    assert len(said) == told and all("compiling the kernel naive" in each for each in said)
