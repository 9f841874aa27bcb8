"""Remembers who accessed each cell of a memory, and finds pairs that nothing puts in order.

Of the threads that read a cell, two are kept: the lowest and the highest numbered among those not
yet ordered before a later reader. If any two readers are in different warps or blocks, so are
these two, which is all that barriers can tell apart. A `syncwarp` or a fence may order just those
two, so a kernel that has one keeps the others as well. The same goes for atomics.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from minfer.language import tr
from minfer.sim import limits
from minfer.sim.errors import TooLargeError
from minfer.sim.machine.ordering import Ordering, access_of, thread_of, time_of
from minfer.sim.program import Access

_PENDING_READS = 2**21  # cells: enough for all that a batch reads between two barriers
_SIDES: tuple[Literal["left"], Literal["right"]] = "left", "right"


class Clash(NamedTuple):
    """The entries of an access that race, and for each the record that it races with."""

    entries: np.ndarray
    records: np.ndarray


class _Crowd:
    """The threads that have done one kind of thing to each cell, and may do it side by side."""

    def __init__(self, cells: int, ordering: Ordering) -> None:
        self.ordering = ordering
        self.extremes = np.zeros((2, cells), np.int64)
        self.others: list[tuple[np.ndarray, np.ndarray]] = []  # cells, and a record for each
        self.size, self.room, self.round = 0, _PENDING_READS, 1
        self.crowded_in_round = np.zeros(cells, np.int32)

    def settle(self) -> None:
        self.others, self.size, self.round = [], 0, self.round + 1

    def add(self, access: int, cells: np.ndarray, positions: np.ndarray, keep_all: bool) -> None:
        records = self.ordering.records(access, positions)
        threads, pushed_out = thread_of(records), []
        for slot, beats, order in zip(self.extremes, (np.less, np.greater), (-1, 1), strict=True):
            old = slot[cells]
            is_past = self.ordering.precedes(old, positions)
            entries = np.flatnonzero(is_past | beats(threads, thread_of(old)))[::order]
            slot[cells[entries]] = records[entries]  # of several, the last one assigned stays
            pushed_out.append((old, ~is_past))
        if keep_all:
            low, high = (slot[cells] for slot in self.extremes)
            for each, counts in ((records, True), *pushed_out):
                if (lost := np.flatnonzero(counts & (each != low) & (each != high))).size:
                    self._keep(cells[lost], each[lost])

    def _keep(self, cells: np.ndarray, records: np.ndarray) -> None:
        self.others.append((cells, records))
        self.crowded_in_round[cells] = self.round
        self.size += cells.size
        if self.size > self.room:  # keep each thread's last record of each cell
            cells, records = self._gathered()
            pairs = cells.astype(np.int64) * limits.THREADS + thread_of(records)
            last = pairs.size - 1 - np.unique(pairs[::-1], return_index=True)[1]
            self.others, self.size = [(cells[last], records[last])], last.size
            self.room = max(self.room, 2 * self.size)
            if self.size > limits.UNORDERED_ACCESSES:
                reason = tr(
                    "too many of its threads share elements to check them all for races",
                    "共用元素的线程太多，无法逐一检查数据竞争",
                )
                raise TooLargeError(reason, self.size / limits.UNORDERED_ACCESSES)

    def _gathered(self) -> tuple[np.ndarray, np.ndarray]:
        cells, records = map(np.concatenate, zip(*self.others, strict=True))
        self.others = [(cells, records)]
        return cells, records

    def rivals(
        self, cells: np.ndarray, is_exempt: np.ndarray | bool, overwrites: bool
    ) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
        """Records that must come before an access, and which of its entries each is for."""
        for slot in self.extremes:
            yield None, np.where(is_exempt, 0, slot[cells])
        if not self.others:
            return
        entries = np.flatnonzero(
            (self.crowded_in_round[cells] == self.round) & ~np.asarray(is_exempt)
        )
        if not entries.size:
            return
        entries = entries[np.argsort(cells[entries], kind="stable")]
        theirs, records = self._gathered()
        first, end = (np.searchsorted(cells[entries], theirs, side) for side in _SIDES)
        is_met = first < end
        for place in (first, end - 1):  # the lowest and the highest thread that comes to each cell
            yield entries[place[is_met]], records[is_met]
        if overwrites:  # what comes after the store comes after these too
            self.crowded_in_round[cells] = 0
            self.others = [(theirs[~is_met], records[~is_met])]
            self.size = self.others[0][0].size


class History:
    def __init__(self, cells: int, ordering: Ordering, observed: np.ndarray) -> None:
        self.ordering = ordering
        self.observed = observed  # by access number: is it an atomic whose result is used?
        # Pages of zeros cost nothing until they are touched.
        self.write, self.last_atomic = np.zeros((2, cells), np.int64)
        self.reads, self.atomics = _Crowd(cells, ordering), _Crowd(cells, ordering)
        # Most reads are never looked at again, so they are filed only when a write needs them.
        self.pending: list[tuple[int, np.ndarray, np.ndarray]] = []
        self.round = 0  # goes up whenever `pending` is emptied
        self.read_in_round = np.zeros(cells, np.int32)
        self.settle()

    def settle(self) -> None:
        """Declare all that has happened to be ordered before all that will."""
        self.has_writes = self.has_reads = self.has_atomics = False
        self.reads.settle()
        self.atomics.settle()
        self._drop_pending()

    def _drop_pending(self) -> None:
        self.pending.clear()
        self.pending_size = 0
        self.round += 1

    def file_reads(self, whole_warps: bool = False) -> None:
        """Must be called before the ordering changes. Say if all lanes of each warp now meet."""
        keep_all = self.ordering.is_fine or (self.ordering.has_syncwarp and not whole_warps)
        for access, cells, positions in self.pending:
            self.reads.add(access, cells, positions, keep_all)
            self.has_reads = True
        self._drop_pending()

    def visit(self, access: Access, cells: np.ndarray, positions: np.ndarray) -> list[Clash]:
        """Note that the thread at each position accesses the cell beside it."""
        changes_pending = access.action != "load" and self.round in self.read_in_round[cells]
        if changes_pending or self.pending_size > _PENDING_READS:
            self.file_reads()
        clashes = list(self._clashes(access, cells, positions))
        if access.action == "load":
            self.pending.append((access.number, cells, positions))
            self.pending_size += max(cells.size, 256)  # even a small array takes room
            self.read_in_round[cells] = self.round
        elif access.action == "atomic":
            keep_all = self.ordering.is_fine or self.ordering.has_syncwarp
            self.atomics.add(access.number, cells, positions, keep_all)
            self.last_atomic[cells] = self.ordering.records(access.number, positions)
            self.has_atomics = True
        else:
            records = self.note_write(access, cells, positions)
            winners = self.write[cells]
            losers = np.flatnonzero(winners != records)
            if losers.size:
                clashes.append(Clash(losers, winners[losers]))
        return clashes

    def note_write(self, access: Access, cells: np.ndarray, positions: np.ndarray) -> np.ndarray:
        records = self.write[cells] = self.ordering.records(access.number, positions)
        self.has_writes = True
        return records

    def _clashes(self, access: Access, cells: np.ndarray, positions: np.ndarray) -> Iterator[Clash]:
        rivals: list[tuple[np.ndarray | None, np.ndarray]] = []
        overwrites = access.action == "store"
        if self.has_writes:
            rivals.append((None, self.write[cells]))
        if self.has_reads and access.action != "load":
            rivals += self.reads.rivals(cells, False, overwrites)
        if self.has_atomics and access.action != "atomic":
            # Whoever drew the last ticket from a counter knows that the others have had theirs.
            last = self.last_atomic[cells]
            knows = self.observed[access_of(last)] & self.ordering.precedes(last, positions)
            rivals += self.atomics.rivals(cells, knows, overwrites)
        for among, records in rivals:
            threads = positions if among is None else positions[among]
            racing = np.flatnonzero(~self.ordering.precedes(records, threads))
            if racing.size:
                yield Clash(racing if among is None else among[racing], records[racing])

    def unordered_read(
        self, cells: np.ndarray, position: int, settled: np.ndarray
    ) -> tuple[int, int] | None:
        """An entry whose cell may still be read when this thread overwrites it, and that read.

        `settled` has a time for each thread of the batch, before which its reads have ended.
        """
        self.file_reads()
        for among, records in self.reads.rivals(cells, False, True) if self.has_reads else ():
            late = ~self.ordering.precedes(records, np.full(records.size, position, np.int64))
            threads = np.where(late, thread_of(records) - self.ordering.batch.first_thread, 0)
            late &= time_of(records) >= settled[threads]
            if late.any():
                first = int(late.argmax())
                return first if among is None else int(among[first]), int(records[first])
        return None

    def forget(self, cells: np.ndarray) -> None:
        """TMA has overwritten these, after all that threads did to them."""
        self.write[cells] = self.last_atomic[cells] = 0
        self.reads.extremes[:, cells] = self.atomics.extremes[:, cells] = 0

    def writers(self, cells: np.ndarray) -> np.ndarray:
        """The thread that last changed each cell, or -1."""
        records = np.maximum(self.write[cells], self.last_atomic[cells])
        return np.where(records == 0, -1, thread_of(records)).astype(np.int32)
