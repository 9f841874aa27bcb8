"""What minfer asks of a GPU, and so also of the simulator. Streams are raw handles here."""

import contextlib
import contextvars
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from minfer.backend.detect import Gpu
from minfer.backend.view import View
from minfer.language import tr
from minfer.launch import Launch

Name = TypeVar("Name")
Method = TypeVar("Method", bound=Callable[..., Any])
Lend = Callable[[int], AbstractContextManager[int]]  # from a size to a block with an address

DLPACK_CUDA = 2  # the device type, from dlpack.h
SCRATCH_LIMIT = 64_000_000  # bytes: the most that one call may borrow
lender: contextvars.ContextVar[Lend | None] = contextvars.ContextVar("lender", default=None)


@contextlib.contextmanager
def lending(lend: Lend) -> Iterator[None]:
    """Launches in the block get their scratch memory from `lend`, and not from the driver."""
    token = lender.set(lend)
    try:
        yield
    finally:
        lender.reset(token)


class Context:
    """One GPU from its start until `cuda.close()`. Memory, streams and graphs belong to one.

    Each thread has a current context of its own, or none. The simulator has just this one.
    """

    device = 0

    def is_alive(self) -> bool:
        return True

    def is_current(self) -> bool:
        return True

    def entered(self) -> AbstractContextManager[object]:
        """Make it this thread's for the block. Raises RuntimeError if it has been closed."""
        return contextlib.nullcontext()


def in_own_context(method: Method) -> Method:
    """For an object with a `_context`, so that any thread can call it, whatever its current GPU."""

    @functools.wraps(method)
    def entering(self: Any, *args: Any, **options: Any) -> Any:
        if self._context.is_current():
            return method(self, *args, **options)
        with self._context.entered():
            return method(self, *args, **options)

    return cast(Method, entering)


class Allocation(NamedTuple):
    """Bytes of device memory, which are given back on `free()` or when `owner` dies."""

    address: int
    size: int
    context: Context
    owner: Any  # on the simulator, its array of these bytes
    free: Callable[[], object]


class Foreign(NamedTuple):
    """Some library's device array."""

    view: View
    writable: bool = True
    stream: int | None = None  # where work on it may still be queued


def check_dlpack_request(device: tuple[int, int], dl_device: Any, copy: bool | None) -> None:
    if copy or tuple(dl_device or device) != device:
        raise BufferError(
            tr(
                "this array is only shared, on its own GPU, and never copied",
                "这个数组只能在它所在的 GPU 上共享，不能复制",
            )
        )


class Replayable(Protocol):
    def replay(self, stream: int) -> None: ...


class Backend(ABC):
    """Calls go to the thread's current context."""

    @abstractmethod
    def gpu(self) -> Gpu: ...

    @abstractmethod
    def context(self) -> Context:
        """The thread's current one, which is started if there is none."""

    @abstractmethod
    def context_of(self, address: int) -> Context | None:
        """None for pinned host memory, which any GPU reaches. Raises LookupError if it is freed."""

    @abstractmethod
    def launch(self, launch: Launch) -> None:
        """Queue one of the package's kernels. Arrays are Views, and numbers NumPy's scalars."""

    @abstractmethod
    def resident_clusters(self, size: int) -> int:
        """How many clusters run at once, if each of their blocks takes a whole multiprocessor.

        A cluster lies within one group of multiprocessors, so the larger sizes leave some idle.
        """

    # Memory

    @abstractmethod
    def allocate(self, size: int) -> Allocation: ...

    @abstractmethod
    def scratch(self, shape: tuple[int, ...], stream: int) -> AbstractContextManager[View]:
        """An uninitialised float32 array for the work that is queued on `stream` in the block."""

    @abstractmethod
    def copy(
        self, target: View | np.ndarray, source: View | np.ndarray, size: int, stream: int
    ) -> None:
        """Queue a copy of `size` bytes that lie side by side. A NumPy array is on the host."""

    @abstractmethod
    def clear(self, target: View, size: int, stream: int) -> None:
        """Queue the zeroing of `size` bytes."""

    @abstractmethod
    def is_pinned(self, array: np.ndarray) -> bool:
        """Whether the GPU copies this host array by itself, so after the call has returned."""

    def free_and_total(self) -> tuple[int, int] | None:
        """The device's memory in bytes, if it has a limit."""
        return None

    # Other libraries' arrays and streams

    @abstractmethod
    def describe(self, name: str, array: Any) -> Foreign | None:
        """None if this is no device array. Raises TypeError for one that can't be used."""

    @abstractmethod
    def device_array(self, shape: tuple[int, ...], dtype: np.dtype, stream: Any) -> Any:
        """A new array of the kind that `minfer.cuda` has, to hand to the caller."""

    @abstractmethod
    def as_device_array(self, view: View) -> Any:
        """That kind of array on this memory, and on no stream."""

    @abstractmethod
    def export(self, view: View, writable: bool, max_version: tuple[int, int] | None) -> Any:
        """A DLPack capsule that shares the view's memory, and keeps its owner alive."""

    @abstractmethod
    def stream_object(self, handle: int, owner: Any = None) -> Any:
        """The stream in the form that `kernel[grid, block, stream]` takes. It keeps `owner`."""

    # Order and time

    @abstractmethod
    def synchronize(self, stream: int) -> None: ...

    @abstractmethod
    def wait_for(self, stream: int, other: int) -> None:
        """Hold later work on `stream` until all that is now queued on `other` is done."""

    @abstractmethod
    def mark(self, stream: int) -> Callable[[], bool]:
        """A function that tells, without waiting, whether what is now queued has been done."""

    def is_capturing(self, stream: int) -> bool:
        """Whether work on this stream is being recorded into a graph instead of run."""
        return False

    @abstractmethod
    def independent_stream(self) -> Any:
        """A new stream that, unlike Numba's, is not ordered with the default stream."""

    @abstractmethod
    def graph(self, work: Callable[[], object], stream: int) -> Replayable:
        """Whatever `work` queues on `stream`, recorded and not run."""

    @abstractmethod
    def race(
        self, contenders: Mapping[Name, Callable[[], object]], stream: int, rounds: int, span: float
    ) -> dict[Name, list[float]]:
        """Seconds per call for each contender, once a round of about `span` seconds."""

    # The launch cache: checking and planning take several times as long as a 1024³ product.

    def identify(self, arrays: Iterable[Any]) -> tuple[Hashable, list[int]] | None:
        """All that checking and planning see of these arrays, and the streams that they are on.

        An array may be None. Gives None if a call on them is not to be cached.
        """
        return None

    def caching_launches(self, key: Hashable) -> AbstractContextManager[object]:
        """Launches in the block run as usual, and may be kept under this key."""
        return contextlib.nullcontext()

    def cached_launches(self, key: Hashable) -> Replayable | None:
        return None

    def forget_launches(self) -> None:
        """For when the same call should take another plan."""
        return None
