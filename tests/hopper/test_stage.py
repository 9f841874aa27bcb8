"""`hopper` in each kind of config: on a Hopper GPU, and on the simulator with no finding."""

import itertools

import numpy as np
import pytest
from hopper.editing import needs_hopper
from typed_cases import BF16, F16, F32, I8, LINEAR, ROW_MAJOR, check_typed

import minfer
from minfer import cuda
from minfer.backend import active, on_gpu
from minfer.ops import tensor
from minfer.ops.gemm import prepared
from minfer.ops.transfers import upload
from minfer.ops.wgmma import product_of, run_wgmma
from minfer.ops.wgmma_config import WgmmaConfig, is_runnable

EPILOGUE = {"bias": F32, "beta": 2.0, "alpha": 0.5, "activation": "relu"}
SCALED = {"scales": (True, True), "bias": F32, "out": F16}


@pytest.fixture(autouse=True)
def hopper():
    needs_hopper()


def in_config(config):
    def run(a, b, out, bias=None, alpha=1.0, beta=0.0, activation=None):
        with prepared(a, b, out, alpha, beta, bias, activation, None) as (problem, _):
            assert is_runnable(product_of(problem), config)
            run_wgmma(problem, config)

    return run


@pytest.mark.parametrize(
    ("config", "dtype", "shape", "layouts", "options"),
    [
        (WgmmaConfig(128, 256, down=2), F16, (200, 520, 328), ROW_MAJOR, {}),
        (WgmmaConfig(128, 248), BF16, (300, 600, 64), LINEAR, {}),  # a ring that comes round
        (WgmmaConfig(128, 88, down=2), F16, (130, 200, 200), LINEAR, EPILOGUE),
        (WgmmaConfig(64, 80, down=4), BF16, (330, 104, 72), LINEAR, {}),  # blocks without a tile
        (WgmmaConfig(64, 72, across=4), F16, (70, 168, 136), ROW_MAJOR, EPILOGUE),
        (WgmmaConfig(64, 8), F16, (1, 24, 1000), LINEAR, {}),
        (WgmmaConfig(128, 48, swapped=True), BF16, (41, 264, 200), LINEAR, {}),
        (WgmmaConfig(64, 72, 2, 2, swapped=True), F16, (150, 136, 136), ROW_MAJOR, {}),
        (WgmmaConfig(64, 200, swapped=True), F16, (205, 72, 72), LINEAR, {"out": F32}),
        (WgmmaConfig(64, 72, splits=3), F16, (30, 72, 520), ROW_MAJOR, {}),
        (WgmmaConfig(128, 40, 2, 1, 2, True), F16, (70, 200, 400), LINEAR, EPILOGUE),
        (WgmmaConfig(128, 128, down=2), I8, (130, 132, 400), LINEAR, {}),
        (WgmmaConfig(64, 48, 1, 2, 2, True), I8, (90, 72, 704), LINEAR, {}),
        (WgmmaConfig(64, 80, splits=4, swapped=True), I8, (75, 56, 1008), LINEAR, SCALED),
    ],
    ids=lambda x: str(x) if isinstance(x, WgmmaConfig) else "",
)
def test_a_config(config, dtype, shape, layouts, options):
    check_typed(in_config(config), np.random.default_rng(0), dtype, shape, layouts, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("dtype", "transposed"), [(F16, False), (BF16, True), (I8, True)], ids=str)
def test_every_width_and_cluster_gives_the_exact_product(dtype, transposed, swapped):
    random, step = np.random.default_rng(1), 16 // dtype.itemsize
    clusters = [x for x in itertools.product((1, 2, 4), (1, 2, 4), range(1, 9)) if np.prod(x) <= 8]
    for (m, n, k), share in ((1, 8, 1008), 8), ((333, 520, 2000), 1), ((2600, 2312, 80), 4):
        A, B = (random.integers(-1, 2, size).astype(dtype) for size in ((m, k), (k, n)))
        expected = A.astype(F32) @ B.astype(F32)
        a, b = upload(A), upload(np.asfortranarray(B) if transposed else B)
        blank = np.full((m, n), 99, np.int32 if dtype == I8 else dtype)
        c, want, ran = upload(blank), expected.astype(blank.dtype).tobytes(), 0
        for i, (BM, BN) in enumerate(itertools.product((64, 128), range(step, 257, step))):
            for cluster in clusters[i % (4 * share) :: 4 * share]:
                config = WgmmaConfig(BM, BN, *cluster, swapped)
                with prepared(a, b, c, 1.0, 0.0, None, None, None) as (problem, _):
                    if not is_runnable(product_of(problem), config):
                        continue
                    c.copy_to_device(blank)
                    run_wgmma(problem, config)
                assert c.copy_to_host().tobytes() == want, (config, m, n, k)
                ran += 1
        assert ran > 8


@pytest.mark.gpu
def test_a_split_gives_the_same_bits_every_time_and_takes_no_scratch(monkeypatch):
    monkeypatch.setattr(active(), "scratch", pytest.fail)
    A, B = np.random.default_rng(2).standard_normal((2, 256, 16384), F32).astype(F16)
    a, b, c = upload(A), upload(B.T.copy()), cuda.device_array((256, 256), F16)
    with prepared(a, b, c, 1.0, 0.0, None, None, None) as (problem, _):
        assert next(tensor.plans_for(problem)).splits > 1
    assert len({minfer.gemm(a, b, out=c).copy_to_host().tobytes() for _ in range(50)}) == 1


def test_the_stage_by_name(monkeypatch):
    used = []
    monkeypatch.setattr(tensor, "run_wgmma", lambda *x: (used.append(x), run_wgmma(*x)))
    random = np.random.default_rng(0)
    A, B, bias = (random.integers(-2, 3, x).astype(F16) for x in ((70, 64), (64, 72), 72))
    C = minfer.gemm(A, B, bias=bias, activation="relu", kernel="hopper")
    np.testing.assert_array_equal(C, np.maximum(A @ B + bias, 0))
    assert used  # or it was handed to tensor_core


@pytest.mark.skipif(not on_gpu(), reason="asks a GPU's driver")
def test_the_driver_says_how_many_clusters_fit():
    sms, counts = active().gpu().multiprocessors, [*map(active().resident_clusters, range(1, 9))]
    assert counts[0] == sms and counts == sorted(counts, reverse=True)
    assert all(0 < count <= sms // size for size, count in enumerate(counts, 1))
