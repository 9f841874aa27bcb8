"""The autotuner: measures the likeliest plans for a shape, and remembers the fastest."""

import functools
import itertools
import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from minfer import backend, cuda
from minfer.backend import current_gpu, on_gpu
from minfer.language import tr
from minfer.ops import tuning_cache
from minfer.ops.dtypes import FLOAT32, input_dtype
from minfer.ops.gemm import prepared
from minfer.ops.operands import operands_of
from minfer.ops.stages import lacking

Plan = TypeVar("Plan")
CANDIDATES = 12, 48  # for float32, whose plans each need compiling, and for the other types
LEAST_WIN = 0.01  # however steady the clock, a smaller gain is not worth a plan of its own


def _scatter(times: Sequence[float]) -> float:
    """The range of the middle half of the rounds, which one disturbed round doesn't widen."""
    low, _, high = statistics.quantiles(times, n=4)
    return high - low


def clear_winner(
    built_in: Sequence[Sequence[float]], rivals: Mapping[Plan, Sequence[float]]
) -> Plan | None:
    """The fastest rival that beats the built-in choice by more than the noise, if there is one.

    Each sequence has the seconds of one contender's rounds. The built-in choice runs as several
    contenders: the same work can be steadily slower in one of them, which no scatter would show.
    """
    medians = [statistics.median(times) for times in built_in]
    best = min(medians)
    noise = max(max(medians) - best, *map(_scatter, built_in), LEAST_WIN * best)
    seconds = {plan: statistics.median(times) for plan, times in rivals.items()}
    clear = [plan for plan in rivals if best - seconds[plan] > max(noise, _scatter(rivals[plan]))]
    return min(clear, key=seconds.__getitem__, default=None)


def tune(a: Any, b: Any) -> dict[str, float]:
    """Find the fastest way to multiply matrices of this type, shape and layout on this GPU.

    If it beats the built-in choice by more than the timings' own noise, `gemm(kernel="auto")` uses
    it from then on, in later processes too. Returns the seconds that each plan took, fastest
    first. The first call compiles several kernels and takes a while.
    """
    given = operands_of(a, b)
    dtype = input_dtype(given["a"].view.dtype, given["b"].view.dtype)
    if not on_gpu():
        raise RuntimeError(
            tr(
                "tuning times kernels, so it needs a GPU: see `minfer doctor`",
                "调优要给核函数计时，所以需要 GPU：请运行 `minfer doctor` 查看原因",
            )
        )
    from minfer.ops import fp32, tensor  # imports the kernels, and Numba with them

    gpu, stream = current_gpu(), cuda.stream()
    if reason := lacking(gpu, dtype.name):
        raise RuntimeError(reason)
    planner: Any = fp32 if dtype == FLOAT32 else tensor
    with prepared(a, b, None, 1.0, 0.0, None, None, stream) as (problem, _):
        if 0 in problem.shape:
            raise ValueError(
                tr(
                    f"there is nothing to tune: a is {a.shape} and b is {b.shape}",
                    f"没有可调优的运算：a 的形状是 {a.shape}，b 的形状是 {b.shape}",
                )
            )
        p = next(fp32.planned_pieces(problem))
        plans = list(itertools.islice(planner.plans_for(p), CANDIDATES[dtype != FLOAT32]))
        built_in = functools.partial(planner.run_built_in, p)
        contenders: dict[Hashable, Callable[[], None]] = {
            "built-in": built_in,
            **{plan: functools.partial(planner.run_plan, p, plan) for plan in plans},
            "again": built_in,
        }
        rounds = backend.active().race(contenders, p.stream, rounds=9, span=0.005)

    same = [rounds["built-in"], rounds.pop("again")]
    rivals = {plan: rounds[plan] for plan in plans}
    if planner is tensor or not fp32.suits_gemv(p):  # the first plan is the built-in choice too
        same.append(rivals.pop(plans[0]))
    tuning_cache.store(gpu, p.shape, p.layout, clear_winner(same, rivals), dtype.name)
    backend.active().forget_launches()
    seconds = {str(name): statistics.median(times) for name, times in rounds.items()}
    return dict(sorted(seconds.items(), key=lambda item: item[1]))
