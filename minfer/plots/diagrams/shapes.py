"""The labelled boxes and the arrows of timelines and flow charts."""

from collections.abc import Sequence
from typing import Any

from matplotlib.patches import Rectangle

from minfer.plots.style import INK


def box(
    axes: Any, left: float, middle: float, width: float, text: str, colour: Any,
    height: float = 0.8, edge: Any = "white",
) -> Any:  # fmt: skip
    """Draws a box around the height `middle`, and returns its label."""
    axes.add_patch(Rectangle((left, middle - height / 2), width, height, fc=colour, ec=edge))
    return axes.text(left + width / 2, middle, text, ha="center", va="center", size=9)


def arrow(axes: Any, tail: Sequence[float], tip: Sequence[float], colour: str = INK) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0, "lw": 1.2}
    axes.annotate("", tip, tail, arrowprops=style, zorder=5)
