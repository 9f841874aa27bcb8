"""Device memory without a device: NumPy arrays that have addresses and know what was written."""

import copy
import math
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from minfer.language import tr
from minfer.sim.context import Allocated, Copied, announce, is_sketching, sketch_bytes
from minfer.sim.coverage import Doubt, Shortfall
from minfer.sim.host import caller, pinned, streams, wording
from minfer.sim.host.ledger import Footprint, Ledger, Use, addresses_of
from minfer.sim.host.watched import HostArray, MappedArray, plain
from minfer.sim.jitted import require_contiguous
from minfer.sim.program import Action

ALIGNMENT = 256
_ORDERS: tuple[Any, ...] = "C", "F"

_TABLE_BYTES = 1 << 20


class _Allocation:
    _next_address = 0x7F00_0000_0000
    _lock = threading.Lock()

    def __init__(self, size: int, mapped: np.ndarray | None = None) -> None:
        """`mapped` has the bytes, if they are the host's."""
        self.size, self.is_hollow = size, mapped is None and is_sketching()
        self.ledger = Ledger() if mapped is None else pinned.region_of(mapped)
        # What the last kernel to write here left out, and whether its data chose where it wrote.
        self.cause: Shortfall | None = None
        self.left_out: Footprint | None = None
        self.is_scattered = False
        self.table: np.ndarray | None = None  # a hollow one's bytes, if the host sent it integers
        if mapped is not None:
            _BYTES[self], self.written = mapped, np.ones(size, np.bool_)
        elif self.is_hollow:
            _BYTES[self] = _untouched(size)
            self.written = _BYTES[self].view(np.bool_)
        else:
            _BYTES[self] = np.full(size, 0xFF, np.uint8)  # reads as NaN, so that leftovers show
            self.written = np.zeros(size, np.bool_)
        with _Allocation._lock:
            self.address = _Allocation._next_address
            _Allocation._next_address += size + -size % ALIGNMENT + ALIGNMENT
        announce(Allocated(size))


# Kept apart from the arrays, so that, as on a GPU, host code gets at the data only by copying it.
_BYTES: "weakref.WeakKeyDictionary[_Allocation, np.ndarray]" = weakref.WeakKeyDictionary()


def _untouched(size: int) -> np.ndarray:
    """Zeros that nothing writes, so that the system gives them addresses but no memory."""
    if size > sketch_bytes():
        raise MemoryError(f"a sketch has no room for {size:,} bytes")
    lent = (each.base for allocation, each in _BYTES.items() if allocation.is_hollow)
    zeros = next((each for each in lent if each is not None and each.size >= size), None)
    part = (np.zeros(size, np.uint8) if zeros is None else zeros)[:size]
    part.flags.writeable = False
    return part


def allocation_of(array: "DeviceArray") -> _Allocation:
    """The same thing for all views of one piece of memory."""
    return array._allocation


def ledger_of(array: "DeviceArray | np.ndarray") -> Ledger | None:
    """None for ordinary host memory, which the device never touches behind the host's back."""
    if isinstance(array, DeviceArray):
        return array._allocation.ledger
    return pinned.region_of(array) if pinned.is_pinned(array) else None


def table_of(array: "DeviceArray") -> np.ndarray | None:
    """The bytes of its whole allocation, where those are known. A sketch may be steered by them."""
    memory = array._allocation
    return memory.table if memory.is_hollow else _BYTES[memory]


def contents(array: "DeviceArray") -> np.ndarray:
    """The elements themselves. It is for the simulator and the grader, and counts as no copy."""
    memory, start = _BYTES[array._allocation], array._offset if array.size else 0
    return np.ndarray(array.shape, array.dtype, memory, start, array.strides)


class DeviceArray:
    """Stands in for Numba's `DeviceNDArray`."""

    stream: Any = 0  # for the copies that are given none
    source: "weakref.ref[np.ndarray] | None" = None  # what `to_device` made it of

    def __init__(
        self,
        allocation: _Allocation,
        offset: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        self._allocation, self._offset = allocation, offset
        self.shape, self.strides, self.dtype = shape, strides, dtype
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.address = allocation.address + offset
        start = offset if self.size else 0
        try:
            contents(self)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"a view of shape {shape} and strides {strides} at byte {offset} "
                f"does not fit in an allocation of {allocation.size} bytes"
            ) from error
        # One flag for each byte of each element, along an extra last axis.
        self.written_bytes = np.ndarray(
            (*shape, dtype.itemsize), bool, allocation.written, start, (*strides, 1)
        )

    @classmethod
    def allocate(
        cls, shape: Any, dtype: DTypeLike, strides: tuple[int, ...] | None = None, order: Any = "C"
    ) -> "DeviceArray":
        if is_sketching():
            model = np.broadcast_to(np.empty((), dtype), shape)
            model = np.ndarray(model.shape, dtype, _untouched(model.nbytes), order=order)
        else:
            model = np.empty(shape, dtype, order)
        strides = model.strides if strides is None else tuple(strides)
        last = sum((extent - 1) * step for extent, step in zip(model.shape, strides, strict=True))
        size = last + model.itemsize if model.size else 0
        return cls(_Allocation(size), 0, model.shape, strides, model.dtype)

    @classmethod
    def mapping(cls, array: np.ndarray) -> "DeviceArray":
        """The device's view of a contiguous array that is pinned."""
        raw = plain(array).reshape(-1, order="A").view(np.uint8)
        return cls(_Allocation(raw.size, raw), 0, array.shape, array.strides, array.dtype)

    def note_launch(self, cause: Shortfall | None, written: np.ndarray, scattered: bool) -> None:
        """A kernel has written these elements."""
        memory, is_suspect = self._allocation, cause and cause.doubt is not Doubt.MUCH
        memory.cause, memory.is_scattered = cause, scattered
        memory.left_out = Footprint.of(contents(self), ~written) if is_suspect else None

    def bind(self, stream: Any = 0) -> "DeviceArray":
        """The same array, with this stream for the copies that are given none."""
        bound = copy.copy(self)
        bound.stream, bound.source = stream or 0, None
        return bound

    @property
    def written(self) -> np.ndarray:
        """For each element, whether a copy or a kernel has ever written it."""
        return np.asarray(self.written_bytes.all(axis=-1))

    def restride(
        self,
        offset_bytes: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DTypeLike | None = None,
    ) -> "DeviceArray":
        """A view of the same allocation that starts `offset_bytes` after this array."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        offset = self._offset + offset_bytes
        view = DeviceArray(self._allocation, offset, tuple(shape), tuple(strides), dtype)
        view.stream = self.stream
        return view

    def _wrap(self, view: np.ndarray) -> "DeviceArray":
        """The device array for a NumPy view of its contents."""
        start, end = byte_bounds(_BYTES[self._allocation])
        if view.size and not start <= view.ctypes.data < end:
            raise NotImplementedError("this would copy the array, which a device array cannot do")
        offset = view.ctypes.data - contents(self).ctypes.data
        return self.restride(offset, view.shape, view.strides, view.dtype)

    def _select(self, key: Any) -> "DeviceArray":
        key = key if isinstance(key, tuple) else (key,)
        return self._wrap(contents(self)[key if any(k is ... for k in key) else (*key, ...)])

    def getitem(self, key: Any, stream: Any = 0) -> Any:
        part = self._select(key).bind(stream or self.stream)
        return part if part.ndim else part.copy_to_host()[()]

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        part, stream = self._select(key), stream or self.stream
        if not isinstance(value, DeviceArray):
            value = np.broadcast_to(np.asarray(value, self.dtype), part.shape)
        part._check_matches(_values(value))
        transfer(part, value, stream)
        if not stream:
            streams.wait_for(stream)

    __getitem__, __setitem__ = getitem, setitem

    def split(self, section: int, stream: Any = 0) -> Iterator["DeviceArray"]:
        if self.strides != (self.dtype.itemsize,):
            raise ValueError("only an array with one axis and no gaps can be split")
        return (self.getitem(slice(i, i + section), stream) for i in range(0, self.size, section))

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        _refuse_mapped(ary)
        source = ary if isinstance(ary, DeviceArray) else np.asarray(ary)
        self._check_matches(_values(source))
        self._check_layout(contents(source if isinstance(source, DeviceArray) else self))
        transfer(self, source, stream or self.stream)

    def copy_to_host(self, ary: np.ndarray | None = None, stream: Any = 0) -> np.ndarray:
        if ary is not None:
            _refuse_mapped(ary)
            self._check_matches(plain(ary))
            require_contiguous(plain(ary))
            self._check_layout(plain(ary))
        else:
            is_watched = self._allocation.is_scattered and not self.written_bytes.all()
            ary = np.empty_like(contents(self))
            ary = HostArray.like(ary)[0] if is_watched else ary
        transfer(plain(ary), self, stream or self.stream)
        self.check_written(ary)
        return ary

    def check_written(self, result: np.ndarray | None = None) -> None:
        """Warn of elements that no thread wrote, now that they have been copied to `result`."""
        memory = self._allocation
        if memory.is_hollow or not self.size:
            return
        cause = memory.cause.advice if memory.cause else None
        if not self.written_bytes.all():
            finding = wording.unwritten(wording.name_of(self), ~self.written, cause)
            region = None if result is None else pinned.region_of(result)
            if result is not None and region and region.is_watched and memory.is_scattered:
                # A filter fills only the start of its output, and the host takes only that.
                missing = ~self.written.reshape(result.shape)
                region.leftovers = Footprint.of(plain(result), missing), finding
            else:
                caller.warn(finding)
        elif memory.left_out and memory.left_out.shared_with(Footprint.of(contents(self))):
            missing = np.isin(addresses_of(contents(self)), memory.left_out.starts)
            memory.left_out = None
            caller.warn(wording.unwritten(wording.name_of(self), missing, cause, fresh=False))

    def _check_matches(self, other: np.ndarray) -> None:
        if other.dtype != self.dtype:
            raise TypeError(f"incompatible dtype: {self.dtype} and {other.dtype}")
        if other.squeeze().shape != contents(self).squeeze().shape:
            raise ValueError(f"incompatible shape: {self.shape} and {other.shape}")

    def _check_layout(self, other: np.ndarray) -> None:
        """Numba copies one stretch of bytes as it is."""
        mine = contents(self)
        if not any(mine.flags[order] and other.flags[order] for order in _ORDERS):
            raise ValueError(
                tr(
                    "Numba copies only between arrays that have no gaps and the same order, but "
                    f"the strides are {mine.strides} and {other.strides}. To the device, assign "
                    "with [...] = ; to the host, call copy_to_host() with no array",
                    "Numba 只能在连续存放、顺序也相同的数组之间复制，"
                    f"而两者的步长是 {mine.strides} 和 {other.strides}。"
                    "复制到设备请用 [...] = 赋值；复制到主机请调用不带数组参数的 copy_to_host()",
                )
            )

    def reshape(self, *shape: Any, order: Any = "C") -> "DeviceArray":
        return self._wrap(contents(self).reshape(*shape, order=order)).bind(0)  # as in Numba

    def ravel(self, order: Any = "C", stream: Any = 0) -> "DeviceArray":
        return self.reshape(-1, order=order).bind(stream or self.stream)

    def squeeze(self, axis: int | None = None, stream: Any = 0) -> "DeviceArray":
        return self._wrap(contents(self).squeeze(axis)).bind(stream or self.stream)

    def view(self, dtype: DTypeLike) -> "DeviceArray":
        return self._wrap(contents(self).view(dtype))

    def transpose(self, axes: tuple[int, ...] | None = None) -> "DeviceArray":
        """A transposed copy, as in Numba."""
        source = self._wrap(contents(self).transpose(axes))
        result = DeviceArray.allocate(source.shape, self.dtype).bind(self.stream)
        transfer(result, source, self.stream)
        return result

    T = property(transpose)

    @property
    def flags(self) -> dict[str, bool]:
        return {"C_CONTIGUOUS": self.is_c_contiguous(), "F_CONTIGUOUS": self.is_f_contiguous()}

    def is_c_contiguous(self) -> bool:
        return contents(self).flags.c_contiguous

    def is_f_contiguous(self) -> bool:
        return contents(self).flags.f_contiguous

    def __len__(self) -> int:
        return len(contents(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.copy_to_host(), dtype)

    def __repr__(self) -> str:
        return f"<simulated device array, shape {self.shape}, {self.dtype}>"


def _refuse_mapped(array: Any) -> None:
    if isinstance(array, MappedArray):
        raise TypeError(
            tr(
                "Numba can't copy to or from a mapped or managed array. Pass it to the kernel as "
                "it is, or copy with np.asarray() of it",
                "Numba 不能把映射或托管数组用作复制的一端。请直接把它传给核函数，"
                "或者对它取 np.asarray() 之后再复制",
            )
        )


def _values(array: DeviceArray | np.ndarray) -> np.ndarray:
    return contents(array) if isinstance(array, DeviceArray) else array


def _keep_table(target: DeviceArray, values: np.ndarray) -> None:
    memory, shape = target._allocation, target.shape
    if target.dtype.kind in "iu" and target.nbytes == memory.size <= _TABLE_BYTES:
        memory.table = np.empty(memory.size, np.uint8)
        elements = np.ndarray(shape, target.dtype, memory.table, 0, target.strides)
        elements[...] = values.reshape(shape)


def transfer(
    target: DeviceArray | np.ndarray, source: DeviceArray | np.ndarray, stream: Any
) -> None:
    """Queue a copy, and wait for it where CUDA does.

    Between device arrays it never does. With no stream it always does. On a stream it waits for a
    copy to ordinary host memory, and has read any such source by the time that it returns.
    """
    sides: dict[Action, Any] = {"load": source, "store": target}
    on_device = [x for x in (source, target) if isinstance(x, DeviceArray)]
    to, of, races = _values(target), _values(source), []
    if to.size and not any(array._allocation.is_hollow for array in on_device):
        work, uses = streams.submit(stream), []
        for action, array in sides.items():
            if (ledger := ledger_of(array)) is not None and streams.matters(work, ledger):
                view = _values(array)
                uses.append((ledger, Use(work, action, Footprint.of(view), view)))
        with pinned.opened([to, of]):
            to[...] = of.reshape(to.shape)
            races = streams.enter(uses)
        if isinstance(target, DeviceArray):
            flags = getattr(source, "written_bytes", None)
            shape = target.written_bytes.shape
            target.written_bytes[...] = True if flags is None else flags.reshape(shape)
            target._allocation.left_out = None
        elif region := pinned.region_of(target):
            region.leftovers = None
        if len(on_device) == 1 and (not stream or ledger_of(target) is None):
            streams.wait_for(stream)
    elif isinstance(target, DeviceArray) and isinstance(source, np.ndarray):
        _keep_table(target, of)
    direction: Any = "to_device" if isinstance(target, DeviceArray) else "to_host"
    announce(Copied("device_to_device" if len(on_device) == 2 else direction, to.nbytes, stream))
    if races:
        caller.fail(races[0])
