"""`sampling.py` for FP16 products on tensor cores.

K is short enough here for whole blocks to run, so one run both counts and compares. Work is
counted in `mma`s of 16 × 8 × 16, and a `wgmma` is as many of those as it has multiply-adds for.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from minfer.course.judge import sampling, trial
from minfer.course.judge.model import Function
from minfer.course.judge.sampling import Sampler, Shape, counted_from
from minfer.course.judge.trial import Run
from minfer.course.judge.verdict import Mistake
from minfer.launch import TensorMap
from minfer.sim.context import Launched
from minfer.sim.device_array import DeviceArray, allocation_of, table_of
from minfer.sim.geometry import Geometry
from minfer.sim.limits import WARP
from minfer.sim.machine.batch import Active, Batch
from minfer.sim.machine.meter import Meter
from minfer.sim.program import Access, Instruction
from minfer.sim.tensor_work import MMA, tensor_fmas
from minfer.sim.traffic import SECTOR_BYTES, Counts, Traffic

UNIT = 100  # counts are given for so many `mma`s
_MOST_DRAWS = 1000  # from one counter. A block that takes more waits for one that is not run
_FLAGS = 32  # so many integers or more are one for each block or tile


@dataclass
class Tally:
    """What the sampled blocks of one launch have done. Work is in multiply-adds, the rest bytes."""

    work: int = 0
    by_wgmma: int = 0
    beside_copies: int = 0  # while a later tile was on its way
    first_tile: int = 0  # before the first result was stored
    narrowest: int = 256  # `wgmma`, in columns
    loaded: Counter[str] = field(default_factory=Counter)  # by "plain", "async" or "tma"
    ring: int = 0  # what TMA loads in the first phases of a block's barriers
    by_warp: Counter[int] = field(default_factory=Counter)  # loaded by TMA
    multipliers: set[int] = field(default_factory=set)  # the warps
    stored: Counter[str] = field(default_factory=Counter)
    traffic: Traffic = field(default_factory=Traffic)  # in shared memory, for the first tile
    sectors: Traffic = field(default_factory=Traffic)  # in global memory
    accesses: list[Access] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TensorSample(Run):
    """Its one launch is that which multiplies, with the traffic for each `UNIT`."""

    shape: Shape
    tally: Tally
    effort: int  # the work, in percent of what the results need

    @property
    def main(self) -> Launched:
        return self.launches[0]

    @property
    def global_bytes(self) -> int:
        """For each `mma`."""
        loaded = self.tally.sectors.global_load_sectors * SECTOR_BYTES + self.tally.loaded["tma"]
        return round(loaded * MMA / max(self.tally.work, 1))


class _MainLoop(Meter):
    """Counts an access to shared memory only once a multiplication has followed it."""

    def __init__(self) -> None:
        super().__init__()
        self.pending: list[tuple[Any, ...]] = []

    def count(self, access: Access, batch: Batch, active: Active, addresses: np.ndarray) -> None:
        self.pending.append((access, batch, active, addresses))

    def confirm(self) -> None:
        for each in self.pending:
            super().count(*each)
        self.pending.clear()


def _pattern(elements: np.ndarray) -> np.ndarray:
    """Whole numbers from -2 to 2, so that every sum is exact in FP16."""
    return ((elements * np.int64(2654435761) >> 11) % 5 - 2).astype(np.float16)


class _Watcher(Sampler):
    def __init__(self, with_last: bool) -> None:
        self.with_last = with_last
        self._last_load = 0  # in bytes
        self.tallies: dict[int, Tally] = {}  # by the identity of the launch
        self.meters: dict[int, tuple[_MainLoop, Meter]] = {}
        self.stores: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # block, element, value
        self.writers: dict[int, Launched] = {}
        self.is_plain = True  # whether nothing but A and B is loaded, and there is no atomic

    def sample(self, geometry: Geometry) -> Geometry:
        last = math.prod(geometry.grid) - 1
        return replace(geometry, sample=tuple(sorted({0, last * self.with_last})))

    def begin(self, machine: Any) -> None:
        super().begin(machine)
        key = id(self.launched.launch)
        self.tally = self.tallies.setdefault(key, Tally(accesses=machine.program.accesses))
        machine.meter, self.outer = self.meters.setdefault(key, (_MainLoop(), Meter()))
        machine.meter.pending.clear()
        self._is_ahead = False
        self._draws: Counter[tuple[Access, int]] = Counter()  # by block

    def after(self, step: Instruction) -> None:
        machine, tally = self.machine, self.tally
        if not (work := tensor_fmas(machine, step)):
            return
        if step.role != "mma":
            columns = machine.hopper.products.last_form.n
            tally.by_wgmma, tally.narrowest = tally.by_wgmma + work, min(tally.narrowest, columns)
        tally.work += work
        # How often a producer is ahead depends on the warps' turns. Once shows that it can be.
        self._is_ahead |= bool(machine.hopper and machine.hopper.is_loading())
        if machine.copies.flights or self._is_ahead:
            tally.beside_copies += work
        if machine.hopper:
            tally.multipliers.update(self._warps())
            own = (each for each in machine.hopper.barriers.known.values() if each.block == 0)
            tally.ring = max(tally.ring, sum(each.phases[0].delivered for each in own))
        if not tally.stored:
            tally.first_tile += work
            machine.meter.confirm()

    def _warps(self) -> list[int]:
        within = self.machine.active.positions % self.machine.geometry.block_size
        return list(np.unique(within // WARP).tolist())

    def before(self, step: Instruction) -> None:
        if step.access and step.access.form == "async":  # its load has just been counted
            moved = min(step.access.width * self.machine.active.count, self._last_load)
            self.tally.loaded.update({"async": moved, "plain": -moved})
            self._last_load = 0

    def _elements(self, access: Access, offsets: np.ndarray) -> np.ndarray | None:
        """The numbers of those at these offsets, if this is a load of A or B, or a store to C."""
        name, *others = access.origins
        view: Any = self.launched.arguments.get(name)
        view = view.owner if isinstance(view, TensorMap) else view
        meant = {"load": self.arrays[:2], "store": self.arrays[2:]}.get(access.action, ())
        is_known = isinstance(view, DeviceArray) and not others and access.dtype.itemsize == 2
        whole = [x for x in meant if is_known and allocation_of(x) is allocation_of(view)]
        if not whole:
            self.is_plain = False
            return None
        return counted_from(whole[0].address, view, offsets) // 2

    def _stored(self, blocks: Any, elements: np.ndarray, values: np.ndarray) -> None:
        self.stores.append((np.broadcast_to(blocks, elements.shape), elements, values))
        self.writers[id(self.launched)] = self.launched

    def _draw(self, access: Access, active: Active) -> np.ndarray:
        """All blocks draw in turn from a counter of the tiles. One of many flags is simply set."""
        batch, blocks = self.machine.batch, math.prod(self.launched.launch.grid)
        is_flag = getattr(self.launched.arguments.get(min(access.origins)), "size", 1) >= _FLAGS
        drawn = []
        for block in (batch.first_block + active.pick(batch.block)).tolist():
            drawn.append(1 if is_flag else self._draws[access, block] * blocks + block)
            self._draws[access, block] += 1
        if max(self._draws.values(), default=0) > _MOST_DRAWS:
            self.machine.halt()
        return np.array([drawn]).astype(access.unit)

    def _look_up(self, access: Access, offsets: np.ndarray) -> np.ndarray:
        """In a table, such as one of the tiles. If the device made it, 0 is a safe entry."""
        view, size = self.launched.arguments.get(min(access.origins)), access.unit.itemsize
        starts = offsets + np.arange(0, access.width, size, dtype=np.int64)[:, None]
        if not isinstance(view, DeviceArray) or (table := table_of(view)) is None:
            return np.zeros(starts.shape, access.unit)
        starts = counted_from(allocation_of(view).address, view, starts)
        places = starts[..., None] + np.arange(size, dtype=np.int64)
        return np.take(table, places.astype(np.intp), mode="clip").view(access.unit)[..., 0]

    def touch(self, access: Access, active: Active, offsets: np.ndarray) -> np.ndarray | None:
        if access.dtype.kind in "iu" and access.action == "atomic":
            self.is_plain = False
            return self._draw(access, active)
        if access.dtype == np.float32:  # partial sums, which only a short K makes look costly
            self.is_plain = False
            return None
        batch, size = self.machine.batch, access.width * active.count
        if access.action == "load":
            self.tally.loaded["plain"] += size
            self._last_load = size
            if active.count:
                self.outer.count(access, batch, active, offsets)
        else:
            self.tally.stored["plain"] += size
        if (first := self._elements(access, offsets)) is None:
            is_table = access.dtype.kind in "iu" and access.action == "load"
            return self._look_up(access, offsets) if is_table else None
        # A row for each value that the access moves, which may be a word of two elements.
        halves = np.arange(access.width // 2, dtype=np.int64).reshape(
            -1, 1, access.unit.itemsize // 2
        )
        elements = first[:, None] + halves
        values = _pattern(elements)
        if access.action == "store":
            self._stored(batch.first_block + active.pick(batch.block)[:, None], elements, values)
        return values.view(access.unit)[..., 0]

    def move_box(self, access: Access, block: int, offsets: np.ndarray, box: np.ndarray) -> None:
        if access.action == "load":
            self.tally.loaded["tma"] += box.nbytes
            self.tally.by_warp[self._warps()[0]] += box.nbytes
        else:
            self.tally.stored["tma"] += box.nbytes
        if (elements := self._elements(access, offsets)) is None:
            return
        if access.action == "load":
            box.view(np.float16)[...] = _pattern(elements)
        else:
            self._stored(block, elements, box.view(np.float16).copy())


def _for_each_unit(tally: Tally) -> Traffic:
    """Its loads from global memory, and what its main loop does in shared memory."""
    found = Traffic(requests=[*tally.traffic.requests, *tally.sectors.requests])
    for traffic, work in (tally.traffic, tally.first_tile), (tally.sectors, tally.work):
        factor = UNIT * MMA / max(work, 1)
        pairs = [(found.by_line.setdefault(n, Counts()), x) for n, x in traffic.by_line.items()]
        for target, source in (found, traffic), *pairs:
            for name in (each.name for each in fields(Counts)):
                setattr(target, name, getattr(target, name) + round(getattr(source, name) * factor))
    return found


def take(function: Function, shape: Shape, with_last: bool) -> TensorSample | Mistake:
    """Run the first block, with its cluster, and the last one too if asked."""
    watcher, k = _Watcher(with_last), shape[2]
    run = sampling.sketch(function, shape, watcher, np.float16)
    if found := next(iter(trial.faults(run)), None):
        return found
    for key, (inner, outer) in watcher.meters.items():
        inner.add_to(watcher.tallies[key].traffic)
        outer.add_to(watcher.tallies[key].sectors)
    main = max(run.launches, key=lambda x: watcher.tallies[id(x.launch)].work, default=None)
    if main is None:
        return trial.no_launch()
    tally, effort = watcher.tallies[id(main.launch)], 100
    if found := trial.borrowed(each.site for each in tally.accesses):
        return found
    if watcher.is_plain and len(watcher.writers) <= 1:
        least = 0.9 * with_last  # persistent blocks differ in their tiles, and in their edges
        found, written = sampling.compare(watcher.stores, watcher.writers, shape, _pattern, least)
        if found:
            return found
        effort = 100 * tally.work // (k * max(int(written.sum()), 1))
    event = Launched(main.launch, replace(main.report, traffic=_for_each_unit(tally)))
    return TensorSample(
        function, [event], run.arguments, shape=shape, tally=tally, effort=effort * bool(tally.work)
    )
