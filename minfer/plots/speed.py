"""Figures of a benchmark record. Each says on its face where the figures come from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import NullLocator, StrMethodFormatter

from minfer.bench.experiments import Measured
from minfer.bench.record import CUBLAS, Record, Result
from minfer.bench.trials import Shape, kind_name, layout_name, shape_name
from minfer.language import tr
from minfer.ops.dtypes import DTYPES, label_of
from minfer.ops.stages import STAGES
from minfer.plots.alt_text import described, ends, listed
from minfer.plots.shares import mapped, share_map
from minfer.plots.style import (
    ALERT,
    MUTED,
    OURS,
    YARDSTICK,
    Figure,
    figure,
    literal,
    sign,
    styled,
    tint,
)

_THOUSANDS = "{x:,.0f}"


def _chart(record: Record | Measured, height: float, title: str) -> tuple[Figure, Any]:
    fig = figure(7.2, height)
    axes = fig.subplots()
    axes.set_title(title)
    sign(fig, record.origin)
    return fig, axes


def _is_rival(name: str) -> bool:
    return name.startswith("cuBLAS") or "PyTorch" in name


def _label(result: Result) -> str:
    return "cuBLAS" if result.kernel == CUBLAS else literal(result.kernel)


def _of_kind(record: Record, dtype: str | None, transposed: bool | None) -> Record:
    """The results of one type and layout: the record's first that fits."""
    for first in record.results:
        if dtype in (None, first.dtype) and transposed in (None, first.transposed):
            kind = first.dtype, first.transposed
            same = tuple(r for r in record.results if (r.dtype, r.transposed) == kind)
            return replace(record, results=same)
    kind_wanted = kind_name(dtype or record.results[0].dtype, bool(transposed))
    raise ValueError(
        tr(f"the record has no results for {kind_wanted}", f"记录中没有 {kind_wanted} 的结果")
    )


def _unit(dtype: str) -> tuple[str, int]:
    """The unit of speed, and how many GFLOP/s make one."""
    if dtype == "float32":
        return "GFLOP/s", 1
    return "TOP/s" if dtype == "int8" else "TFLOP/s", 1000


def _amount(x: float) -> str:
    return f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}"


def _plain(record: Record) -> list[Result]:
    return [result for result in record.results if not result.epilogue]


def _at(record: Record, shape: Shape | None) -> list[Result]:
    """The results for one shape, cuBLAS last. By default, the largest with the most kernels."""
    results = _plain(record) or list(record.results)
    shapes = [result.shape for result in results]
    shape = shape or max(shapes, key=lambda s: (shapes.count(s), s[0] * s[1] * s[2]))
    chosen = [result for result in results if result.shape == tuple(shape)]
    if not chosen:
        raise ValueError(
            tr(
                f"the record has no results at {shape_name(shape)}",
                f"记录中没有形状为 {shape_name(shape)} 的结果",
            )
        )
    return sorted(chosen, key=lambda result: result.kernel == CUBLAS)


def _colour(kernel: str, kernels: Sequence[str]) -> Any:
    """Stages run from light to dark in course order. One on its own gets the course's colour."""
    if kernel == CUBLAS:
        return YARDSTICK
    if kernel not in STAGES:
        return ALERT
    ours = [stage for stage in STAGES if stage in kernels]
    if len(ours) == 1:
        return OURS
    return mpl.colormaps["viridis_r"](0.1 + 0.85 * ours.index(kernel) / (len(ours) - 1))


def _percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


@styled
def bars(
    record: Record, shape: Shape | None = None,
    *, dtype: str | None = None, transposed: bool | None = None,
) -> Figure:  # fmt: skip
    """Speeds on one shape, beside cuBLAS, by default in the record's first type and layout."""
    results = _at(_of_kind(record, dtype, transposed), shape)
    first = results[0]
    kind, name = literal(label_of(first.dtype)), shape_name(first.shape)
    title = tr(f"{kind} matrix product, {name}", f"{kind} 矩阵乘法，{name}")
    title += layout_name(first.dtype, first.transposed)
    fig, axes = _chart(record, 1.25 + 0.3 * len(results), title)
    unit, scale = _unit(first.dtype)
    speeds = [result.gflops / scale for result in results]
    is_ours = [result.kernel in (*STAGES, "auto") for result in results[:-1]]
    colours = [*(tint(OURS, 0.85) if each else ALERT for each in is_ours), YARDSTICK]
    drawn = axes.barh([_label(result) for result in results], speeds, color=colours, height=0.7)
    labels = [f"{_amount(r.gflops / scale)}  ({_percent(record.share(r))})" for r in results[:-1]]
    axes.bar_label(drawn, [*labels, _amount(speeds[-1])], padding=6, fontsize=9)
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set_xlim(0, 1.28 * max(speeds))
    axes.set_xlabel(tr(f"{unit} (share of cuBLAS)", f"{unit}（相对 cuBLAS 的比例）"))
    said = [f"{_label(r)} {label}" for r, label in zip(results, labels, strict=False)]
    said.append(f"{_label(results[-1])} {_amount(speeds[-1])}")
    return described(
        fig,
        f"{title}. Bars of {unit}, with the share of cuBLAS: {listed(said)}.",
        f"{title}。条形图，单位是 {unit}，括号里是相对 cuBLAS 的比例：{listed(said)}。",
    )


def _squares(record: Record) -> list[Result]:
    """The square products. If the record has several powers of two, only those."""
    squares = [result for result in _plain(record) if len(set(result.shape)) == 1]
    round_ones = [result for result in squares if result.shape[0].bit_count() == 1]
    return round_ones if len({result.shape for result in round_ones}) > 3 else squares


@styled
def by_size(record: Record, *, dtype: str | None = None, transposed: bool | None = None) -> Figure:
    """Speed against the size of a square product, a line a kernel, in one type and layout."""
    record = _of_kind(record, dtype, transposed)
    results = sorted(_squares(record), key=lambda result: result.shape)
    if not results:
        raise ValueError(tr("the record has no square shapes", "记录中没有方阵的结果"))
    kernels = list(dict.fromkeys(result.kernel for result in record.results))
    kernels = [kernel for kernel in kernels if any(r.kernel == kernel for r in results)]
    title, first = tr("Speed by size", "不同规模下的速度"), results[0]
    if first.dtype != "float32":
        title += tr(", ", "，") + literal(label_of(first.dtype))
    fig, axes = _chart(record, 4.2, title + layout_name(first.dtype, first.transposed))
    unit, scale = _unit(first.dtype)
    for kernel in sorted(kernels, key=lambda kernel: kernel == CUBLAS)[::-1]:
        line = [result for result in results if result.kernel == kernel]
        axes.plot(
            [result.shape[0] for result in line],
            [result.gflops / scale for result in line],
            marker="osD^v"[kernels.index(kernel) % 5],
            markersize=4,
            linestyle="--" if kernel == CUBLAS else "-",
            color=_colour(kernel, kernels),
            label=_label(line[0]),
            zorder=3 if kernel == CUBLAS else 2,
        )
    sizes = sorted({result.shape[0] for result in results})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("M = N = K")
    fastest_of_ours = max(result.gflops for result in results if result.kernel != CUBLAS)
    if fastest_of_ours < 0.1 * max(result.gflops for result in results):
        axes.set_yscale("log")  # or our line would lie flat on the axis
        axes.set_ylabel(tr(f"{unit} (logarithmic)", f"{unit}（对数坐标）"))
    else:
        axes.set_ylim(bottom=0)
        axes.set_ylabel(unit)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.grid(axis="y")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
    said = ends(axes, "{:,.0f}")
    return described(
        fig,
        f"{title}. Lines of {unit}, from size {sizes[0]} to {sizes[-1]}: {listed(said)}.",
        f"{title}。折线图，单位是 {unit}，规模从 {sizes[0]} 到 {sizes[-1]}：{listed(said)}。",
    )


def intensity(result: Result) -> float:
    """FLOPs for each byte that the kernel's blocks request from global memory."""
    from minfer.ops.fp32 import block_tile

    m, n, k = result.shape
    rows, cols = block_tile(result.kernel)
    loads = k * (m * -(-n // cols) + n * -(-m // rows))  # a strip of A and one of B for each tile
    return 2 * m * n * k / (4 * (loads + m * n))


@styled
def roofline(record: Record, shape: Shape | None = None) -> Figure:
    """The stages with a fixed tile, under the limits that memory and arithmetic set."""
    *results, yardstick = _at(_of_kind(record, "float32", None), shape)
    results = [result for result in results if result.kernel in STAGES[:8]]
    m, n, k = yardstick.shape
    ideal, ridge = (
        2 * m * n * k / (4 * (m * k + k * n + m * n)),
        record.peak_gflops / record.bandwidth,
    )
    name = shape_name(yardstick.shape)
    fig, axes = _chart(record, 4.4, tr(f"Roofline, {name}", f"屋顶线模型，{name}"))

    left, right = 0.1, 4 * max(ideal, ridge)
    x = np.array([left, ridge, right])
    roof = np.minimum(record.bandwidth * x, record.peak_gflops)
    axes.loglog(x, roof, color=YARDSTICK, linewidth=2)
    floor = min([roof[0], yardstick.gflops, *(result.gflops for result in results)]) / 2
    axes.fill_between(x, floor, roof, color=tint(YARDSTICK, 0.06))
    axes.set(xlim=(left, right), ylim=(floor, 2.2 * record.peak_gflops))
    note: dict[str, Any] = {"textcoords": "offset points", "fontsize": 9}
    peak = f"{record.peak_gflops:,.0f} GFLOP/s"
    axes.annotate(
        tr(f"arithmetic: {peak}", f"算力上限：{peak}"),
        (right, record.peak_gflops), (-4, 5), ha="right", **note,
    )  # fmt: skip
    bandwidth = f"{record.bandwidth:,.0f} GB/s"
    axes.annotate(
        tr(f"memory: {bandwidth}", f"带宽上限：{bandwidth}"),
        (ridge / 4, record.peak_gflops / 4), (-6, 6), ha="right", **note,
    )  # fmt: skip

    kernels = [result.kernel for result in results]
    axes.plot(ideal, yardstick.gflops, "*", color=YARDSTICK, markersize=11)
    axes.annotate(
        tr("cuBLAS, drawn as if each\nmatrix moved only once",
           "cuBLAS（按每个矩阵\n只搬运一次来画）"),
        (ideal, yardstick.gflops), (0, -10), ha="center", va="top", **note,
    )  # fmt: skip
    for i, result in reversed(list(enumerate(results))):
        colour = _colour(result.kernel, kernels)
        style = {"color": colour, "markeredgecolor": "white", "markersize": 8, "zorder": 3 - i / 99}
        axes.plot(intensity(result), result.gflops, "osD^v"[i % 5], label=result.kernel, **style)
        if result.gflops > record.bandwidth * intensity(result):
            axes.annotate(
                tr("served by\nthe caches", "请求由\n缓存满足"),
                (intensity(result), result.gflops), (0, 8), ha="center", color=MUTED, **note,
            )  # fmt: skip
    if results:
        axes.legend(loc="lower right", fontsize=9, labelspacing=0.3, frameon=True, framealpha=1)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.yaxis.set_major_formatter(StrMethodFormatter(_THOUSANDS))
    axes.set_xlabel(
        tr(
            "Arithmetic intensity: FLOPs per byte that the kernel requests",
            "计算强度：核函数每请求一个字节所做的浮点运算次数",
        )
    )
    axes.set_ylabel("GFLOP/s")
    said = [f"{_label(result)} {result.gflops:,.0f}" for result in (*results, yardstick)]
    return described(
        fig,
        f"A roofline at {name}. The memory's limit of {bandwidth} meets the arithmetic's of "
        f"{peak} at {ridge:.0f} FLOPs a byte. GFLOP/s: {listed(said)}.",
        f"{name} 的屋顶线模型。"
        f"带宽上限 {bandwidth} 与算力上限 {peak} 相交于每字节 {ridge:.0f} 次浮点运算处。"
        f"各核函数的 GFLOP/s：{listed(said)}。",
    )


@styled
def compare(measured: Measured, title: str, unit: str) -> Figure:
    """A bar for each value of an experiment. cuBLAS and other libraries are set apart."""
    fig, axes = _chart(measured, 1.25 + 0.3 * len(measured), title)
    colours = [YARDSTICK if _is_rival(name) else tint(OURS, 0.85) for name in measured]
    drawn = axes.barh(
        list(map(literal, measured)), list(measured.values()), color=colours, height=0.7
    )
    axes.bar_label(drawn, list(map(_amount, measured.values())), padding=6, fontsize=9)
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set_xlim(0, 1.15 * max(measured.values()))
    axes.set_xlabel(unit)
    said = [f"{name} {_amount(value)}" for name, value in measured.items()]
    return described(
        fig,
        f"{title}. Bars ({unit}): {listed(said)}.",
        f"{title}。条形图（{unit}）：{listed(said)}。",
    )


def all_figures(record: Record) -> dict[str, Figure]:
    """Each of the figures that the record has the results for."""
    figures = {}
    for dtype, transposed in dict.fromkeys((r.dtype, r.transposed) for r in record.results):
        part = _of_kind(record, dtype, transposed)
        known = dtype if dtype in DTYPES else "other"  # these become the names of files
        suffix = ("" if dtype == "float32" else f"_{known}") + "_transposed" * transposed
        figures[f"stages{suffix}"] = bars(part)
        if dtype == "float32":
            figures[f"roofline{suffix}"] = roofline(part)
        if len({result.shape for result in _squares(part)}) > 1:
            figures[f"sizes{suffix}"] = by_size(part)
        if len(mapped(part, dtype, transposed)) > 10:
            figures[f"shares{suffix}"] = share_map(part, dtype=dtype, transposed=transposed)
    return figures
