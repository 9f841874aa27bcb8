"""Loads machine code and launches it, through the CUDA driver.

Numba's own launch can't run machine code from our cache, or reuse a call's packed arguments.
"""

import ctypes
import functools
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from minfer.backend.tensor_maps import TENSOR_MAP_BYTES
from minfer.backend.view import View
from minfer.launch import Dim3, Launch, TensorMap, flattened


def checked(answer: tuple[Any, ...]) -> Any:
    """What a driver call returned, or an error if it failed."""
    if status := answer[0]:  # success is 0
        meaning = cu.cuGetErrorString(status)[1].decode()
        kind = MemoryError if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        raise kind(f"{status.name}: {meaning}")
    return answer[1] if len(answer) > 1 else None


def release() -> str:
    """The driver's own version, such as "580.95.05"."""
    from cuda.core import system

    return ".".join(f"{part:02}" for part in system.get_kernel_mode_driver_version())


def load(cubin: bytes, entry: str, shared: int, device: int) -> Any:
    """A handle to a compiled kernel that may have `shared` dynamic bytes on that GPU."""
    library = checked(cu.cuLibraryLoadData(cubin, None, None, 0, None, None, 0))
    kernel = checked(cu.cuLibraryGetKernel(library, entry.encode()))
    allow_shared(kernel, shared, device)
    return kernel


def allow_shared(kernel: Any, shared: int, device: int) -> None:
    if shared:  # more than 48 KB has to be asked for
        most = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cu.cuKernelSetAttribute(most, shared, kernel, device))


def encoded(x: TensorMap) -> bytes:
    kind = f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * x.itemsize}"  # TMA only moves the bits
    swizzle = f"CU_TENSOR_MAP_SWIZZLE_{x.swizzle}B" if x.swizzle else "CU_TENSOR_MAP_SWIZZLE_NONE"
    box = x.box_bytes // x.itemsize, x.box_rows, *[1] * len(x.outer)
    made = cu.cuTensorMapEncodeTiled(
        getattr(cu.CUtensorMapDataType, kind),
        len(x.shape),
        x.address,
        [cu.cuuint64_t(size) for size in x.shape[::-1]],
        [cu.cuuint64_t(step) for step in (x.pitch, *x.outer[::-1])],
        [cu.cuuint32_t(size) for size in box],
        [cu.cuuint32_t(1)] * len(x.shape),
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, swizzle),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(checked(made).getPtr(), TENSOR_MAP_BYTES)


def pack(arguments: Iterable[Any]) -> tuple[Any, Any]:
    """The arguments as Numba's kernels expect them: the values, and pointers to those."""
    content, offsets = b"", list[int]()
    for argument in flattened(arguments):
        if isinstance(argument, View):
            meminfo = parent = 0
            words = meminfo, parent, argument.size, argument.dtype.itemsize, argument.address
            count = len(words) + 2 * len(argument.shape)
            offsets += range(len(content), len(content) + 8 * count, 8)
            content += struct.pack(f"{count}q", *words, *argument.shape, *argument.strides)
        else:
            offsets.append(len(content))
            is_map = isinstance(argument, TensorMap)
            content += encoded(argument) if is_map else np.generic.tobytes(argument).ljust(8, b"\0")
    values = ctypes.create_string_buffer(content)
    start = ctypes.addressof(values)
    addresses = struct.pack(f"{len(offsets)}q", *(start + offset for offset in offsets))
    return values, ctypes.create_string_buffer(addresses)


@functools.lru_cache(maxsize=1024)
def configuration(
    grid: Dim3, block: Dim3, shared: int, cluster: int, early: bool, stream: int
) -> Any:
    overlap, grouping = cu.CUlaunchAttribute(), cu.CUlaunchAttribute()
    overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    overlap.value.programmaticStreamSerializationAllowed = 1
    grouping.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    size = grouping.value.clusterDim
    size.x, size.y, size.z = cluster, 1, 1
    attributes = [overlap] * early + [grouping] * (cluster > 0)

    made = cu.CUlaunchConfig()
    made.gridDimX, made.gridDimY, made.gridDimZ = grid
    made.blockDimX, made.blockDimY, made.blockDimZ = block
    made.sharedMemBytes, made.hStream = shared, cu.CUstream(stream)
    made.attrs, made.numAttrs = attributes, len(attributes)
    return made


def queue(function: Any, launch: Launch, stream: int, packed: Any) -> None:
    """`function` is the launch's kernel, loaded, and `packed` its arguments."""
    pointers = ctypes.addressof(packed[1])
    grid, block, shared = launch.grid, launch.block, launch.shared_bytes
    if launch.early or launch.cluster:
        made = configuration(grid, block, shared, launch.cluster, launch.early, stream)
        checked(cu.cuLaunchKernelEx(made, function, pointers, 0))
    else:
        checked(cu.cuLaunchKernel(function, *grid, *block, shared, stream, pointers, 0))


def wait_for(stream: int, other: int) -> None:
    if stream == other:
        return
    event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        checked(cu.cuEventRecord(event, other))
        checked(cu.cuStreamWaitEvent(stream, event, 0))
    finally:
        cu.cuEventDestroy(event)
