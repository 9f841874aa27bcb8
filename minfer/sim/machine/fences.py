"""What fences and atomics tell one thread of another's past.

A thread that has fenced releases what came before the fence at each address where it then makes an
atomic. One that looks at the result of a later atomic there acquires that. It passes on what it
has acquired in its own atomics, and at barriers. Hopper's barriers pass on both what a fence
covers and what has been acquired: `clocks.py` says who has heard from whom.

Each address counts its releases. What a thread knows is, for each address, the count that it saw.
"""

import bisect
from collections import defaultdict

import numpy as np

from minfer.sim.limits import WARP
from minfer.sim.machine.batch import Active, Batch
from minfer.sim.machine.clocks import Clocks

_SCOPES = 2  # how far a fence reaches: its block, or the grid


class Fences:
    def __init__(self) -> None:
        self.states: list[dict[int, int]] = [{}]  # what may be known, by number. They never change
        self.offered: dict[int, int] = {}  # for an address, the state that an atomic there acquires
        self._joined: dict[tuple[int, int], int] = {}
        # For a scope and an owner (a thread, or ~block), at each address: up to which time each
        # release covers the owner's past, and the address's count then.
        self.released: dict[tuple[int, int], dict[int, list[tuple[int, int]]]] = defaultdict(dict)

    def begin(self, batch: Batch, clocks: Clocks | None) -> None:
        self.batch, self.clocks = batch, clocks
        self.acquired: list[tuple[int, int, int]] = []  # with clocks: who, when, and which state
        self.knows = np.zeros(batch.size, np.int64)
        # For each scope and thread: how much fences cover of its own past, its block's and, once
        # there has been a `syncwarp`, of each lane's in its warp.
        self.own, self.block = np.zeros((2, _SCOPES, batch.size), np.int64)
        self.lanes: np.ndarray | None = None

    def _join(self, one: int, other: int) -> int:
        if one == other or not one or not other:
            return one or other
        if (one, other) not in self._joined:
            a, b = self.states[one], self.states[other]
            both = b | {address: n for address, n in a.items() if n > b.get(address, 0)}
            joined = other if both == b else one if both == a else self._new(both)
            self._joined[one, other] = joined
        return self._joined[one, other]

    def _new(self, state: dict[int, int]) -> int:
        self.states.append(state)
        return len(self.states) - 1

    def _pool(self, positions: np.ndarray, groups: np.ndarray) -> None:
        """The threads of each group tell each other what they know."""
        pooled = np.zeros(groups.max() + 1, np.int64)
        for pair in np.unique(groups.astype(np.int64) << 32 | self.knows[positions]).tolist():
            group, state = divmod(pair, 2**32)
            pooled[group] = self._join(int(pooled[group]), state)
        self.knows[positions] = pooled[groups]

    def _catch_up(self, positions: np.ndarray) -> None:
        """With what was acquired by the threads that these have since heard from."""
        for acquirer, time, state in self.acquired:
            assert self.clocks is not None
            who, when = (np.full(positions.size, x, np.int64) for x in (acquirer, time))
            heard = positions[self.clocks.seen(who, when, positions)]
            for old in np.unique(self.knows[heard]).tolist():
                self.knows[heard[self.knows[heard] == old]] = self._join(old, state)

    def barrier(self, active: Active) -> None:
        batch = self.batch
        for own, block in zip(self.own, self.block, strict=True):
            latest = np.maximum(own, block).reshape(batch.blocks, -1).max(axis=1)
            block[active.mask] = active.pick(latest[batch.block])
        self._pool(active.positions, active.pick(batch.block))

    def syncwarp(self, active: Active, groups: np.ndarray, met: np.ndarray) -> None:
        """`met` has, for each active thread and each lane, whether they have just met."""
        batch, positions = self.batch, active.positions
        if self.lanes is None:
            self.lanes = np.zeros((_SCOPES, batch.size, WARP), np.int64)
        for own, lanes in zip(self.own, self.lanes, strict=True):
            theirs = batch.by_warp(own)[batch.warp[positions]]
            lanes[positions] = np.maximum(lanes[positions], theirs * met)
        self._pool(positions, groups)

    def fence(
        self,
        active: Active,
        whole_grid: bool,
        time: int,
        barrier: np.ndarray,
        heard: np.ndarray | None,
    ) -> None:
        """A fence also covers what a barrier or a `syncwarp` has put before it."""
        here = slice(1 + whole_grid), active.positions
        self.own[here] = time
        self.block[here] = np.maximum(self.block[here], active.pick(barrier))
        if self.lanes is not None and heard is not None:
            self.lanes[here] = np.maximum(self.lanes[here], heard[active.positions])

    def atomic(self, active: Active, addresses: np.ndarray, observed: bool, time: int) -> None:
        """The threads take their turns in order, as they do for the values."""
        positions = active.positions
        has_fenced = (self.own[0] | self.block[0])[positions] > 0
        if self.lanes is not None:
            has_fenced |= self.lanes[0, positions].any(axis=1)
        if self.clocks:
            has_fenced |= np.array([self.clocks.published(x).any() for x in positions], bool)
            self._catch_up(positions)
        matters = has_fenced | (self.knows[positions] > 0) | (observed and bool(self.offered))
        turns = np.flatnonzero(matters | (observed and has_fenced.any()))
        columns = positions, addresses, has_fenced, self.knows[positions]
        for position, address, fenced, known in zip(
            *(x[turns].tolist() for x in columns), strict=True
        ):
            state = self._join(known, self.offered.get(address, 0))
            count = self.states[state].get(address, 0) + 1
            if fenced and self._release(position, address, count):
                state = self._new(self.states[state] | {address: count})
            if state:
                self.offered[address] = state
            if observed and state != known:
                self.knows[position] = state
                if self.clocks:
                    self.acquired.append((position, time, state))

    def _release(self, position: int, address: int, count: int) -> bool:
        """Whether the thread has anything new to release here."""
        batch, is_new = self.batch, False
        number, block = (
            batch.first_thread + position,
            batch.first_block + int(batch.block[position]),
        )
        for scope in range(_SCOPES):
            owners = [(number, self.own[scope, position]), (~block, self.block[scope, position])]
            if self.lanes is not None:
                owners += enumerate(self.lanes[scope, position], number - int(batch.lane[position]))
            if self.clocks:
                owners += enumerate(self.clocks.published(position), batch.first_thread)
            for owner, until in owners:
                if until:
                    releases = self.released[scope, owner].setdefault(address, [])
                    if not releases or releases[-1][0] < until:
                        releases.append((int(until), count))
                        is_new = True
        return is_new

    def seen(self, threads: np.ndarray, times: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Whether the thread at each position has acquired what another one did at that time."""
        self._catch_up(positions)
        batch, states = self.batch, self.knows[positions]
        blocks = threads // batch.geometry.block_size
        scopes = (blocks != batch.first_block + batch.block[positions]).astype(np.int64)
        seen = np.zeros(threads.size, np.bool_)
        for owners in (~blocks, threads):
            open_ = np.flatnonzero(~seen & (states > 0))
            cases = list(
                zip(*(x[open_].tolist() for x in (states, scopes, owners, times)), strict=True)
            )
            answers = {case: self._has_acquired(*case) for case in set(cases)}
            seen[open_] = [answers[case] for case in cases]
        return seen

    def _has_acquired(self, state: int, scope: int, owner: int, time: int) -> bool:
        known = self.states[state]
        for address, releases in self.released.get((scope, owner), {}).items():
            first = bisect.bisect_right(releases, time, key=lambda release: release[0])
            if first < len(releases) and releases[first][1] <= known.get(address, 0):
                return True
        return False
