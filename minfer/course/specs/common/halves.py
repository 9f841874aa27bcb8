"""A product whose inputs and result are all float16."""

import numpy as np

from minfer.course.judge.model import Rng, Symptom, Task, Text
from minfer.course.specs.common.data import tolerance, values, wide
from minfer.course.specs.common.products import Shape, dot
from minfer.sim.limits import LARGE_SHARED_BYTES, SHARED_BYTES

_ROUNDED = Text("each product is rounded to float16", "每个乘积都被舍入成了 float16")
_WIDEN = Text(
    "A float16 times a float16 is a float16. Widen them first: float32(a) * float32(b).",
    "float16 乘 float16，结果还是 float16。请先转换类型：float32(a) * float32(b)。",
)


def depth_for_laps(dynamic_bytes: int = LARGE_SHARED_BYTES) -> int:
    """A K for over four laps of any ring that a launch has room for. The third repeats a parity."""
    room = min(dynamic_bytes + SHARED_BYTES, LARGE_SHARED_BYTES)
    least = (64 + 64) * 2  # bytes for each k, in the smallest tiles that a warpgroup can fill
    return 4 * room // least // 64 * 64 + 72


def rounded_product(rng: Rng, shape: Shape) -> Task:
    m, n, k = shape
    a, b = values(rng, m, k).astype(np.float16), values(rng, k, n).astype(np.float16)
    A, B = wide(a), wide(b)
    want = A @ B
    # A tensor core cuts its sums off. Then the result is rounded, and so is what it should be.
    allowed = tolerance(abs(A) @ abs(B), k) * (2 + k / 256) + abs(want) / 1024 + 2.0**-24
    about = f"M={m}, N={n}, K={k}"

    def has_rounded_terms(got: np.ndarray) -> bool:
        terms = (np.outer(column, row) for column, row in zip(a.T, b, strict=True))
        return bool((abs(got - sum(map(wide, terms))) <= allowed).all())

    slips = [Symptom("rounded-products", _ROUNDED, _WIDEN, has_rounded_terms)]
    want = want.astype(np.float16)
    return Task(about, {"A": a, "B": b}, "C", want, allowed, slips=slips, formula=dot)
