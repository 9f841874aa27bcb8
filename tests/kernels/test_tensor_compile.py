"""Compiles what the tensor-core stages launch, for each generation of GPU. Needs no GPU."""

import pkgutil
import re

import numpy as np
import pytest
from typed_cases import BF16, F16, F32, I8, I32

from minfer import gemm
from minfer.backend import active, as_kernels_see
from minfer.backend.detect import Gpu
from minfer.backend.tensor_maps import pass_by_value
from minfer.backend.view import View
from minfer.ops import tensor, wgmma
from minfer.ops.problem import Problem
from minfer.ops.stages import runner_of

pytestmark = [pytest.mark.compiler, pytest.mark.xdist_group("tensor compile")]
T4, A100, H100 = Gpu("T4", (7, 5), 40), Gpu("A100", (8, 0), 108), Gpu("H100", (9, 0), 132)
BLACKWELL = Gpu("RTX 5090", (12, 0), 170)
MOST_SHARED = {T4: 64 << 10, A100: 99 << 10, H100: 227 << 10, BLACKWELL: 99 << 10}


def product(dtype, m=4096, transposed=False, bias=False):
    def matrix(rows, cols, dtype):
        return View(0, (1, rows, cols), (0, cols * dtype.itemsize, dtype.itemsize), dtype)

    b, c = matrix(4096, 4096, dtype), matrix(m, 4096, I32 if dtype == I8 else dtype)
    shift = View(0, (1, 4096 * bias), (0, 4), F32)
    one, zero = np.float32(1), np.float32(0)
    return Problem(
        matrix(m, 4096, dtype), b.transposed if transposed else b, c, shift, one, zero, None, 0
    )


@pytest.fixture
def compiled_for(monkeypatch):
    """The one kernel that a stage launches on this GPU."""
    from minfer.backend.compiler.build import compile_kernel

    def run(gpu, stage, problem):
        seen = []
        monkeypatch.setattr(active(), "gpu", lambda: gpu)
        monkeypatch.setattr(tensor, "on_gpu", lambda: True)
        monkeypatch.setattr(active(), "resident_clusters", lambda n: gpu.multiprocessors // n)
        for module in tensor, wgmma:
            monkeypatch.setattr(module, "launch", lambda *a, **k: seen.append((a, k)))
        pkgutil.resolve_name(f"minfer.ops.{runner_of(stage, problem.a.dtype.name)}")(stage, problem)
        (((kernel, _, _, _, *arguments), options),) = seen
        assert options["shared"] <= MOST_SHARED[gpu]
        arguments = list(map(as_kernels_see, arguments))
        compiled = compile_kernel(kernel, arguments, gpu.capability, lines=gpu is H100)
        assert not re.search(r"\.f64\b", compiled.ptx)
        return compiled

    return run


def test_a_t4_gets_its_own_instructions(compiled_for):
    compiled = compiled_for(T4, "auto", product(F16))
    assert "m16n8k8" in compiled.ptx and "ldmatrix" in compiled.ptx
    assert not re.search(r"m16n8k16|cp\.async|griddepcontrol", compiled.ptx)
    assert compiled.local_bytes <= 64  # a few addresses. The sums alone are 512 bytes


def test_a_t4_has_int8_too(compiled_for):
    compiled = compiled_for(T4, "int8", product(I8, m=16))
    assert "m8n8k16" in compiled.ptx and not compiled.local_bytes


def test_from_ampere_on_tiles_are_copied_asynchronously(compiled_for):
    compiled = compiled_for(A100, "auto", product(BF16))
    assert "m16n8k16.row.col.f32.bf16" in compiled.ptx and "cp.async.cg" in compiled.ptx
    assert not compiled.local_bytes


def test_a_gpu_after_hopper_has_no_wgmma(compiled_for):
    compiled = compiled_for(BLACKWELL, "auto", product(F16, m=128, transposed=True))
    assert "mma.sync" in compiled.ptx and "wgmma" not in compiled.ptx


@pytest.mark.parametrize(
    ("stage", "problem", "instruction"),
    [
        ("auto", product(F16, bias=True), "m64n256k16.f32.f16.f16"),
        ("int8", product(I8, transposed=True), "m64n256k32.s32.s8.s8"),
        ("auto", product(BF16, m=780), "m64n200k16.f32.bf16.bf16"),
    ],
    ids=["float16", "int8", "swapped"],
)
def test_hopper(compiled_for, stage, problem, instruction):
    compiled = compiled_for(H100, stage, problem)
    assert instruction in compiled.ptx and "multicast::cluster" in compiled.ptx
    assert len(re.findall(r"\.param \.align 64 \.b8 \w+\[128\]", compiled.ptx)) == 6
    assert compiled.local_bytes <= 64 and "serialized" not in compiled.log


@pytest.mark.parametrize(
    ("gpu", "stage", "dtype", "needed"),
    [
        (T4, "auto", BF16, "bfloat16 needs compute capability 8.0 or later, and T4 has 7.5"),
        (A100, "hopper", F16, "hopper needs compute capability 9.0"),
        (BLACKWELL, "hopper", F16, "hopper needs compute capability 9.0"),
        (Gpu("V100", (7, 0), 80), "int8", I8, "int8 needs compute capability 7.5 or later"),
    ],
)
def test_a_gpu_that_lacks_something_is_told_what(monkeypatch, gpu, stage, dtype, needed):
    monkeypatch.setattr(active(), "gpu", lambda: gpu)
    with pytest.raises(RuntimeError, match=re.escape(needed)):
        gemm(*np.zeros((2, 8, 8), dtype), kernel=stage)


def test_an_unfamiliar_parameter_is_refused_not_launched():
    with pytest.raises(RuntimeError, match="parameter 0"):
        module = 'define void @"k"(i32 %x)\n{\nentry:\n}\n!0 = !{ void (i32)* @"k", !"kernel" }'
        pass_by_value(module, [0], (9, 0))
