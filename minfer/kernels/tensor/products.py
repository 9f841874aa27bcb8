"""The loop of `hopper`'s consumers, for tiles of any width.

The width is part of a `wgmma` instruction. But the loop around one is short, so the kernel has a
copy for every width, and picks one when it runs.
"""

from collections.abc import Sequence

from numpy import int32, int64, uint32

from minfer.intrinsics import unroll
from minfer.intrinsics.hopper import (
    begin_products,
    commit_products,
    make_wgmma,
    wait_for_phase,
    wait_for_products,
)
from minfer.kernels.arrays import Kernel, Registers
from minfer.kernels.edges import device_function
from minfer.kernels.tensor.config import BOX_BYTES, LINE, MMA_DEPTH, Element, Sizes, WgmmaForm
from minfer.kernels.tensor.pipeline import (
    Turn,
    agreed,
    counted,
    full_barrier,
    next_turn,
    release,
    shared_start,
)

Tiles = tuple[int32, int32]  # where a warpgroup's A and B lie in the first slot, in 16-byte units


@device_function
def first_tiles(sizes: Sizes, warp: int) -> Tiles:
    slot = (shared_start() + sizes.slots_at) & 0x3FFFF  # without the block's rank
    return agreed((slot + warp // 4 * BOX_BYTES) >> 4), agreed((slot + sizes.BM * LINE) >> 4)


@device_function
def describe(start: int) -> int64:
    """The descriptor that tells `wgmma` where a tile starts, and how TMA has laid it out."""
    next_box, next_8_rows, swizzle_128 = BOX_BYTES // 16, 8 * LINE // 16, 1
    return int64(uint32(start + (next_box << 16))) | next_8_rows << 32 | swizzle_128 << 62


def _make_loop(element: Element, form: WgmmaForm, width: int) -> Kernel:
    wgmma, wait_for_sums = make_wgmma(element.name, width, form.b_k_across, form.a_k_across)
    # From one wgmma's tile to the next one's. A descriptor counts in units of 16 bytes.
    A_ADVANCE, B_ADVANCE = (MMA_DEPTH // 16 if k_across else LINE for k_across in form[:2])

    @device_function
    def multiply_tiles(
        acc: Registers, sizes: Sizes, tiles: Tiles, rank: int, steps: int, turn: Turn
    ) -> Turn:
        """A consumer warpgroup's work for its 64 rows of one tile of C."""
        step, last = int32(0), turn[0]
        while True:  # if the loop might have no step, the compiler has each wgmma wait for the last
            slot, phase = turn
            wait_for_phase(full_barrier(slot), phase)
            onward = slot * (sizes.slot_bytes >> 4)
            a, b = describe(tiles[0] + onward), describe(tiles[1] + onward)
            begin_products()
            for i in unroll(LINE // MMA_DEPTH):
                keep = i > 0 or step > 0
                wgmma(acc, a + i * A_ADVANCE, b + i * B_ADVANCE, keep)
            commit_products()
            wait_for_products(1)  # for the step before: this one keeps the tensor cores busy
            if step > 0:
                release(last, rank)
            step, last, turn = counted(step), slot, next_turn(sizes, turn)
            if step == steps:
                break
        wait_for_sums(acc)
        release(last, rank)
        return turn

    return multiply_tiles


def make_multiply_tiles(element: Element, form: WgmmaForm, widths: Sequence[int]) -> Kernel:
    """The loop for `sizes.BN`, which is one of these widths. A binary search finds it."""
    if len(widths) == 1:
        return _make_loop(element, form, widths[0])
    half = len(widths) // 2
    narrower, wider = (
        make_multiply_tiles(element, form, x) for x in (widths[:half], widths[half:])
    )
    MIDDLE = widths[half]

    @device_function
    def multiply_tiles(
        acc: Registers, sizes: Sizes, tiles: Tiles, rank: int, steps: int, turn: Turn
    ) -> Turn:
        if sizes.BN < MIDDLE:
            return narrower(acc, sizes, tiles, rank, steps, turn)
        return wider(acc, sizes, tiles, rank, steps, turn)

    return multiply_tiles
