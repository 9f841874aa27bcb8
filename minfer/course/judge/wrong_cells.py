"""Compares a result with the right one, and draws the wrong cells."""

import math

import numpy as np

from minfer.course.judge.model import Task
from minfer.course.judge.verdict import Mistake
from minfer.language import tr
from minfer.sim.findings import subscript

MAP_ROWS, MAP_COLUMNS = 16, 64
CAUSE = "values of "  # and then the output's name
UNNAMED = "wrong-values"
_MARKS = ".xN?"  # in rising order of what is worth showing


def compare(task: Task, got: np.ndarray, written: np.ndarray) -> Mistake | None:
    """What is wrong with `got`, if anything. NaN is never right."""
    wrong = wrong_cells(task, got, written)
    if not wrong.any():
        return None
    marks = np.select([~written, np.isnan(got), wrong], [3, 2, 1], 0)
    kind, headline, advice = _pattern(task, got, written, wrong)
    index = tuple(int(i) for i in np.argwhere(wrong)[0])
    cell, want = subscript(task.output, index), f"{task.want[index]:.7g}"
    if written[index]:
        value = f"{got[index]:.7g}"
        example = tr(f"{cell} is {value} and should be {want}", f"{cell} 是 {value}，应为 {want}")
    else:
        example = tr(f"{cell} was never written", f"{cell} 从未被写入")
    lines = [*_map(marks), example]
    if wrong.size > 1:
        count = f"{wrong.sum():,}", f"{wrong.size:,}"
        lines[-1] = (
            tr(
                "{} of {} cells are wrong. The first: ", "{1} 个元素中有 {0} 个不对。第一个："
            ).format(*count)
            + example
        )
    detail = [*(f"    {line}" for line in lines), *([f"  {advice}"] if advice else [])]
    return Mistake(kind, headline, "\n".join(detail), cause=CAUSE + task.output)


def wrong_cells(task: Task, got: np.ndarray, written: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return ~(written & (np.abs(got.astype(np.float64) - task.want) <= task.tolerance))


def _pattern(
    task: Task, got: np.ndarray, written: np.ndarray, wrong: np.ndarray
) -> tuple[str, str, str]:
    name = task.output
    if not written.all():
        return _unwritten(name, written)
    for slip in task.slips:
        with np.errstate(all="ignore"):
            if slip.explains(got):
                return slip.kind, str(slip.headline), str(slip.advice)
    if not np.isfinite(got).all():
        return (
            "nan",
            tr(f"{name} holds NaN or infinity", f"{name} 里有 NaN 或无穷大"),
            tr(
                "Look for a division by zero, or a value that was never set.",
                "请检查有没有除以 0，或者用到了没有赋过值的数。",
            ),
        )
    if (np.abs(got - task.want) <= 2000 * np.asarray(task.tolerance)).all() and wrong.mean() > 0.3:
        return (
            "imprecise",
            tr(
                f"{name} is close, but not as close as float32 allows",
                f"{name} 接近正确值，但误差超出了 float32 的范围",
            ),
            tr(
                "Look for a rounded constant, or for values kept in float16.",
                "请检查有没有写成近似值的常数，或者用 float16 保存的中间结果。",
            ),
        )
    return UNNAMED, tr(f"{name} has wrong values", f"{name} 的值不对"), ""


def _unwritten(name: str, written: np.ndarray) -> tuple[str, str, str]:
    if not written.any():
        return (
            "never-written",
            tr(f"{name} is never written", f"{name} 从未被写入"),
            tr(
                f"Store each result with {name}[...] = value, and check that the guard lets "
                "threads through. A kernel cannot return a value.",
                f"请用 {name}[...] = 值 来保存结果，并确认边界判断没有挡住所有线程。"
                "核函数不能靠返回值交出结果。",
            ),
        )
    corner = tuple(slice(0, indices.max() + 1) for indices in np.nonzero(written))
    if written[corner].all():
        part = f"{name}[{', '.join(f':{each.stop}' for each in corner)}]"
        shape = " × ".join(map(str, written.shape))
        return (
            "edge-never-written",
            tr(
                f"the far edge of {name} is never written: its size is {shape}, and only {part} is",
                f"{name} 的末端从未被写入：它的大小是 {shape}，只写了 {part}",
            ),
            tr(
                "Either the grid or a guard stops short. Round the number of blocks up, and check "
                "that each axis of the grid, and each guard, uses the size of its own axis. If "
                "a block computes its tile from one index, check that those cover every tile.",
                "不是网格不够大，就是边界判断卡得太紧。线程块的个数要向上取整；"
                "网格的每一维、每个边界判断，都要对应正确的那一维。"
                "如果线程块是由编号算出自己的分块，请确认每个分块都有编号对应。",
            ),
        )
    return (
        "partly-never-written",
        tr(f"parts of {name} are never written", f"{name} 有一部分从未被写入"),
        tr(
            "No thread owns these cells. Work out by hand which cells the first threads of the "
            "first two blocks write.",
            "没有线程负责这些元素。请手算一下：前两个线程块的头几个线程各写了哪些元素。",
        ),
    )


def _map(marks: np.ndarray) -> list[str]:
    """The cells as characters. One that stands for several shows the worst of them."""
    if marks.size == 1:
        return []
    grid = marks.reshape(-1, marks.shape[-1])
    steps = -(-grid.shape[0] // MAP_ROWS), -(-grid.shape[1] // MAP_COLUMNS)
    for axis, step in enumerate(steps):
        grid = np.maximum.reduceat(grid, np.arange(0, grid.shape[axis], step), axis=axis)
    rows = ["".join(_MARKS[mark] for mark in row) for row in grid]
    if len(rows) > 3 and len(set(rows)) == 1:
        rows = [rows[0], tr("(every row is like this)", "（每一行都是这样）")]
    names = tr("right,wrong,NaN,never written", "正确,错误,NaN,从未写入").split(",")
    legend = [f"{_MARKS[mark]} {names[mark]}" for mark in np.unique(grid)]
    if steps != (1, 1):
        size = f"{steps[0]} × {steps[1]}" if marks.ndim > 1 else str(steps[1])
        legend.append(tr(f"(a mark is {size} cells)", f"（每个符号代表 {size} 个元素）"))
    if grid.shape[0] > 1 and marks.size > math.prod(marks.shape[-2:]):
        count = math.prod(marks.shape[:-2])
        legend.append(tr(f"({count} matrices, one below another)", f"（{count} 个矩阵上下排列）"))
    return [*rows, "   ".join(legend)]
