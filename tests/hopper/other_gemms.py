"""Right kernels of other designs. Each `launch` takes A, B transposed, and C."""

from numpy import float16, float32, uint8, uint32, uint64

import minfer
from minfer import cuda
from minfer.intrinsics import (
    commit_copies,
    copy_async,
    ldmatrix,
    mma_f16,
    store_rounded,
    unroll,
    wait_copies,
)
from minfer.intrinsics import hopper as sm90
from minfer.kernels.registers import set_quad

wgmma_256, wait_for_256 = sm90.make_wgmma("f16", 256, True)
wgmma_64, wait_for_64 = sm90.make_wgmma("f16", 64, True)
STAGE, STAGES, OUT_BYTES = (128 + 256) * 128, 3, 128 * 256 * 2


@minfer.extended
@cuda.jit(launch_bounds=(384, 1))
def three_warpgroups(a_map, b_map, c_map, rows, cols, steps):
    """The producer comes first, one thread speaks for a warpgroup, and the base is rounded up."""
    raw = cuda.shared.array(0, float16)
    base = sm90.shared_address(raw) + 1023 & ~1023
    out = base + STAGES * STAGE
    full = out + OUT_BYTES
    empty = full + 8 * STAGES
    t = cuda.threadIdx.x
    if t == 0:
        for i in range(STAGES):
            sm90.init_barrier(full + 8 * i, 1)
            sm90.init_barrier(empty + 8 * i, 2)
        sm90.show_to_tma()
    cuda.syncthreads()
    slot, phase = 0, 0
    if t < 128:
        if t == 0:
            for tile in range(cuda.blockIdx.x, rows * cols, cuda.gridDim.x):
                for k in range(steps):
                    sm90.wait_for_phase(empty + 8 * slot, phase ^ 1)
                    sm90.expect_bytes(full + 8 * slot, STAGE)
                    a = base + slot * STAGE
                    sm90.load_box(a, a_map, tile % rows * 128, 64 * k, full + 8 * slot)
                    sm90.load_box(a + 16384, b_map, tile // rows * 256, 64 * k, full + 8 * slot)
                    slot, phase = (0, phase ^ 1) if slot == STAGES - 1 else (slot + 1, phase)
    else:
        acc = cuda.local.array(128, float32)
        half, u = t // 128 - 1, t % 128
        for tile in range(cuda.blockIdx.x, rows * cols, cuda.gridDim.x):
            last = 0
            for k in range(steps):
                sm90.wait_for_phase(full + 8 * slot, phase)
                a_tile = sm90.descriptor(base + slot * STAGE + half * 8192, 16, 1024, 128)
                b_tile = sm90.descriptor(base + slot * STAGE + 16384, 16, 1024, 128)
                sm90.begin_products()
                for i in unroll(4):
                    wgmma_256(acc, a_tile + 2 * i, b_tile + 2 * i, k + i)
                sm90.commit_products()
                sm90.wait_for_products(1)
                if k > 0 and u == 0:
                    sm90.arrive(empty + 8 * last, 0)
                last = slot
                slot, phase = (0, phase ^ 1) if slot == STAGES - 1 else (slot + 1, phase)
            wait_for_256(acc)
            if u == 0:
                sm90.arrive(empty + 8 * last, 0)
                sm90.wait_for_stores(0)
            sm90.sync_named(1 + half, 128)
            mine, row = out + half * (OUT_BYTES // 2), u // 32 * 16 + u % 32 // 4
            first = mine - sm90.shared_address(raw) + row * 128 + u % 4 * 4
            for j in unroll(32):
                at = (first + j // 8 * 8192 + (j % 8 ^ row % 8) * 16) // 2
                store_rounded(raw, (at,), (acc[4 * j], acc[4 * j + 1]))
                store_rounded(raw, (at + 512,), (acc[4 * j + 2], acc[4 * j + 3]))
            sm90.show_to_tma()
            sm90.sync_named(1 + half, 128)
            if u == 0:
                top, left = tile % rows * 128 + 64 * half, tile // rows * 256
                for j in unroll(4):
                    sm90.store_box(mine + j * 8192, c_map, top, left + 64 * j)
        if u == 0:
            sm90.wait_for_stores(0)


def launch_three_warpgroups(A, Bt, C, blocks=1):
    maps = map(sm90.tensor_map, (A, Bt, C), [(128, 64), (256, 64), (64, 64)])
    sizes = -(-C.shape[0] // 128), -(-C.shape[1] // 256), -(-A.shape[1] // 64)
    three_warpgroups[blocks, 384, 0, STAGES * STAGE + OUT_BYTES + 1024 + 128](*maps, *sizes)


@cuda.jit(device=True, inline="always")
def write_out(acc, C, top, left):
    t = cuda.threadIdx.x % 128
    for j in unroll(8):
        for i in unroll(4):
            row = top + t // 32 * 16 + t % 32 // 4 + i // 2 * 8
            col = left + 8 * j + t % 4 * 2 + i % 2
            if row < C.shape[0] and col < C.shape[1]:
                C[row, col] = acc[j, i]


@minfer.extended
@cuda.jit(launch_bounds=128)
def one_warpgroup(C, steps, a_map, b_map):
    """All threads multiply, one of them also loads, and the arrays are static."""
    a_tiles = cuda.shared.array((2, 64, 64), float16, alignment=1024)
    b_tiles = cuda.shared.array((2, 64, 64), float16, alignment=1024)
    full = sm90.shared_address(cuda.shared.array(2, uint64))
    acc = cuda.local.array((8, 4), float32)
    top, left = 64 * cuda.blockIdx.y, 64 * cuda.blockIdx.x
    if cuda.threadIdx.x == 0:
        sm90.init_barrier(full, 1)
        sm90.init_barrier(full + 8, 1)
    cuda.syncthreads()  # the barriers exist
    for k in range(-1, steps):
        if cuda.threadIdx.x == 0 and k + 1 < steps:
            slot = (k + 1) % 2
            ready = full + 8 * slot
            sm90.expect_bytes(ready, 2 * 8192)
            sm90.load_box(sm90.shared_address(a_tiles[slot]), a_map, top, 64 * (k + 1), ready)
            sm90.load_box(sm90.shared_address(b_tiles[slot]), b_map, left, 64 * (k + 1), ready)
        if k >= 0:
            sm90.wait_for_phase(full + 8 * (k % 2), k // 2 % 2)
            a, b = sm90.shared_address(a_tiles[k % 2]), sm90.shared_address(b_tiles[k % 2])
            sm90.begin_products()
            for i in unroll(4):
                a_tile = sm90.descriptor(a + 32 * i, 0, 1024, 128)
                wgmma_64(acc, a_tile, sm90.descriptor(b + 32 * i, 0, 1024, 128), k + i > 0)
            sm90.commit_products()
            wait_for_64(acc)  # the slot is free
    write_out(acc, C, top, left)


def launch_one_warpgroup(A, Bt, C):
    grid = -(-C.shape[1] // 64), -(-C.shape[0] // 64)
    maps = sm90.tensor_map(A, (64, 64)), sm90.tensor_map(Bt, (64, 64))
    one_warpgroup[grid, 128](C, -(-A.shape[1] // 64), *maps)


@minfer.extended
@cuda.jit(launch_bounds=(288, 1))
def ping_pong(a_map, b_map, C, rows, count, steps):
    """The warpgroups take every second tile, and turns at the tensor cores."""
    tiles = sm90.shared_address(cuda.shared.array(0, uint8, alignment=1024))
    full, t = tiles + 3 * 16384, cuda.threadIdx.x
    if t < 6:
        sm90.init_barrier(full + 8 * t, 1)
    cuda.syncthreads()
    if t >= 256:
        for n in range(count * steps):
            slot, tile, k = n % 3, n // steps, n % steps
            sm90.wait_for_phase(full + 24 + 8 * slot, 1 - n // 3 % 2)  # the whole warp waits
            if t == 256:
                a, ready = tiles + slot * 16384, full + 8 * slot
                sm90.load_box(a, a_map, tile % rows * 64, 64 * k, ready)
                sm90.load_box(a + 8192, b_map, tile // rows * 64, 64 * k, ready)
                sm90.expect_bytes(ready, 16384)
    else:
        group, acc = t // 128, cuda.local.array((8, 4), float32)
        for tile in range(group, count, 2):
            if tile > 0:
                sm90.sync_named(1 + group, 256)  # its turn
            for k in range(steps):
                n = tile * steps + k
                sm90.wait_for_phase(full + 8 * (n % 3), n // 3 % 2)
                a_tile = sm90.descriptor(tiles + n % 3 * 16384, 0, 1024, 128)
                sm90.begin_products()
                for i in unroll(4):
                    wgmma_64(acc, a_tile + 2 * i, a_tile + 512 + 2 * i, k + i > 0)
                sm90.commit_products()
                wait_for_64(acc)
                if t % 128 == 0:
                    sm90.arrive(full + 24 + 8 * (n % 3), 0)
            if tile + 1 < count:
                sm90.arrive_named(2 - group, 256)
            write_out(acc, C, tile % rows * 64, tile // rows * 64)


def launch_ping_pong(A, Bt, C):
    rows, cols, steps = (-(-n // 64) for n in (*C.shape, A.shape[1]))
    maps = sm90.tensor_map(A, (64, 64)), sm90.tensor_map(Bt, (64, 64))
    ping_pong[1, 288, 0, 3 * 16384 + 48](*maps, C, rows, rows * cols, steps)


@cuda.jit(launch_bounds=128)
def without_tma(A, Bt, C):
    """`cp.async` swizzles by hand for `wgmma`. Numba's own launch will do."""
    tiles = cuda.shared.array((128, 64), float16, alignment=1024)
    acc = cuda.local.array((8, 4), float32)
    t, top, left = cuda.threadIdx.x, 64 * cuda.blockIdx.y, 64 * cuda.blockIdx.x
    for k in range(0, A.shape[1], 64):
        for i in unroll(4):
            row, col = 16 * i + t // 8, k + t % 8 * 8
            at, inside = (t % 8 ^ row % 8) * 8, col < A.shape[1]
            copy_async(tiles, (row, at), A, top + row, col, inside and top + row < A.shape[0])
            copy_async(tiles, (64 + row, at), Bt, left + row, col, inside and left + row < len(Bt))
        commit_copies()
        wait_copies(0)
        sm90.show_to_tma()  # the copies too need it
        cuda.syncthreads()  # the tiles are in
        a_tile = sm90.descriptor(sm90.shared_address(tiles), 0, 1024, 128)
        sm90.begin_products()
        for i in unroll(4):
            wgmma_64(acc, a_tile + 2 * i, a_tile + 512 + 2 * i, k + i > 0)
        sm90.commit_products()
        wait_for_64(acc)  # the tiles have been read
        cuda.syncthreads()
    write_out(acc, C, top, left)


def launch_without_tma(A, Bt, C):
    without_tma[(-(-C.shape[1] // 64), -(-C.shape[0] // 64)), 128](A, Bt, C)


@minfer.extended
@cuda.jit(launch_bounds=128)
def without_wgmma(a_map, b_map, C, steps):
    """TMA feeds `mma`. Thread 0 waits for a free slot while its warp goes ahead."""
    tiles = cuda.shared.array((2, 128, 64), float16, alignment=1024)
    full = sm90.shared_address(cuda.shared.array(4, uint64))
    acc = cuda.local.array((8, 4), float32)
    t, top, left = cuda.threadIdx.x, 64 * cuda.blockIdx.y, 64 * cuda.blockIdx.x
    warp, lane = t // 32, t % 32
    for j in unroll(8):
        for i in unroll(4):
            acc[j, i] = 0
    if t < 4:
        sm90.init_barrier(full + 8 * t, 1 if t < 2 else 4)
    cuda.syncthreads()
    for k in range(-1, steps):
        if t == 0 and k + 1 < steps:
            slot = (k + 1) % 2
            a, ready = sm90.shared_address(tiles[slot]), full + 8 * slot
            sm90.wait_for_phase(ready + 16, 1 - (k + 1) // 2 % 2)
            sm90.expect_bytes(ready, 16384)
            sm90.load_box(a, a_map, top, 64 * (k + 1), ready)
            sm90.load_box(a + 8192, b_map, left, 64 * (k + 1), ready)
        if k >= 0:
            sm90.wait_for_phase(full + 8 * (k % 2), k // 2 % 2)  # the tiles are in
            for i in unroll(4):
                col = (2 * i + lane // 16 ^ lane % 8) * 8
                left_part = ldmatrix(tiles, (k % 2, 16 * warp + lane % 16, col))
                for j in unroll(4):
                    b0, b1, b2, b3 = ldmatrix(tiles, (k % 2, 64 + 16 * j + lane % 16, col))
                    mma_f16(acc[2 * j], left_part, (b0, b2))
                    mma_f16(acc[2 * j + 1], left_part, (b1, b3))
            cuda.syncwarp()  # all lanes have read
            if lane == 0:
                sm90.arrive(full + 16 + 8 * (k % 2), 0)
    write_out(acc, C, top, left)


def launch_without_wgmma(A, Bt, C):
    grid = -(-C.shape[1] // 64), -(-C.shape[0] // 64)
    maps = sm90.tensor_map(A, (64, 64)), sm90.tensor_map(Bt, (64, 64))
    without_wgmma[grid, 128](*maps, C, -(-A.shape[1] // 64))


@minfer.extended
@cuda.jit(launch_bounds=128)
def from_registers(a_map, b_map, C, steps):
    """A's fragments come by `ldmatrix`, and its map has an axis for a batch."""
    tiles = cuda.shared.array((128, 64), float16, alignment=1024)
    full = sm90.shared_address(cuda.shared.array(1, uint64))
    acc, words = cuda.local.array((8, 4), float32), cuda.local.array((4, 4), uint32)
    t, top, left = cuda.threadIdx.x, 64 * cuda.blockIdx.y, 64 * cuda.blockIdx.x
    if t == 0:
        sm90.init_barrier(full, 1)
    for k in range(steps):
        cuda.syncthreads()  # the slot may be refilled
        if t == 0:
            sm90.expect_bytes(full, 16384)
            sm90.load_box(sm90.shared_address(tiles), a_map, 0, top, 64 * k, full)
            sm90.load_box(sm90.shared_address(tiles) + 8192, b_map, left, 64 * k, full)
        sm90.wait_for_phase(full, k % 2)
        for i in unroll(4):
            col = (2 * i + t % 32 // 16 ^ t % 8) * 8
            set_quad(words[i], 0, ldmatrix(tiles, (t // 32 * 16 + t % 16, col)))
        b_tile = sm90.descriptor(sm90.shared_address(tiles) + 8192, 0, 1024, 128)
        sm90.begin_products()  # after the fragments
        for i in unroll(4):
            wgmma_64(acc, words[i], b_tile + 2 * i, k + i > 0)
        sm90.commit_products()
        wait_for_64(acc)  # the fragments are free
    write_out(acc, C, top, left)


def launch_from_registers(A, Bt, C):
    grid = -(-C.shape[1] // 64), -(-C.shape[0] // 64)
    maps = sm90.tensor_map(A.reshape(1, *A.shape), (64, 64)), sm90.tensor_map(Bt, (64, 64))
    from_registers[grid, 128](*maps, C, -(-A.shape[1] // 64))
