"""Split-K within a cluster: the blocks that share a tile add up their sums through shared memory.

Each strip of the tile has one owner. The other blocks' warps send it their sums, and it adds
those in a fixed order, so every run gives the same bits. No global memory is needed.
"""

from numpy import float32, int32, uint32

from minfer import cuda
from minfer.intrinsics import load4, load_words, opaque, unroll
from minfer.intrinsics.hopper import (
    expect_bytes,
    init_barrier,
    send_quad,
    sync_cluster,
    wait_for_phase,
)
from minfer.kernels.arrays import Kernel, Registers, Shared
from minfer.kernels.edges import device_function
from minfer.kernels.tensor.config import MOST_SLOTS, WIDEST, Element, Sizes
from minfer.kernels.tensor.pipeline import counted, full_barrier, shared_start
from minfer.kernels.warps import lane_id


@device_function
def _barrier(warp: int) -> int:
    return full_barrier(MOST_SLOTS) + 8 * warp


@device_function
def set_up_inbox(sizes: Sizes, warp: int) -> None:
    if sizes.splits > 1:
        init_barrier(_barrier(warp), 1)


@device_function
def _load4_integers(shared: Shared, index: tuple[int]) -> tuple[int32, int32, int32, int32]:
    w, x, y, z = load_words(shared, index, 4)
    return int32(w), int32(x), int32(y), int32(z)


def make_add_up(element: Element) -> Kernel:
    sums = element.sums
    load_quad = load4 if sums is float32 else _load4_integers

    @device_function
    def add_up(acc: Registers, sizes: Sizes, warp: int, split: int) -> bool:
        """Says whether this warp owns its strip. If so, `acc` then has the sums over all of K."""
        nth, owner = (
            uint32(warp) // uint32(sizes.splits),
            int32(uint32(warp) % uint32(sizes.splits)),
        )
        size, others = 16 * sizes.BN * 4, sizes.splits - 1
        inbox = sizes.slots_at + int32(nth) * others * size + 16 * lane_id()
        sync_cluster()  # every block is done with its slots, so the sums may take their place
        if split != owner:
            target = shared_start() + inbox + (split - (split > owner)) * size
            rank = cuda.blockIdx.x + (owner - split) * sizes.down * sizes.across
            for j in unroll(WIDEST // 8):
                if 8 * j < sizes.BN:
                    quad = acc[j, 0], acc[j, 1], acc[j, 2], acc[j, 3]
                    send_quad(target + 512 * j, quad, _barrier(warp), rank)
            return False

        if lane_id() == 0:
            expect_bytes(_barrier(warp), others * size)
        wait_for_phase(_barrier(warp), 0)
        shared, other = cuda.shared.array(0, sums, alignment=1024), int32(0)
        while other < others:
            at = opaque((inbox + other * size) // 4)
            for j in unroll(WIDEST // 8):
                if 8 * j < sizes.BN:
                    theirs = load_quad(shared, (at + 128 * j,))
                    for i in unroll(4):
                        acc[j, i] += theirs[i]
            other = counted(other)
        return True

    return add_up
