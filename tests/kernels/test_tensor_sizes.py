"""Each size of the tensor-core kernels by itself, whatever `gemm` would choose on this machine."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from typed_cases import BF16, F16, F32, I8, LINEAR, ROW_MAJOR, check_typed, needs

from minfer import cuda, gemm, sim
from minfer.backend import active
from minfer.backend.compiler import cache as _cache
from minfer.backend.detect import Gpu, on_gpu
from minfer.backend.tensor_maps import can_address
from minfer.backend.view import View
from minfer.kernels.int8 import S8
from minfer.kernels.tensor.config import F16 as HALF
from minfer.kernels.tensor.config import Access, EpilogueConfig
from minfer.kernels.tensor.tile_order import tile_at
from minfer.kernels.tensor_core import make_tensor_core
from minfer.ops import tensor, tensor_plans
from minfer.ops.tensor_plans import GATHERING, LARGE, SKINNY, SMALL, SQUARE, TURING

H200 = Gpu("H200", (9, 0), 132)
UNALIGNED = ("odd_rows",) * 3


def check(stage, dtype, shape, layouts, **options):
    def run(*args, **keywords):
        active().forget_launches()  # these addresses may have had another plan before
        gemm(*args, kernel=stage, **keywords)
        active().forget_launches()

    check_typed(run, np.random.default_rng(shape), dtype, shape, layouts, **options)


@pytest.fixture
def as_on_a_t4(monkeypatch):
    """Plans for a T4. A GPU then runs the PTX that a T4 gets, assembled for itself."""
    real = active().gpu()
    monkeypatch.setattr(active(), "gpu", lambda: real._replace(capability=(7, 5)))

    def machine_code(kernel, arguments, capability):
        from cuda.core import Linker, LinkerOptions, ObjectCode

        from minfer.backend.compiler.build import compile_kernel

        compiled = compile_kernel(kernel, arguments, capability)
        options = LinkerOptions(arch="sm_{}{}".format(*real.capability))
        linker = Linker(ObjectCode.from_ptx(compiled.ptx.encode()), options=options)
        return bytes(linker.link("cubin").code), compiled.entry

    monkeypatch.setattr(_cache, "machine_code", machine_code)
    monkeypatch.setattr(active(), "_loaded", {}, raising=False)


@pytest.mark.parametrize(
    ("tiling", "dtype", "layouts"),
    [
        (TURING, F16, ROW_MAJOR),
        (TURING, I8, LINEAR),
        (GATHERING, F16, UNALIGNED),
        (SMALL, I8, ROW_MAJOR),
        (SKINNY._replace(slots=2), F16, LINEAR),
        (SQUARE._replace(slots=2), I8, ROW_MAJOR),
    ],
)
def test_the_path_for_a_t4(monkeypatch, as_on_a_t4, tiling, dtype, layouts):
    needs("tensor_core", dtype)
    monkeypatch.setattr(tensor, "choose_mma_config", lambda *_: tiling)
    k = (2 * tiling.depth + 16) // dtype.itemsize  # the ring of slots comes round again
    check("tensor_core", dtype, (300, 272, 9 * k) if on_gpu() else (tiling.BM - 3, 48, k), layouts)


@pytest.mark.parametrize(
    ("dtype", "layouts", "options"),
    [
        (F16, LINEAR, {"beta": 2}),
        *(
            pytest.param(*case, marks=pytest.mark.gpu)
            for case in [
                (BF16, ROW_MAJOR, {"bias": F32}),
                (F16, UNALIGNED, {}),
                (I8, ROW_MAJOR, {}),
                (I8, LINEAR, {"scales": (1, 1), "bias": F32}),
            ]
        ),
    ],
)
def test_warps_that_share_out_k_for_two_strips(monkeypatch, dtype, layouts, options):
    needs("tensor_core", dtype)
    monkeypatch.setattr(tensor, "choose_mma_config", lambda *_: SQUARE)
    shape = (300, 272, 4112) if on_gpu() else (51, 40, 528)
    check("tensor_core", dtype, shape, layouts, **options)


@pytest.mark.parametrize(("element", "transposed"), [(HALF, False), (HALF, True), (S8, False)])
def test_the_swizzle_leaves_no_bank_conflict(element, transposed):
    kernel = make_tensor_core(element, LARGE, Access(b_transposed=transposed), EpilogueConfig())
    kernel.large_shared_memory = True
    a, c = np.ones((1, 128, 128), element.stored), np.zeros((1, 128, 128), element.sums)
    nothing, one = np.zeros((1, 0), F32), np.float32(1)
    arguments = a, a.transpose(0, 2, 1) if transposed else a, c, nothing, nothing, nothing, one, one
    report = sim.run(
        kernel, 1, LARGE.threads, *arguments, shared_bytes=LARGE.shared_bytes, compile_check=False
    )
    assert not report.findings and (c == 128).all()
    assert report.traffic.mma_instructions == 128**3 * element.size // (16 * 8 * 32)
    assert report.traffic.shared_load_conflicts == report.traffic.shared_store_conflicts == 0


def test_the_tile_order_visits_every_tile_once():
    @cuda.jit
    def visit(seen, band):
        row, col = tile_at(cuda.grid(1), seen.shape[0], seen.shape[1], band)
        cuda.atomic.add(seen, (row, col), 1)

    for rows, cols, band in itertools.product([1, 7, 8, 17], [1, 5], [1, 8]):
        seen = np.zeros((rows, cols), np.int32)
        assert not sim.run(visit, 1, seen.size, seen, band).findings
        assert (seen == 1).all()


def test_mma_sizes_follow_the_shape():
    assert tensor_plans.choose_mma_config(1, 16, 8192, Access(), H200) == SKINNY
    assert tensor_plans.choose_mma_config(1, 128, 576, Access(), H200) == SQUARE
    assert tensor_plans.choose_mma_config(1, 64, 576, Access(), H200) == SKINNY
    assert tensor_plans.choose_mma_config(500, 128, 128, Access(), H200) == LARGE


def test_what_tma_can_address():
    matrix = View(256, (10, 20), (48, 2), F16)
    assert can_address(matrix)
    assert not can_address(replace(matrix, address=258))
    assert not can_address(replace(matrix, shape=(10, 0)))
    for strides in (40, 2), (96, 4), (-48, 2), (0, 2):
        assert not can_address(replace(matrix, strides=strides))
