"""The learner's own GEMM, which goes up a level with each of chapters 01 to 09.

The limits lie between kernels that were timed and found fast, and others that were slow. Those
kernels are in tests/course/test_ladder_designs.py.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from minfer.course.judge import trial
from minfer.course.judge.budgets import Counted
from minfer.course.judge.climbing import Climber, ladder
from minfer.course.judge.dataflow import overlap
from minfer.course.judge.huge import also_huge
from minfer.course.judge.model import Case, Function, Level, Rng, Task, Text
from minfer.course.judge.sampling import Sample
from minfer.course.judge.verdict import Outcome
from minfer.course.specs.common import rates
from minfer.course.specs.common.data import size
from minfer.course.specs.common.main_kernel import MainKernel
from minfer.course.specs.common.products import PRODUCT, product, timed
from minfer.course.specs.common.rates import budget, per_unit, total

CUBE = 4096, 4096, 4096
ODD = 4093, 4095, 4091
QUADS = 4091, 4084, 4076  # rows of whole quads, but of no larger unit
DEEP, DEEP_QUADS = (256, 256, 16384), (253, 252, 16380)

_TINY = 20, 24  # a C for which a split K can be simulated in full
_DEPTHS = 301, 1101
_MAIN = MainKernel(product, np.float32, CUBE)


def _blocks(function: Function, k: int) -> int:
    """In all launches, for a tiny C."""
    return sum(int(np.prod(launch.grid)) for launch in _MAIN.launches(function, (*_TINY, k)))


def _deep(function: Function, rng: Rng) -> Outcome:
    """A long K takes long to simulate, so it is tried only if it is shared out."""
    k = next((k for k in _DEPTHS if _blocks(function, k) > _blocks(function, 1)), 70)
    return trial.kernel_case("", partial(product, shape=(*_TINY, k))).judge(function, rng)


def _drawn(rng: Rng) -> Task:
    return product(rng, (size(rng, 2, 140), size(rng, 2, 140), size(rng, 2, 40)))


_SHAPES = [
    (64, 64, 16), (33, 17, 20), (29, 36, 37), (261, 264, 28), (130, 133, 9), (1100, 2, 3),
    (3, 1100, 2), (1, 1, 1), (0, 5, 3), (4, 0, 3), (4, 5, 0),
]  # fmt: skip
_RIGHT = [
    *(trial.kernel_case("", partial(product, shape=x), trivial=0 in x) for x in _SHAPES),
    Case("", _deep),
    also_huge(trial.kernel_case("", _drawn), PRODUCT),
    Case("", _MAIN.every_tile),
]

_SECTORS = partial(
    budget,
    "sectors",
    per_unit("sectors of global memory", "全局内存扇区数"),
    measure=total("global_load_sectors", "global_store_sectors"),
)
_LOADS = partial(
    budget,
    "loads",
    per_unit("load requests", "读请求数"),
    measure=total("shared_load_requests", "global_load_requests"),
)
_WAVEFRONTS = partial(
    budget,
    "wavefronts",
    per_unit("shared wavefronts", "共享内存 wavefront 数"),
    measure=total("shared_load_wavefronts", "shared_store_wavefronts"),
)
_COUNTED = partial(
    budget,
    "range",
    per_unit("trips of a run-time `range`", "运行时 `range` 循环次数"),
    advice=Text(
        "Numba's `for` takes many instructions a trip if its bounds are known only at run time. "
        "Count with `while` there, or give the loop constant bounds. See chapter 02.",
        "起止范围到运行时才知道的 `for` 循环，Numba 每一轮都要多花很多条指令。"
        "这里请改用 `while` 计数，或者让起止范围都是常量。见第 02 章。",
    ),
    measure=rates.counted_trips,
)
_INNER = partial(
    budget,
    "loops",
    per_unit("trips of inner loops", "内层循环次数"),
    advice=Text(
        "Inside the loop over the tiles, write every loop as `for ... in unroll(...)` with "
        "constant bounds. A loop that stays a loop waits for its loads anew on each trip. "
        "See chapter 04, on unroll.",
        "在遍历分块的循环内部，每个循环都请写成起止为常量的 `for ... in unroll(...)`。"
        "没有展开的循环，每一轮都要重新等待它的加载。见第 04 章（unroll）。",
    ),
    measure=rates.inner_trips,
)
_RESIDENT = partial(
    budget,
    "resident",
    Text("blocks that are sure to fit on a multiprocessor", "一个 SM 上确定放得下的线程块"),
    advice=Text("See chapter 05, on launch_bounds.", "见第 05 章（launch_bounds）。"),
    at_least=True,
)
_BANKS = Text(
    "Lanes that want different words of one bank take turns. Let neighbouring lanes take "
    "neighbouring elements of a tile, or pad its rows. See chapter 06, on bank conflicts.",
    "几个 lane 要访问同一个 bank 里不同的字，就只能轮流来。请让相邻的 lane 访问分块里相邻的元素，"
    "或者给每一行加上填充。见第 06 章（bank 冲突）。",
)
_PARTS = Text("sums in progress for each element of C", "C 的每个元素同时在算的部分和")
_SPLIT = Text(
    "This C has too few tiles to fill a GPU. Give each layer of the grid its own stretch of K, "
    "and then add up the partial sums. A large C needs no split. See chapter 09, on split-K.",
    "这个 C 的分块太少，喂不饱 GPU。请让网格的每一层各算 K 的一段，再把部分和加起来。"
    "C 较大时不必拆分。见第 09 章（split-K）。",
)


def _threads(sample: Sample) -> int:
    return sample.main.report.geometry.threads


def _resident_tiles(sample: Sample) -> Counted:
    """A block of 128 × 256 outputs is as good as two."""
    outputs = rates.sums_at_once(sample) // sample.main.report.geometry.blocks
    return rates.resident_blocks(sample, 2, worth=max(outputs // 128**2, 1))


def _large_splits(sample: Sample) -> int:
    assert isinstance(sample.function, Climber)
    return rates.partial_sums(sample.function.samples[CUBE])


def _fewest_threads(sample: Sample) -> int:
    """Of the launches that work on something as large as C."""
    sizes = (
        (each.report.geometry.threads, max(getattr(x, "size", 0) for x in (0, *each.launch.args)))
        for each in sample.every_launch
    )
    return min(threads for threads, largest in sizes if largest >= sample.arguments[-1].size)


_OUTSET = """from numpy import float32

from minfer import cuda


@cuda.jit
def gemm(A, B, C):
    # TODO: Level 1. Compute this thread's element of C.
    # 第 1 级：算出本线程负责的那个 C 的元素。
    pass


def launch(A, B, C, stream=0):
    # TODO: Unless C is empty, launch gemm[grid, block, stream] with enough blocks to cover it.
    # 只要 C 不是空的，就启动 gemm[grid, block, stream]，线程块要足以盖住整个 C。
    pass
"""
_LAUNCH = """def launch(A, B, C, stream=0):
    M, N = C.shape
    if M > 0 and N > 0:
        grid = {grid}
        {{stage}}[grid, {block}, stream](A, B, C)
"""
_DOWN = _LAUNCH.format(grid="(M + TILE - 1) // TILE, (N + TILE - 1) // TILE", block="(TILE, TILE)")
_ACROSS = _LAUNCH.format(
    grid="(N + TILE - 1) // TILE, (M + TILE - 1) // TILE", block="(TILE, TILE)"
)
_TILES = _LAUNCH.format(grid="(N + BN - 1) // BN, (M + BM - 1) // BM", block="THREADS")
_SLICES = """BLOCKS = 256  # enough to fill a large GPU
LEAST_DEPTH = 64  # a shorter stretch of K would not pay for its slice


def ceil_div(n, size):
    return (n + size - 1) // size


def launch(A, B, C, stream=0):
    (M, N), K = C.shape, A.shape[1]
    if M == 0 or N == 0:
        return
    across, down = ceil_div(N, BN), ceil_div(M, BM)
    splits = min(BLOCKS // (across * down), K // LEAST_DEPTH)
    if splits < 2:
        double_buffered[(across, down), THREADS, stream](A, B, C)
        return
    depth = ceil_div(K, splits * BK) * BK  # whole tiles, which keeps every slice aligned
    slices = cuda.device_array((ceil_div(K, depth), M, N), float32, stream=stream)
    split_k[(across, down, slices.shape[0]), THREADS, stream](A, B, slices, depth)
    grid = ceil_div(N, ADD_BLOCK[0]), ceil_div(M, ADD_BLOCK[1])
    add_slices[grid, ADD_BLOCK, stream](slices, C)
"""

LEVELS = (
    Level(Text("a thread for each output", "一个线程算一个输出"), "01",
          ("naive",), _DOWN, (CUBE, ODD), [
        budget("threads", Text("threads in the launch", "启动的线程数"), 16_384, Text(
            "A GPU is fast only when many threads share the work. Give each element of C a "
            "thread of its own. See chapter 01.",
            "只有大量线程分担工作，GPU 才快得起来。请给 C 的每个元素各分配一个线程。见第 01 章。",
        ), _threads, at_least=True),
    ]),
    Level(Text("coalesced loads", "合并访存"), "02",
          ("coalesced",), _ACROSS, (CUBE, ODD), [
        _SECTORS(6000, Text(
            "Lanes with consecutive threadIdx.x should touch consecutive addresses, so x has to "
            "run along a row. Add up in a variable, and store once. See chapter 02, on coalescing.",
            "threadIdx.x 相邻的 lane 应当访问相邻的地址，所以 x 要沿着行的方向走。"
            "请在变量里累加，最后只写一次。见第 02 章（合并访存）。",
        ), ragged=8000),
        _COUNTED(limit=300),
        budget("float64", per_unit("float64 operations", "float64 运算次数"), 0, Text(
            "Most GPUs are many times slower at float64. Start a sum at float32(0), not at 0 or "
            "0.0, and keep local and shared arrays in float32.",
            "多数 GPU 算 float64 要慢很多倍。累加请从 float32(0) 开始，不要用 0 或 0.0；"
            "局部数组和共享数组也要用 float32。",
        ), rates.double_precision),
        budget("block", Text("threads in a block", "一个线程块的线程数"), 64, Text(
            "A multiprocessor holds only so many blocks, so tiny ones leave it half empty.",
            "一个 SM 能容纳的线程块个数有限，线程块太小就装不满它。",
        ), lambda sample: sample.main.report.geometry.block_size, at_least=True),
        budget("sums", Text("sums in progress at once", "同时在算的和"), 250_000, Text(
            "So small a grid leaves most of a GPU idle. Let it grow with C.",
            "网格这么小，GPU 的大部分都闲着。请让网格随着 C 变大。",
        ), rates.sums_at_once, at_least=True),
        budget("effort", Text(
            "arithmetic, in percent of what the result needs", "运算量占实际所需的百分比"
        ), 160, Text(
            "Each term of each sum should be worked out once, by one multiply-add.",
            "每个和的每一项只该算一次，只用一次乘加。",
        ), lambda sample: sample.effort),
    ]),
    Level(Text("tiles in shared memory", "共享内存分块"), "03",
          ("tiled",), _ACROSS, (CUBE, ODD), [
        _SECTORS(600, Text(
            "A block should load each value once, along rows, and then use it for 16 outputs or "
            "more from shared memory. See chapter 03, on tiles.",
            "每个数在一个线程块里只该沿着行加载一次，之后从共享内存里至少供 16 个输出使用。"
            "见第 03 章（分块）。",
        ), ragged=1500),
        _WAVEFRONTS(2500, _BANKS),
        _COUNTED(limit=70),
    ]),
    Level(Text("several outputs a thread", "每个线程算多个输出"), "04",
          ("coarsened",), _TILES, (CUBE, ODD), [
        _LOADS(1350, Text(
            "Give each thread a column of four outputs or more. Read a value of B's tile once, "
            "and use it for all of them. See chapter 04, on more work per thread.",
            "请让每个线程算同一列的至少四个输出。B 分块里的一个数只读一次，供它们全部使用。"
            "见第 04 章（让每个线程多做一些）。",
        )),
        budget("spills", Text(
            "things that push values out of the registers", "把数据挤出寄存器的原因"
        ), 0, Text(
            "See chapter 04 on local memory, and chapter 05 on launch_bounds.",
            "局部内存见第 04 章，launch_bounds 见第 05 章。",
        ), rates.spills),
        _INNER(limit=25),
        budget("guards", Text(
            "loads of one float behind a branch, in one round", "每一轮里受分支控制的单个数的加载"
        ), 4, Text(
            "A thread waits for each of these before it starts the next. `read`, from "
            "minfer.kernels.edges, guards a load without a branch. See chapter 03, on edges.",
            "这样的加载，线程要等完一个才发出下一个。minfer.kernels.edges 里的 `read` "
            "不用分支也能做边界判断。见第 03 章（边界）。",
        ), rates.guarded_loads, round_only=True),
        _RESIDENT(limit=1, measure=partial(rates.resident_blocks, wanted=1)),
    ]),
    Level(Text("outer products in registers", "寄存器里的外积"), "05",
          ("register_blocked",), _TILES, (CUBE, ODD), [
        _LOADS(550, Text(
            "Give each thread a rectangle of 4 × 4 outputs or more. For each k, copy TM values "
            "of A and TN of B to registers, and form all TM × TN products from those. See "
            "chapter 05, on register blocking.",
            "请让每个线程算一个至少 4 × 4 的矩形。对每个 k，先把 A 的 TM 个数和 B 的 TN 个数"
            "读进寄存器，再用它们算出全部 TM × TN 个乘积。见第 05 章（寄存器分块）。",
        )),
        _SECTORS(130, Text(
            "Give a block 64 × 64 outputs or more, and tiles at least 8 deep. In each load, "
            "neighbouring lanes should take neighbouring elements of a row. See chapter 05.",
            "请让一个线程块至少算 64 × 64 个输出，分块的深度至少为 8。每一次加载里，"
            "相邻的 lane 都应当取同一行里相邻的元素。见第 05 章。",
        ), ragged=800),
        _WAVEFRONTS(1100, _BANKS),
        _INNER(limit=20),
    ]),
    Level(Text("16-byte accesses", "16 字节访存"), "06",
          ("vectorized",), _TILES, (CUBE, QUADS), [
        budget("wide", per_unit("global load requests", "全局内存读请求数"), 10, Text(
            "Wherever rows are whole quads and aligned, fetch A and B four floats at a time, "
            "with read_quad or load4. See chapter 06, on wide accesses.",
            "只要每行的长度是 4 的倍数并且地址对齐，就用 read_quad 或 load4 一次取回 A 和 B 的"
            "四个数。见第 06 章（宽访存）。",
        ), total("global_load_requests")),
        _LOADS(140, Text(
            "Read the fragments from shared memory with load4 too. Store A's tile transposed, so "
            "that a thread's values of A lie side by side. See chapter 06, on wide accesses.",
            "从共享内存读片段也请用 load4。把 A 的分块转置后再存，"
            "一个线程要用的 A 的几个数就挨在一起了。见第 06 章（宽访存）。",
        )),
        _WAVEFRONTS(300, Text(
            "Give each thread 8 × 4 outputs or more. Let neighbouring lanes take neighbouring "
            "quads of B, so that a thread's own quads lie far apart, and pad the rows of A's "
            "transposed tile by 4. See chapter 06, on bank conflicts.",
            "请让每个线程至少算 8 × 4 个输出。相邻的 lane 应当读 B 里相邻的 float4，"
            "同一个线程的几个 float4 则相隔很远；转置后的 A 分块每行再填充 4 个数。"
            "见第 06 章（bank 冲突）。",
        )),
    ]),
    Level(Text("a tile for each warp", "线程束分块"), "07",
          ("warp_tiled",), _TILES, (CUBE, QUADS), [
        budget("pairs", per_unit("shared load wavefronts", "读共享内存的 wavefront 数"), 130, Text(
            "Give each thread 8 × 8 outputs or more. A 16-byte load takes two wavefronts, not "
            "four, only if the lanes read in pairs: each the same quad as lane ^ 1, or each the "
            "same as lane ^ 2. That has to hold for A and for B. See chapter 07, on warp tiles.",
            "请让每个线程至少算 8 × 8 个输出。只有各 lane 两两读同一个 float4（都与 lane ^ 1 相同，"
            "或者都与 lane ^ 2 相同），16 字节的加载才只要两个 wavefront，而不是四个。"
            "A 和 B 都必须满足这一点。见第 07 章（线程束分块）。",
        ), total("shared_load_wavefronts")),
        _SECTORS(100, Text(
            "Give a block 64 × 128 outputs or more. See chapter 07.",
            "请让一个线程块至少算 64 × 128 个输出。见第 07 章。",
        ), ragged=200),
        _INNER(limit=5),
    ]),
    Level(Text("loads that overlap the arithmetic", "加载与计算重叠"), "08",
          ("double_buffered",), _TILES, (CUBE, QUADS), [
        budget("overlap", Text(
            "percent of a tile's arithmetic between a load and its first use",
            "从加载到首次使用之间完成的计算占一个分块的百分比",
        ), 25, Text(
            "A thread waits for a load when it first uses the value, and storing it is a use. "
            "Fetch the next tile into registers, multiply the present one, and only then store "
            "those registers to shared memory. See chapter 08, on double buffering.",
            "线程第一次用到某个数时才会等待它的加载，而写入共享内存也算用到。"
            "请先把下一个分块取到寄存器里，再做当前分块的乘法，最后才把这些寄存器写入共享内存。"
            "见第 08 章（双缓冲）。",
        ), overlap, at_least=True, round_only=True),
        _RESIDENT(limit=2, measure=_resident_tiles),
    ]),
    Level(Text("a split K for a small C", "C 较小时拆分 K"), "09",
          ("double_buffered", "split_k"), _SLICES, (DEEP, DEEP_QUADS), [
        budget("splits", _PARTS, 15, _SPLIT, rates.partial_sums, at_least=True),
        budget("blocks", Text("blocks in the launch", "启动的线程块数"), 120, _SPLIT,
               lambda sample: sample.main.report.geometry.blocks, at_least=True),
        budget("few-splits", _PARTS, 80, Text(
            "Each partial sum is written and read back. Split K only until the GPU is full.",
            "每个部分和都要写出去再读回来。K 拆到能喂饱 GPU 就够了。",
        ), rates.partial_sums),
        budget("large", Text(
            "sums in progress for each element of a large C", "C 较大时每个元素同时在算的部分和"
        ), 1, Text(
            "A large C fills the GPU by itself, and slices only cost memory and time. Let launch "
            "work out the number of splits from the number of tiles.",
            "C 较大时本身就能喂饱 GPU，分片只会白白耗费内存和时间。"
            "请让 launch 根据分块的个数来决定拆成几段。",
        ), _large_splits, round_only=True),
        budget("adders", Text("threads in the smallest launch", "最小一次启动的线程数"), 4096, Text(
            "Adding up the slices is work for many threads too: one for each element of C, say.",
            "把各片加起来也要靠大量线程，比如 C 的每个元素各用一个线程。",
        ), _fewest_threads, at_least=True),
        budget("tried", Text(
            f"further blocks for a {_TINY[0]} × {_TINY[1]} C, as K goes from 1 to {_DEPTHS[-1]:,}",
            f"C 为 {_TINY[0]} × {_TINY[1]} 时，K 从 1 增加到 {_DEPTHS[-1]:,} 所多出的线程块",
        ), 1, Text(
            "Split K at that size too. It is where the check can try the whole of your result.",
            "请在这个大小上也拆分 K：只有这么小的规模，检查才能完整地验证你的结果。",
        ), lambda x: _blocks(x.function, _DEPTHS[-1]) - _blocks(x.function, 1), at_least=True),
    ], keeps=6),
)  # fmt: skip

_TITLE = Text("Your own GEMM", "你自己的 GEMM")
EXERCISE = replace(ladder("my_gemm", _TITLE, _OUTSET, _RIGHT, LEVELS), timed=timed(*CUBE))
