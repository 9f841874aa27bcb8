"""Stage 12: two threads keep TMA loading tiles, and warpgroups do nothing but multiply them.

The tiles' sizes come with the launch, so one build of the kernel serves every shape.
"""

import functools
from typing import Any

from numpy import float32, int32, uint32

from minfer import cuda
from minfer.intrinsics import let_next_kernel_start, wait_for_previous_kernel
from minfer.intrinsics.hopper import prefetch_map, sync_cluster, wait_for_stores
from minfer.kernels.arrays import Kernel, Matrix
from minfer.kernels.edges import device_function
from minfer.kernels.registers import clear
from minfer.kernels.tensor.config import (
    LINE,
    WIDEST,
    Element,
    EpilogueConfig,
    Loads,
    Sizes,
    WgmmaForm,
    widths,
)
from minfer.kernels.tensor.epilogue import Terms
from minfer.kernels.tensor.pipeline import (
    PRODUCERS,
    agreed,
    claim,
    counted,
    drain,
    next_turn,
    producer_to_tell,
    set_up_slots,
)
from minfer.kernels.tensor.products import first_tiles, make_multiply_tiles
from minfer.kernels.tensor.split_sums import make_add_up, set_up_inbox
from minfer.kernels.tensor.tile_order import corner, place_in_cluster, steps_of
from minfer.kernels.tensor.tma_load import Maps, load_columns, load_rows, tile_bytes
from minfer.kernels.tensor.tma_store import make_store_strip

TILES = WIDEST // 8


def threads_for(rows: int) -> int:
    """A warp for every 16 rows of a tile, and then one for each producer."""
    return 32 * (rows // 16 + PRODUCERS)


def make_producer(element: Element, k_across: bool, of_b: bool) -> Kernel:
    BK, load = LINE // element.size, load_rows if k_across else load_columns

    @device_function
    def produce(maps: Maps, loads: Loads, sizes: Sizes, first: int) -> None:
        """Load A's tiles, or B's, for each tile of C. The first starts at this row or column."""
        (i, j, _), rank = place_in_cluster(sizes), cuda.blockIdx.x
        part, leader = (i, rank - i) if of_b else (j, rank - j * sizes.down)
        n, turn, offset = int32(cuda.blockIdx.y), (int32(0), int32(0)), sizes.BM * LINE * of_b
        while True:
            step, end = steps_of(sizes)
            wait_for_previous_kernel()  # only now: all that came before ran in its shadow
            while True:
                slot, full = claim(sizes, turn, tile_bytes(loads, first))
                load(slot + offset, maps, loads, first, step * BK, full, part, leader)
                step, turn = counted(step), next_turn(sizes, turn)
                if step == end:
                    break
            n = int32(n + cuda.gridDim.y)
            if n >= sizes.rows * sizes.cols:
                break
            first = corner(sizes, n)[1] if of_b else corner(sizes, n)[0]
        if of_b and sizes.down * sizes.across > 1:
            drain(sizes, turn)

    return produce


def make_consumer(
    element: Element, form: WgmmaForm, epilogue: EpilogueConfig, output: Any
) -> Kernel:
    sums, plain, add_up = element.sums, epilogue.plain, make_add_up(element)
    multiply_tiles = make_multiply_tiles(element, form, widths(element))
    store_strip = make_store_strip(element, epilogue, output, form.swapped)

    @device_function
    def consume(C: Matrix, c_maps: Maps, terms: Terms, sizes: Sizes, warp: int) -> None:
        """Multiply, finish and store this warp's 16 rows of each tile of C."""
        acc, turn = cuda.local.array((TILES, 4), sums), (int32(0), int32(0))
        (first, end), rank = steps_of(sizes), producer_to_tell(sizes)
        n, steps, tiles = int32(cuda.blockIdx.y), agreed(end - first), first_tiles(sizes, warp)
        wait_for_previous_kernel()
        let_next_kernel_start()
        while n < int32(sizes.rows * sizes.cols):
            m0, n0 = corner(sizes, n)
            top = int32(m0 + 16 * warp)
            if not plain:  # the epilogue takes whole pieces, also of a narrower tile
                clear(acc)
            turn = multiply_tiles(acc, sizes, tiles, rank, steps, turn)
            is_mine = sizes.splits == 1 or add_up(acc, sizes, warp, place_in_cluster(sizes)[2])
            if is_mine and top < sizes.M and n0 < sizes.N:
                store_strip(acc, C, c_maps, terms, sizes, warp, top, n0)
            n = int32(n + cuda.gridDim.y)
        wait_for_stores(0)  # shared memory is gone once the block ends

    return consume


@functools.cache
def make_hopper(element: Element, form: WgmmaForm, epilogue: EpilogueConfig, output: Any) -> Kernel:
    produce_a = make_producer(element, form.a_k_across, of_b=False)
    produce_b = make_producer(element, form.b_k_across, of_b=True)
    consume = make_consumer(element, form, epilogue, output)

    @cuda.jit(launch_bounds=(threads_for(128), 1))
    def hopper(
        a_map: int, a_rest: int, b_map: int, b_rest: int, c_map: int, c_rest: int,
        sizes: Sizes, a: Loads, b: Loads, C: Matrix,
        bias: Matrix, a_scales: Matrix, b_scales: Matrix, alpha: float32, beta: float32,
    ) -> None:  # fmt: skip
        """The grid is persistent: each of its rows is a cluster, which takes tile after tile."""
        t = uint32(cuda.threadIdx.x)
        warp, consumers = agreed(t // 32), sizes.BM >> 4

        # A small product takes a few microseconds, so the setting up is shared out too.
        m0 = n0 = int32(0)
        if warp >= consumers:
            if t % 32 == 0:
                prefetch_map(a_map if warp == consumers else b_map)
                prefetch_map(a_rest if warp == consumers else b_rest)
            m0, n0 = corner(sizes, int32(cuda.blockIdx.y))
        elif t % 32 == 0:
            set_up_slots(sizes, warp)
            set_up_inbox(sizes, warp)
        first = agreed(m0 if warp == consumers else n0)
        sync_cluster()

        if warp == consumers:
            if t == 2 * sizes.BM:
                produce_a((a_map, a_rest), a, sizes, first)
        elif warp > consumers:
            if t == 2 * sizes.BM + 32:
                produce_b((b_map, b_rest), b, sizes, first)
        else:
            if t == 0:
                prefetch_map(c_map)
                prefetch_map(c_rest)
            consume(C, (c_map, c_rest), (bias, a_scales, b_scales, alpha, beta), sizes, warp)

    return hopper
