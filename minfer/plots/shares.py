"""A map of `auto`'s share of cuBLAS's speed, over the shapes of a record."""

import statistics
from collections.abc import Collection
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter, StrMethodFormatter

from minfer.bench.record import Record, Result
from minfer.bench.trials import Shape, kind_name, shape_name
from minfer.language import tr
from minfer.plots.alt_text import described
from minfer.plots.style import ALERT, MUTED, OURS, Figure, figure, literal, sign, styled

_RANGE = 0.7, 1.3  # of the colours


def mapped(record: Record, dtype: str, transposed: bool) -> list[Result]:
    """`auto`'s plain products of this type and layout."""
    kind = "auto", dtype, transposed, ""
    return [r for r in record.results if (r.kernel, r.dtype, r.transposed, r.epilogue) == kind]


@styled
def share_map(
    record: Record, *, dtype: Any, transposed: bool = False, shapes: Collection[Shape] | None = None
) -> Figure:
    """`auto`'s share of cuBLAS's speed on each shape, or on these, by M and the size of B."""
    dtype = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    results = [r for r in mapped(record, dtype, transposed) if shapes is None or r.shape in shapes]
    kind = kind_name(dtype, transposed)
    if not results:
        kinds = dict.fromkeys((r.dtype, r.transposed) for r in record.results if r.kernel == "auto")
        offer = "; ".join(f"dtype={name!r}, transposed={layout}" for name, layout in kinds) or "-"
        raise ValueError(
            tr(
                f"the record has no such results of auto for {kind}. It has: {offer}",
                f"记录中没有 auto 在 {kind} 下的这类结果。现有的是：{offer}",
            )
        )
    shares = [record.share(result) for result in results]
    mean, worst = statistics.geometric_mean(shares), min(results, key=record.share)
    title = tr(
        f"auto's share of cuBLAS by shape: {kind}", f"auto 在各形状下相对 cuBLAS 的速度：{kind}"
    )
    fig = figure(7.2, 4.6)
    axes = fig.subplots()
    axes.set_title(literal(title))
    sign(fig, record.origin)

    rows = [result.shape[0] for result in results]
    sizes = [result.shape[1] * result.shape[2] / 1e6 for result in results]
    colours = mpl.colors.LinearSegmentedColormap.from_list("share", [ALERT, "white", OURS])
    dots = axes.scatter(
        rows, sizes, 85, shares, cmap=colours, vmin=_RANGE[0], vmax=_RANGE[1], edgecolors=MUTED,
        linewidths=0.6,
    )  # fmt: skip
    fig.colorbar(dots, format=PercentFormatter(1, 0), extend="both", aspect=25)
    axes.set(xscale="log", yscale="log")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_locator(NullLocator())
    summary = tr(
        f"{len(shares)} shapes: geometric mean {mean:.0%}, "
        f"worst {min(shares):.0%} at {shape_name(worst.shape)}",
        f"共 {len(shares)} 个形状：几何平均 {mean:.0%}，"
        f"最低 {min(shares):.0%}（{shape_name(worst.shape)}）",
    )
    axes.set_xlabel(tr("M, the rows of A\n", "M（A 的行数）\n") + summary)
    axes.set_ylabel(tr("N × K, in millions", "N × K（百万）"))
    return described(
        fig,
        f"{title}. A dot for each shape, coloured by its share. {summary}.",
        f"{title}。每个形状一个圆点，颜色表示比例。{summary}。",
    )
