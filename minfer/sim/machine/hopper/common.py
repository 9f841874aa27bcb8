"""What Hopper's units have in common: addresses, who knows what, and how they report."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from minfer.sim import timeline
from minfer.sim.findings import Finding
from minfer.sim.limits import WARP, WARPGROUP
from minfer.sim.machine.hopper import wording
from minfer.sim.machine.hopper.records import Copy, Deed, Meeting, Product, Wait
from minfer.sim.machine.state import State
from minfer.sim.program import SharedArray
from minfer.sim.source import Site

# As on an H100: the system has the first KiB, and a block's rank in its cluster is in the top byte.
FIRST_ADDRESS, RANK_BIT = 1024, 24
_BYTE = np.dtype(np.uint8)


class Common:
    def __init__(self, machine: State) -> None:
        assert machine.ordering.clocks is not None
        self.machine, self.batch, self.clocks = machine, machine.batch, machine.ordering.clocks
        size, self.cluster = machine.geometry.block_size, machine.geometry.cluster
        within = np.arange(self.batch.size, dtype=np.int64) % size
        self.warpgroup = self.batch.block * -(-size // WARPGROUP) + within // WARPGROUP
        self.last_wait: dict[int, Wait] = {}  # each warp's, on any barrier
        self.last_meeting: dict[int, Meeting] = {}
        self.told: list[Copy | Product] | None = None  # a list, if the debugger listens

    def each(self, site: Site, *values: Any, by: Any = None) -> Iterator[tuple[Any, ...]]:
        """The active threads of a block, or of a group in `by`, that agree on all the values.

        Gives them as a deed, and then those values.
        """

        def split(positions: np.ndarray, rest: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
            if not rest:
                yield (Deed(site, positions, self.batch),)
                return
            column, parts = rest[-1], [(positions, rest[-1])]
            if type(column) is np.ndarray:
                own = column[positions]
                kinds = own[:1] if (own == own[0]).all() else np.unique(own)
                parts = [(positions[own == kind], kind) for kind in kinds]
            for part, value in parts:
                yield from ((*each, int(value)) for each in split(part, rest[:-1]))

        groups = self.batch.block if by is None else by
        return (x[:-1] for x in split(self.machine.active.positions, (*values, groups)))

    def threads_of(self, block: int) -> np.ndarray:
        size = self.machine.geometry.block_size
        return np.arange(block * size, (block + 1) * size, dtype=np.int64)

    def lanes_of(self, position: int) -> np.ndarray:
        """All the threads of this one's warp."""
        return np.flatnonzero(self.batch.warp == self.batch.warp[position])

    def tick(self) -> int:
        """Call before what threads know changes. Gives a time after all that they have done."""
        return self.machine.tick()

    def view(self, positions: np.ndarray) -> np.ndarray:
        return self.clocks.view(positions, self.tick())

    def address(self, offset: Any) -> Any:
        rank = self.batch.block % self.cluster if self.cluster > 1 else 0
        return (rank << RANK_BIT) + FIRST_ADDRESS + offset

    def offset(self, deed: Deed, address: int, size: int, what: str) -> int:
        """Where these bytes start within the block's own shared memory."""
        offset = address - (deed.block % self.cluster << RANK_BIT) - FIRST_ADDRESS
        self.require_inside(deed, offset, size, what)
        array = self.array_at(offset)
        if array.size and offset + size > array.start + array.size:
            self.fail(wording.past_its_array(deed, what, offset - array.start, size, array))
        return offset

    def require_inside(self, deed: Deed, offset: int, size: int, what: str) -> None:
        if offset < 0 or offset + size > self.machine.shared_bytes:
            dynamic = self._dynamic_start()
            self.fail(wording.outside(deed, what, offset, size, self.machine.shared_bytes, dynamic))

    def _dynamic_start(self) -> int | None:
        register = self.machine.program.dynamic_start
        return None if register is None else int(self.machine.program.registers[register])

    def array_at(self, offset: int) -> SharedArray:
        program, start = self.machine.program, self._dynamic_start()
        if start is not None and offset >= start:
            name = min(program.dynamic, key=lambda name: name == "shared")
            return SharedArray(name, _BYTE, start, (0,), (1,), program.dynamic_alignment)
        earlier = (each for each in program.static if each.start <= offset)
        unnamed = SharedArray("shared", _BYTE, 0, (0,), (1,))
        return max(earlier, key=lambda each: each.start, default=unnamed)

    def name(self, offset: int) -> str:
        """Such as `tiles + 8192`, in bytes."""
        array = self.array_at(offset)
        return f"{array.name} + {offset - array.start}" if offset > array.start else array.name

    def fail(self, finding: Finding) -> NoReturn:
        """What follows a mistake here is a mere consequence, so the launch ends."""
        self.machine.log.note(finding)
        self.machine.halt()

    def span(
        self, kind: timeline.Kind, start: float, end: float, deed: Deed, slot: str = ""
    ) -> None:
        spans = self.machine.timeline
        if not self.batch.first_block + deed.block and len(spans) < timeline.MOST_SPANS:
            warps = tuple(sorted(set((deed.positions // WARP).tolist())))
            spans.append(timeline.Span(kind, float(start), float(end), warps, slot))

    def wait_until(self, deed: Deed, clock: float) -> None:
        """For the timeline."""
        now = self.clocks.now
        for start in set(now[deed.positions].tolist()):
            if start < clock:
                late = deed.positions[now[deed.positions] == start]
                self.span("wait", start, clock, deed._replace(positions=late))
                now[late] = clock
