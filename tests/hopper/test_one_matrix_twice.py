"""A @ A takes two maps of one matrix, as does a kernel that cuts its boxes short at the edge."""

import numpy as np
import pytest
from hopper.editing import needs_hopper, run_text

from minfer import cuda, sim
from minfer.intrinsics.hopper import tensor_map

SOURCE = """
from numpy import float32, uint8, uint64
import minfer
from minfer import cuda
from minfer.intrinsics import hopper as sm90
from minfer.intrinsics import unroll

wgmma, wait_for_sums = sm90.make_wgmma("f16", 64, False)

@minfer.extended
@cuda.jit
def square(a_map, b_map, C):
    a = sm90.shared_address(cuda.shared.array(2 * 8192, uint8, alignment=1024))
    b, full = a + 8192, sm90.shared_address(cuda.shared.array(2, uint64))
    t = cuda.threadIdx.x
    if t < 2:
        sm90.init_barrier(full + 8 * t, 1)
    cuda.syncthreads()
    if t == 0:
        sm90.expect_bytes(full, 8192)
        sm90.load_box(a, a_map, 0, 0, full)
    sm90.wait_for_phase(full, 0)
    cuda.syncthreads()
    if t == 0:
        sm90.expect_bytes(full + 8, 8192)
        sm90.load_box(b, b_map, 0, 0, full + 8)
    sm90.wait_for_phase(full + 8, 0)
    acc = cuda.local.array((8, 4), float32)
    sm90.begin_products()
    for i in unroll(4):
        a_tile = sm90.descriptor(a + 32 * i, 0, 1024, 128)
        wgmma(acc, a_tile, sm90.descriptor(b + 2048 * i, 0, 1024, 128), i > 0)
    sm90.commit_products()
    wait_for_sums(acc)
    for j in unroll(8):
        for i in unroll(4):
            C[t // 32 * 16 + t % 32 // 4 + i // 2 * 8, t % 4 * 2 + 8 * j + i % 2] = acc[j, i]
"""
ONE_BARRIER = SOURCE.replace("phase(full + 8, 0)", "phase(full, 1)")
ONE_BARRIER = ONE_BARRIER.replace("full + 8,", "full,").replace("full + 8)", "full)")
A = np.random.default_rng(0).integers(-2, 3, (64, 64)).astype(np.float16)


@pytest.mark.parametrize("source", [SOURCE, ONE_BARRIER], ids=["two barriers", "two phases"])
def test_a_tile_from_an_earlier_wait_keeps_its_values(source):
    needs_hopper()
    a, C = cuda.to_device(A), np.zeros((64, 64), np.float32)
    run_text(source).square[1, 128](tensor_map(a, (64, 64)), tensor_map(a, (64, 64)), C)
    np.testing.assert_array_equal(C, A.astype(np.float32) @ A)


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("32 * i, 0, 1024, 128", "32 * i, 0, 1024, 64", "bad-descriptor"),
        ("32 * i, 0, 1024, 128", "32 * i, 0, 512, 128", "bad-descriptor"),
        ("a + 32 * i", "a + 16 * i", "bad-descriptor"),
        ("    sm90.wait_for_phase(full, 0)\n", "", "missing-wait"),
    ],
)
def test_a_mistake_with_such_a_tile_is_named(old, new, kind):
    maps, C = [tensor_map(A, (64, 64)) for _ in "ab"], np.zeros((64, 64), np.float32)
    report = sim.run(run_text(SOURCE.replace(old, new)).square, 1, 128, *maps, C)
    assert [finding.kind for finding in report.findings] == [kind], report
