"""Takes other libraries' GPU arrays as they lie, and hands ours to them."""

import ctypes
import sys
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from cuda.core import Buffer
from cuda.core.utils import StridedMemoryView

from minfer.backend.compiler.numba import cuda
from minfer.backend.interface import Foreign
from minfer.backend.streams import DEFAULT_STREAM, canonical
from minfer.backend.view import View, contiguous_strides
from minfer.language import tr

_BFLOAT16 = "<V2"  # as the array interface spells it. NumPy would read that as two plain bytes
_DLPACK_BFLOAT = 4


def describe(name: str, array: Any) -> Foreign | None:
    torch = sys.modules.get("torch")
    stream = None
    if torch is not None and isinstance(array, torch.Tensor) and array.is_cuda:
        stream = torch.cuda.current_stream(array.device).cuda_stream  # PyTorch doesn't name it
        array = _plain_tensor(name, array, torch)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise TypeError(
            tr(f"{name} has a mask, which would be ignored", f"{name} 带有掩码，而掩码会被忽略")
        )

    shape, dtype = tuple(map(int, interface["shape"])), _dtype(interface["typestr"])
    strides = interface.get("strides")
    if getattr(array, "__cuda_ndarray__", False):
        # Numba's. It names no strides for a broadcast array, as if that had no repeats, and no
        # stream for an array on the default one, though work may be queued there.
        strides, stream = array.strides, DEFAULT_STREAM
    strides = tuple(map(int, strides or contiguous_strides(shape, dtype.itemsize)))
    if interface.get("stream") is not None:
        stream = int(interface["stream"])
    address, read_only = interface["data"]
    view = View(int(address or 0), shape, strides, dtype, array)
    return Foreign(view, not read_only, None if stream is None else canonical(stream))


def identify(arrays: Iterable[Any]) -> tuple[Hashable, list[int]] | None:
    """The array interface takes longer than a launch, so PyTorch and Numba are asked directly."""
    torch, marks, streams = sys.modules.get("torch"), list[Hashable](), list[int]()
    for x in arrays:
        if x is None:
            marks.append(None)
        elif torch is not None and isinstance(x, torch.Tensor):
            if not x.is_cuda or x.layout is not torch.strided or x.is_neg():
                return None
            if x.requires_grad and torch.is_grad_enabled():
                return None
            marks.append((x.data_ptr(), x.shape, x.stride(), x.dtype))
            streams.append(canonical(torch._C._cuda_getCurrentRawStream(x.get_device())))
        elif isinstance(x, cuda.devicearray.DeviceNDArray):
            marks.append((x.device_ctypes_pointer.value, x.shape, x.strides, x.dtype))
            streams.append(canonical(int(x.stream)))
        elif isinstance(x, np.ndarray):  # even a mapped one is copied
            return None
        else:
            try:
                found = Foreign(x) if isinstance(x, View) else describe("it", x)
            except TypeError:
                found = None
            if found is None:
                return None
            view = found.view
            marks.append((view.address, view.shape, view.strides, view.dtype, found.writable))
            streams += [] if found.stream is None else [found.stream]
    return tuple(marks), streams


def _dtype(typestr: str) -> np.dtype:
    if typestr != _BFLOAT16:
        return np.dtype(typestr)
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def _plain_tensor(name: str, tensor: Any, torch: Any) -> Any:
    """A PyTorch tensor whose memory says all there is to say about it."""
    if tensor.is_neg() or tensor.is_conj():
        raise TypeError(
            tr(
                f"PyTorch has yet to apply {name}'s sign: pass {name}.clone()",
                f"PyTorch 还没有把 {name} 的符号写进内存：请传入 {name}.clone()",
            )
        )
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            tr(
                f"{name} requires a gradient, and minfer computes none: "
                f"call it under torch.no_grad(), or pass {name}.detach()",
                f"{name} 需要梯度，而 minfer 不计算梯度："
                f"请在 torch.no_grad() 下调用，或传入 {name}.detach()",
            )
        )
    return tensor.detach() if tensor.requires_grad else tensor


def export(view: View, writable: bool, max_version: tuple[int, int] | None) -> Any:
    start, end = view.extent
    size = view.dtype.itemsize
    if start < view.address or any(stride % size for stride in view.strides):
        # PyTorch would abort the process on the first, and DLPack can't say the second.
        raise BufferError(
            tr(
                f"can't share negative strides, or parts of elements: {view.strides}",
                f"步长为负或不是元素大小的整数倍时，无法共享：{view.strides}",
            )
        )
    versioned = tuple(max_version or (0, 0)) >= (1, 0)
    if not writable and not versioned:
        raise BufferError(
            tr(
                "this is read-only, which DLPack can say only from version 1.0 on",
                "这个数组是只读的，而 DLPack 从 1.0 版起才能标明只读",
            )
        )
    memory = Buffer.from_handle(start, end - start, owner=view)
    strides = tuple(stride // size for stride in view.strides)
    is_bfloat = view.dtype.name == "bfloat16"
    dtype = np.dtype(np.uint16) if is_bfloat else view.dtype
    shared = StridedMemoryView.from_buffer(
        memory, view.shape, strides, dtype=dtype, is_readonly=not writable
    )
    capsule = shared.__dlpack__(max_version=max_version)
    if is_bfloat:
        _relabel_as_bfloat(capsule, versioned)
    return capsule


def _relabel_as_bfloat(capsule: Any, versioned: bool) -> None:
    """cuda-core refuses to export BF16, so that goes as uint16 with one byte changed.

    From dlpack.h: a versioned tensor has 32 bytes before its DLTensor, whose type code is byte 20.
    """
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = b"dltensor_versioned" if versioned else b"dltensor"
    start = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    ctypes.c_uint8.from_address(start + 32 * versioned + 20).value = _DLPACK_BFLOAT
