"""Chapter 13: how tiles are dealt out to multiprocessors, and what stays idle."""

import itertools
import math
from collections.abc import Mapping, Sequence

from matplotlib.ticker import PercentFormatter

from minfer.language import tr
from minfer.plots.alt_text import described, listed
from minfer.plots.diagrams import shapes
from minfer.plots.style import ALERT, COLOUR_C, MUTED, OURS, Figure, figure, styled, tint

Job = tuple[int, float, float, int]  # the SM, the start, the length and the tile


def _whole(tiles: int, sms: int, length: float) -> list[Job]:
    return [(tile % sms, tile // sms * length, length, tile) for tile in range(tiles)]


def _streamed(tiles: int, sms: int) -> list[Job]:
    share = tiles / sms
    cuts = sorted({*range(tiles + 1), *(sm * share for sm in range(sms))})
    return [
        (int(start // share), start % share, end - start, int(start))
        for start, end in itertools.pairwise(cuts)
    ]


@styled
def schedules(tiles: int = 9, sms: int = 4) -> Figure:
    """The same work as whole tiles, as stream-K, and as narrower tiles that fill every wave."""
    waves = math.ceil(tiles / sms)
    ways = {
        tr("Whole tiles", "完整的分块"): _whole(tiles, sms, 1),
        "Stream-K": _streamed(tiles, sms),
        tr("Narrower tiles", "更窄的分块"): _whole(waves * sms, sms, tiles / (waves * sms)),
    }
    fig, said = figure(7.2, 2.6), []
    for axes, (title, jobs) in zip(fig.subplots(1, 3, sharey=True), ways.items(), strict=True):
        for sm, start, length, tile in jobs:
            is_shared = sum(job[3] == tile for job in jobs) > 1
            colour = tint(ALERT, 0.35) if is_shared else tint(COLOUR_C, 0.4)
            shapes.box(axes, start, sm, length, str(tile), colour)
        end = max(start + length for _, start, length, _ in jobs)
        axes.set(xlim=(0, waves + 0.25), ylim=(sms - 0.4, -0.6), title=title)
        axes.set_xticks([0, end], ["0", f"{end:g}"])
        axes.set_yticks(range(sms), [f"SM {sm}" for sm in range(sms)], size=9)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        said.append(f"{title} {end:g}")
    note = tr(
        "Time, in whole tiles. The numbers are tiles, and two SMs share each of the orange ones.",
        "横轴是时间，以算完一个完整分块为单位。数字是分块的编号，橙色的分块由两个 SM 分担。",
    )
    fig.supxlabel(note, color=MUTED, size=9)
    return described(
        fig,
        f"The work of {tiles} tiles on {sms} SMs, dealt out in three ways. Times: {listed(said)}.",
        f"把 {tiles} 个分块的工作分给 {sms} 个 SM 的三种方法。各自的用时：{listed(said)}。",
    )


@styled
def useful_work(rows: Sequence[int], shares: Mapping[str, Sequence[float]], n: int) -> Figure:
    """For two ways to choose tiles: the useful share of all SMs' time, against the rows of C."""
    fig = figure(7.2, 3.2)
    axes = fig.subplots()
    for (name, line), colour in zip(shares.items(), (ALERT, OURS), strict=True):
        axes.plot(rows, line, color=colour, label=name, linewidth=1.4)
    axes.set(xlim=(0, max(rows)), ylim=(0, 1.02), xlabel=tr(f"M, for N = {n}", f"M（N = {n}）"))
    axes.set_ylabel(tr("Useful share of the SMs' time", "SM 做有用功的时间占比"))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(axis="y")
    axes.legend(loc="lower right", fontsize=9)
    said = [f"{name} {sum(line) / len(line):.0%}" for name, line in shares.items()]
    return described(
        fig,
        f"Lines of the useful share of the SMs' time against M. On average: {listed(said)}.",
        f"折线图：SM 做有用功的时间占比随 M 的变化。平均值：{listed(said)}。",
    )
