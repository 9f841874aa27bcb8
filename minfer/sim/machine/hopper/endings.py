"""Why threads wait for ever, and what a block that has ended still owes."""

from collections.abc import Iterator, Mapping

import numpy as np

from minfer.sim.findings import Event, Finding
from minfer.sim.machine.clocks import RAN
from minfer.sim.machine.hopper import waits_wording, wording
from minfer.sim.machine.hopper.barriers import Barriers
from minfer.sim.machine.hopper.common import Common
from minfer.sim.machine.hopper.copies import Tma
from minfer.sim.machine.hopper.gatherings import Gatherings, Named
from minfer.sim.machine.hopper.records import Barrier, Deed, Phase, Wait, merged
from minfer.sim.program import Meet, Segment

Waiting = Mapping[Meet, np.ndarray]


def _excess(barriers: Barriers, stuck: list[Event]) -> Iterator[Finding]:
    """Too much for a phase is a mistake whether or not anyone waits."""
    for barrier in barriers.known.values():
        phase = barrier.phases[-1]
        if phase.arrived > barrier.count:
            yield from _forgotten(barriers, barriers.twins(barrier), stuck)
            wait = barriers.needless.get(phase.arrivals[-1].warps[0])
            if wait and phase.has_repeats:
                yield barriers.too_soon(wait)
            yield waits_wording.wrong_count(phase, stuck)
        if phase.arrived == barrier.count and phase.delivered > phase.expected:
            yield waits_wording.wrong_bytes(phase, stuck)


def _forgotten(barriers: Barriers, among: list[Barrier], stuck: list[Event]) -> Iterator[Finding]:
    """Threads wait at it, and nothing has ever come, but has to the same one in another block."""
    for barrier in among:
        own, rank = barrier.phases[0], barrier.block % barriers.common.cluster
        if (barrier.waiting or barrier.passed) and not own.arrivals and not own.loads:
            for twin in barriers.twins(barrier):
                if twin.phases[0].arrivals:
                    yield waits_wording.forgotten_block(twin.phases[0], rank, stuck)


def _lacking_bytes(barriers: Barriers, phase: Phase, stuck: list[Event]) -> Finding:
    """The other blocks may have got just what this one lacks."""
    rank = phase.barrier.block % barriers.common.cluster
    twins = (twin for twin in barriers.twins(phase.barrier) if len(twin.phases) > phase.number)
    missed = {
        (load.deed.block, load.start): load
        for twin in twins
        for load in twin.phases[phase.number].loads
        if not load.ranks >> rank & 1
    }
    if missed and sum(load.size for load in missed.values()) == phase.expected - phase.delivered:
        return waits_wording.left_out(phase, next(iter(missed.values())), rank, stuck)
    return waits_wording.wrong_bytes(phase, stuck)


def deadlock(common: Common, barriers: Barriers, meetings: Gatherings, waiting: Waiting) -> Finding:
    """No thread can run. One wait holds up the next, so the likeliest causes are tried first."""
    waits = [wait for barrier in barriers.known.values() for wait in barrier.waiting]
    others = [
        deed
        for meet, here in waiting.items()
        for deed in _by_block(common, meet, here)
        if not any(wait.deed.site == deed.site and wait.deed.block == deed.block for wait in waits)
    ]
    named = [deed for use in meetings.named.values() for deed in use.waiting]
    for deed in [wait.deed for wait in waits] + merged(named) or others:
        now = common.clocks.now[deed.positions].max()
        common.span("stuck", now, now, deed)
    stuck = waits_wording.stuck(waits, others)
    awaited = list(dict.fromkeys(wait.barrier for wait in waits))
    phases = sorted((barrier.phases[-1] for barrier in awaited), key=lambda phase: phase.round)

    def causes() -> Iterator[Finding]:
        yield from _excess(barriers, stuck)
        yield from _short_handed(common, meetings, waiting, stuck, only_hopeless=True)
        if short := next((x for x in phases if 0 < x.arrived < x.barrier.count), None):
            for phase in phases:  # one that stalled before it holds up those who have yet to come
                if phase.round < short.round and phase.arrived == phase.barrier.count:
                    yield _lacking_bytes(barriers, phase, stuck)
            yield waits_wording.wrong_count(short, stuck)
        loaders = barriers.loaders()
        for wait in waits:
            is_new = not wait.phase and loaders.isdisjoint(wait.deed.positions.tolist())
            if is_new and not wait.barrier.phases[0].arrivals and _is_producer(wait, waiting):
                yield waits_wording.first_lap(wait, stuck)
        yield from _forgotten(barriers, awaited, stuck)
        for phase in phases:
            if phase.expected != phase.delivered and (phase.arrivals or common.cluster == 1):
                yield _lacking_bytes(barriers, phase, stuck)
        for use in meetings.named.values():
            if use.waiting and not _is_held_up(use, meetings, waits, waiting):
                yield waits_wording.too_few(merged(use.arrivals), use.number, use.count, stuck)
        if waits:
            yield waits_wording.nobody_comes(min(waits, key=lambda wait: wait.phase), stuck)
        yield from _short_handed(common, meetings, waiting, stuck, only_hopeless=False)

    return next(causes())


def _short_handed(
    common: Common, meetings: Gatherings, waiting: Waiting, stuck: list[Event], only_hopeless: bool
) -> Iterator[Finding]:
    """Meetings that lack threads. One is hopeless if no way leads there from where those are."""
    batch, ahead = common.batch, {meet: _meets_after(meet) for meet in waiting}
    calls = {call.site: call for call in meetings.early}
    for meet, here in waiting.items():
        call, is_cluster = calls.get(meet.site), meet.name == "sync_cluster"
        if not (call or is_cluster or meet.name == "syncthreads"):
            continue
        groups = (
            meetings.groups(call) if call else batch.block // (is_cluster * common.cluster or 1)
        )
        own = groups == groups[here.argmax()]
        may_come = ~common.machine.alive & is_cluster
        for other, there in waiting.items():
            if any(x is meet or (is_cluster and x.name == meet.name) for x in ahead[other]):
                may_come |= there
        if only_hopeless and may_come[own].all() and (not call or own.sum() == call.size):
            continue
        deed = next(_by_block(common, meet, here & own))
        if call:
            yield waits_wording.incomplete(deed, call.name, call.size, stuck)
        elif is_cluster:
            yield waits_wording.whole_cluster(deed, stuck)
        else:
            yield waits_wording.whole_block(deed, meetings.unused_number(), stuck)


def _meets_after(meet: Meet) -> list[Meet]:
    """It, and all that its threads may yet come to."""
    ahead = {meet.target}
    todo = [meet.target]
    for segment in todo:
        todo += (new := set(segment.successors()) - ahead)
        ahead |= new
    return [meet, *(segment.end for segment in todo if isinstance(segment.end, Meet))]


def _by_block(common: Common, meet: Meet, here: np.ndarray) -> Iterator[Deed]:
    batch = common.batch
    for block in np.unique(batch.block[here]):
        yield Deed(meet.site, np.flatnonzero(here & (batch.block == block)), batch)


def _is_producer(wait: Wait, waiting: Waiting) -> bool:
    """Whether the threads would go on to load, before they multiply or wait again."""
    ahead: list[Segment] = [_meet_of(wait, waiting).target]
    for segment in ahead:
        if any(step.label == "load_box" for step in segment.instructions):
            return True
        if not isinstance(segment.end, Meet):
            ahead += [x for x in segment.successors() if x not in ahead]
    return False


def _is_held_up(use: Named, meetings: Gatherings, waits: list[Wait], waiting: Waiting) -> bool:
    """Whether the missing threads may yet come, and the count here is unlikely to be the cause.

    It has worked before, or those who wait here have yet to take a slot.
    """
    deed = use.waiting[0]
    if deed.site not in meetings.passed and deed.warps[0] in meetings.common.last_wait:
        return False
    stalled = (_meet_of(wait, waiting) for wait in waits if wait.deed.block == deed.block)
    return any(x.name == "arrive_named" for meet in stalled for x in _meets_after(meet))


def _meet_of(wait: Wait, waiting: Waiting) -> Meet:
    return next(meet for meet, here in waiting.items() if here[wait.deed.positions[0]])


def debts(common: Common, barriers: Barriers, tma: Tma) -> Iterator[Finding]:
    """All threads have ended. A block's shared memory went when its own last thread did."""
    yield from _excess(barriers, [])
    for pending in tma.stores.values():
        if pending:
            yield wording.store_outlives(pending[-1])
    views = [common.view(common.threads_of(block)) for block in range(common.batch.blocks)]
    for barrier in barriers.known.values():
        for phase in barrier.phases[-2:]:
            if phase.loads and not phase.ended.is_in(views[barrier.block]):
                yield wording.load_outlives(phase.loads[-1], barrier)
    for deed, barrier, time in barriers.remote.values():
        if (views[barrier.block][RAN, deed.positions] < time).any():
            yield wording.arrival_outlives(deed, barrier)
