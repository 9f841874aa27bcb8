"""Memory for results, which is used again once a result has been dropped.

Asking the driver each time would take many times as long as a small product. But any stream may
still be reading a dropped result, so its next user first waits, on the GPU, for all of them.
"""

import collections
import functools
import threading
from dataclasses import dataclass, field
from typing import Any

from cuda.bindings import driver as cu

from minfer.backend import detect
from minfer.backend.compiler.numba import cuda, driver
from minfer.backend.gpu import context, graphs
from minfer.backend.gpu.driver import checked

MOST_KEPT, MOST_SIZES = 256 << 20, 256  # in dropped results: bytes, and different sizes
# One wait serves so many results of a size, or so many bytes. Larger ones go back to Numba.
BATCH, BATCH_BYTES = 8, 64 << 20


class _Block:
    """Memory from Numba, with the fields that are slow to look up through its proxy."""

    def __init__(self, memory: Any) -> None:
        self.memory, self.size = memory, memory.size
        self.context, self.pointer = memory.context, memory.device_pointer


@dataclass
class _Shelf:
    """The blocks of one size."""

    event: Any  # once it has passed, nothing uses those that are ready
    dropped: list[_Block] = field(default_factory=list)
    ready: list[_Block] = field(default_factory=list)


class _Lease:
    """A result and its views keep this alive. The collector may drop it on any thread."""

    def __init__(self, block: _Block, recycler: "Recycler") -> None:
        self._block, self._recycler = block, recycler

    def __del__(self) -> None:
        self._recycler.give_back(self._block)


class Recycler:
    def __init__(self, owner: context.GpuContext) -> None:
        self._context, self._lock = owner, threading.Lock()
        self._shelves: dict[int, _Shelf] = {}
        self._returned: collections.deque[_Block] = collections.deque()
        self._kept = 0

    def give_back(self, block: _Block) -> None:
        self._returned.append(block)
        if self._lock.acquire(blocking=False):  # or else the next call sees to it
            try:
                self._shelve()
            finally:
                self._lock.release()

    def _shelve(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            if self._kept + block.size > MOST_KEPT or len(self._shelves) > MOST_SIZES:
                self._shelves, self._kept = {}, 0
            if shelf := self._shelves.get(block.size):
                shelf.dropped.append(block)
                self._kept += block.size

    def take(self, size: int, stream: int) -> Any:
        """Numba's kind of pointer, to memory that work on `stream` may use from now on."""
        if size > BATCH_BYTES:
            return cuda.current_context().memalloc(size)
        with self._lock:
            self._shelve()
            shelf = self._shelves.get(size) or self._new_shelf(size)
            if not shelf.ready and len(shelf.dropped) >= min(BATCH, BATCH_BYTES // size):
                self._refill(shelf)
            if shelf.ready:
                checked(cu.cuStreamWaitEvent(stream, shelf.event, 0))
                block, self._kept = shelf.ready.pop(), self._kept - size
            else:
                block = _Block(cuda.current_context().memalloc(size))
        return driver.MemoryPointer(block.context, block.pointer, size, _Lease(block, self))

    def _new_shelf(self, size: int) -> _Shelf:
        event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        shelf = self._shelves[size] = _Shelf(event)
        context.release_with(shelf, cu.cuEventDestroy, event)
        return shelf

    def _refill(self, shelf: _Shelf) -> None:
        with graphs.recordings_lock:
            if graphs.recordings:  # to wait for every stream would spoil them
                return
            found = detect.driver()
            if found and found.cuda_version >= (12, 5):
                checked(cu.cuCtxRecordEvent(self._context.handle, shelf.event))
            else:
                checked(cu.cuCtxSynchronize())
        shelf.ready, shelf.dropped = shelf.dropped, []


recycler = functools.cache(Recycler)
