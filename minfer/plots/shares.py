"""A map of `auto`'s share of cuBLAS's speed, over the shapes of a record."""

import statistics

import matplotlib as mpl
from matplotlib.ticker import NullLocator, PercentFormatter, StrMethodFormatter

from minfer.bench.record import Record, Result
from minfer.bench.trials import kind_name, shape_name
from minfer.language import tr
from minfer.plots.alt_text import described
from minfer.plots.style import ALERT, MUTED, OURS, Figure, figure, literal, sign, styled

_RANGE = 0.7, 1.3  # of the colours


def mapped(record: Record, dtype: str, transposed: bool) -> list[Result]:
    """`auto`'s plain products of this type and layout."""
    kind = "auto", dtype, transposed, ""
    return [r for r in record.results if (r.kernel, r.dtype, r.transposed, r.epilogue) == kind]


@styled
def share_map(record: Record, *, dtype: str, transposed: bool = False) -> Figure:
    """`auto`'s share of cuBLAS's speed on each shape, by its M and the size of its B."""
    results, kind = mapped(record, dtype, transposed), kind_name(dtype, transposed)
    if not results:
        raise ValueError(
            tr(
                f"the record has no results of auto for {kind}",
                f"记录中没有 auto 在 {kind} 下的结果",
            )
        )
    shares = [record.share(result) for result in results]
    mean, worst = statistics.geometric_mean(shares), min(results, key=record.share)
    title = tr(f"Share of cuBLAS by shape: {kind}", f"各形状下相对 cuBLAS 的速度：{kind}")
    fig = figure(7.2, 4.6)
    axes = fig.subplots()
    axes.set_title(literal(title))
    sign(fig, record.origin)

    rows = [result.shape[0] for result in results]
    sizes = [result.shape[1] * result.shape[2] / 1e6 for result in results]
    colours = mpl.colors.LinearSegmentedColormap.from_list("share", [ALERT, "white", OURS])
    dots = axes.scatter(
        rows, sizes, 130, shares, cmap=colours, vmin=_RANGE[0], vmax=_RANGE[1], edgecolors=MUTED,
        linewidths=0.6,
    )  # fmt: skip
    fig.colorbar(dots, format=PercentFormatter(1, 0), extend="both", aspect=25)
    axes.set(xscale="log", yscale="log")
    for axis in axes.xaxis, axes.yaxis:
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
