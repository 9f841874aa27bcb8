"""Right kernels give exact products: on a Hopper GPU, and on the simulator with no finding."""

import functools

import numpy as np
import pytest
from hopper import layouts, other_gemms
from hopper.editing import MEETS_ONCE, PAIRS, SIZES, check_product, edited, needs_hopper, simulated

DESIGNS = [name for name in dir(other_gemms) if name.startswith("launch_")]


@pytest.fixture(autouse=True)
def hopper():
    needs_hopper()


@pytest.mark.parametrize(
    "sizes",
    ["128, 128, 64, 2, 1", "128, 128, 64, 3, 2", "128, 256, 64, 3, 4", "128, 64, 64, 5, 1"],
)
def test_a_flat_pipeline(sizes):
    launch = edited("flat_gemm", (SIZES, f"= {sizes}")).launch
    check_product(launch, 200, 264, 200)
    check_product(functools.partial(launch, clusters=3), 1, 8, 8)  # some blocks have no tile


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("shape", [(136, 72, 264), (8, 8, 8)])
def test_other_designs(design, shape):
    check_product(getattr(other_gemms, design), *shape, transposed=True)


def test_the_one_thread_that_stores_may_fence_after_the_barrier():
    fence = "            sm90.show_to_tma()\n", ""
    stores = "                for i in unroll(BOXES):"
    late = stores, f"                sm90.show_to_tma()\n{stores}"
    check_product(edited("flat_gemm", fence, late).launch, 128, 256, 64)


def test_reads_before_a_wgmma_have_ended_once_it_has():
    """So one thread may let a slot be refilled from which `ldmatrix` took the fragments."""
    launch = edited("other_gemms", MEETS_ONCE).launch_from_registers
    check_product(launch, 64, 64, 264, transposed=True)


@pytest.mark.parametrize("strides", [(2400, 800, 80, 2), (2400, 80, 240, 2)])
def test_a_box_of_a_batch_stops_at_its_own_matrix(strides):
    whole = np.lib.stride_tricks.as_strided(
        layouts.numbered(2400, np.uint16), (2, 3, 10, 40), strides
    )
    want = np.ones((2, 9, 64), np.uint16)
    want[1, :8] = np.pad(whole[1, 1, 5:, 8:], ((0, 3), (0, 32)))
    np.testing.assert_array_equal(layouts.moved(strides, 1, 1, 5), want)


def test_a_multicast_is_counted_once():
    alone, paired = (
        simulated(edited("flat_gemm", *edits).launch, 256, 128, 192).traffic
        for edits in ([], [PAIRS])
    )
    a_bytes, b_bytes = 256 * 192 * 2, 192 * 128 * 2
    assert alone.tma_load_bytes == a_bytes + 2 * b_bytes
    assert paired.tma_load_bytes == a_bytes + b_bytes
    assert paired.tma_store_bytes == 256 * 128 * 2
    assert paired.wgmma_instructions == 256 // 64 * 192 // 16
    assert paired.global_load_requests == paired.shared_store_conflicts == 0
