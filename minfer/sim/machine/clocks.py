"""What each thread knows of the others' past, where threads wait on barriers in memory.

A *view* has three rows, with a time for each thread of the batch. What that thread did before
that time is ordered for ordinary accesses (MEMORY), is ordered for TMA and `wgmma` too (FENCED),
or is merely known to have been carried out (RAN). Threads that know the same share one view.
In a kernel with `threadfence`, a fourth row says what such a fence covers (PUBLISHED).
"""

import itertools

import numpy as np

MEMORY, FENCED, RAN, PUBLISHED = range(4)
_NEVER = 2**31 - 1


class Fact:
    """The end of something asynchronous. Those who wait for it see it, and can tell others."""

    def __init__(self, threads: int) -> None:
        self.times = np.full(threads, _NEVER, np.int32)  # at which each thread first saw it

    def witness(self, positions: np.ndarray, time: int) -> None:
        self.times[positions] = np.minimum(self.times[positions], time)

    def is_in(self, view: np.ndarray) -> bool:
        return bool((view[RAN] > self.times).any())


class Clocks:
    def __init__(self, threads: int, has_fences: bool) -> None:
        self.threads, self.rows = threads, 3 + has_fences
        self.fence_rows = (FENCED, PUBLISHED) if has_fences else (FENCED,)
        self.held = np.zeros(threads, np.int64)  # the number of each thread's view
        self.views = {0: self.blank()}
        self.numbers = itertools.count(1)
        self.last_fence = self.blank()  # each thread's own, in the row of that kind of fence
        self.now = np.zeros(threads)  # for the timeline

    def blank(self) -> np.ndarray:
        return np.zeros((self.rows, self.threads), np.int32)

    def _holders(self, positions: np.ndarray) -> list[tuple[np.ndarray, np.ndarray | slice]]:
        """Each view that these threads hold, and the entries of those who hold it."""
        held = self.held[positions]
        if (held == held[0]).all():
            return [(self.views[held[0]], slice(None))]
        return [(self.views[number], held == number) for number in np.unique(held).tolist()]

    def _hand_out(self, positions: np.ndarray, view: np.ndarray) -> None:
        number = self.held[positions] = next(self.numbers)
        self.views[number] = view
        if len(self.views) > 2 * self.threads:
            self.views = {each: self.views[each] for each in np.unique(self.held).tolist()}

    def view(self, positions: np.ndarray, time: int) -> np.ndarray:
        """All that these threads know between them, with their own past up to `time`."""
        view = np.maximum.reduce([each for each, _ in self._holders(positions)])
        view[MEMORY, positions] = view[RAN, positions] = time
        for row in self.fence_rows:
            view[row, positions] = np.maximum(view[row, positions], self.last_fence[row, positions])
        return view

    def learn(self, positions: np.ndarray, view: np.ndarray) -> None:
        for old, entries in self._holders(positions):
            self._hand_out(positions[entries], np.maximum(old, view))

    def only_ran(self, view: np.ndarray) -> np.ndarray:
        """For what tells that threads have got somewhere, but orders none of their accesses."""
        weaker = self.blank()
        weaker[RAN] = view[RAN]
        return weaker

    def meet(self, positions: np.ndarray, groups: np.ndarray, time: int) -> None:
        """The threads of each group tell each other all that they know."""
        for group in np.unique(groups):
            members = positions[groups == group]
            self._hand_out(members, self.view(members, time))
            self.now[members] = self.now[members].max()

    def fence(self, row: int, positions: np.ndarray, time: int) -> None:
        """It covers a thread's own accesses, and those that are ordered before it."""
        self.last_fence[row, positions] = time
        for old, entries in self._holders(positions):
            new = old.copy()
            new[row] = np.maximum(old[row], old[MEMORY])
            self._hand_out(positions[entries], new)

    def published(self, position: int) -> np.ndarray:
        """How much of each thread's past is under a `threadfence` that this one has heard of."""
        return np.asarray(self.views[self.held[position]][PUBLISHED])

    def knows(self, fact: Fact, positions: np.ndarray) -> np.ndarray:
        """For each of these threads."""
        known = fact.times[positions] != _NEVER
        if not known.all():
            for view, entries in self._holders(positions):
                known[entries] |= fact.is_in(view)
        return known

    def seen(self, threads: np.ndarray, times: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Whether what each thread did at that time is ordered before the one at each position."""
        seen = (threads >= 0) & (threads < self.threads)  # the others are of another batch
        for view, entries in self._holders(positions):
            seen[entries] &= times[entries] < view[MEMORY, threads[entries] % self.threads]
        return seen
