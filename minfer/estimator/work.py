"""Adds up what one block asks of each part of the GPU, from the steps that it takes."""

import functools
from collections import Counter
from collections.abc import Sequence
from operator import or_
from typing import NamedTuple

import numpy as np

from minfer.estimator.code.instructions import Instruction
from minfer.estimator.code.loops import Step
from minfer.estimator.hopper_warp import HopperWarp
from minfer.estimator.launches import ARRAY_BITS
from minfer.estimator.lone_warp import FROM_DRAM, FROM_L2, LoneWarp
from minfer.sim.limits import WARP
from minfer.sim.machine import meter
from minfer.sim.traffic import SECTOR_BYTES

LINE_BYTES = 128
_LINES_A_CLOCK = 4  # that L1 looks up for a load. For a store it is one
_KEPT_IN_L1 = 2**16  # bytes for each block, roughly


class Costs(NamedTuple):
    """Of one access by all the warps of a block."""

    requests: int
    wavefronts: int
    sectors: int
    l1: int  # clocks, if it is to global memory
    words: int  # distinct ones in each warp


@functools.lru_cache(maxsize=256)
def _pattern_costs(pattern: bytes, width: int, is_load: bool) -> Costs:
    table = np.frombuffer(pattern, np.int64).reshape(-1, WARP)
    wavefronts = meter.wavefronts(table, width, is_load)[0]
    lines = meter.sectors(table // (LINE_BYTES // SECTOR_BYTES))
    l1 = np.maximum(-(-lines // (_LINES_A_CLOCK if is_load else 1)), wavefronts)
    words = meter.sectors(table * (SECTOR_BYTES // 4))
    totals = wavefronts > 0, wavefronts, meter.sectors(table), l1, words
    return Costs(*(int(each.sum()) for each in totals))


def access_costs(addresses: np.ndarray, width: int, is_load: bool) -> Costs:
    """By the simulator's rules. An idle thread's address is -1."""
    start = addresses[(addresses >= 0).argmax()] // LINE_BYTES * LINE_BYTES
    pattern = np.where(addresses < 0, -1, (addresses - start) % 2**31)
    return _pattern_costs(pattern.tobytes(), width, is_load)


class Work:
    """Instructions are counted once for each warp."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.counts = Counter[str]()
        self.moved = Counter[int]()  # distinct bytes, by array
        self.first_address: dict[int, int] = {}  # by array
        self.loaded: set[int] = set()  # arrays
        self._addresses, self._sectors, self._held = set[int](), set[int](), 0  # what L1 has seen
        self._last: dict[int, int] = {}  # the address that each access had before

        multipliers = functools.reduce(or_, (x.who for x in steps if x.instruction.tensor_fmas), 0)
        near, far, times = LoneWarp(FROM_L2), LoneWarp(FROM_DRAM), Counter[int]()
        if multipliers and any(x.instruction.opcode in ("SYNCS", "HGMMA") for x in steps):
            producers = [step for step in steps if not step.who & multipliers]
            near, far = HopperWarp(FROM_L2, producers), HopperWarp(FROM_DRAM, producers)
        for before, step in zip([steps[0], *steps], steps, strict=False):
            if step.times < before.times and self._held > _KEPT_IN_L1:  # a long loop has ended
                self._addresses, self._sectors, self._held = set(), set(), 0
            times[step.instruction.address] += step.warps * step.times
            self.counts["products"] += step.threads * step.times * step.instruction.is_product
            if step.instruction.tensor_fmas and step.threads:
                self._multiply(step)
            if step.barrier is not None:  # TMA writes what was announced
                self.counts["wavefronts"] += step.size * step.threads * step.times // LINE_BYTES
            loaded = self.counts["bytes loaded"]
            delays = (0, 0.0) if step.addresses is None else self._access(step, step.addresses)
            if step.who & multipliers or not multipliers:
                # For FP32's small tiles, the fitted constants cover the time of the bytes.
                is_tile = multipliers and not step.size
                size = (self.counts["bytes loaded"] - loaded) // step.times if is_tile else 0
                near.issue(step, *delays, size)
                far.issue(step, *delays, size)
        if isinstance(near, HopperWarp):
            self.counts.update({cause: round(clocks) for cause, clocks in near.idle.items()})
        self.counts["clocks alone, from L2"] = round(near.clocks)
        self.counts["clocks alone, from DRAM"] = round(far.clocks)

        instructions = {step.instruction.address: step.instruction for step in steps}
        self.executed = Counter({instructions[at]: count for at, count in times.items()})
        for instruction, count in self.executed.items():
            self.counts.update({"instructions": count, _unit(instruction): count})

    def _multiply(self, step: Step) -> None:
        instruction, warps = step.instruction, step.threads // WARP * step.times
        self.counts["products"] += warps * instruction.tensor_fmas
        self.counts[instruction.opcode] += warps * instruction.tensor_fmas
        if instruction.opcode == "HGMMA":  # a warpgroup reads B's tile, and A's unless it has that
            rows, columns, _ = map(int, instruction.modifiers[0].split("x"))
            rows *= instruction.operands[1].startswith("gdesc")
            self.counts["wavefronts"] += warps * (rows + columns) * 32 // (4 * LINE_BYTES)

    def _move_boxes(self, step: Step, corners: np.ndarray) -> None:
        size = corners.size * step.size * step.times
        self._new_bytes(corners, step.size, step.times)
        if step.instruction.is_load:
            self.loaded.update((corners[:1] >> ARRAY_BITS).tolist())
            self.counts["bytes loaded"] += size
        else:
            self.counts["sectors stored by TMA"] += size // SECTOR_BYTES
            self.counts["wavefronts"] += size // LINE_BYTES

    def _access(self, step: Step, addresses: np.ndarray) -> tuple[int, float]:
        """Gives its clocks in L1, and the chance that it loads something that isn't there."""
        instruction, counts, times = step.instruction, self.counts, step.times
        width, is_load = instruction.width, instruction.is_load
        if step.size:
            self._move_boxes(step, addresses[addresses >= 0])
            return 0, 0
        if instruction.kind == "local":
            # A thread's words lie 128 bytes apart, so that a warp's same word is one line.
            lane = np.arange(addresses.size, dtype=np.int64) % WARP
            spread = np.where(addresses < 0, -1, addresses % 2**20 * WARP + 4 * lane)
            lines = access_costs(spread, 4, is_load).l1 * -(-width // 4)
            counts["local lines"] += lines * times
            counts["local lines stored"] += lines * times * (not is_load)
            return lines, 0
        costs = access_costs(addresses, width, is_load)
        if step.copied_to is not None:
            counts["wavefronts"] += access_costs(step.copied_to, width, False).wavefronts * times
        if instruction.kind == "shared":
            counts["wavefronts"] += costs.wavefronts * times
            return costs.wavefronts, 0

        # What goes straight to shared memory passes through only once, and has been counted.
        counts["global clocks"] += costs.l1 * times * ("BYPASS" not in instruction.modifiers)
        if not (active := addresses[addresses >= 0]).size:
            return 0, 0
        new_bytes = self._new_bytes(active, width, times)
        if not is_load:
            # An atomic both reads and writes, and lanes with the same address take turns.
            turns = 1 if instruction.opcode.startswith("ST") else 2 * active.size // costs.words
            counts["sectors stored"] += costs.sectors * turns * times
            return costs.l1, float(instruction.opcode.startswith("ATOM"))

        first, sectors = int(active[0]), set((active // SECTOR_BYTES).tolist()) - self._sectors
        stride = abs(first - self._last.get(instruction.address, 0))
        self._last[instruction.address] = first
        self._sectors |= sectors
        self.loaded.add(first >> ARRAY_BITS)
        if new_bytes and stride < SECTOR_BYTES:  # few rounds are followed, so take their average
            counts["bytes loaded"] += new_bytes * times
            return costs.l1, stride / SECTOR_BYTES
        counts["bytes loaded"] += len(sectors) * SECTOR_BYTES * times
        return costs.l1, float(bool(sectors))

    def _new_bytes(self, addresses: np.ndarray, width: int, times: int) -> int:
        new = set(addresses.tolist()) - self._addresses
        if new:
            self._addresses |= new
            self.first_address.setdefault(min(new) >> ARRAY_BITS, min(new))
            self.moved[min(new) >> ARRAY_BITS] += len(new) * width * times
            self._held += len(new) * width * times
        return len(new) * width


def _unit(instruction: Instruction) -> str:
    """Its kind, with those set apart that run on other units than their kin."""
    opcode, kind = instruction.opcode, instruction.kind
    if kind == "integer" and opcode.startswith(("IMAD", "VIADD", "HFMA2", "U", "S2", "R2U", "LDC")):
        return "integer elsewhere"
    if opcode in ("F2FP", "HADD2"):
        return "16-bit conversion"
    if kind == "conversion" and "F64" in instruction.modifiers:
        return "float64 conversion"
    return "barriers" if opcode == "BAR" else kind
