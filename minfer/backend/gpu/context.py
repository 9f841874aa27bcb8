"""Which GPU a thread is using, and whether `cuda.close()` has ended its context."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver as cu

from minfer.backend.compiler.numba import cuda
from minfer.backend.detect import default_gpu
from minfer.backend.gpu.driver import checked
from minfer.backend.interface import Context
from minfer.language import tr

_ATTRIBUTE = cu.CUpointer_attribute
_CURRENT = cu.CUcontext(0)


class GpuContext(Context):
    """A GPU keeps its handle when it is closed and started again, but gets a new number."""

    def __init__(self, number: int) -> None:
        self._number, self.handle = number, checked(cu.cuCtxGetCurrent())
        self.device = int(checked(cu.cuCtxGetDevice()))

    def is_alive(self) -> bool:
        return bool(cu.cuCtxGetId(self.handle)[1] == self._number)

    def is_current(self) -> bool:
        return bool(cu.cuCtxGetId(_CURRENT)[1] == self._number)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        if not self.is_alive():
            raise RuntimeError(
                tr(
                    "this was made before cuda.close(), which freed its GPU memory: make it again",
                    "这个对象是在 cuda.close() 之前创建的，它的显存已被释放：请重新创建",
                )
            )
        checked(cu.cuCtxPushCurrent(self.handle))
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()


_contexts: dict[int, GpuContext] = {}  # by number


def current() -> GpuContext:
    failed, number = cu.cuCtxGetId(_CURRENT)
    if failed:
        # After `cuda.close()`, numba-cuda would push the old context without starting it again.
        checked(cu.cuDevicePrimaryCtxRetain(default_gpu()))
        cuda.current_context(default_gpu())
        number = checked(cu.cuCtxGetId(_CURRENT))
    return _contexts.get(number) or _contexts.setdefault(number, GpuContext(number))


def holding(address: int) -> GpuContext | None:
    failed, kind = cu.cuPointerGetAttribute(_ATTRIBUTE.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
    if failed:
        raise LookupError(address)
    if kind == cu.CUmemorytype.CU_MEMORYTYPE_HOST:
        return None
    ordinal = _ATTRIBUTE.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    device = int(checked(cu.cuPointerGetAttribute(ordinal, address)))
    for context in reversed([*_contexts.values()]):
        if context.device == device and context.is_alive():
            return context
    with cuda.gpus[device]:
        return current()


def release_with(owner: object, release: Callable[[Any], object], handle: Any) -> Callable[[], Any]:
    """Call `release(handle)` when `owner` dies or the result is called, but not after
    `cuda.close()`: by then the same handle or address may be someone else's."""
    finalizer = weakref.finalize(owner, _release, current(), release, handle)
    finalizer.atexit = False
    return finalizer


def _release(context: GpuContext, release: Callable[[Any], object], handle: Any) -> None:
    if not context.is_alive():
        return
    # The collector may get here while this thread records a graph, which must survive that.
    exchange = cu.cuThreadExchangeStreamCaptureMode
    with context.entered():
        _, mode = exchange(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        release(handle)
        if mode is not None:
            exchange(mode)
