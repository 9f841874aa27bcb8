"""Level 3: `cp.async` fills a ring of slots, several tiles ahead of the arithmetic."""

from typing import Any

from numpy import float16, float32, uint32

from minfer import cuda, extended
from minfer.intrinsics import (
    commit_copies,
    copy_async,
    ldmatrix,
    ldmatrix_trans,
    mma_f16,
    opaque,
    store_rounded,
    unroll,
    wait_copies,
)
from minfer.kernels.arrays import Matrix, Registers
from minfer.kernels.edges import device_function
from minfer.kernels.registers import clear, set_quad

BM, BN, BK = 128, 128, 64
THREADS = 128  # four warps, with 64 × 64 outputs each
A_SIZE, B_SIZE = BM * BK, BK * BN
SLOTS, SLOT_SIZE = 3, A_SIZE + B_SIZE
SHARED_BYTES = SLOTS * SLOT_SIZE * 2


@device_function
def place(row: int, col: int, width: int) -> int:
    """Where an element lies in a tile whose rows have `width` elements."""
    return row * width + (col ^ row % 8 * 8)  # chunk c of row r goes to c ^ (r % 8)


@device_function
def copy_tile(start: int, X: Matrix, top: int, left: int, rows: int, width: int) -> None:
    """Copy the tile at X[top, left] to shared memory, from `start` on. Past an edge, it is zero."""
    shared = cuda.shared.array(0, float16, alignment=128)
    t = uint32(cuda.threadIdx.x)
    row, col = t // (width // 8), t % (width // 8) * 8  # of this thread's first chunk
    mine, at = X[top + row :, left + col :], opaque(start + place(row, col, width))
    height = opaque(min(mine.shape[0], rows) if mine.shape[1] > 0 else 0)
    for down in unroll(0, rows, 8 * THREADS // width):  # a multiple of 8, so the swizzle repeats
        copy_async(shared, (at + down * width,), mine, down, 0, down < height)


@device_function
def read_fragments(a: Registers, b: Registers, start: int, wm: int, wn: int, k: int) -> None:
    """For this warp's 64 × 64 sums, whose corner in the block's tile is (wm, wn)."""
    shared = cuda.shared.array(0, float16, alignment=128)
    lane = uint32(cuda.threadIdx.x) % 32
    row, col = lane % 16, lane // 16 * 8  # the chunk that this lane names, in a 16 × 16 square
    for i in unroll(4):
        at = start + 16 * i * BK + place(wm + row, k + col, BK)
        set_quad(a[i], 0, ldmatrix(shared, (at,)))
    for j in unroll(0, 8, 2):
        at = start + A_SIZE + k * BN + place(row, wn + 8 * j + col, BN)
        b[j, 0], b[j, 1], b[j + 1, 0], b[j + 1, 1] = ldmatrix_trans(shared, (at,))


@device_function
def write_strip(C: Matrix, sums: Registers, top: int, left: int) -> None:
    """Store a warp's sums for 16 rows, from C[top, left] on."""
    lane = uint32(cuda.threadIdx.x) % 32
    for j in unroll(sums.shape[0]):
        for i in unroll(0, 4, 2):
            row, col = top + 4 * i + lane // 4, left + 8 * j + lane % 4 * 2
            if row < C.shape[0] and col < C.shape[1]:
                store_rounded(C, (row, col), (sums[j, i], sums[j, i + 1]))


@extended
@cuda.jit(launch_bounds=(THREADS, 2))
def hgemm(A: Matrix, B: Matrix, C: Matrix) -> None:
    acc = cuda.local.array((4, 8, 4), float32)
    a, b = cuda.local.array((2, 4, 4), uint32), cuda.local.array((2, 8, 2), uint32)  # two sets
    m0, n0 = cuda.blockIdx.y * BM, cuda.blockIdx.x * BN
    warp = uint32(cuda.threadIdx.x) // 32
    wm, wn = warp // (BN // 64) * 64, warp % (BN // 64) * 64
    for i in unroll(4):
        clear(acc[i])

    for n in unroll(SLOTS - 1):  # the prologue
        copy_tile(n * SLOT_SIZE, A, m0, n * BK, BM, BK)
        copy_tile(n * SLOT_SIZE + A_SIZE, B, n * BK, n0, BK, BN)
        commit_copies()
    wait_copies(SLOTS - 2)
    cuda.syncthreads()
    read_fragments(a[0], b[0], 0, wm, wn, 0)

    k0, now, free = 0, 0, SLOTS - 1  # the slot to multiply, and the one to refill
    while k0 < A.shape[1]:
        ahead = k0 + (SLOTS - 1) * BK  # past the last tile, only zeros are copied
        for step in unroll(4):  # 16 along K at a time
            if step == 0:
                copy_tile(free * SLOT_SIZE, A, m0, ahead, BM, BK)
            if step == 2:
                copy_tile(free * SLOT_SIZE + A_SIZE, B, ahead, n0, BK, BN)
                commit_copies()
            if step == 3:  # this slot's last fragments are in registers already
                wait_copies(SLOTS - 2)  # this thread's chunks of the next tiles are in
                cuda.syncthreads()  # so are everyone's, and nobody reads this slot any more
                # On to the next slot. The one just read is the next to refill.
                k0, now, free = k0 + BK, 0 if now == SLOTS - 1 else now + 1, now
            this, other = step % 2, 1 - step % 2
            read_fragments(a[other], b[other], now * SLOT_SIZE, wm, wn, (step + 1) % 4 * 16)
            for i in unroll(4):
                for j in unroll(8):
                    mma_f16(acc[i, j], a[this, i], b[this, j])
    wait_copies(0)

    for i in unroll(4):
        write_strip(C, acc[i], m0 + wm + 16 * i, n0 + wn)


@cuda.jit
def any_rows(A: Matrix, B: Matrix, C: Matrix) -> None:
    """The slow way, for rows that are not made of whole chunks."""
    row, col = divmod(cuda.grid(1), C.shape[1])
    if row < C.shape[0]:
        total = float32(0)
        for k in range(A.shape[1]):
            total += float32(A[row, k]) * float32(B[k, col])
        C[row, col] = total


def launch(A: Any, B: Any, C: Any, stream: Any = 0) -> None:
    (M, K), N = A.shape, B.shape[1]
    if K % 8 or N % 8:
        any_rows[(M * N + 255) // 256, 256, stream](A, B, C)
    else:
        grid = (N + BN - 1) // BN, (M + BM - 1) // BM
        hgemm[grid, THREADS, stream, SHARED_BYTES](A, B, C)
