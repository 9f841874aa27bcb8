"""In the browser only, this takes Matplotlib's name: PyPI has no build of it for WebAssembly.

It has just what the pictures in the chapters' "Try it" cells use, and draws them as SVG. So those
pictures have one source, in minfer/plots. A test draws each of them.
"""

import contextlib
import sys
from types import ModuleType, SimpleNamespace

from matplotlib import canvas, shapes


def rc_context(settings: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def _unused(*args: object, **options: object) -> None:
    pass


_MODULES = {
    "axes": {"Axes": canvas.Axes},
    "colors": {"to_rgb": shapes.to_rgb, "to_hex": shapes.to_hex, "ListedColormap": list},
    "figure": {"Figure": canvas.Figure},
    "font_manager": {"fontManager": SimpleNamespace(addfont=_unused)},
    "patches": {"Patch": shapes.Patch, "Rectangle": shapes.Rectangle},
    "text": {"Text": object},
    "ticker": dict.fromkeys(
        ("LogLocator", "NullLocator", "PercentFormatter", "StrMethodFormatter"), _unused
    ),
}
for _name, _contents in _MODULES.items():
    globals()[_name] = sys.modules[f"matplotlib.{_name}"] = ModuleType(f"matplotlib.{_name}")
    vars(globals()[_name]).update(_contents)
