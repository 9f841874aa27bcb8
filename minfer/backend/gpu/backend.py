"""The GPU as a backend."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from minfer.backend import detect
from minfer.backend.compiler import cache
from minfer.backend.compiler.numba import cuda
from minfer.backend.gpu import arrays, clusters, context, driver, graphs, scratch
from minfer.backend.gpu.driver import checked
from minfer.backend.gpu.launch_cache import SCRATCH, CachedLaunches, filling
from minfer.backend.gpu.recycling import recycler
from minfer.backend.gpu.result import Result
from minfer.backend.interface import Allocation, Backend
from minfer.backend.streams import DEFAULT_STREAM, from_this_thread, handle_of
from minfer.backend.view import View, contiguous_strides
from minfer.launch import Launch

MOST_CACHED_CALLS = 2048


class _Owner:
    """Something for a handle to live as long as."""


def _finished(answer: tuple[Any, ...]) -> bool:
    return answer[0] != cu.CUresult.CUDA_ERROR_NOT_READY and checked(answer) is None


class GpuBackend(Backend):
    def __init__(self) -> None:
        self._loaded: dict[Hashable, Any] = {}
        self._cached: dict[Hashable, CachedLaunches] = {}

    context_of = staticmethod(context.holding)
    describe = staticmethod(arrays.describe)
    identify = staticmethod(arrays.identify)
    export = staticmethod(arrays.export)
    wait_for = staticmethod(driver.wait_for)
    graph = staticmethod(graphs.Graph)
    race = staticmethod(graphs.race)
    context = staticmethod(context.current)

    def gpu(self) -> detect.Gpu:
        found = detect.driver()
        assert found is not None
        return found.gpus[context.current().device]

    def launch(self, launch: Launch) -> None:
        here, capability = context.current(), self.gpu().capability
        key = launch.kernel, here, launch.shared_bytes, cache.signature_of(launch.args)
        if key not in self._loaded:
            cubin, entry = cache.machine_code(launch.kernel, launch.args, capability)
            self._loaded[key] = driver.load(cubin, entry, launch.shared_bytes, here.device)
        if launch.early and capability < (9, 0):
            launch = replace(launch, early=False)
        packed = driver.pack(launch.args)
        driver.queue(self._loaded[key], launch, launch.stream, packed)
        if cached := filling.get():
            cached.add(self._loaded[key], launch, packed)

    def resident_clusters(self, size: int) -> int:
        return clusters.resident(context.current().device, self.gpu(), size)

    def allocate(self, size: int) -> Allocation:
        here, owner = context.current(), _Owner()
        address = int(checked(cu.cuMemAlloc(size)))
        free = context.release_with(owner, cu.cuMemFree, address)
        return Allocation(address, size, here, owner, free)

    @contextlib.contextmanager
    def scratch(self, shape: tuple[int, ...], stream: int) -> Iterator[View]:
        dtype = np.dtype(np.float32)
        size = math.prod(shape) * dtype.itemsize
        with scratch.borrowed(size, stream) as address:
            if cached := filling.get():
                cached.borrowed.append((address, size))
            yield View(address, shape, contiguous_strides(shape, dtype.itemsize), dtype, SCRATCH)

    def copy(
        self, target: View | np.ndarray, source: View | np.ndarray, size: int, stream: int
    ) -> None:
        if size:
            to, of = (x.address if isinstance(x, View) else x.ctypes.data for x in (target, source))
            checked(cu.cuMemcpyAsync(to, of, size, stream))

    def clear(self, target: View, size: int, stream: int) -> None:
        if size:
            checked(cu.cuMemsetD8Async(target.address, 0, size, stream))

    def is_pinned(self, array: np.ndarray) -> bool:
        # The driver knows of pinned, mapped and managed memory, and of no other on the host.
        attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        return not cu.cuPointerGetAttribute(attribute, array.ctypes.data)[0]

    def free_and_total(self) -> tuple[int, int]:
        context.current()
        status, free, total = cu.cuMemGetInfo()
        checked((status,))
        return int(free), int(total)

    def device_array(self, shape: tuple[int, ...], dtype: np.dtype, stream: Any) -> Any:
        strides, size = contiguous_strides(shape, dtype.itemsize), math.prod(shape) * dtype.itemsize
        memory = recycler(context.current()).take(size, handle_of(stream)) if size else None
        return Result(shape, strides, dtype, stream, memory)

    def as_device_array(self, view: View) -> Any:
        interface = {"version": 3, "shape": view.shape, "strides": view.strides}
        interface |= {"typestr": view.dtype.str, "data": (view.address, False)}
        return cuda.from_cuda_array_interface(interface, owner=view)

    def stream_object(self, handle: int, owner: Any = None) -> Any:
        if isinstance(owner, cuda.cudadrv.driver.Stream) and handle != DEFAULT_STREAM:
            return owner  # the object itself, so that an array made on it keeps it alive
        wrapper = cuda.cudadrv.driver.Stream(cu.CUstream(int(handle)), external=True)
        wrapper.minfer_owner = owner  # likewise
        return wrapper

    def synchronize(self, stream: int) -> None:
        checked(cu.cuStreamSynchronize(stream))

    def mark(self, stream: int) -> Callable[[], bool]:
        handle = from_this_thread(stream)
        if handle is stream and _finished(cu.cuStreamQuery(stream)):
            return lambda: True
        event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))

        def passed() -> bool:
            return _finished(cu.cuEventQuery(event))

        context.release_with(passed, cu.cuEventDestroy, event)
        checked(cu.cuEventRecord(event, handle))
        return passed

    def is_capturing(self, stream: int) -> bool:
        answer = cu.cuStreamIsCapturing(stream)
        if answer[0] == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
            return False  # the default stream, asked while another one is being recorded
        return bool(checked(answer) != 0)

    def independent_stream(self) -> Any:
        handle = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        stream = cuda.external_stream(int(handle))
        context.release_with(stream, cu.cuStreamDestroy, handle)
        return stream

    @contextlib.contextmanager
    def caching_launches(self, key: Hashable) -> Iterator[None]:
        token = filling.set(cached := CachedLaunches())
        try:
            yield
        finally:
            filling.reset(token)
        if cached.can_replay:
            if len(self._cached) >= MOST_CACHED_CALLS:
                self.forget_launches()
            self._cached[context.current(), key] = cached

    def cached_launches(self, key: Hashable) -> CachedLaunches | None:
        return self._cached.get((context.current(), key))

    def forget_launches(self) -> None:
        self._cached.clear()
