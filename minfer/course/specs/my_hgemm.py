"""The learner's own FP16 GEMM, which goes up three levels in chapter 12 and three in chapter 13.

Some variants that were timed, on either side of the limits, are in tests/hopper/designs.py.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from minfer.course.judge import tensor_sampling, trial
from minfer.course.judge.budgets import Budget, Counted
from minfer.course.judge.climbing import Climber, ladder
from minfer.course.judge.model import Case, Function, Level, Rng, Task, Text, Timed
from minfer.course.judge.sampling import Shape
from minfer.course.judge.tensor_sampling import UNIT, TensorSample
from minfer.course.judge.verdict import Mistake, Outcome
from minfer.course.specs.common import rates
from minfer.course.specs.common.data import size
from minfer.course.specs.common.halves import depth_for_laps, rounded_product
from minfer.course.specs.common.main_kernel import MainKernel, unless_slow
from minfer.launch import TensorMap, flattened

ROUND, RAGGED = (4096, 4096, 320), (4091, 4088, 200)  # rows of whole chunks, and of no more
_TIMED = 2048, 4096, 2048
_MAIN = MainKernel(rounded_product, np.float16, ROUND)


def _any_rows(shape: Shape, function: Function, rng: Rng) -> Outcome:
    """A function that uses TMA may refuse these, as `tensor_map` does. It may not be wrong."""
    outcome = trial.kernel_case("", partial(rounded_product, shape=shape)).judge(function, rng)
    if [each.kind for each in outcome.mistakes] != ["exception"]:
        return outcome
    arguments = (x for launch in _MAIN.launches(function) for x in flattened(launch.args))
    return Outcome() if any(isinstance(x, TensorMap) for x in arguments) else outcome


def _laps(function: Function, rng: Rng) -> Outcome:
    """A K that takes a large product's kernel four times round its ring, however long that is."""
    large = _MAIN.launches(function)
    k = depth_for_laps(max((each.shared_bytes for each in large), default=0))
    if _MAIN.is_used(function, (8, 8, k), large):
        return _MAIN.in_full(function, (8, 8, k), rng)
    found = tensor_sampling.take(function, (*ROUND[:2], k), with_last=False)
    about = f"M={ROUND[0]}, N={ROUND[1]}, K={k}"
    return unless_slow(Outcome(about, [found] if isinstance(found, Mistake) else []))


def _drawn(rng: Rng) -> Task:
    return rounded_product(rng, (size(rng, 2, 140), 8 * size(rng, 1, 18), 8 * size(rng, 1, 8)))


_SHAPES = (16, 16, 32), (137, 264, 72), (24, 40, 392), (1100, 8, 8)
_ODD_ROWS = (33, 17, 24), (5, 8, 21), (20, 12, 16), (20, 16, 12)  # the last two: half a chunk
_RIGHT = [
    *(trial.kernel_case("", partial(rounded_product, shape=x)) for x in _SHAPES),
    trial.kernel_case("", _drawn),
    *(Case("", partial(_any_rows, x)) for x in _ODD_ROWS),
    Case("", _laps),
    Case("", _MAIN.every_tile),
]


def _take(climber: Climber, shape: Shape) -> Mistake | None:
    sample = tensor_sampling.take(climber, shape, with_last=shape == RAGGED)
    if isinstance(sample, Mistake):
        return sample
    climber.samples[shape] = sample
    return None


def _budget(
    key: str, label: Text, limit: int, advice: Text, measure: Callable[[TensorSample], Any],
    **options: Any,
) -> Budget:  # fmt: skip
    counting: Any = measure
    return rates.budget(key, label, limit, advice, counting, **options)


def _share(
    key: str, en: str, zh: str, least: int, advice: Text,
    part: Callable[[TensorSample], tuple[int, int]], ragged: int = 40,
) -> Budget:  # fmt: skip
    """At least so many percent. Of the ragged sample's two blocks, one may take a slow way."""

    def measure(sample: TensorSample) -> int:
        some, whole = part(sample)
        return 100 * some // max(whole, 1)

    label = Text(f"percent of {en}", f"{zh}所占的百分比")
    return _budget(key, label, least, advice, measure, at_least=True, ragged=min(ragged, least))


def _per_unit(key: str, en: str, zh: str, limit: int, advice: Text, *counters: str) -> Budget:
    label = Text(f"{en} for {UNIT} mmas", f"每 {UNIT} 条 mma 的{zh}")
    measure: Any = rates.total(*counters)
    return _budget(key, label, limit, advice, measure, round_only=True)


def _bytes(limit: int, advice: Text) -> Budget:
    label = Text("bytes from global memory for each mma", "每条 mma 从全局内存读取的字节数")
    return _budget("bytes", label, limit, advice, lambda x: x.global_bytes, ragged=2 * limit)


def _spills(sample: TensorSample) -> Counted:
    found = [each for each in sample.main.report.spills if each.kind == "local-array"]
    return Counted(len(found), [f"  {found[0]}"] if found else [])


def _unbounded(sample: TensorSample) -> int:
    options = sample.main.launch.kernel.targetoptions
    is_bounded = options.get("launch_bounds") or options.get("max_registers")
    return 0 if is_bounded else sample.main.report.geometry.block_size


def _by_producers(sample: TensorSample) -> tuple[int, int]:
    tally = sample.tally
    apart = (moved for warp, moved in tally.by_warp.items() if warp not in tally.multipliers)
    return sum(apart), tally.loaded.total()


_OUTSET = """from numpy import float16, float32, uint32

from minfer import cuda
from minfer.intrinsics import mma_f16, unroll


@cuda.jit
def hgemm(A, B, C):
    # TODO: Level 1. Stage tiles of A and B in shared memory, and multiply them with mma_f16.
    # 第 1 级：把 A 和 B 的分块放进共享内存，再用 mma_f16 相乘。
    pass


def launch(A, B, C, stream=0):
    # TODO: Launch hgemm[grid, block, stream] with enough blocks to cover C.
    # 启动 hgemm[grid, block, stream]，线程块要足以盖住整个 C。
    pass
"""
_WORK = Text("work done, in percent of what the result needs", "实际的运算量占所需的百分比")
_EFFORT = Text(
    "multiply-adds on the tensor cores, in percent of what the result needs",
    "Tensor Core 完成的乘加占实际所需的百分比",
)


def _level(title: Text, chapter: str, answer: str, *budgets: Budget) -> Level:
    return Level(title, chapter, (answer,), "", (ROUND, RAGGED), budgets, folder="course/hgemm")


LEVELS = (
    _level(Text("mma from shared tiles", "用共享内存分块做 mma"), "12", "shared_tiles",
        _budget("tensor-cores", _EFFORT, 100, Text(
            "Do every multiplication with mma_f16. See chapter 12, on fragments.",
            "所有乘法都请用 mma_f16 来做。见第 12 章（片段）。",
        ), lambda sample: sample.effort, at_least=True),
        _budget("effort", _WORK, 200, Text(
            "Each term of each sum should be worked out once, by one warp. If you have a tile "
            "order, check that it gives no tile twice.",
            "每个和的每一项只该由一个线程束算一次。如果自己安排了分块的顺序，请确认没有分块被算了两次。",
        ), lambda sample: sample.effort),
        _bytes(140, Text(
            "Give a block 64 × 64 outputs or more. It should load each tile once, along its rows, "
            "and all its warps take their fragments from shared memory. See chapter 12, level 1.",
            "请让一个线程块至少算 64 × 64 个输出。每个分块只沿着行加载一次，"
            "各线程束都从共享内存里取片段。见第 12 章（第 1 级）。",
        )),
        _budget("blocks", Text("blocks in the launch", "启动的线程块数"), 100, Text(
            "A GPU is fast only when every multiprocessor has work. Give each tile of C a block.",
            "每个 SM 都有事可做，GPU 才快得起来。请给 C 的每个分块各分配一个线程块。",
        ), lambda sample: sample.main.report.geometry.blocks, at_least=True),
    ),
    _level(Text("ldmatrix and a swizzle", "ldmatrix 与 swizzle"), "12", "swizzled_tiles",
        _per_unit("loads", "shared load requests", "共享内存读请求数", 55, Text(
            "Read A's fragments with ldmatrix and B's with ldmatrix_trans. Read each only once for "
            "a step along K, before the loops over the mmas, and give a warp 32 × 32 outputs or "
            "more. See chapter 12, level 2.",
            "请用 ldmatrix 读 A 的片段，用 ldmatrix_trans 读 B 的片段。沿 K 每前进一步，每个片段"
            "只在 mma 的循环之前读一次；一个线程束至少算 32 × 32 个输出。见第 12 章（第 2 级）。",
        ), "shared_load_requests"),
        _per_unit("conflicts", "bank conflicts in loads", "读操作 bank 冲突数", 15, Text(
            "The eight rows of an ldmatrix share banks. In rows of 64 elements or more, move "
            "chunk c of row r to c ^ (r % 8), and in rows of 32, to c ^ (r // 2 % 4), both where "
            "it is stored and where it is read. Or pad each row by 16 bytes. "
            "See chapter 12, level 2.",
            "ldmatrix 要读的八行挤在相同的 bank 里。每行有 64 个或更多元素时，请把第 r 行的第 c 段"
            "移到 c ^ (r % 8)；每行 32 个时，移到 c ^ (r // 2 % 4)。存和读都要照此办理。"
            "也可以给每行填充 16 字节。见第 12 章（第 2 级）。",
        ), "shared_load_conflicts"),
        _per_unit("copying", "bank conflicts in stores", "写操作 bank 冲突数", 60, Text(
            "Have neighbouring lanes store neighbouring chunks of a row. See chapter 12, level 1.",
            "请让相邻的 lane 写入同一行里相邻的段。见第 12 章（第 1 级）。",
        ), "shared_store_conflicts"),
        _per_unit("wide", "global load requests", "全局内存读请求数", 30, Text(
            "Where rows are whole chunks, copy 16 bytes a lane, with load16_or_zero and "
            "store_words. See chapter 12, level 1.",
            "只要每行都由完整的段（16 字节）组成，就用 load16_or_zero 和 store_words，"
            "让每个 lane 一次复制 16 字节。见第 12 章（第 1 级）。",
        ), "global_load_requests"),
        _budget("spills", Text(
            "local arrays that leave the registers", "留不在寄存器里的局部数组"
        ), 0, Text("See chapter 04, on local memory.", "见第 04 章（局部内存）。"), _spills),
    ),
    _level(Text("a cp.async pipeline", "cp.async 流水线"), "12", "pipelined",
        _share("async", "the bytes that are copied asynchronously", "异步复制的字节", 90, Text(
            "Copy the tiles with copy_async, which needs no registers and does not wait. See "
            "chapter 12, level 3.",
            "请用 copy_async 复制分块：它不占寄存器，也不等待。见第 12 章（第 3 级）。",
        ), lambda x: (x.tally.loaded["async"] + x.tally.loaded["tma"], x.tally.loaded.total())),
        _share("overlap", "the arithmetic that has a copy under way", "与复制重叠的运算", 40, Text(
            "Keep two slots or more. Start on a later tile before you multiply this one, and wait "
            "only for the oldest. See chapter 12, level 3.",
            "请准备至少两个槽位。做当前分块的乘法之前，先发起后面某个分块的复制；"
            "等待时只等最早的那一个。见第 12 章（第 3 级）。",
        ), lambda x: (x.tally.beside_copies, x.tally.work), ragged=10),
        _bytes(70, Text(
            "Give a block 128 × 128 outputs or more. See chapter 12, level 3.",
            "请让一个线程块至少算 128 × 128 个输出。见第 12 章（第 3 级）。",
        )),
        _per_unit("wavefronts", "shared load wavefronts", "读共享内存的 wavefront 数", 160, Text(
            "Give a warp 64 × 32 outputs or more. See chapter 12, \"A prediction\".",
            "请让一个线程束至少算 64 × 32 个输出。见第 12 章（做个预测）。",
        ), "shared_load_wavefronts"),
    ),
    _level(Text("TMA and wgmma", "TMA 与 wgmma"), "13", "tma",
        _share("tma", "the bytes that TMA loads", "由 TMA 加载的字节", 95, Text(
            "Pass tensor maps of A and B to a minfer.extended kernel, and have one thread call "
            "load_box for each box. See chapter 13, level 4.",
            "请把 A 和 B 的张量映射传给 minfer.extended 核函数，"
            "由一个线程对每个 box 调用 load_box。见第 13 章（第 4 级）。",
        ), lambda x: (x.tally.loaded["tma"], x.tally.loaded.total())),
        _share("wgmma", "the arithmetic that wgmma does", "由 wgmma 完成的运算", 95, Text(
            "Have warpgroups multiply straight from the slots, by descriptors. See chapter 13, "
            "level 4.",
            "请让线程束组通过描述符，直接用槽位里的数据做乘法。见第 13 章（第 4 级）。",
        ), lambda x: (x.tally.by_wgmma, x.tally.work)),
        _budget("columns", Text("columns of the narrowest wgmma", "最窄的 wgmma 的列数"), 128, Text(
            "Each wgmma reads its part of A anew, so a narrow one is held up by shared memory. "
            "Give make_wgmma an n of 128 or 256. See chapter 13, on wgmma.",
            "每条 wgmma 都要重新读一遍 A，太窄就会受共享内存的拖累。"
            "请把 make_wgmma 的 n 设为 128 或 256。见第 13 章（wgmma）。",
        ), lambda sample: sample.tally.narrowest, at_least=True, round_only=True),
        _budget("bounds", Text(
            "threads in a block without launch_bounds", "未声明 launch_bounds 的线程块的线程数"
        ), 256, Text(
            "The compiler may give each thread 255 registers, and a GPU refuses a larger block of "
            "those. Tell it the number of threads: @cuda.jit(launch_bounds=THREADS).",
            "编译器可能给每个线程分配 255 个寄存器，线程块再大，GPU 就会拒绝启动。"
            "请把线程数告诉编译器：@cuda.jit(launch_bounds=THREADS)。",
        ), _unbounded),
    ),
    _level(Text("a producer and consumers", "生产者与消费者"), "13", "specialized",
        _share("producer", "the bytes that a producer asks for", "由生产者加载的字节", 95, Text(
            "Add a warp that only loads. It waits at a second barrier of each slot, at which the "
            "consumers arrive when they have finished. See chapter 13, level 5.",
            "请增加一个只负责加载的线程束。给每个槽位再设一个屏障：生产者在上面等待，"
            "消费者用完槽位就到达这个屏障。见第 13 章（第 5 级）。",
        ), _by_producers),
        _budget("ahead", Text(
            "KB that the producer loads in one lap", "生产者一圈加载的 KB 数"
        ), 120, Text(
            "Give it more slots to run ahead in, each with a barrier of its own. See chapter 13, "
            "level 5.",
            "请给生产者更多的槽位（各配一个屏障），让它能跑在前面。见第 13 章（第 5 级）。",
        ), lambda sample: sample.tally.ring // 1024, at_least=True, round_only=True),
    ),
    _level(Text("a persistent grid", "持久化核函数"), "13", "persistent",
        _budget("persistent", Text("blocks in the launch", "启动的线程块数"), 264, Text(
            "Launch a block for each multiprocessor, cuda.get_current_device()."
            "MULTIPROCESSOR_COUNT, and have it take tile after tile. Keep counting the slots and "
            "phases from one tile to the next. See chapter 13, level 6.",
            "请按 SM 的个数 cuda.get_current_device().MULTIPROCESSOR_COUNT 启动线程块，"
            "让每个线程块一个接一个地处理分块。槽位和相位要跨分块连续计数。见第 13 章（第 6 级）。",
        ), lambda sample: sample.main.report.geometry.blocks),
        _share("stores", "the results that TMA stores", "由 TMA 写出的结果", 95, Text(
            "While the consumers store, the tensor cores stand idle. Write the results to shared "
            "memory, call show_to_tma, and leave the rest to store_box. See chapter 13, level 6.",
            "消费者写结果的时候，Tensor Core 是闲着的。请先把结果写入共享内存，调用 show_to_tma，"
            "剩下的交给 store_box。见第 13 章（第 6 级）。",
        ), lambda x: (x.tally.stored["tma"], x.tally.stored.total())),
        _bytes(50, Text(
            "Give a block 128 × 256 outputs, or have a cluster share B's tiles. See chapter 13.",
            "请让一个线程块算 128 × 256 个输出，或者让线程块簇共用 B 的分块。见第 13 章。",
        )),
    ),
)  # fmt: skip

_TITLE = Text("Your own FP16 GEMM", "你自己的 FP16 GEMM")
_LARGE, _FLOPS = partial(rounded_product, shape=_TIMED), 2 * int(np.prod(_TIMED))
EXERCISE = replace(
    ladder("my_hgemm", _TITLE, _OUTSET, _RIGHT, LEVELS, _take),
    timed=[Timed(_LARGE, flops=_FLOPS, gemm=(4096, 4096, 4096), dtype="float16")],
)
