"""However blocks come by their tiles, a right GEMM has its level, and a wrong one has none."""

import numpy as np
import pytest
from course import attempts
from hopper.editing import run_text
from hopper.test_my_hgemm import ANSWERS, changed

import minfer
from minfer import sim
from minfer.backend import has_compiler
from minfer.course import catalogue, ladders
from minfer.course.judge import feedback

pytestmark = pytest.mark.usefixtures("without_numba")

CORNER, GRID = "m0, n0 = cuda.blockIdx.y * BM, cuda.blockIdx.x * BN", "hgemm[grid, "
BANDS = """rows, cols = (C.shape[0] + BM - 1) // BM, (C.shape[1] + BN - 1) // BN
    first, within = cuda.blockIdx.x // (16 * cols) * 16, cuda.blockIdx.x % (16 * cols)
    height = min(16, rows - first)
    m0, n0 = (first + within % height) * BM, within // height * BN"""
ACROSS = """cols, rows = (C.shape[0] + BM - 1) // BM, (C.shape[1] + BN - 1) // BN
    first, within = cuda.blockIdx.x // (16 * cols) * 16, cuda.blockIdx.x % (16 * cols)
    height = min(16, rows - first)
    n0, m0 = (first + within % height) * BN, within // height * BM"""
FLAT = GRID, "hgemm[grid[0] * grid[1], "
SLIPS = {
    "no short last band": ("min(16, rows - first)", "min(16, rows)"),
    "bands start one row apart": ("(16 * cols) * 16,", "(16 * cols),"),
}
EXTRA = "def hgemm(A, B, C)", "def hgemm(A, B, C, extra)"
TABLE = changed(
    3, *EXTRA, *FLAT, CORNER, "m0, n0 = extra[cuda.blockIdx.x, 0], extra[cuda.blockIdx.x, 1]",
    "SHARED_BYTES](A, B, C)", "SHARED_BYTES](A, B, C, cuda.to_device(corners(M, N), stream))",
) + """

def corners(M, N):
    import numpy as np
    return np.array([(m, n) for n in range(0, N, BN) for m in range(0, M, BM)], np.int32)
"""  # fmt: skip
COUNTER = changed(
    3, "@extended\n@cuda.jit(launch_bounds=(THREADS, 2))", "@device_function", EXTRA[0],
    "def one_tile(A, B, C, m0, n0)", CORNER, "pass", GRID, "drawing[min(grid[0] * grid[1], 264), ",
    "SHARED_BYTES](A, B, C)", "SHARED_BYTES](A, B, C, cuda.to_device(np.zeros(1, 'i4'), stream))",
) + """
import numpy as np

@extended
@cuda.jit(launch_bounds=(THREADS, 2))
def drawing(A, B, C, counter):
    drawn, cols = cuda.shared.array(1, np.int32), (C.shape[1] + BN - 1) // BN
    while True:
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            drawn[0] = cuda.atomic.add(counter, 0, 1)
        cuda.syncthreads()
        if drawn[0] // cols * BM >= C.shape[0]:
            break
        one_tile(A, B, C, drawn[0] // cols * BM, drawn[0] % cols * BN)
"""  # fmt: skip
TICKETS = changed(
    3, *EXTRA, "    wait_copies(0)\n", """    wait_copies(0)
    if cuda.threadIdx.x == 0:
        own = extra[cuda.blockIdx.y, cuda.blockIdx.x]
        for _ in range(2):
            own[1 + cuda.atomic.add(own, 0, 1)] = 1
""", "SHARED_BYTES](A, B, C)",
    "SHARED_BYTES](A, B, C, cuda.to_device(np.zeros((*grid[::-1], 3), 'i4'), stream))",
) + "\nimport numpy as np\n"  # fmt: skip
ONLY_LARGE = "if K % 8 or N % 8:", "if K % 8 or N % 8 or M * N < 256 * 256 or K < 64:"
PADDED = (
    "128, 128, 64", "128, 128, 32", "BM * BK, BK * BN", "BM * (BK + 8), BK * (BN + 8)",
    "row * width + (col ^ row % 8 * 8)", "row * (width + 8) + col",
    "16 * i * BK", "16 * i * (BK + 8)", "k * BN +", "k * (BN + 8) +",
)  # fmt: skip
RIGHT = {
    "bands": changed(3, CORNER, BANDS, *FLAT),
    "a table from the host": TABLE,
    "a counter": COUNTER,
    "a ticket for each tile, as split-K takes": TICKETS,
    "a kernel for small products": changed(3, *ONLY_LARGE),
    "padded rows of 32": changed(2, *PADDED),
}


@pytest.mark.parametrize("design", RIGHT)
def test_a_right_design_keeps_its_level(design):
    verdict = attempts.grade("my_hgemm", RIGHT[design])
    assert verdict.level == (2 if "padded" in design else 3), feedback.report(verdict)


def has_no_level(exercise, code):
    verdict = attempts.grade(exercise, code)
    assert (verdict.status, verdict.points) == ("failed", 0), feedback.report(verdict)
    return feedback.report(verdict)


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize(
    ("order", "shape"), [(BANDS, "M=2100"), (ACROSS, "N=2104")], ids=["M", "N"]
)
def test_a_slip_in_the_bands(order, shape, slip):
    assert shape in has_no_level("my_hgemm", changed(3, CORNER, order, *FLAT, *SLIPS[slip]))


def test_a_slip_in_the_bands_of_a_persistent_grid():
    assert "M=2100" in has_no_level("my_hgemm", changed(6, "BAND, rows - first", "BAND, rows"))


def test_a_slip_in_the_bands_of_a_float32_gemm():
    code = ladders.answer(catalogue.find("my_gemm").levels[4])
    code = attempts.edited(code, CORNER, BANDS, "[grid, ", "[grid[0] * grid[1], ")
    assert attempts.grade("my_gemm", code).level == 5
    assert "M=2100" in has_no_level("my_gemm", attempts.edited(code, *SLIPS["no short last band"]))


def test_a_kernel_for_small_products_hides_no_short_k_of_the_main_one():
    skips = (
        "        commit_copies()\n    wait",
        "        if n * BK < len(B): commit_copies()\n    wait",
    )
    assert "K=64" in has_no_level("my_hgemm", changed(3, *ONLY_LARGE, *skips))


@pytest.mark.parametrize("test", ["K % 4 or N % 8", "K % 8 or N % 4"])
def test_half_a_chunk_is_no_whole_one(test):
    has_no_level("my_hgemm", attempts.edited(ANSWERS[3], "K % 8 or N % 8", test))


HAND_OVER = """
from numpy import uint64
import minfer
from minfer import cuda
from minfer.intrinsics import hopper as sm90

@minfer.extended
@cuda.jit
def hand_over(sums, flag, out):
    t, barrier = cuda.threadIdx.x, sm90.shared_address(cuda.shared.array(1, uint64))
    if t == 0:
        sm90.init_barrier(barrier, 64)
    cuda.syncthreads()
    if cuda.blockIdx.x == 1 and t < 96:
        sums[t] = t
        if t < 64:
            cuda.threadfence()  # each
            sm90.sync_named(1, 64)  # written
            if t == 0:
                cuda.atomic.exch(flag, 0, 1)
    elif t < 64:
        if t == 0:
            while cuda.atomic.add(flag, 0, 0) == 0:
                pass
            cuda.threadfence()
        sm90.sync_named(1, 64)  # seen
        out[t] = sums[63 - t]
"""
MBARRIER = "sm90.arrive(barrier, 0); sm90.wait_for_phase(barrier, 0)"
WRITTEN, SEEN = "sm90.sync_named(1, 64)  # written", "sm90.sync_named(1, 64)  # seen"
UNFENCED = "cuda.threadfence()  # each", "pass"


@pytest.mark.parametrize(
    ("edits", "kinds"),
    [
        ((), []),
        ((WRITTEN, MBARRIER, SEEN, MBARRIER), []),
        ((*UNFENCED, "cuda.atomic.exch", "cuda.threadfence(); cuda.atomic.exch"), []),
        (UNFENCED, ["race"]),
        ((WRITTEN, "pass"), ["race"]),
        ((SEEN, "pass"), ["race"]),
        (("sums[63 - t]", "sums[95 - t]"), ["race"]),  # from a warp that was not at the barrier
    ],
)
def test_stream_k_hands_its_sums_over_through_hoppers_barriers(edits, kinds):
    sums, flag, out = np.zeros(96, np.float32), np.zeros(1, np.int32), np.zeros(64, np.float32)
    kernel = run_text(attempts.edited(HAND_OVER, *edits)).hand_over
    report = sim.run(kernel, 2, 128, sums, flag, out)
    assert [finding.kind for finding in report.findings] == kinds, report
    assert kinds or (out == np.arange(64)[::-1]).all()


@pytest.mark.skipif(not has_compiler(), reason="the compiler is not installed")
def test_a_kernel_with_a_table_of_tiles_has_an_estimate():
    code = changed(
        5, "C, steps)", "C, steps, order)", CORNER,
        "m0, n0 = BM * order[cuda.blockIdx.y], cuda.blockIdx.x * BN", "(K + BK - 1) // BK)",
        "(K + BK - 1) // BK, cuda.device_array(grid[1], 'i4'))",
    )  # fmt: skip
    (launch,) = attempts.functions("my_hgemm", code)
    assert minfer.estimate(launch, 1024, 1024, 512, dtype="float16").gflops > 0
