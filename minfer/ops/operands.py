"""Reads whatever array the caller passed: where its elements lie, and who may be writing them."""

from typing import Any, NamedTuple

import numpy as np

from minfer import backend
from minfer.backend.view import View
from minfer.language import tr
from minfer.ops.quantization import Quantized
from minfer.ops.transfers import upload


class Operand(NamedTuple):
    name: str  # the argument's name, for error messages
    view: View
    on_host: bool
    writable: bool = True
    stream: int | None = None  # where work on the array may still be queued


def operands_of(a: Any, b: Any, out: Any = None, bias: Any = None) -> dict[str, Operand]:
    """A call's arrays by name. A quantised `a` gives both "a" and "a.scale"."""
    arrays = {} if out is None else {"out": out}
    for name, x in ("a", a), ("b", b):
        if isinstance(x, Quantized):
            arrays[name], arrays[f"{name}.scale"] = x.values, x.scale
        else:
            arrays[name] = x
    if bias is not None:
        arrays["bias"] = bias
    return {name: operand(name, array) for name, array in arrays.items()}


def values_and_scale(x: Any) -> tuple[Any, Any]:
    return (x.values, x.scale) if isinstance(x, Quantized) else (x, None)


def operand(name: str, array: Any) -> Operand:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            tr(
                f"{name} is a masked array, and its mask would be ignored: use .filled()",
                f"{name} 是掩码数组，它的掩码会被忽略：请用 .filled()",
            )
        )
    if isinstance(array, Quantized):
        raise TypeError(
            tr(
                f"{name} is a Quantized, which only a and b may be: pass a plain array",
                f"{name} 是 Quantized，但只有 a 和 b 可以是 Quantized：请传入普通数组",
            )
        )
    if isinstance(array, View):  # minfer's own, on no stream
        return Operand(name, array, False)
    if isinstance(array, np.ndarray):
        view = View(array.ctypes.data, array.shape, array.strides, array.dtype, array)
        return Operand(name, view, True, array.flags.writeable)
    if (found := backend.active().describe(name, array)) is None:
        raise TypeError(
            tr(
                f"{name} is a {type(array).__name__} that is not on the GPU: pass a NumPy array, "
                "or a GPU array with __cuda_array_interface__",
                f"{name} 的类型是 {type(array).__name__}，而且不在 GPU 上：请传入 NumPy 数组，"
                "或带有 __cuda_array_interface__ 的 GPU 数组",
            )
        )
    return Operand(name, found.view, False, found.writable, found.stream)


def on_device(x: Operand, queue: Any) -> View:
    return operand(x.name, upload(np.asarray(x.view.owner), queue)).view if x.on_host else x.view


def queue_for_copies(operands: list[Operand], out: Operand | None, handle: int, stream: Any) -> Any:
    """The stream as an object, if the call has anything to copy or a result to allocate."""
    if out and not any(x.on_host for x in operands):
        return None
    if backend.active().is_capturing(handle):
        raise ValueError(
            tr(
                "a call that is captured in a CUDA graph needs GPU arrays, and `out`",
                "要把调用录制进 CUDA 图，必须使用 GPU 数组，并传入 `out`",
            )
        )
    return backend.active().stream_object(handle, stream)
