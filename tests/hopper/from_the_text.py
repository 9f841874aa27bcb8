"""An answer to `my_hgemm` that a model wrote from the chapters, the hints and the feedback alone.

On an H200 at 4096³ it is as fast as the top level's answer, and level with cuBLAS.
"""

from numpy import float16, float32, uint32, uint64

import minfer
from minfer import cuda
from minfer.intrinsics import hopper as sm90
from minfer.intrinsics import store_rounded, unroll
from minfer.kernels.edges import device_function

BM, BN, BK, SLOTS = 128, 256, 64, 4
BAND = 16
A_BYTES, BOX = BM * BK * 2, 64 * BK * 2
SLOT = A_BYTES + BN // 64 * BOX
BUFFERS = SLOTS * SLOT
SHARED = BUFFERS + BM // 16 * 2 * 2048
NJ = BN // 8
wgmma, wait_for_sums = sm90.make_wgmma("f16", BN, False)


@device_function
def corner(tile, rows, cols):
    first = tile // (BAND * cols) * BAND
    height = min(BAND, rows - first)
    rest = tile - first * cols
    return (first + rest % height) * BM, rest // height * BN


@minfer.extended
@cuda.jit(launch_bounds=288)
def hgemm(a_map, b_map, c_map, rows, cols, steps):
    halves = cuda.shared.array(0, float16, alignment=1024)
    tiles = sm90.shared_address(halves)
    full = sm90.shared_address(cuda.shared.array(SLOTS, uint64))
    empty = sm90.shared_address(cuda.shared.array(SLOTS, uint64))
    acc = cuda.local.array((NJ, 4), float32)
    t = uint32(cuda.threadIdx.x)
    if t < SLOTS:
        sm90.init_barrier(full + 8 * t, 1)
        sm90.init_barrier(empty + 8 * t, 2 * BM)
    cuda.syncthreads()
    n = 0
    if t == 2 * BM:
        for tile in range(cuda.blockIdx.x, rows * cols, cuda.gridDim.x):
            top, left = corner(tile, rows, cols)
            for step in range(steps):
                a, ready = tiles + n % SLOTS * SLOT, full + 8 * (n % SLOTS)
                sm90.wait_for_phase(empty + 8 * (n % SLOTS), 1 - n // SLOTS % 2)
                sm90.expect_bytes(ready, SLOT)
                sm90.load_box(a, a_map, top, BK * step, ready)
                for j in unroll(BN // 64):
                    sm90.load_box(a + A_BYTES + j * BOX, b_map, BK * step, left + 64 * j, ready)
                n += 1
    elif t < 2 * BM:
        warp, lane = t // 32, t % 32
        for tile in range(cuda.blockIdx.x, rows * cols, cuda.gridDim.x):
            top, left = corner(tile, rows, cols)
            for step in range(steps):
                a = tiles + n % SLOTS * SLOT
                sm90.wait_for_phase(full + 8 * (n % SLOTS), n // SLOTS % 2)
                sm90.begin_products()
                for i in unroll(BK // 16):
                    da = sm90.descriptor(a + t // 128 * 64 * 128 + 32 * i, 0, 1024, 128)
                    db = sm90.descriptor(a + A_BYTES + 2048 * i, BOX, 1024, 128)
                    wgmma(acc, da, db, step + i > 0)
                sm90.commit_products()
                sm90.wait_for_products(1)
                if step > 0:
                    sm90.arrive(empty + 8 * ((n - 1) % SLOTS), 0)
                n += 1
            wait_for_sums(acc)
            sm90.arrive(empty + 8 * ((n - 1) % SLOTS), 0)
            for box in unroll(BN // 64):
                buffer = BUFFERS + (2 * warp + box % 2) * 2048
                if lane == 0:
                    sm90.wait_for_stores(1)
                cuda.syncwarp()
                for j in unroll(8):
                    for h in unroll(2):
                        row, col = lane // 4 + 8 * h, 8 * j + lane % 4 * 2
                        pair = acc[8 * box + j, 2 * h], acc[8 * box + j, 2 * h + 1]
                        store_rounded(halves, (buffer // 2 + row * 64 + (col ^ row % 8 * 8),), pair)
                sm90.show_to_tma()
                cuda.syncwarp()
                if lane == 0:
                    sm90.store_box(tiles + buffer, c_map, top + 16 * warp, left + 64 * box)
        sm90.wait_for_stores(0)


def launch(A, B, C, stream=0):
    M, N = C.shape
    maps = sm90.tensor_map(A, (BM, BK)), sm90.tensor_map(B, (BK, 64)), sm90.tensor_map(C, (16, 64))
    rows, cols = (M + BM - 1) // BM, (N + BN - 1) // BN
    blocks = min(rows * cols, cuda.get_current_device().MULTIPROCESSOR_COUNT)
    hgemm[blocks, 2 * BM + 32, stream, SHARED](*maps, rows, cols, (A.shape[1] + BK - 1) // BK)
