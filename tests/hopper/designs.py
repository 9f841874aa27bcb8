"""Variants of the answers to `my_hgemm`, each an answer with some edits.

Each starts with its speed at 4096³ on an H200, in percent of cuBLAS's in the same run. The
answers' own are in the recordings `12_levels` and `13_levels`.
"""

from pathlib import Path

from course.attempts import edited

import minfer.course.hgemm

WIDE = "128, 128, 64", "128, 256, 64", "THREADS = 128", "THREADS = 256", "S, 2)", "S, 1)"
MULTIPLY, AT_ONCE = "this, other = ", "commit_copies(); wait_copies(0)"
DESIGNS = {
    "ldmatrix alone": (11, "swizzled_tiles", "(col ^ row % 8 * 8)", "col"),
    "pipelined, waiting at once": (39, "pipelined", MULTIPLY, f"{AT_ONCE}; {MULTIPLY}"),
    "pipelined wide": (52, "pipelined", *WIDE),
    "tma, one slot": (41, "tma", "SLOTS = 4", "SLOTS = 1"),
    "specialized, two slots": (60, "specialized", "SLOTS = 4", "SLOTS = 2"),
    "specialized, three slots": (86, "specialized", "SLOTS = 4", "SLOTS = 3"),
}


def source_of(name):
    _, answer, *edits = DESIGNS[name]
    path = Path(minfer.course.hgemm.__file__).with_name(f"{answer}.py")
    return edited(path.read_text(encoding="utf-8"), *edits)
