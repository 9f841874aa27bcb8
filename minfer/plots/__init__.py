"""Every figure of the course. Each function returns a Matplotlib figure."""

from minfer.plots.shares import share_map
from minfer.plots.speed import bars, by_size, compare, roofline

__all__ = ["bars", "by_size", "compare", "roofline", "share_map"]
