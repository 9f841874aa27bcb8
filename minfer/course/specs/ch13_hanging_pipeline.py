"""A bug hunt in a producer and its consumer."""

from functools import partial

from minfer.course.judge.budgets import at_least
from minfer.course.judge.model import Case, Exercise, Rng, Task, Text
from minfer.course.judge.trial import kernel_case
from minfer.course.specs.common.data import size
from minfer.course.specs.common.halves import depth_for_laps, rounded_product

_KEEP = Text(
    "Keep the pipeline: TMA loads the tiles, and wgmma multiplies them. See chapter 13, level 5.",
    "请保留流水线：由 TMA 加载分块，由 wgmma 相乘。见第 13 章（第 5 级）。",
)
_BUDGETS = (
    at_least(
        "tma_load_bytes", 2 * 64 * 448 * 2, Text("bytes that TMA loads", "TMA 加载的字节数"), _KEEP
    ),
    at_least("wgmma_instructions", 448 // 16, Text("wgmma instructions", "wgmma 指令数"), _KEEP),
)


def _case(name: str, m: int, n: int, k: int, *budgets: object) -> Case:
    return kernel_case(f"{name}_{m}x{n}x{k}", partial(rounded_product, shape=(m, n, k)), *budgets)


def _drawn(rng: Rng) -> Task:
    return rounded_product(rng, (size(rng, 2, 100), 8 * size(rng, 1, 12), 8 * size(rng, 25, 60)))


EXERCISE = Exercise(
    "13_hanging_pipeline",
    Text("Bug hunt: a pipeline that hangs", "找错：卡死的流水线"),
    [
        _case("one_step", 64, 64, 64),
        _case("three_laps", 64, 64, 576),
        _case("ragged", 70, 72, 264),
        _case("deep", 8, 8, depth_for_laps()),  # more slots are no mend
        kernel_case("random", _drawn),
        _case("budget", 64, 64, 448, *_BUDGETS),
    ],
    chapter="13",
)
