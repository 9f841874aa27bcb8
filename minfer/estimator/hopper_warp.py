"""A lone warp that waits at mbarriers and for `wgmma`, and so keeps the tensor cores waiting."""

from collections.abc import Iterable

from minfer.estimator.code.loops import Step
from minfer.estimator.gpus import HOPPER
from minfer.estimator.lone_warp import LoneWarp, all_but
from minfer.sim.timeline import COPY_LATENCY

_WGMMA_LATENCY = 64  # clocks from its last product to the end of the wait
_STORE_BYTES_A_CLOCK = 32

FOR_TILES, BETWEEN_STEPS, AT_THE_ENDS = "waiting for tiles", "pauses", "starting and storing"
IDLE = FOR_TILES, BETWEEN_STEPS, AT_THE_ENDS


class HopperWarp(LoneWarp):
    """Stands for all the warps that multiply. A producer is taken to refill a slot at once."""

    def __init__(self, miss_clocks: int, producers: Iterable[Step]) -> None:
        super().__init__(miss_clocks)
        self.idle = dict.fromkeys(IDLE, 0.0)  # the clocks in which no `wgmma` runs
        # By the barrier that producers wait at first: the one that counts the bytes, and how many.
        self._refills: dict[int | None, tuple[int | None, int]] = {}
        self._arrivals: dict[int | None, float] = {}  # by the barrier that counts the bytes
        self._groups = [0.0]  # when each group of `wgmma`s ends. The last is still open
        self._tensor_free = 0.0
        self._is_between_tiles = True
        awaited: dict[int, int | None] = {}  # by producer
        announced: dict[int | None, dict[int, int]] = {}  # by barrier and producer
        for step in producers:
            if "TRYWAIT" in step.instruction.modifiers:
                awaited[step.who] = step.barrier
            elif step.barrier is not None and step.size:
                sizes = announced.setdefault(step.barrier, {})
                sizes[step.who] = step.size
                self._refills[awaited.get(step.who, -1)] = step.barrier, sum(sizes.values())
        for barrier, sizes in announced.items():
            self._load(barrier, sum(sizes.values()))

    def _load(self, barrier: int | None, size: int) -> None:
        if barrier not in self._arrivals:
            self._arrivals[barrier] = self._fetched(self._now + COPY_LATENCY, size)

    def _ready(self, step: Step) -> float:
        if "TRYWAIT" in step.instruction.modifiers:
            return self._arrivals.pop(step.barrier, 0)
        if step.instruction.name.startswith("WARPGROUP.DEPBAR"):
            return all_but(step, self._groups)
        return super()._ready(step)

    def issue(self, step: Step, wavefronts: int = 0, misses: float = 0, size: int = 0) -> None:
        instruction, before = step.instruction, self._now
        opcode, is_wait = instruction.opcode, "TRYWAIT" in instruction.modifiers
        super().issue(step, wavefronts, misses, size)

        self._is_between_tiles |= instruction.kind == "global" and not instruction.is_load
        cause = FOR_TILES if is_wait or opcode == "DEPBAR" else BETWEEN_STEPS
        idle = max(self._now - max(before, self._tensor_free), 0)
        self.idle[AT_THE_ENDS if self._is_between_tiles else cause] += idle * step.times

        if opcode == "HGMMA":
            clocks = step.warps * instruction.tensor_fmas / HOPPER.wgmma_fmas
            self._tensor_free = max(self._tensor_free, self._now) + clocks
            self._groups[-1], self._is_between_tiles = self._tensor_free + _WGMMA_LATENCY, False
            if "gsb0" in instruction.operands:
                self._groups = [*self._groups[-16:], 0.0]
        elif opcode == "UTMASTG":
            start = max([self._now, *self._copies])
            self._copies[-1] = start + step.threads * step.size / _STORE_BYTES_A_CLOCK
        elif opcode == "SYNCS" and step.size:  # it asks for its own tiles
            self._load(step.barrier, step.size)
        elif opcode == "SYNCS" and not is_wait and step.barrier in self._refills:
            self._load(*self._refills[step.barrier])
