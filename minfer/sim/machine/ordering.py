"""Decides whether one thread's earlier access is sure to come before another thread's next one.

The order in which the simulator happens to run threads counts for nothing. Only these order two
threads: a barrier of their block or of the grid, a `syncwarp` that both attend, or a fence and an
atomic by the first followed by an atomic at that address whose result the second looks at.
Hopper's barriers do too, and `clocks.py` keeps track of those.

An access is remembered as one int64, a record: its time, its thread and its `Access.number`.
Time advances only when threads synchronise, and 0 is the record of no access at all.
"""

from typing import Any

import numpy as np

from minfer.sim.geometry import Geometry
from minfer.sim.limits import THREADS, WARP
from minfer.sim.machine.batch import Active, Batch
from minfer.sim.machine.clocks import PUBLISHED, Clocks
from minfer.sim.machine.fences import Fences

ACCESS_BITS = 15
_THREAD_BITS = (THREADS - 1).bit_length()


def thread_of(records: Any) -> Any:
    return records >> ACCESS_BITS & THREADS - 1


def access_of(records: Any) -> Any:
    return records & 2**ACCESS_BITS - 1


def time_of(records: Any) -> Any:
    return records >> _THREAD_BITS + ACCESS_BITS


class Ordering:
    def __init__(
        self, geometry: Geometry, has_fences: bool, has_syncwarp: bool, is_hopper: bool = False
    ) -> None:
        self.is_hopper = is_hopper
        self.clocks: Clocks | None = None
        # Whether any two threads may be put in order, and not only warps and blocks.
        self.is_fine = has_fences or is_hopper
        self.block_size = geometry.block_size
        self.time = self.grid_time = 1
        self.fences = Fences() if has_fences else None
        self.has_syncwarp = has_syncwarp

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self.numbers = batch.first_thread + np.arange(batch.size, dtype=np.int64)
        self.stamps = self.numbers << ACCESS_BITS
        self.barrier_time = np.zeros(batch.size, np.int64)
        self.warp_time: np.ndarray | None = None  # when each thread last heard from each lane
        self.clocks = Clocks(batch.size, bool(self.fences)) if self.is_hopper else None
        if self.fences:
            self.fences.begin(batch, self.clocks)

    def records(self, access: int, positions: np.ndarray) -> np.ndarray:
        return self.stamps[positions] + (self.time << _THREAD_BITS + ACCESS_BITS | access)

    def precedes(self, records: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Whether each record is sure to come before what the thread beside it does now."""
        them, me = thread_of(records), self.numbers[positions]
        ordered = (records == 0) | (them == me)
        if ordered.all():
            return ordered
        times = time_of(records)
        same_block = them // self.block_size == me // self.block_size
        ordered |= times < np.where(same_block, self.barrier_time[positions], self.grid_time)
        if self.warp_time is not None:
            lane = them - (me - self.batch.lane[positions])
            same_warp = same_block & (lane >= 0) & (lane < WARP)
            ordered |= same_warp & (times < self.warp_time[positions, lane % WARP])
        if self.clocks and (rest := np.flatnonzero(~ordered)).size:
            threads = them[rest] - self.batch.first_thread
            ordered[rest] = self.clocks.seen(threads, times[rest], positions[rest])
        if self.fences and (rest := np.flatnonzero(~ordered)).size:
            ordered[rest] = self.fences.seen(them[rest], times[rest], positions[rest])
        return ordered

    def barrier(self, active: Active) -> None:
        self.time += 1
        self.barrier_time[active.mask] = self.time
        if self.clocks:
            self.clocks.meet(active.positions, active.pick(self.batch.block), self.time)
        if self.fences:
            self.fences.barrier(active)

    def grid_barrier(self) -> None:
        """Each block passes a barrier of its own with it."""
        self.time = self.grid_time = self.time + 1

    def syncwarp(self, active: Active, members: np.ndarray) -> None:
        """`members` gives, for each active thread, the lanes that it has just met."""
        self.time += 1
        if self.warp_time is None:
            self.warp_time = np.zeros((self.batch.size, WARP), np.int32)
        positions = active.positions
        _, group = np.unique(self.batch.warp[positions] << WARP | members, return_inverse=True)
        if (members == 2**WARP - 1).all():
            self.warp_time[positions] = self.time
        else:  # each passes on what it has heard from lanes that are not here
            heard = np.zeros((group.max() + 1, WARP), np.int32)
            np.maximum.at(heard, group, self.warp_time[positions])
            met = members[:, None] >> np.arange(WARP) & 1
            self.warp_time[positions] = np.where(met, self.time, heard[group])
        if self.clocks:
            self.clocks.meet(positions, group, self.time)
        if self.fences:
            self.fences.syncwarp(active, group, members[:, None] >> np.arange(WARP) & 1)

    def fence(self, active: Active, whole_grid: bool) -> None:
        assert self.fences is not None
        self.time += 1
        self.fences.fence(active, whole_grid, self.time, self.barrier_time, self.warp_time)
        if self.clocks and whole_grid:
            self.clocks.fence(PUBLISHED, active.positions, self.time)

    def atomic(self, active: Active, addresses: np.ndarray, observed: bool) -> None:
        assert self.fences is not None
        self.time += 1
        self.fences.atomic(active, addresses, observed, self.time)
