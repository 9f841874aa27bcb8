"""Puts a learner's kernels in the place of the NumPy model's steps.

Every step copies its input to the device and its result back. That is slow, but lets any one of
the three run without the others.
"""

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minfer import cuda
from minfer.models.llama.reference import IN_NUMPY, Steps
from minfer.models.llama.weights import rounded

Launch = Callable[..., object]

EPSILON = 1e-5  # which the RMSNorm exercise has built in


def _result(name: str, launch: Launch, shape: tuple[int, ...], *inputs: Any) -> np.ndarray:
    out = cuda.to_device(np.full(shape, np.nan, np.float32))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # one token makes few blocks
        launch(*inputs, out)
    cuda.synchronize()  # it may have used any stream
    result = np.asarray(out.copy_to_host())
    # Damaged weights are not the learner's fault, and the model reports them itself.
    if not np.isfinite(result).all() and all(np.isfinite(x.copy_to_host()).all() for x in inputs):
        wrong = np.count_nonzero(~np.isfinite(result))
        raise ValueError(
            f"your {name} left {wrong:,} of its {result.size:,} outputs unwritten, NaN or "
            f"infinite, for inputs of shape {' and '.join(str(x.shape) for x in inputs)}"
        )
    return result


def _linear(launch: Launch, uploaded: dict[int, Any], x: np.ndarray, W: np.ndarray) -> np.ndarray:
    if (address := W.ctypes.data) not in uploaded:
        if W.shape[1] % 8:
            raise ValueError(f"gemv takes rows of a multiple of 8 weights, not of {W.shape[1]}")
        uploaded[address] = cuda.to_device(rounded(W, np.dtype(np.float16)))
    return _result("gemv", launch, W.shape[:1], uploaded[address], cuda.to_device(x[0]))[None]


def _rms_norm(launch: Launch, x: np.ndarray, gain: np.ndarray, epsilon: float) -> np.ndarray:
    x = x * math.sqrt(EPSILON / epsilon)  # x's scale cancels, but for its ratio to epsilon
    return _result("rmsnorm", launch, x.shape, cuda.to_device(x), cuda.to_device(gain[0]))


def _softmax(launch: Launch, scores: np.ndarray) -> np.ndarray:
    rows = scores.reshape(-1, scores.shape[-1])  # one for each head
    return _result("softmax", launch, rows.shape, cuda.to_device(rows)).reshape(scores.shape)


def steps_with(kernels: Mapping[str, Launch]) -> Steps:
    """The steps for one model, whose matrices they keep on the device."""
    if not isinstance(kernels, Mapping) or not kernels:
        raise TypeError("kernels must be a dict with at least one, such as {'gemv': launch}")
    steps = IN_NUMPY
    for name, launch in kernels.items():
        if hasattr(launch, "py_func") or not callable(launch):
            raise TypeError(f"kernels[{name!r}] must be the function that launches your kernel")
        if name == "gemv":
            steps = steps._replace(linear=functools.partial(_linear, launch, {}))
        elif name == "rmsnorm":
            steps = steps._replace(rms_norm=functools.partial(_rms_norm, launch))
        elif name == "softmax":
            steps = steps._replace(softmax=functools.partial(_softmax, launch))
        else:
            raise ValueError(f"unknown kernel {name!r}: choose gemv, rmsnorm or softmax")
    return steps
