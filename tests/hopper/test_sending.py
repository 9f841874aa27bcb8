"""`send_quad`: one block of a cluster stores into another's shared memory."""

import numpy as np
import pytest
from hopper.editing import needs_hopper, run_text

from minfer import sim

SOURCE = """
from numpy import float32, uint64
import minfer
from minfer import cuda
from minfer.intrinsics import hopper as sm90

@minfer.extended(cluster=2)
@cuda.jit
def swap(x):
    inbox = cuda.shared.array((32, 4), float32, alignment=16)
    barrier = sm90.shared_address(cuda.shared.array(1, uint64))
    t, rank = cuda.threadIdx.x, cuda.blockIdx.x
    if t == 0:
        sm90.init_barrier(barrier, 1)
    sm90.sync_cluster()
    quad = x[rank, t, 0], x[rank, t, 1], x[rank, t, 2], x[rank, t, 3]
    sm90.send_quad(sm90.shared_address(inbox) + 16 * t, quad, barrier, 1 - rank)
    if t == 0:
        sm90.expect_bytes(barrier, 512)
    sm90.wait_for_phase(barrier, 0)
    for i in range(4):
        x[rank, t, i] = inbox[t, i]
"""
X = np.arange(256, dtype=np.float32).reshape(2, 32, 4)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_two_blocks_swap_their_numbers(dtype):
    needs_hopper()
    x = (X - 100).astype(dtype)
    run_text(SOURCE.replace("float32", dtype)).swap[2, 32](x)
    np.testing.assert_array_equal(x, X[::-1] - 100)


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("    sm90.wait_for_phase(barrier, 0)\n", "", "missing-wait"),
        ("sm90.sync_cluster()", "cuda.syncthreads()", "race"),
        ("barrier, 512", "barrier, 128", "hang"),
        ("+ 16 * t", "+ 8 * t", "misaligned"),
        ("+ 16 * t", "+ 32 * t", "out-of-bounds"),
        (" + 16 * t", "", "race"),
        ("1 - rank", "2", "out-of-bounds"),
    ],
)
def test_a_mistake_is_named(old, new, kind):
    report = sim.run(run_text(SOURCE.replace(old, new)).swap, 2, 32, X.copy())
    assert [finding.kind for finding in report.findings] == [kind], report
