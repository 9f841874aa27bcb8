"""Who is filling and who is reading each chunk of shared memory, and who may touch it meanwhile."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NoReturn

import numpy as np

from minfer.sim import timeline
from minfer.sim.machine.clocks import FENCED, MEMORY
from minfer.sim.machine.hopper import tiles_wording, wording
from minfer.sim.machine.hopper.barriers import Barriers
from minfer.sim.machine.hopper.common import Common
from minfer.sim.machine.hopper.layouts import CHUNK
from minfer.sim.machine.hopper.records import Deed, Work
from minfer.sim.machine.ordering import ACCESS_BITS, access_of, thread_of, time_of
from minfer.sim.program import Access


def distinct(numbers: np.ndarray) -> list[int]:
    """But for 0."""
    low, high = int(numbers.min()), int(numbers.max())
    return [x for x in ([low] if low == high else np.unique(numbers).tolist()) if x]


class Tiles:
    def __init__(self, common: Common, barriers: Barriers) -> None:
        self.common, self.barriers, self.machine = common, barriers, common.machine
        self.memory, self.history = (
            self.machine.memories["shared"],
            self.machine.histories["shared"],
        )
        self.content = self.memory.bytes.reshape(-1, CHUNK)
        size = len(self.content)
        self.works: dict[int, Work] = {}  # numbered from 1
        # For each chunk: the last load to it, and its row and column in that box.
        self.filled, self.row, self.col = np.zeros((3, size), np.int64)
        # The last `wgmma` of each warpgroup, and the last store of each thread, to have read it.
        self.readers: dict[Hashable, np.ndarray] = {}
        self.products: dict[int, list[Work]] = defaultdict(list)  # by their first thread
        # Whether threads have themselves touched it, and written it, since that load.
        self.is_touched, self.is_written = np.zeros((2, size), bool)

    def first_chunk(self, block: int) -> int:
        return block * self.machine.shared_bytes // CHUNK

    def name(self, chunk: int) -> str:
        return self.common.name(int(chunk) * CHUNK % self.machine.shared_bytes)

    def cells(self, chunks: np.ndarray) -> np.ndarray:
        count = CHUNK // self.memory.cell_bytes
        return (chunks.reshape(-1, 1) * count + np.arange(count)).reshape(-1)

    def is_defined(self, chunks: np.ndarray) -> np.ndarray:
        defined = self.memory.defined.reshape(len(self.content), -1)
        return np.asarray(defined[chunks].all(axis=-1))

    def _number(self, work: Work) -> int:
        self.works[len(self.works) + 1] = work
        return len(self.works)

    def _deed(self, record: int) -> tuple[Deed, Access]:
        access = self.machine.program.accesses[access_of(record) - 1]
        position = thread_of(record) - self.common.batch.first_thread
        return Deed(access.site, np.array([position]), self.common.batch), access

    def visit(self, access: Access, cells: np.ndarray, positions: np.ndarray) -> None:
        """An ordinary access."""
        chunks, changes = cells * self.memory.cell_bytes // CHUNK, access.action != "load"
        if changes and (hits := self.barriers.has_barrier[cells]).any():
            first = int(hits.argmax())
            deed = Deed(access.site, positions[first : first + 1], self.common.batch)
            self.common.fail(wording.over_a_barrier(deed, self.barriers.in_cell[cells[first]]))
        for table in (self.filled, *(self.readers.values() if changes else ())):
            numbers = table[chunks]
            for number in distinct(numbers):
                self._meet(access, self.works[number], chunks, positions, numbers == number)
        self.is_touched[chunks] = True
        self.is_written[chunks] |= changes

    def _meet(
        self, access: Access, work: Work, chunks: np.ndarray, positions: np.ndarray, at: np.ndarray
    ) -> None:
        batch, theirs = self.common.batch, positions[at]
        knows = self.common.clocks.knows(work.done, theirs)
        if not knows.all():
            first = int(knows.argmin())
            unaware = np.unique(
                theirs[~knows & (batch.block[theirs] == batch.block[theirs[first]])]
            )
            deed, name = Deed(access.site, unaware, batch), self.name(chunks[at][first])
            if work.kind == "load":
                self._not_full(deed, access.action, work, name)
            self.common.fail(tiles_wording.overwritten(deed, work, name))
        if work.phase and access.action == "load":
            now, deed = self.common.clocks.now[theirs[0]], Deed(access.site, theirs, batch)
            self.common.span(
                "access", now - timeline.ACCESS_CLOCKS, now, deed, work.phase.barrier.name
            )

    def _not_full(
        self, deed: Deed, action: str, load: Work, name: str, runs_on: bool = False
    ) -> NoReturn:
        assert load.phase is not None
        wait = load.phase.barrier.passed.get(deed.warps[0])
        if wait and wait.is_idle:
            self.common.fail(self.barriers.too_soon(wait, deed))
        self.common.fail(tiles_wording.not_full(deed, action, load, name, runs_on))

    def require_full(self, work: Work, chunks: np.ndarray, views: Sequence[np.ndarray]) -> None:
        """Each view is that of a warp, or of the one thread, that starts the work."""
        numbers = self.filled[chunks]
        for number in distinct(numbers):
            load = self.works[number]
            unaware = np.array([not load.done.is_in(view) for view in views])
            if unaware.any():
                positions = work.deed.positions.reshape(len(views), -1)[unaware].reshape(-1)
                name = self.name(chunks[numbers == number].min())
                runs_on = work.kind == "wgmma" and numbers.flat[0] not in (0, number)
                self._not_full(work.deed._replace(positions=positions), "load", load, name, runs_on)

    def require_fenced(self, work: Work, chunks: np.ndarray, view: np.ndarray) -> None:
        """What threads wrote there themselves must be ordered before the work, and fenced."""
        cells = self.cells(chunks[self.is_written[chunks]])
        if not cells.size:
            return
        fail, first_thread = self.common.fail, self.common.batch.first_thread

        def name(entries: np.ndarray) -> str:
            return self.name(cells[entries.argmax()] * self.memory.cell_bytes // CHUNK)

        if (copies := self.machine.filling(cells)).any():
            fail(tiles_wording.still_copying(work, self._deed(copies.max())[0], name(copies != 0)))
        records = np.maximum(self.history.write[cells], self.history.last_atomic[cells])
        threads = np.where(records == 0, 0, thread_of(records) - first_thread)
        for row, words in ((MEMORY, tiles_wording.unordered), (FENCED, tiles_wording.unfenced)):
            if (late := (records != 0) & (time_of(records) >= view[row, threads])).any():
                order = time_of(records) << ACCESS_BITS | access_of(records)
                writer, access = self._deed(records[np.argmax(order * late)])  # the last line
                alike = late & (access_of(records) == access.number)
                writer = writer._replace(positions=np.unique(threads[alike]))
                fail(words(work, writer, name(late), self.machine.log.waits.get(access)))

    def read(self, work: Work, reader: Hashable, chunks: np.ndarray) -> None:
        if reader not in self.readers:
            self.readers[reader] = np.zeros_like(self.filled)
        self.readers[reader][chunks] = self._number(work)

    def fill(self, load: Work, chunks: np.ndarray, view: np.ndarray, data: np.ndarray) -> None:
        """`chunks` and `data` go by the rows and columns of the box."""
        cells, fail = self.cells(chunks), self.common.fail
        if (hits := self.barriers.has_barrier[cells]).any():
            fail(wording.over_a_barrier(load.deed, self.barriers.in_cell[cells[hits.argmax()]]))
        for table in (*self.readers.values(), self.filled):
            numbers = table[chunks]
            for number in distinct(numbers):
                if not self.works[number].done.is_in(view):
                    self._too_early(load, self.works[number], int(chunks[numbers == number].min()))
        if (touched := self.cells(chunks[self.is_touched[chunks]])).size:
            self.require_fenced(load, chunks, view)
            loader = int(load.deed.positions[0])
            if unordered := self.history.unordered_read(touched, loader, self._settled(view)):
                chunk = touched[unordered[0]] * self.memory.cell_bytes // CHUNK
                self._too_early(load, self._deed(unordered[1])[0], int(chunk))
            self.history.forget(touched)
        for table in self.readers.values():
            table[chunks] = 0
        self.content[chunks] = data
        self.memory.defined[cells] = True
        self.filled[chunks] = self._number(load)
        self.row[chunks], self.col[chunks] = np.indices(chunks.shape)
        self.is_touched[chunks] = self.is_written[chunks] = False

    def _settled(self, view: np.ndarray) -> np.ndarray:
        """When each thread began the last `wgmma` known to have ended. So have its reads before."""
        times = np.zeros(self.common.batch.size, np.int64)
        for works in self.products.values():
            if last := next((x for x in reversed(works) if x.done.is_in(view)), None):
                times[last.deed.positions] = last.time
        return times

    def _too_early(self, load: Work, other: Work | Deed, chunk: int) -> NoReturn:
        """`other` still needs the chunk: some work, or a thread that reads it itself."""
        fail, name = self.common.fail, self.name(chunk)
        assert load.phase is not None
        deed = other.deed if isinstance(other, Work) else other
        if isinstance(other, Work) and other.phase is load.phase:
            if deed.site == load.deed.site and deed.positions[0] != load.deed.positions[0]:
                fail(tiles_wording.many_loaders(load, other, name))
            if load.phase.arrived <= load.phase.barrier.count:
                fail(tiles_wording.boxes_overlap(load, other, name))
        theirs = load.phase.barrier.passed.get(deed.warps[0])
        if theirs and theirs.is_idle:
            fail(self.barriers.too_soon(theirs, deed))
        before = self.works.get(int(self.filled[chunk]))
        own = self.common.last_wait.get(load.deed.warps[0])
        if own and before and own.time < before.time:
            own = None  # it has not waited since
        if before and before.phase and before.phase.barrier is not load.phase.barrier:
            is_first_lap = own is not None and own.phase < 0
            if is_first_lap or (before is other and before.start != load.start):
                fail(tiles_wording.boxes_overlap(load, before, name))
        if own and own.is_idle and not own.barrier.phases[0].loads:
            fail(self.barriers.too_soon(own, load.deed))
        fail(tiles_wording.refilled(load, other, name, own))
