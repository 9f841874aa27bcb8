"""`minfer.gemm`."""

import contextlib
import functools
import pkgutil
from collections.abc import Iterator
from typing import Any

import numpy as np

from minfer import backend
from minfer.backend import streams
from minfer.backend.view import View
from minfer.language import tr
from minfer.ops import checks, dtypes, stages
from minfer.ops.launch_cache import cached_call
from minfer.ops.operands import (
    Operand,
    on_device,
    operand,
    operands_of,
    queue_for_copies,
    values_and_scale,
)
from minfer.ops.problem import Problem
from minfer.ops.transfers import download, upload

# The runners import the kernels, and on a GPU Numba with them, so each is loaded at its first use.
_runner = functools.cache(pkgutil.resolve_name)


def gemm(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: Any = None,
    activation: str | None = None,
    kernel: str = "auto",
    stream: Any = None,
) -> Any:
    """Compute `activation(alpha * a @ b + beta * out + bias)`.

    An array is a NumPy array, which is copied to the GPU, or anything with
    `__cuda_array_interface__` (Numba, CuPy, PyTorch), which is used where it lies, with any
    strides. A PyTorch parameter is taken under `torch.no_grad()`. Without a GPU the same kernels
    run on the simulator, which suits small sizes only.

    `a` and `b` have the same dtype, and nothing is converted silently. float32 gives float32, and
    never runs on tensor cores. The other types always do, and are fastest if `a` is row-major, `b`
    is row-major or transposed (for int8, transposed), and rows are aligned to 16 bytes.

    float16 and bfloat16 (in NumPy, `ml_dtypes.bfloat16`) are summed in float32. The result has
    their dtype, unless `out` is float32.

    int8 is summed exactly, for K up to 131,071, and gives int32. If `a` and `b` are `Quantized`,
    or anything else is applied to the sums, it gives float32. `out` may be any of the three float
    types in either case.

    Args:
        a: M × K, or a batch of such matrices.
        b: K × N, or a batch. A single matrix is shared by all of the other operand's batch.
        out: Receives the result, and must not overlap an input.
        alpha: Scales the product. If it is 0, `a` and `b` are not read.
        beta: Scales the old contents of `out`. If it is 0, they are not read.
        bias: N values, added to every row: float32, or the inputs' dtype (for int8, the result's).
        activation: `"relu"`, `"gelu"` (the exact form, with erf) or None.
        kernel: A name from `STAGES`, or `"auto"` for the fastest choice. The stages up to `fused`
            take float32, `tensor_core` and `hopper` take the other types, and `int8` takes int8
            to the faster of those two.
        stream: A Numba, CuPy or PyTorch stream, or a raw handle. The default is the arrays' own
            stream. Either way the call is ordered with the work on those. Once a call has run,
            it can be captured in a CUDA graph if it has `out` and no NumPy arrays.

    Returns:
        `out` if it was given. Otherwise a NumPy array if all the inputs were, else a Numba
        device array, which `torch.from_dlpack` and its kin share without a copy. The call waits
        for the GPU only to fetch a NumPy result, or until it has read a pinned NumPy input.

    Raises:
        TypeError: An argument is no array, or its dtype doesn't suit the others or the stage.
        ValueError: The shapes don't match, a scale varies along K, `out` overlaps an input, or a
            name is unknown.
        RuntimeError: The GPU lacks the stage or the dtype.
    """

    def run(out: Any) -> Any:
        stages.check_stage(kernel)
        given = operands_of(a, b, out, bias)
        dtype = str(dtypes.input_dtype(given["a"].view.dtype, given["b"].view.dtype))
        stages.check_takes(kernel, dtype)
        with _prepared(given, alpha, beta, activation, stream) as (problem, result):
            if problem.c.size:
                if reason := stages.lacking(backend.current_gpu(), kernel, dtype):
                    raise RuntimeError(reason)
                _runner(f"minfer.ops.{stages.runner_of(kernel, dtype)}")(kernel, problem)
        return result if out is None else out

    (a_values, a_scale), (b_values, b_scale) = values_and_scale(a), values_and_scale(b)
    inputs = a_values, b_values, a_scale, b_scale, bias
    return cached_call(run, (alpha, beta, activation, kernel), inputs, out, stream)


def _scales(x: View, shape: tuple[int, int]) -> View:
    return (x.item(0) if len(x.shape) == 3 else x).broadcast_to(shape)


def prepared(
    a: Any, b: Any, out: Any, alpha: float, beta: float,
    bias: Any, activation: str | None, stream: Any,
) -> contextlib.AbstractContextManager[tuple[Problem, Any]]:  # fmt: skip
    """The checked problem on the device, and the array that holds its result after the block."""
    return _prepared(operands_of(a, b, out, bias), alpha, beta, activation, stream)


@contextlib.contextmanager
def _prepared(
    given: dict[str, Operand], alpha: float, beta: float, activation: str | None, stream: Any
) -> Iterator[tuple[Problem, Any]]:
    if activation not in (None, "relu", "gelu"):
        raise ValueError(
            tr(
                f"unknown activation {activation!r}: choose 'relu', 'gelu' or None",
                f"未知的激活函数 {activation!r}：请选择 'relu'、'gelu' 或 None",
            )
        )
    factors = checks.scalar("alpha", alpha), checks.scalar("beta", beta)
    a, b, out, bias = given["a"], given["b"], given.get("out"), given.get("bias")
    operands, inputs = list(given.values()), [x for x in given.values() if x is not out]
    if out is None and beta != 0:
        raise ValueError(
            tr(
                f"beta={beta} scales the old contents of out, but there is no out",
                f"beta={beta} 要乘的是 out 原有的内容，但没有传入 out",
            )
        )

    input_dtype = dtypes.input_dtype(a.view.dtype, b.view.dtype)
    plain = len(inputs) == 2 and factors == (1, 0) and activation is None
    dtype = dtypes.result_dtype(input_dtype, plain, out.view.dtype if out else None)
    shape = checks.result_shape(a, b)
    checks.check_scales(given)
    if bias:
        dtypes.check_bias(bias.view.dtype, input_dtype, dtype)
        checks.check_bias(bias, shape[-1])
    if out:
        checks.check_out(out, shape, inputs)
    device = backend.active()
    device.context()  # starts one if this thread has none
    checks.check_reachable(operands)

    handle, own_streams = streams.choose(stream, [x.stream for x in operands])
    queue = queue_for_copies(operands, out, handle, stream)

    with streams.ordered(device, handle, own_streams):
        views = {x.name: on_device(x, queue) for x in inputs}
        to_host = out.on_host if out else all(x.on_host for x in inputs)
        if out and not to_host:
            c = out.view
        elif out and beta != 0:
            c = operand("out", upload(np.ascontiguousarray(out.view.owner), queue)).view
        else:
            c = operand("out", device.device_array(shape, dtype, queue)).view
        result = out.view.owner if out else np.empty(shape, dtype) if to_host else c.owner

        batch, m, n = (1, *shape)[-3:]
        k = a.view.shape[-1] if alpha != 0 else 0
        scaled = "a.scale" in views and alpha != 0
        no_bias = View(c.address - c.address % 4, (1, 0), (0, 4), dtypes.FLOAT32, c.owner)
        problem = Problem(
            views["a"].part(-1, 0, k).broadcast_to((batch, m, k)),
            views["b"].part(-2, 0, k).broadcast_to((batch, k, n)),
            c.broadcast_to((batch, m, n)),
            views["bias"].broadcast_to((1, n)) if bias else no_bias,
            *factors,
            activation,
            handle,
            _scales(views["a.scale"], (m, 1)) if scaled else None,
            _scales(views["b.scale"], (1, n)) if scaled else None,
        )
        yield problem, result

        if to_host and c.size:
            download(c.owner, result, queue)
