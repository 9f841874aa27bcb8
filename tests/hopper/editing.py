"""Makes variants of the kernels by editing their text, and products to try them on."""

import contextlib
import itertools
import linecache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from minfer import cuda
from minfer.backend import current_gpu
from minfer.course.judge import device
from minfer.sim.context import Context, Launched
from minfer.sim.lookalike import KernelError

_numbers = itertools.count()
SIZES = "= 128, 128, 64, 2, 1"
PAIRS = SIZES, "= 128, 128, 64, 2, 2"  # the edit that gives flat_gemm clusters of two
MEETS_ONCE = "cuda.syncthreads()  # the slot may be refilled", "if k == 0: cuda.syncthreads()"


def edited(module, *edits):
    """The module's names, after each (old, new) of `edits` in turn. `old` must occur once."""
    text = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    for old, new in edits:
        assert text.count(old) == 1, f"{old!r} occurs {text.count(old)} times"
        text = text.replace(old, new)
    return run_text(text)


def run_text(text):
    name, names = f"<edited {next(_numbers)}>", {"__name__": "edited"}
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), names)
    return SimpleNamespace(**names)


def check_product(launch, m, n, k, transposed=False):
    """Small whole numbers, so that the result is exact."""
    random = np.random.default_rng(0)
    A, B = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((m, k), (k, n)))
    C = cuda.to_device(np.full((m, n), np.nan, np.float16))
    launch(cuda.to_device(A), cuda.to_device(np.ascontiguousarray(B.T) if transposed else B), C)
    np.testing.assert_array_equal(C.copy_to_host(), A.astype(np.float32) @ B.astype(np.float32))


def needs_hopper():
    """The simulator counts as one."""
    if current_gpu().capability != (9, 0):
        pytest.skip("needs a Hopper GPU, or the simulator")


def simulated(launch, m, n, k, transposed=False):
    """The report of a product's one launch, which runs on the simulator on any machine."""
    with device.simulated(launch), Context() as context, contextlib.suppress(KernelError):
        check_product(launch, m, n, k, transposed)
    (launched,) = context.of(Launched)
    return launched.report
