"""What is remembered of barriers and of asynchronous work, and who did it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from minfer.language import tr
from minfer.launch import TensorMap
from minfer.sim.findings import Event, Thread
from minfer.sim.limits import WARP
from minfer.sim.machine.batch import Batch
from minfer.sim.machine.clocks import Fact
from minfer.sim.program import Access, Action, MappedMatrix
from minfer.sim.source import Site


class Deed(NamedTuple):
    """Some threads of one block, on one line."""

    site: Site
    positions: np.ndarray
    batch: Batch

    @property
    def block(self) -> int:
        return int(self.batch.block[self.positions[0]])

    @property
    def warps(self) -> list[int]:
        """By their numbers in the batch."""
        return sorted(set(self.batch.warp[self.positions].tolist()))

    @property
    def who(self) -> Thread | str:
        first = self.batch.thread(self.positions[0])
        if self.positions.size == 1:
            return first
        warps = np.unique(self.positions % self.batch.geometry.block_size // WARP)
        lanes = np.unique(self.batch.lane[self.positions])
        words = tr(f"warp{'s' * (warps.size > 1)} {_ranges(warps)}", f"线程束 {_ranges(warps)}")
        if lanes.size < WARP:
            some = _ranges(lanes)
            words = tr(f"lane{'s' * (lanes.size > 1)} {some} of {words}", f"{words} 的 lane {some}")
        if not first.block:
            return words
        block = first.block[0] if len(first.block) == 1 else first.block
        return tr(f"{words} of block {block}", f"线程块 {block} 的{words}")

    def did(self, en: str, zh: str, action: Action | None = None) -> Event:
        return Event(self.site, self.who, tr(en, zh), action)


def _ranges(numbers: np.ndarray) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return tr(", ", "、").join(f"{x[0]}–{x[-1]}" if x.size > 1 else str(x[0]) for x in runs)


def merged(deeds: list[Deed]) -> list[Deed]:
    """One for each line and block."""
    groups: dict[tuple[Site, int], list[Deed]] = {}
    for deed in deeds:
        groups.setdefault((deed.site, deed.block), []).append(deed)
    return [
        alike[0]._replace(positions=np.unique(np.concatenate([x.positions for x in alike])))
        for alike in groups.values()
    ]


@dataclass(eq=False)
class Phase:
    barrier: "Barrier"
    number: int  # from 0 on. A kernel knows only its last bit
    ended: Fact
    view: np.ndarray  # what a wait for it learns
    arrivals: list[Deed] = field(default_factory=list)
    announcements: list[tuple[Deed, int]] = field(default_factory=list)  # of so many bytes
    loads: list["Work"] = field(default_factory=list)
    clock: float = 0
    round: int = 0  # of its last arrival or load. A round ends when no thread can run

    @property
    def arrived(self) -> int:
        return sum(deed.positions.size for deed in self.arrivals)

    @property
    def has_repeats(self) -> bool:
        """Whether a thread has arrived twice from the same line."""
        return sum(deed.positions.size for deed in merged(self.arrivals)) < self.arrived

    @property
    def expected(self) -> int:
        return sum(size * deed.positions.size for deed, size in self.announcements)

    @property
    def delivered(self) -> int:
        return sum(load.size for load in self.loads)


class Wait(NamedTuple):
    deed: Deed
    barrier: "Barrier"
    phase: int  # the number of the one that has to end. -1 is that before the first
    is_idle: bool  # whether the threads knew already that it had
    is_first: bool  # of their waits at this barrier
    time: int = 0  # at which they got past


class Meeting(NamedTuple):
    """A warp's wait at a named barrier, for so many threads."""

    deed: Deed
    threads: int


@dataclass(eq=False)
class Barrier:
    name: str
    block: int
    offset: int
    count: int
    init: Deed
    exists: Fact
    phases: list[Phase] = field(default_factory=list)  # the last is the current one
    waiting: list[Wait] = field(default_factory=list)
    passed: dict[int, Wait] = field(default_factory=dict)  # each warp's last wait


@dataclass(eq=False)
class Work:
    """A TMA load, a TMA store or a `wgmma`, as far as it uses one block's shared memory."""

    kind: Literal["load", "store", "wgmma"]
    deed: Deed
    done: Fact
    time: int
    start: int = 0  # these three for a box
    size: int = 0
    matrix: TensorMap | None = None
    phase: Phase | None = None  # that a load's bytes count for
    waited: Deed | None = None  # where a store or a product was waited for
    sums: Access | None = None  # a product's accumulators
    is_committed: bool = True
    ranks: int = -1  # the mask of a multicast
    clock: float = 0  # at which it ends


class Copy(NamedTuple):
    """All about one box, for the debugger."""

    deed: Deed
    is_load: bool
    mapped: MappedMatrix
    corner: tuple[int, ...]
    start: int  # in the shared memory of each of the blocks
    blocks: list[int]
    numbers: np.ndarray
    inside: tuple[slice, slice]  # the part that is within the matrix
    offsets: np.ndarray  # of that part's elements, in global memory


class Operand(NamedTuple):
    """A, or B transposed."""

    numbers: np.ndarray
    chunks: np.ndarray | None = None  # in the block's shared memory, unless registers have it
    k_across: bool = True


class Product(NamedTuple):
    """All about one warpgroup's `wgmma`, for the debugger."""

    deed: Deed
    kind: str
    tiles: tuple[Operand, Operand]
    name: str  # of the accumulators
    first: int  # their place in local memory, in elements
    sums: np.ndarray  # a row for each register, and a column for each thread
