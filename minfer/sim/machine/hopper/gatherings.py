"""Where some of a block's threads meet: warps and warpgroups, named barriers, and the cluster."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from minfer.sim.limits import WARP
from minfer.sim.machine.clocks import Fact
from minfer.sim.machine.hopper import waits_wording, wording
from minfer.sim.machine.hopper.common import Common
from minfer.sim.machine.hopper.records import Deed, Meeting
from minfer.sim.source import Site

NAMED_BARRIERS = 16  # of which `cuda.syncthreads` has the first


class Call(NamedTuple):
    """An instruction that all the threads of a warp, or of a warpgroup, have to make together."""

    name: str
    site: Site
    size: int
    identity: Hashable


@dataclass
class Named:
    """One use of a named barrier."""

    number: int
    count: int
    view: np.ndarray
    arrivals: list[Deed] = field(default_factory=list)
    waiting: list[Deed] = field(default_factory=list)


class Gatherings:
    def __init__(self, common: Common) -> None:
        self.common, self.clocks, self.machine = common, common.clocks, common.machine
        self.early: dict[Call, np.ndarray] = {}  # the threads that wait there for the others
        self.named: dict[tuple[int, int], Named] = {}  # by block and number
        self.last_use: dict[tuple[int, int], tuple[Named, Fact]] = {}
        self.passed: set[Site] = set()  # the `sync_named` calls that some warp has got past
        self.at_cluster = np.zeros(common.batch.size, bool)
        self.cluster_waits: list[Deed] = []

    def groups(self, call: Call) -> np.ndarray:
        return self.common.batch.warp if call.size == WARP else self.common.warpgroup

    def gather(self, call: Call) -> None:
        """It orders no accesses."""
        here, groups = self.machine.active.mask | self.early.pop(call, False), self.groups(call)
        counts = np.bincount(groups[here].astype(np.intp), minlength=int(groups[-1]) + 1)
        early = here & (counts != call.size)[groups]
        np.copyto(self.machine.blocked, early, where=here)
        if early.any():
            self.early[call] = early

    def arrive_named(self, site: Site, waits: bool, numbers: Any, counts: Any) -> None:
        common = self.common
        for deed, number, count in common.each(site, numbers, counts, by=common.batch.warp):
            name, most = "sync_named" if waits else "arrive_named", common.batch.geometry.block_size
            if not 0 < number < NAMED_BARRIERS:
                common.fail(wording.bad_operand(deed, name, number, f"1–{NAMED_BARRIERS - 1}"))
            if count % WARP or not 0 < count <= most:
                common.fail(wording.bad_operand(deed, name, count, f"{WARP}, {2 * WARP}, … {most}"))
            key = deed.block, number
            if (last := self.last_use.get(key)) and not last[1].is_in(common.view(deed.positions)):
                common.fail(waits_wording.crowded(deed, number, last[0].count, last[0].arrivals))
            use = self.named.setdefault(key, Named(number, count, self.clocks.blank()))
            if count != use.count:
                common.fail(waits_wording.two_counts(deed, count, use.arrivals[0], use.count))
            np.maximum(use.view, common.view(deed.positions), out=use.view)
            use.arrivals.append(deed)
            if waits:
                use.waiting.append(deed)
                self.machine.blocked[deed.positions] = True
            if WARP * len(use.arrivals) == count:
                self.last_use[key] = use, self._release(self.named.pop(key))

    def unused_number(self) -> int:
        """Kernels count theirs from 1 up."""
        used = {number for _, number in (*self.named, *self.last_use)}
        return max(set(range(1, NAMED_BARRIERS)) - used, default=1)

    def _release(self, use: Named) -> Fact:
        ended, time = Fact(self.common.batch.size), self.common.tick()
        clock = max(self.clocks.now[deed.positions].max() for deed in use.arrivals)
        for deed in use.waiting:
            self.common.wait_until(deed, clock)
            self.common.last_meeting[deed.warps[0]] = Meeting(deed, use.count)
            self.passed.add(deed.site)
        if use.waiting:
            positions = np.concatenate([deed.positions for deed in use.waiting])
            self.clocks.learn(positions, use.view)
            ended.witness(positions, time)
            self.machine.blocked[positions] = False
        return ended

    def sync_cluster(self, site: Site) -> None:
        positions = self.machine.active.positions
        self.at_cluster[positions] = self.machine.blocked[positions] = True
        self.cluster_waits += [deed for (deed,) in self.common.each(site)]

    def release_clusters(self) -> bool:
        """Those whose threads have all come or ended. Says if there were any."""
        if not self.cluster_waits:
            return False
        size = self.common.cluster * self.machine.geometry.block_size
        is_whole = (self.at_cluster == self.machine.alive).reshape(-1, size).all(axis=1)
        clusters = np.flatnonzero(is_whole & self.at_cluster.reshape(-1, size).any(axis=1))
        for first in (clusters * size).tolist():
            positions = first + np.flatnonzero(self.at_cluster[first : first + size])
            self.clocks.learn(positions, self.clocks.only_ran(self.common.view(positions)))
            self.clocks.now[positions] = self.clocks.now[positions].max()
            self.at_cluster[positions] = self.machine.blocked[positions] = False
        self.cluster_waits = [x for x in self.cluster_waits if self.at_cluster[x.positions[0]]]
        return bool(clusters.size)
