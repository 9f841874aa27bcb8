"""The simulator as a backend. A View's owner is the simulated array that holds its memory."""

import contextlib
import ctypes
import functools
import timeit
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from minfer.backend.detect import Gpu
from minfer.backend.interface import Allocation, Backend, Context, Foreign, Name, Replayable
from minfer.backend.streams import canonical, from_this_thread, ordered
from minfer.backend.view import View
from minfer.language import tr
from minfer.launch import Launch, TensorMap
from minfer.sim import lookalike
from minfer.sim.device_array import transfer
from minfer.sim.host import order, pinned, streams
from minfer.sim.launcher import simulate

SIMULATED_GPU = Gpu("simulator", (9, 0), 4)  # few multiprocessors, so small shapes count as large
_CONTEXT = Context()
_CLUSTERS_OF_132 = dict(enumerate((132, 66, 39, 30, 22, 17, 15, 15), 1))  # an H200's driver says so


def _view(array: lookalike.DeviceArray) -> View:
    return View(array.address, array.shape, array.strides, array.dtype, array)


def _queue(handle: int) -> order.Queue:
    return order.queue_with(from_this_thread(handle))


class Simulator(Backend):
    def __init__(self, gpu: Gpu | None = None) -> None:
        self._gpu = gpu

    def gpu(self) -> Gpu:
        return self._gpu or SIMULATED_GPU

    def context(self) -> Context:
        return _CONTEXT

    def context_of(self, address: int) -> Context:
        return _CONTEXT

    def launch(self, launch: Launch) -> None:
        args = tuple(map(self._simulated, launch.args))
        report = simulate(replace(launch, args=args), compile_check=False)
        if report.findings:
            raise lookalike.KernelError(report)

    def resident_clusters(self, size: int) -> int:
        count = self.gpu().multiprocessors
        return _CLUSTERS_OF_132[size] if count == 132 else count // size

    def _simulated(self, argument: Any) -> Any:
        if isinstance(argument, TensorMap):
            return argument.of(self._simulated(argument.owner))
        return self.as_device_array(argument) if isinstance(argument, View) else argument

    def allocate(self, size: int) -> Allocation:
        array = lookalike.device_array(size, np.uint8)
        return Allocation(array.address, size, _CONTEXT, array, lambda: None)

    @contextlib.contextmanager
    def scratch(self, shape: tuple[int, ...], stream: int) -> Iterator[View]:
        yield _view(lookalike.device_array(shape, np.float32))

    def _bytes(self, x: View | np.ndarray, size: int) -> Any:
        if isinstance(x, np.ndarray):
            return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(x.ctypes.data))
        return self.as_device_array(replace(x, shape=(size,), strides=(1,), dtype=np.dtype("u1")))

    def copy(
        self, target: View | np.ndarray, source: View | np.ndarray, size: int, stream: int
    ) -> None:
        if not size:
            return
        to, of = self._bytes(target, size), self._bytes(source, size)
        if isinstance(source, View) and isinstance(target, np.ndarray):
            meant = replace(source, strides=tuple(map(abs, source.strides)))
            if meant.extent[1] - meant.address == size:  # what lies in its gaps is thrown away
                of = self.as_device_array(meant)
                to = np.ndarray(of.shape, of.dtype, to, strides=of.strides)
        transfer(to, of, lookalike.external_stream(stream))
        if isinstance(target, np.ndarray):
            of.check_written()

    def clear(self, target: View, size: int, stream: int) -> None:
        self.copy(target, np.zeros(size, np.uint8), size, stream)

    def is_pinned(self, array: np.ndarray) -> bool:
        return pinned.is_pinned(array)

    def describe(self, name: str, array: Any) -> Foreign | None:
        stream = getattr(array, "_handle", None)
        array = getattr(array, "_simulated", array)  # a Tensor keeps one inside
        if isinstance(array, lookalike.DeviceArray):
            return Foreign(_view(array), stream=stream or canonical(int(array.stream)))
        if hasattr(array, "__cuda_array_interface__"):
            raise TypeError(
                tr(
                    f"{name} is on a GPU, but minfer is simulating: see `minfer doctor`",
                    f"{name} 在 GPU 上，而 minfer 正在使用模拟器：请运行 `minfer doctor` 查看原因",
                )
            )
        return None

    def device_array(self, shape: tuple[int, ...], dtype: np.dtype, stream: Any) -> Any:
        return lookalike.device_array(shape, dtype, stream=stream)

    def as_device_array(self, view: View) -> Any:
        offset = view.address - view.owner.address
        return view.owner.restride(offset, view.shape, view.strides, view.dtype).bind(0)

    def export(self, view: View, writable: bool, max_version: tuple[int, int] | None) -> Any:
        raise BufferError(
            tr(
                "there is no GPU, so this tensor is in simulated memory: use numpy()",
                "没有 GPU，这个张量在模拟的显存里：请用 numpy()",
            )
        )

    def stream_object(self, handle: int, owner: Any = None) -> Any:
        return owner if isinstance(owner, streams.Stream) else lookalike.external_stream(handle)

    def synchronize(self, stream: int) -> None:
        streams.wait_for(stream)

    def wait_for(self, stream: int, other: int) -> None:
        order.mark(_queue(stream), order.mark(_queue(other)))

    def mark(self, stream: int) -> Callable[[], bool]:
        """The simulated device is as slow as it may be: it is done once the host has waited."""
        return functools.partial(order.is_past, order.mark(_queue(stream)))

    def independent_stream(self) -> Any:
        return lookalike.stream()

    def graph(self, work: Callable[[], object], stream: int) -> Replayable:
        def replay(other: int) -> None:
            with ordered(self, stream, [other]):
                work()

        return SimpleNamespace(replay=replay)

    def race(
        self, contenders: Mapping[Name, Callable[[], object]], stream: int, rounds: int, span: float
    ) -> dict[Name, list[float]]:
        """The CPU's time for one call each, which says nothing about a GPU."""
        times = {name: [timeit.timeit(work, number=1)] for name, work in contenders.items()}
        self.synchronize(stream)
        return times
