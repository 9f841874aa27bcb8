"""Runs one or two blocks of a product that is far too large to simulate.

A small case says little about speed: it is all edge, and a function may treat it differently. So
the function is called at the size that a benchmark would use, on arrays that hold no data.
`main_loop` counts a few rounds of one block's loop along K. `spot_check` shortens K, makes the
data up as it is loaded, and compares what the first and the last block write.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from minfer.course.judge import device, trial
from minfer.course.judge.model import Function
from minfer.course.judge.trial import Run
from minfer.course.judge.verdict import Mistake, mistake
from minfer.language import tr
from minfer.launch import Launch
from minfer.sim import TooLargeError, lookalike
from minfer.sim.compiler.unrolling import Unrolling
from minfer.sim.context import Context, Launched, Probe
from minfer.sim.device import Device
from minfer.sim.device_array import ALIGNMENT, DeviceArray, allocation_of
from minfer.sim.geometry import Geometry
from minfer.sim.limits import WARP
from minfer.sim.machine.batch import Active, Batch
from minfer.sim.machine.memory import HollowMemory
from minfer.sim.machine.meter import Meter
from minfer.sim.program import Access, Instruction, Segment
from minfer.sim.traffic import Counts, Traffic

Shape = tuple[int, int, int]  # M, N, K

UNIT = 1000  # counts are given for so many multiply-adds by a whole warp
MOST_LAUNCHES = 8
MULTIPROCESSORS = 132  # what a function is told if it asks: an H100's
_STEPS = 2 * 10**8
_LEAST_DEPTH, _LEAST_ROUNDS = 32, 2  # steps along K to count, and rounds of loads


@dataclass(frozen=True, kw_only=True)
class Sample(Run):
    """Its one launch is that which does the multiplying, with the traffic for each `UNIT`."""

    shape: Shape
    every_launch: list[Launched]
    unrolling: Unrolling
    visits: dict[Segment, float]  # for each `UNIT`, by whole warps
    effort: int = 100  # as the spot check has found it

    @property
    def main(self) -> Launched:
        return self.launches[0]

    def again(self) -> None:
        code = self.main.launch.kernel.py_func.__code__
        with Context(admit=lambda launch: launch.kernel.py_func.__code__ is code):
            main_loop(self.function, self.shape)


def sketch(function: Function, shape: Shape, probe: "Sampler", dtype: Any = np.float32) -> Run:
    def is_one_of_few(launch: Launch) -> bool:
        if len(context.of(Launched)) >= MOST_LAUNCHES:
            raise RuntimeError(
                tr(
                    f"one product takes more than {MOST_LAUNCHES} launches. Loop in the kernel",
                    f"一次矩阵乘法启动了超过 {MOST_LAUNCHES} 次核函数。请把循环放进核函数里",
                )
            )
        return True

    m, n, k = shape
    context = Context(
        sketch=True, steps=_STEPS, admit=is_one_of_few, probe=probe, compile_check=False
    )
    large = patch.object(Device, "MULTIPROCESSOR_COUNT", MULTIPROCESSORS, create=True)
    with device.simulated(function), large, context:
        probe.arrays = [lookalike.device_array(x, dtype) for x in ((m, k), (k, n), (m, n))]
        return trial.attempt(function, probe.arrays, context)


def _pattern(elements: np.ndarray) -> np.ndarray:
    """Whole numbers from -6 to 6, so that every sum is exact."""
    return ((elements * np.int64(2654435761) >> 11) % 13 - 6).astype(np.float32)


def counted_from(address: int, view: DeviceArray, offsets: np.ndarray) -> np.ndarray:
    """The offsets of an access to `view` keep only its misalignment. This adds the rest."""
    return offsets + (view.address - address) // ALIGNMENT * ALIGNMENT


class _Memory(HollowMemory):
    def __init__(self, sampler: "Sampler", blocks: int) -> None:
        super().__init__(blocks)
        self.sampler = sampler

    def touch(
        self, access: Access, batch: Batch, active: Active, offsets: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        values = self.sampler.touch(access, active, offsets)
        if values is None:
            return super().touch(access, batch, active, offsets)
        return values.reshape(-1), list(np.arange(values.size).reshape(values.shape))

    def move_box(self, access: Access, block: int, offsets: np.ndarray, box: np.ndarray) -> None:
        super().move_box(access, block, offsets, box)
        self.sampler.move_box(access, block, offsets, box)


class Sampler(Probe):
    """Stands in for global memory."""

    arrays: Sequence[DeviceArray] = ()

    def start(self, launched: Launched) -> None:
        self.launched = launched

    def begin(self, machine: Any) -> None:
        self.machine = machine
        machine.memories["global"] = _Memory(self, machine.geometry.blocks)

    def touch(self, access: Access, active: Active, offsets: np.ndarray) -> np.ndarray | None:
        """The memory for this access, with a column for each thread, or None if any will do."""
        raise NotImplementedError

    def move_box(self, access: Access, block: int, offsets: np.ndarray, box: np.ndarray) -> None:
        """TMA copies between these offsets and `box`, which a load may fill."""


class _Reusing(Meter):
    """Leaves out a load from shared memory that repeats one before it, as a compiler would."""

    def __init__(self, machine: Any, tops: Sequence[int]) -> None:
        super().__init__()
        self.machine, self.tops = machine, tops
        self.stretch: object = None  # of straight code, without a barrier or a store
        self.loaded: set[object] = set()

    def count(self, access: Access, batch: Batch, active: Active, addresses: np.ndarray) -> None:
        if access.space == "shared":
            stretch = self.machine.traffic.barriers, [self.machine.visits[x] for x in self.tops]
            if stretch != self.stretch or access.action != "load":
                self.stretch, self.loaded = stretch, set()
            if access.action == "load":
                if (key := (access.width, addresses.tobytes())) in self.loaded:
                    return
                self.loaded.add(key)
        super().count(access, batch, active, addresses)


class _Stretch:
    """The part of one launch that is counted: all of it, or some whole rounds of its loop."""

    def __init__(self, machine: Any, unrolling: Unrolling, opener: Access | None = None) -> None:
        self.machine, self.unrolling, self.opener = machine, unrolling, opener
        rolled = [x.top.number for x in unrolling.loops.values() if not unrolling.is_unrolled(x)]
        machine.meter, machine.traffic = _Reusing(machine, rolled), Traffic()
        machine.visits[:] = [0] * len(machine.visits)
        self.flops = self.rounds = 0
        self.is_cut = False


class _Counter(Sampler):
    """A round starts with a load from global memory that follows arithmetic."""

    def __init__(self) -> None:
        self.stretches: dict[int, _Stretch] = {}  # by the identity of the launch

    def sample(self, geometry: Geometry) -> Geometry:
        return replace(geometry, sample=(0,))

    def begin(self, machine: Any) -> None:
        super().begin(machine)
        self._count(_Stretch(machine, Unrolling(machine.program)))
        sums = max(machine.program.local_sizes.values(), default=0) // 4
        self.enough = 2 * _LEAST_DEPTH * max(sums, 8) * machine.batch.size
        self.has_computed = False

    def _count(self, stretch: _Stretch) -> None:
        self.stretch = self.stretches[id(self.launched.launch)] = stretch

    def before(self, step: Instruction) -> None:
        if step.flops:
            self.stretch.flops += step.flops * self.machine.active.count
            self.has_computed = True

    def touch(self, access: Access, active: Active, offsets: np.ndarray) -> None:
        stretch = self.stretch
        if access.action == "load" and self.has_computed:
            self.has_computed = False
            if stretch.opener is None:
                self._count(_Stretch(self.machine, stretch.unrolling, access))
            elif access is stretch.opener:
                stretch.rounds += 1
                if stretch.rounds >= _LEAST_ROUNDS and stretch.flops >= self.enough:
                    stretch.is_cut = True
                    self.machine.halt()
        if active.count:  # an atomic costs at least as much as a store
            counted = replace(access, action="store") if access.action == "atomic" else access
            self.machine.meter.count(counted, self.machine.batch, active, offsets)


def _scaled(counts: Counts, factor: float) -> Any:
    scaled = {x.name: round(getattr(counts, x.name) * factor) for x in fields(Counts)}
    return replace(counts, **scaled)


def main_loop(function: Function, shape: Shape) -> Sample | Mistake:
    counter = _Counter()
    run = sketch(function, shape, counter)
    if isinstance(run.error, MemoryError):  # scratch memory: try a smaller C that is as ragged
        m, n, k = shape
        shape = m // 1024 * 256 + m % 8, n // 1024 * 256 + n % 8, k
        run = sketch(function, shape, counter)
    if found := _fault(run):
        return found

    def work(launched: Launched) -> tuple[bool, int]:
        stretch = counter.stretches[id(launched.launch)]
        return stretch.is_cut, stretch.flops * launched.report.geometry.blocks

    main = max(run.launches, key=work, default=None)
    if main is None or not work(main)[1]:
        return trial.no_launch()
    stretch = counter.stretches[id(main.launch)]
    machine, factor = stretch.machine, UNIT * 2 * WARP / stretch.flops
    if found := trial.borrowed(each.site for each in machine.program.accesses):
        return found
    traffic = _scaled(machine.traffic, factor)
    traffic.by_line = {line: _scaled(each, factor) for line, each in traffic.by_line.items()}
    pairs = zip(machine.program.segments, machine.visits, strict=True)
    visits = {segment: threads * factor / WARP for segment, threads in pairs if threads}
    event = Launched(main.launch, replace(main.report, traffic=traffic))
    return Sample(
        function, [event], run.arguments,
        shape=shape, every_launch=run.launches, unrolling=stretch.unrolling, visits=visits,
    )  # fmt: skip


def _fault(run: Run) -> Mistake | None:
    """Made-up data can keep a loop from ending, so that is not held against the kernel."""
    if isinstance(run.error, MemoryError):
        return mistake(
            "too-much-memory",
            tr("it allocates very many times the size of C", "分配的内存是 C 的很多倍"),
            tr("Split K only when C is small.", "只在 C 很小的时候才拆分 K。"),
        )
    return next((each for each in trial.faults(run) if each.kind != "hang"), None)


class _Spotter(Sampler):
    def __init__(self) -> None:
        self.stores: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # block, element, value
        self.writers: dict[int, Launched] = {}
        self.is_plain = True  # whether nothing but A and B is loaded, and there is no atomic
        self.flops = 0  # of the first block

    def sample(self, geometry: Geometry) -> Geometry:
        return replace(geometry, sample=tuple(sorted({0, math.prod(geometry.grid) - 1})))

    def before(self, step: Instruction) -> None:
        if step.flops:
            first = self.machine.active.mask[: self.machine.geometry.block_size]
            self.flops += step.flops * int(np.count_nonzero(first))

    def move_box(self, access: Access, block: int, offsets: np.ndarray, box: np.ndarray) -> None:
        self.is_plain = False

    def touch(self, access: Access, active: Active, offsets: np.ndarray) -> np.ndarray | None:
        name, *others = access.origins
        view: Any = self.launched.arguments.get(name)
        meant = {"load": self.arrays[:2], "store": self.arrays[2:]}.get(access.action, ())
        is_known = isinstance(view, DeviceArray) and not others and access.dtype == np.float32
        whole = [x for x in meant if is_known and allocation_of(x) is allocation_of(view)]
        if not whole:
            self.is_plain = False
            return None
        starts = counted_from(whole[0].address, view, offsets)
        elements = starts // 4 + np.arange(access.width // 4, dtype=np.int64)[:, None]
        values = _pattern(elements)
        if access.action == "store":
            blocks = np.broadcast_to(active.pick(self.machine.batch.block), elements.shape)
            self.stores.append((blocks, elements, values))
            self.writers[id(self.launched)] = self.launched
        return values.view(access.unit)


class Spot(NamedTuple):
    mistake: Mistake | None = None
    effort: int = 100  # the arithmetic, in percent of what the results need


def spot_check(function: Function, shape: Shape) -> Spot:
    """A product that goes through scratch memory gets the benefit of the doubt."""
    spotter, (m, n, k) = _Spotter(), shape
    k = 64 - -k % 32  # as ragged as it was
    run = sketch(function, (m, n, k), spotter)
    is_whole = not isinstance(run.error, TooLargeError)  # a persistent block has many tiles
    if found := _fault(run if is_whole else replace(run, error=None)):
        return Spot(found)
    if not spotter.is_plain or len(spotter.writers) > 1 or not (is_whole or spotter.stores):
        return Spot()
    found, each_block = compare(spotter.stores, spotter.writers, (m, n, k), _pattern, int(is_whole))
    if found or not is_whole:
        return Spot(found)
    return Spot(effort=100 * spotter.flops // (2 * k * max(int(each_block[0]), 1)))


def compare(
    stores: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], writers: Mapping[int, Launched],
    shape: Shape, pattern: Callable[[np.ndarray], np.ndarray], least: float,
) -> tuple[Mistake | None, np.ndarray]:  # fmt: skip
    """What is wrong with these blocks, elements and values, and how many cells each block wrote.

    If all blocks wrote as many as the busiest of these, they must cover the share `least` of C.
    """
    m, n, k = shape
    nothing = (np.zeros(0, np.int64),) * 3
    blocks, elements, values = (
        np.concatenate([each.ravel() for each in part])[::-1]
        for part in zip(nothing, *stores, strict=True)
    )
    cells, last = np.unique(elements, return_index=True)
    each_block = np.bincount(blocks[last].astype(np.intp), minlength=1)
    (rows, down), (cols, across) = (np.unique(x, return_inverse=True) for x in np.divmod(cells, n))
    along = np.arange(k, dtype=np.int64)
    left, right = pattern(rows[:, None] * k + along), pattern(along[:, None] * n + cols)
    want = (left.astype(np.float32) @ right.astype(np.float32))[down, across]
    advice = tr(
        "Only a few blocks are run at this size. The small cases pass, so look at what launch or "
        "the kernel does differently for a large C, such as a block's second tile.",
        "这个大小只运行了少数几个线程块。小的用例都已通过，"
        "所以请检查 C 较大时 launch 或核函数的做法有什么不同，例如一个线程块处理第二个分块的时候。",
    )
    if (wrong := np.flatnonzero(~(abs(values[last] - want) < 0.01))).size:
        at = wrong[0]
        cell, got = f"C[{rows[down[at]]}, {cols[across[at]]}]", values[last[at]]
        headline = tr(
            f"with K cut to {k}, {cell} is {got:g}, not {want[at]:g}",
            f"把 K 缩短到 {k} 时，{cell} 是 {got:g}，应为 {want[at]:g}",
        )
        return mistake("wrong-values", headline, advice), each_block
    grid = sum(each.report.geometry.blocks for each in writers.values())
    if (reached := int(each_block.max()) * grid) < least * m * n:
        headline = tr(
            f"at most {reached:,} of the {m * n:,} elements of C are written",
            f"C 的 {m * n:,} 个元素最多只写入了 {reached:,} 个",
        )
        return mistake("capped-grid", headline, advice), each_block
    return None, each_block
