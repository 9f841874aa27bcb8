"""What a statement demands is checked: the lazy way to the right numbers fails, and others pass."""

import re
from dataclasses import replace

import pytest
from course import attempts

from minfer.course import catalogue
from minfer.course.judge import checking, feedback

pytestmark = pytest.mark.usefixtures("without_numba")

CAPPING = """

class Capped:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, configuration):
        grid, *rest = configuration
        grid = [min(x, {cap}) if {axis} in (None, i) else x for i, x in enumerate(np.ravel(grid))]
        return self.kernel[(tuple(grid), *rest)]


{kernel} = Capped({kernel})
"""


def graded(name, code, part):
    """By the cases that have `part` in their names."""
    exercise = catalogue.find(name)
    cases = [case for case in exercise.cases if part in case.name]
    return checking.grade(replace(exercise, cases=cases), attempts.functions(name, code))


def changed(name, *edits):
    return attempts.edited(attempts.answer(name), *edits)


def assert_fails(name, code, part, kind):
    verdict = graded(name, code, part)
    assert kind in attempts.kinds(verdict), feedback.report(verdict)
    return feedback.report(verdict)


def assert_passes(name, code):
    verdict = attempts.grade(name, code)
    assert verdict.status == "passed", feedback.report(verdict)


def kernels():
    given = [("01_lying_benchmark", "naive"), ("11_kmeans", "divide")]
    given += [("13_hanging_pipeline", "pipeline")]
    for name in (name for name in attempts.NAMES if not catalogue.find(name).levels):
        for kernel in re.findall(r"@cuda.jit\ndef (\w+)", attempts.answer(name)):
            if (name, kernel) not in given:
                yield name, kernel


@pytest.mark.parametrize(("name", "kernel"), [x for x in kernels() if x[0] != "09_histogram"])
def test_a_cap_on_any_kernels_grid_fails(name, kernel):
    code = "import numpy as np\n" + attempts.answer(name)
    code += CAPPING.format(kernel=kernel, cap=4096, axis=None)
    assert_fails(name, code, "huge", "capped-grid")


@pytest.mark.parametrize(
    ("name", "kernel", "cap", "axis"),
    [
        ("saxpy", "saxpy_kernel", 65535, 0),
        ("tiled_matmul", "tiled", 512, 0),
        ("tiled_matmul", "tiled", 65535, 1),
        ("transpose", "transpose", 512, 1),
    ],
)
def test_a_cap_on_one_axis_fails_however_high(name, kernel, cap, axis):
    code = "import numpy as np\n" + attempts.answer(name)
    code += CAPPING.format(kernel=kernel, cap=cap, axis=axis)
    assert_fails(name, code, "huge", "capped-grid")


def test_a_capped_grid_is_told_where_and_how_far_it_gets_and_the_advice_mends_it():
    code = changed("vector_add", "[blocks,", "[min(blocks, 512),")
    text = assert_fails("vector_add", code, "huge", "capped-grid")
    assert "at most 131,072 of the 25,165,824 elements of out are written" in text
    assert "out[i] = a[i] + b[i]   ← 256 for each of the 512 block(s) of vector_add" in text
    loop = re.search(r"for i in range.*\)\)", text)[0].replace(" n,", " out.size,")
    assert_passes("vector_add", attempts.edited(code, "if i < out.size:", f"{loop}:"))


def test_a_fixed_grid_fails_and_so_does_a_loop_that_strides_too_far():
    fixed = "(M + TILE - 1) // TILE, (N + TILE - 1) // TILE", "70, 70"
    assert_fails("naive_gemm", changed("naive_gemm", *fixed), "huge", "capped-grid")
    square = fixed[0], "(min(max(M, N) // TILE + 1, 2048),) * 2"
    assert_fails("naive_gemm", changed("naive_gemm", *square), "huge", "capped-grid")
    loop = "for i in range(cuda.grid(1), out.size, 2 * cuda.gridsize(1)):"
    code = changed("vector_add", "[blocks,", "[512,", "if i < out.size:", loop)
    assert_fails("vector_add", code, "huge", "capped-grid")
    grid = "(M + 15) // 16, (N + 15) // 16", "512, 512"
    assert_fails("lying", changed("lying", *grid), "huge", "partial-grid")


def test_a_wrong_result_earns_nothing_for_its_grid():
    assert not graded("vector_add", changed("vector_add", "+ b[i]", "- b[i]"), "huge").points


TWO_LAUNCHES = """
import numpy as np
from numpy import float32
from minfer import cuda

@cuda.jit
def sums_of(x, sums):
    tile = cuda.shared.array(1024, float32)
    t, total = cuda.threadIdx.x, float32(0)
    for i in range(cuda.grid(1), LAST, cuda.gridsize(1)):
        total += x[i]
    tile[t] = total
    for step in range(9, -1, -1):
        cuda.syncthreads()
        if t < 1 << step:
            tile[t] += tile[t + (1 << step)]
    if t == 0:
        sums[cuda.blockIdx.x] = tile[0]

def launch(x, out):
    sums = SCRATCH
    sums_of[x.size // 1024 + 1, 1024](x, sums)
    sums_of[1, 1024](sums[: x.size // 1024 + 1], out)
"""


def test_a_second_launch_has_to_take_all_partial_sums_and_scratch_has_to_grow():
    def code(last, size):
        scratch = f"cuda.device_array({size}, float32)"
        return attempts.edited(TWO_LAUNCHES, "LAST", last, "SCRATCH", scratch)

    enough = "x.size // 1024 + 1"
    assert_passes("reduction", code("x.size", enough))
    assert_fails("reduction", code("min(x.size, cuda.gridsize(1))", enough), "huge", "capped-grid")
    assert_fails("reduction", code("x.size", 1024), "huge", "out-of-bounds")


def test_a_row_has_any_length():
    staged = (
        "    squares = float32(0)\n",
        "    squares, row_tile = float32(0), cuda.shared.array(8192, float32)\n",
        "value = x[row, col]",
        "value = row_tile[col] = x[row, col]",
    )
    assert_fails("rmsnorm", changed("rmsnorm", *staged), "huge", "out-of-bounds")


PLAIN = f"""{attempts.PLAIN_KERNEL}

def launch(A, B, C, fast=launch):
    if C.shape[0] % 16 == C.shape[1] % 16 == A.shape[1] % 16 == 0:
        fast(A, B, C)
    elif C.size:
        plain[(-(-C.shape[1] // 16), -(-C.shape[0] // 16)), (16, 16)](A, B, C)
"""


@pytest.mark.parametrize(
    "name",
    [
        "tiled_matmul",
        "barriers_and_edges",
        "thread_tile_1d",
        "thread_tile_2d",
        "wide_loads",
        "warp_tile",
        "double_buffer",
        "split_k",
        "mma_tile",
    ],
)
def test_falling_back_on_a_plain_kernel_for_ragged_sizes_misses_the_budget(name):
    verdict = graded(name, attempts.answer(name) + PLAIN, "budget")
    assert attempts.kinds(verdict)[0].startswith("budget:")
    assert "the same design for every size" in feedback.report(verdict)


FETCH = "        a, b = fetch(A, B, k0 + TILE)  # on its way during the loop below\n"
SWAP, STORE = (
    "        now = 1 - now\n",
    "        a_tiles[now, ty, tx], b_tiles[now, ty, tx] = a, b\n",
)
EARLY = "        a_tiles[1 - now, ty, tx], b_tiles[1 - now, ty, tx] = a, b\n"
QUAD = "if cols % 4 == 0 and"
TREE = attempts.answer("reduction").partition("    sums[t] = x")[2].partition("    # END")[0]
STRIDING = """[0] * float32(0) if x.size else float32(0)
    for j in range(i, x.size, cuda.gridsize(1)):
        sums[t] += x[j]
"""
BLOCKS = "(x.size + THREADS - 1) // THREADS"
STORED = "store_words(out, (out_row, out_col), (words[i],))"
MMA = "mma_s8(acc, (a0, a1, a2, a3), (b0, b1))"
BY_HAND = """mma_s8(acc, (a0, a1, a2, a3), (uint32(0), uint32(0)))
        for i in unroll(4):
            r, c = m0 + g + i // 2 * 8, n0 + 2 * t + i % 2
            if r < C.shape[0] and c < C.shape[1]:
                for kk in range(k0, min(k0 + 32, A.shape[1])):
                    acc[i] += A[r, kk] * B[kk, c]"""
SERIAL = """    cuda.syncthreads()
    if t == 0:
        for j in range(1, THREADS):
            sums[0] += sums[j]
        cuda.atomic.add(out, 0, sums[0])
"""

LAZY = [
    ("double_buffer", "no prefetch", "overlap", FETCH, "", SWAP, FETCH + SWAP),
    ("double_buffer", "stores at once", "overlap", STORE, "", FETCH, FETCH + EARLY),
    (
        "double_buffer",
        "prefetches only A",
        "overlap",
        FETCH,
        FETCH + "        b_tiles[1 - now, ty, tx] = b\n",
        STORE,
        "        a_tiles[now, ty, tx] = a\n",
    ),
    ("double_buffer", "uses it early", "overlap", FETCH, FETCH + "        a *= float32(1)\n"),
    ("wide_loads", "only whole tiles' rows", "width", QUAD, "if cols % 32 == 0 and"),
    ("wide_loads", "only rows of two quads", "width", QUAD, "if cols % 8 == 0 and"),
    ("wide_loads", "only whole tiles", "width", QUAD, "if cols % 4 == rows % 4 == 0 and"),
    (
        "wide_loads",
        "only A",
        "width",
        "read_quad(B, k0 + b_row, n0 + b_col)",
        f"({', '.join(f'read(B, k0 + b_row, n0 + b_col + {i})' for i in range(4))})",
    ),
    (
        "reduction",
        "two blocks, an atomic for each thread",
        "atomics-per-warp",
        *(TREE, STRIDING + "    cuda.atomic.add(out, 0, sums[t])\n", BLOCKS, "2"),
    ),
    ("reduction", "one block", "blocks", TREE.partition("\n")[0] + "\n", STRIDING, BLOCKS, "1"),
    ("reduction", "no tree", "chain", TREE, STRIDING + SERIAL, BLOCKS, "4"),
    ("histogram", "one block", "blocks", "data.size // (32 * THREADS) + 1", "1", "= 128", "= 256"),
    (
        "warp_tile",
        "scattered rows",
        "footprint",
        *("warp_row * 16 + lane_row * 4", "warp_row * 4 + lane_row * 16"),
    ),
    (
        "swizzle",
        "throws ldmatrix's words away",
        "through-ldmatrix",
        STORED,
        "for j in range(2):\n"
        "                    out[out_row, out_col + j] = X[out_col + j, out_row]",
    ),
    (
        "swizzle",
        "rotates the tile's chunks",
        "layout",
        "cuda.jit(device=True)(swizzle)",
        "cuda.jit(device=True)(lambda row, col: (col + 8 * row) % 64)",
    ),
    ("tile_order", "one height", "strips", "band_rows = 8", "band_rows = 8 if rows == 61 else 1"),
    ("tile_order", "one GPU", "strips", "band_rows = 8", "band_rows = 8 if blocks == 132 else 1"),
    ("tile_order", "wide only", "strips", "band_rows = 8", "band_rows = 8 if rows < cols else 1"),
    ("quantized", "multiplies integers by hand", "through-mma", MMA, BY_HAND),
    (
        "stencil",
        "shuffles",
        "through-shared",
        "    cuda.syncthreads()\n",
        "    mine, lane = x[min(i, last)], t % 32\n"
        "    left, right = cuda.shfl_up_sync(-1, mine, 1), cuda.shfl_down_sync(-1, mine, 1)\n",
        "(tile[t] + tile[t + 1] + tile[t + 2])",
        "((left if lane else x[max(i - 1, 0)]) + mine "
        "+ (right if lane < 31 else x[min(i + 1, last)]))",
    ),
    (
        "kmeans",
        "stores all distances",
        "written",
        *(
            "def nearest(points, centroids, labels)",
            "def nearest(points, centroids, labels, table)",
        ),
        *(
            "            if distance <",
            "            table[i, c] = distance\n            if distance <",
        ),
        "THREADS](points, centroids, labels)",
        "THREADS](points, centroids, labels, cuda.device_array((n, len(centroids)), float32))",
    ),
    (
        "mlp",
        "waits",
        "waits",
        "            x = y\n",
        "            x = y\n            cuda.synchronize()\n",
    ),
    (
        "mlp",
        "allocates for a smaller batch",
        "allocations",
        "buffer[:batch] for",
        "buffer if batch == max_batch else cuda.device_array_like(buffer[:batch]) for",
    ),
]


@pytest.mark.parametrize("lazy", LAZY, ids=lambda lazy: f"{lazy[0]}: {lazy[1]}")
def test_a_lazy_answer_misses_the_budget_that_says_why(lazy):
    name, _, key, *edits = lazy
    assert_fails(name, changed(name, *edits), "budget", f"budget:{key}")


def test_a_pool_may_not_give_a_small_request_a_large_block():
    code = attempts.edited(attempts.other_answer("memory_pool"), " <= 2 * nbytes", "")
    assert_fails("memory_pool", code, "ragged", "too-large")


ASYNC = """
from numpy import float32
from minfer import cuda
from minfer.intrinsics import commit_copies, copy_async, wait_copies

@cuda.jit(device=True)
def start(X, top, left, tile):
    row, col = cuda.threadIdx.y, cuda.threadIdx.x
    inside = top + row < X.shape[0] and left + col < X.shape[1]
    if X.shape[1] % 4:
        tile[row, col] = X[top + row, left + col] if inside else float32(0)
    elif col % 4 == 0:
        copy_async(tile, (row, col), X, top + row, left + col, inside)

@cuda.jit
def gemm(A, B, C):
    tiles = cuda.shared.array((2, 2, 16, 16), float32, alignment=16)
    m0, n0 = 16 * cuda.blockIdx.y, 16 * cuda.blockIdx.x
    y, x = cuda.threadIdx.y, cuda.threadIdx.x
    total = float32(0)
    for k0 in range(-16, A.shape[1], 16):
        now = k0 // 16 % 2
        start(A, m0, k0 + 16, tiles[1 - now, 0])
        start(B, k0 + 16, n0, tiles[1 - now, 1])
        commit_copies()
        # too soon
        for k in range(16 if k0 >= 0 else 0):
            total += tiles[now, 0, y, k] * tiles[now, 1, k, x]
        wait_copies(0)
        cuda.syncthreads()
    if m0 + y < C.shape[0] and n0 + x < C.shape[1]:
        C[m0 + y, n0 + x] = total

def launch(A, B, C):
    if C.size:
        gemm[(-(-C.shape[1] // 16), -(-C.shape[0] // 16)), (16, 16)](A, B, C)
"""


def test_asynchronous_copies_are_a_prefetch_unless_they_are_awaited_at_once():
    assert_passes("double_buffer", ASYNC)
    code = attempts.edited(ASYNC, "# too soon", "wait_copies(0)")
    assert "wait_copies(0)   ←" in assert_fails("double_buffer", code, "budget", "budget:overlap")


TILE_LOOP = """
from numpy import float32
from minfer import cuda

@cuda.jit
def gemm(A, B, C):
    a_tile, b_tile = cuda.shared.array((16, 16), float32), cuda.shared.array((16, 16), float32)
    (M, K), N = A.shape, B.shape[1]
    y, x, across = cuda.threadIdx.y, cuda.threadIdx.x, (N + 15) // 16
    for tile in range(cuda.blockIdx.x, across * ((M + 15) // 16), cuda.gridDim.x):
        row, col, total = tile // across * 16 + y, tile % across * 16 + x, float32(0)
        for k0 in range(0, K, 16):
            a_tile[y, x] = A[row, k0 + x] if row < M and k0 + x < K else float32(0)
            b_tile[y, x] = B[k0 + y, col] if col < N and k0 + y < K else float32(0)
            cuda.syncthreads()
            for k in range(16):
                total += a_tile[y, k] * b_tile[k, x]
            cuda.syncthreads()
        if row < M and col < N:
            C[row, col] = total

def launch(A, B, C):
    gemm[40, (16, 16)](A, B, C)
"""
ADD = "        vector_add[blocks, THREADS](a, b, out)"
VALID = [
    ("vector_add", "blocks in reverse", "cuda.grid(1)", "cuda.gridsize(1) - 1 - cuda.grid(1)"),
    (
        "vector_add",
        "a stretch for each block",
        "[blocks,",
        "[min(blocks, 1000),",
        "if i < out.size:",
        "each = out.size // cuda.gridDim.x + 1\n    first = each * cuda.blockIdx.x\n"
        "    for i in range(first + cuda.threadIdx.x, min(first + each, out.size), THREADS):",
    ),
    (
        "vector_add",
        "a launch for each part",
        ADD,
        "        for i in range(0, out.size, 1 << 22):\n"
        "            parts = [x[i : i + (1 << 22)] for x in (a, b, out)]\n"
        "            vector_add[-(-parts[0].size // THREADS), THREADS](*parts)",
    ),
    (
        "vector_add",
        "by way of scratch memory",
        ADD,
        "        mine = cuda.device_array_like(out)\n"
        "        vector_add[blocks, THREADS](a, b, mine)\n        out.copy_to_device(mine)",
    ),
    ("vector_add", "a last look", ADD, ADD + "\n        assert out[0] == a[0] + b[0]"),
    (
        "saxpy",
        "a small grid that strides",
        *("(x.size + THREADS - 1) // THREADS", "32", "if i < out.size:"),
        "for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):",
    ),
    (
        "saxpy",
        "a launch for each part",
        "saxpy_kernel[(x.size + THREADS - 1) // THREADS, THREADS](a, x_device, y_device, out)",
        "for part in (slice(i, i + 2**16) for i in range(0, x.size, 2**16)):\n"
        "        saxpy_kernel[256, 256](a, x_device[part], y_device[part], out[part])",
    ),
    ("reduction", "strides", TREE.partition("\n")[0] + "\n", STRIDING, BLOCKS, "8"),
    (
        "naive_gemm",
        "a square grid",
        "(M + TILE - 1) // TILE, (N + TILE - 1) // TILE",
        "(max(M, N) // TILE + 1,) * 2",
    ),
    (
        "double_buffer",
        "half a tile's arithmetic for each load",
        FETCH,
        FETCH + "        for k in range(8):\n"
        "            total += a_tiles[now, ty, k] * b_tiles[now, k, tx]\n"
        "        a_tiles[1 - now, ty, tx] = a\n",
        *("range(TILE)", "range(8, TILE)", STORE, "        b_tiles[now, ty, tx] = b\n"),
    ),
    (
        "warp_tile",
        "tall warps",
        "return warp_row * 16 + lane_row * 4, warp_col * 32 + lane_col * 4",
        "return warp_col * 32 + lane_col * 4, warp_row * 16 + lane_row * 4",
    ),
]


@pytest.mark.parametrize("valid", VALID, ids=lambda valid: f"{valid[0]}: {valid[1]}")
def test_another_valid_way_passes(valid):
    name, _, *edits = valid
    assert_passes(name, changed(name, *edits))


def test_a_fixed_grid_that_loops_over_the_tiles_passes():
    assert_passes("tiled_matmul", TILE_LOOP)
