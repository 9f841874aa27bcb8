"""`mbarrier`: a barrier in shared memory, whose phase ends when its arrivals and bytes are all in.

A phase ends here only when no thread can run. By then all that could count for it on a GPU has
come, so too many arrivals or bytes show as clearly as too few.
"""

import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from minfer.sim.findings import Finding
from minfer.sim.machine.clocks import RAN, Fact
from minfer.sim.machine.hopper import waits_wording, wording
from minfer.sim.machine.hopper.common import Common
from minfer.sim.machine.hopper.records import Barrier, Deed, Phase, Wait, Work
from minfer.sim.source import Site

BARRIER_BYTES = 8
MOST = 2**20 - 1  # arrivals, and bytes


class Barriers:
    def __init__(self, common: Common) -> None:
        self.common, self.clocks, self.machine = common, common.clocks, common.machine
        self.known: dict[tuple[int, int], Barrier] = {}  # by block and offset
        self.remote: dict[Any, tuple[Deed, Barrier, int]] = {}  # last arrivals from other blocks
        self.named: Counter[tuple[int, str]] = Counter()
        self.needless: dict[int, Wait] = {}  # each warp's first wait for tiles that ended at once
        # By line and warp: the last wait that had something to wait for.
        self.earnest: dict[Site, dict[int, Wait]] = defaultdict(dict)
        self.round = 0
        self.in_cell: dict[int, Barrier] = {}
        self.has_barrier = np.zeros(self.machine.memories["shared"].cells, bool)  # for each cell

    def _offset(self, deed: Deed, address: int) -> int:
        offset = self.common.offset(deed, address, BARRIER_BYTES, "mbarrier")
        if offset % BARRIER_BYTES:
            self.common.fail(wording.crooked_barrier(deed, self.common.name(offset)))
        return offset

    def init(self, site: Site, address: Any, count: Any) -> None:
        common, machine = self.common, self.machine
        for deed, at, arrivals in common.each(site, address, count):
            offset = self._offset(deed, at)
            old = self.known.get((deed.block, offset))
            name = old.name if old else self._name(deed, offset)
            if not 1 <= arrivals <= MOST:
                common.fail(wording.bad_operand(deed, "init_barrier", arrivals, f"1–{MOST:,}"))
            if deed.positions.size > 1:
                common.fail(wording.many_inits(deed, name))
            if old and (old.waiting or old.phases[-1].arrivals or old.phases[-1].loads):
                common.fail(wording.init_in_use(deed, old))
            if old and old.init.site != site and len(old.phases) == 1:
                common.fail(wording.same_place(deed, old))
            barrier = Barrier(name, deed.block, offset, arrivals, deed, Fact(common.batch.size))
            barrier.exists.witness(deed.positions, common.tick())
            self._open(barrier)
            self.known[deed.block, offset] = barrier
            first, unit = deed.block * machine.shared_bytes + offset, machine.shared_cell_bytes
            for cell in range(first // unit, (first + BARRIER_BYTES - 1) // unit + 1):
                self.has_barrier[cell], self.in_cell[cell] = True, barrier

    def _name(self, deed: Deed, offset: int) -> str:
        """Such as `empty[1]`, for the second that is set up as `init_barrier(empty + ...)`."""
        if not (found := re.search(r"init_barrier\(\s*(\w+)\s*[+,]", deed.site.text)):
            return self.common.name(offset)
        self.named[deed.block, found[1]] += 1
        return f"{found[1]}[{self.named[deed.block, found[1]] - 1}]"

    def _open(self, barrier: Barrier) -> None:
        ended = Fact(self.common.batch.size)
        barrier.phases.append(Phase(barrier, len(barrier.phases), ended, self.clocks.blank()))

    def find(self, deed: Deed, address: int, block: int) -> Barrier:
        """That block's barrier at this address, which the threads must know to have been set up."""
        offset = self._offset(deed, address)
        barrier = self.known.get((block, offset))
        if barrier is None or not self.clocks.knows(barrier.exists, deed.positions).all():
            name, is_remote = self.common.name(offset), block != deed.block
            self.common.fail(wording.no_barrier(deed, name, barrier, is_remote))
        return barrier

    def block_at(self, deed: Deed, rank: int) -> int:
        if not 0 <= rank < self.common.cluster:
            self.common.fail(wording.no_such_rank(deed, rank, self.common.cluster))
        return deed.block - deed.block % self.common.cluster + rank

    def twins(self, barrier: Barrier) -> list[Barrier]:
        """Those at the same place in the cluster's other blocks."""
        first = barrier.block - barrier.block % self.common.cluster
        keys = ((first + rank, barrier.offset) for rank in range(self.common.cluster))
        return [twin for key in keys if (twin := self.known.get(key)) and twin is not barrier]

    def _may_be_early(self, deed: Deed, barrier: Barrier) -> bool:
        """Whether, on a GPU, the phase before the current one may not have ended yet."""
        past = barrier.phases[-2:-1]
        return bool(past) and not self.clocks.knows(past[0].ended, deed.positions).all()

    def _arrive(self, deed: Deed, barrier: Barrier) -> Phase:
        if self._may_be_early(deed, barrier):
            self.common.fail(waits_wording.early_arrival(deed, barrier))
        phase = barrier.phases[-1]
        np.maximum(phase.view, self.common.view(deed.positions), out=phase.view)
        phase.arrivals.append(deed)
        phase.round = self.round
        phase.clock = max(phase.clock, self.clocks.now[deed.positions].max())
        return phase

    def arrive(self, site: Site, address: Any, ranks: Any) -> None:
        for deed, at, rank in self.common.each(site, address, ranks):
            barrier = self.find(deed, at, self.block_at(deed, rank))
            self._arrive(deed, barrier)
            if barrier.block != deed.block:
                key = barrier, deed.positions.tobytes()
                self.remote[key] = deed, barrier, self.machine.ordering.time

    def expect(self, site: Site, address: Any, count: Any) -> None:
        for deed, at, size in self.common.each(site, address, count):
            if size > MOST:
                self.common.fail(wording.bad_operand(deed, "expect_bytes", size, f"0–{MOST:,}"))
            phase = self._arrive(deed, self.find(deed, at, deed.block))
            phase.announcements.append((deed, size))

    def deliver(self, load: Work, view: np.ndarray) -> None:
        """Its bytes order no other access of the thread that started it."""
        phase = load.phase
        assert phase is not None
        if self._may_be_early(load.deed, phase.barrier):
            self.common.fail(waits_wording.early_bytes(load, phase.barrier))
        np.maximum(phase.view[RAN], view[RAN], out=phase.view[RAN])
        phase.loads.append(load)
        phase.round = self.round
        phase.clock = max(phase.clock, load.clock)

    def wait(self, site: Site, address: Any, parities: Any) -> None:
        """Which phase is meant follows from the last one whose end the warp knows of."""
        for deed, at, parity in self.common.each(site, address, parities):
            barrier = self.find(deed, at, deed.block)
            if parity > 1:
                self.common.fail(waits_wording.not_a_parity(deed, (parity + 2**31) % 2**32 - 2**31))
            known = self._known_phases(barrier, deed.positions)
            for count in set(known.tolist()):
                part, is_idle = deed._replace(positions=deed.positions[known == count]), count % 2
                is_idle ^= parity
                is_first = part.warps[0] not in barrier.passed
                wait = Wait(part, barrier, count - is_idle, bool(is_idle), is_first)
                if not is_idle:
                    self.earnest[site].update(dict.fromkeys(part.warps, wait))
                if wait.phase < barrier.phases[-1].number - 1:
                    self._overtaken(wait)
                if wait.phase < barrier.phases[-1].number:
                    self._pass(wait)
                else:
                    barrier.waiting.append(wait)
                    self.machine.blocked[part.positions] = True

    def too_soon(self, wait: Wait, then: Deed | None = None) -> Finding:
        """For a wait that ended at once and should not have. Its parity may yet be right."""
        warp, earnest = wait.deed.warps[0], self.earnest[wait.deed.site]
        first = wait.barrier.phases[0]
        is_release = first.arrivals and not first.loads and not first.announcements
        if wait.is_first and is_release and int(wait.deed.positions[0]) in self.loaders():
            return waits_wording.early_release(wait)
        for other in earnest.values():
            is_skipped = other.barrier is wait.barrier and other.phase > wait.phase
            if warp not in other.deed.warps and (is_skipped or warp not in earnest):
                return waits_wording.out_of_turn(wait, other, self.common.last_meeting.get(warp))
        return waits_wording.wrong_parity(wait, then)

    def loaders(self) -> set[int]:
        """The threads that have had TMA fill a slot."""
        loads = (load for barrier in self.known.values() for load in barrier.phases[0].loads)
        return {int(load.deed.positions[0]) for load in loads}

    def _overtaken(self, wait: Wait) -> None:
        self.common.fail(self.too_soon(wait) if wait.is_idle else waits_wording.overtaken(wait))

    def _known_phases(self, barrier: Barrier, positions: np.ndarray) -> np.ndarray:
        known, warps = np.zeros(positions.size, np.int64), self.common.batch.warp[positions]
        for phase in barrier.phases[-2::-1]:
            knows = self.clocks.knows(phase.ended, positions)
            knows = knows if knows.all() else np.isin(warps, warps[knows])
            known[knows & (known == 0)] = phase.number + 1
            if known.all():
                break
        return known

    def _pass(self, wait: Wait) -> None:
        deed, barrier = wait.deed, wait.barrier
        wait = wait._replace(time=self.common.tick())
        if wait.phase >= 0:
            phase = barrier.phases[wait.phase]
            self.clocks.learn(deed.positions, phase.view)
            phase.ended.witness(deed.positions, wait.time)
            self.common.wait_until(deed, phase.clock)
        for warp in deed.warps:
            barrier.passed[warp] = self.common.last_wait[warp] = wait
            if wait.is_idle and barrier.phases[0].loads:
                self.needless.setdefault(warp, wait)
        self.machine.blocked[deed.positions] = False

    def end_phases(self) -> bool:
        """Those whose counts are met exactly. Says if there were any."""
        self.round += 1
        ending = [x for x in self.known.values() if x.phases[-1].arrived == x.count]
        ending = [x for x in ending if x.phases[-1].expected == x.phases[-1].delivered]
        for barrier in ending:
            self._check_passed(barrier)
            self._open(barrier)
            waits, barrier.waiting = barrier.waiting, []
            for wait in waits:
                self._pass(wait)
        return bool(ending)

    def _check_passed(self, barrier: Barrier) -> None:
        """Those who wait for the last phase must be past before this one ends."""
        phase, warps = barrier.phases[-1], self.common.batch.warp
        for warp, wait in barrier.passed.items():
            if wait.phase == phase.number - 1 and phase.view[RAN, warps == warp].max() <= wait.time:
                self._overtaken(wait)
