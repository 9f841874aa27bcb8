"""The ring of slots in shared memory through which `hopper`'s producers feed its consumers.

Each slot has two barriers. `full` ends a phase when TMA has delivered the tiles, and `empty` when
the consumers are done with them, in every block that shares a tile with this one. Each side keeps
its own turn: the next slot, and the phase of that slot's barriers on this lap.
"""

from numpy import int32, uint8

from minfer import cuda
from minfer.intrinsics import opaque
from minfer.intrinsics.hopper import (
    arrive,
    expect_bytes,
    init_barrier,
    shared_address,
    wait_for_phase,
)
from minfer.kernels.edges import device_function
from minfer.kernels.tensor.config import Sizes
from minfer.kernels.warps import ALL_LANES

PRODUCERS = 2  # one for A, and one for B
Turn = tuple[int32, int32]


@device_function
def shared_start() -> int:
    return shared_address(cuda.shared.array(0, uint8, alignment=1024))


@device_function
def full_barrier(slot: int) -> int:
    return shared_start() + 16 * slot


@device_function
def empty_barrier(slot: int) -> int:
    return shared_start() + 16 * slot + 8


@device_function
def agreed(value: int) -> int32:
    """The shuffle shows the compiler that all the lanes agree, so it can keep one copy. Nor can it
    put off the work, or do it again in a loop."""
    return int32(cuda.shfl_sync(ALL_LANES, int32(value), 0))


@device_function
def counted(n: int) -> int32:
    """`n + 1`, in a way that keeps the compiler from unrolling the loop that it counts."""
    return int32(opaque(n + 1))


@device_function
def next_turn(sizes: Sizes, turn: Turn) -> Turn:
    slot, phase = int32(turn[0] + 1), turn[1]
    return (int32(0), int32(1 - phase)) if slot == sizes.slots else (slot, phase)


@device_function
def set_up_slots(sizes: Sizes, warp: int) -> None:
    """A warp sets up only one barrier at a time, so the consumers' warps share them out."""
    slot, releases = int32(warp), (sizes.BM >> 6) * (sizes.down + sizes.across - 1)
    while slot < sizes.slots:
        init_barrier(full_barrier(slot), PRODUCERS)
        init_barrier(empty_barrier(slot), releases)
        slot = int32(opaque(slot + (sizes.BM >> 4)))


@device_function
def claim(sizes: Sizes, turn: Turn, size: int) -> tuple[int, int]:
    """Wait for the slot to be free. Returns it, and the barrier that waits for `size` bytes."""
    slot, phase = turn
    wait_for_phase(empty_barrier(slot), 1 - phase)  # the lap before this one. On the first, no wait
    expect_bytes(full_barrier(slot), size)
    return shared_start() + sizes.slots_at + slot * sizes.slot_bytes, full_barrier(slot)


@device_function
def drain(sizes: Sizes, turn: Turn) -> None:
    """A block must not end while another one may still arrive at its barriers."""
    n = int32(0)
    while n < sizes.slots:
        wait_for_phase(empty_barrier(turn[0]), 1 - turn[1])
        n, turn = counted(n), next_turn(sizes, turn)


@device_function
def producer_to_tell(sizes: Sizes) -> int32:
    """A warpgroup releases a slot to each block in its row and its column of the cluster, by one
    thread. This is that block's rank, or -1 in the other threads."""
    t = int32(cuda.threadIdx.x & 127)  # the bits in which it differs from this block's
    tells = t < sizes.down * sizes.across and (t < sizes.down or t & (sizes.down - 1) == 0)
    rank = int32(cuda.blockIdx.x ^ t if tells else -1)
    return int32(cuda.shfl_sync(ALL_LANES, rank, t % 32))  # or it is worked out again at every step


@device_function
def release(slot: int, rank: int) -> None:
    if rank >= 0:
        arrive(empty_barrier(slot), rank)
