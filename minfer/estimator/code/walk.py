"""Follows one block through its kernel's machine code, at the problem's real size.

Only indices and conditions matter, so there is no data: every load gives 1.0. The threads go
together, the hindmost first, which brings them back together after a branch as the hardware does.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minfer.estimator.code.arithmetic import MEANINGS
from minfer.estimator.code.instructions import Instruction
from minfer.estimator.code.loops import Loops, Step
from minfer.estimator.code.registers import (
    ONE,
    WORD,
    Registers,
    Value,
    after,
    constant,
    is_predicate,
    signed,
    split,
)
from minfer.language import tr
from minfer.launch import Dim3
from minfer.sim.limits import WARP

MOST_STEPS = 100_000  # about two seconds' worth
_DATA = constant(0x3F800000)  # 1.0
_NO_EFFECT = {
    "ACQBULK", "BAR", "BMOV", "BSYNC", "CCTL", "CGAERRBAR", "DEPBAR", "ENDCOLLECTIVE", "ERRBAR",
    "FENCE", "LDGDEPBAR", "MEMBAR", "NOP", "PREEXIT", "UCGABAR_ARV", "UCGABAR_WAIT", "UTMACCTL",
    "UTMACMDFLUSH", "WARPGROUP", "WARPSYNC", "YIELD",
    "F2FP", "HADD2", "HGMMA", "HMMA", "STAS",  # these give only data
}  # fmt: skip
_IN_ITS_BLOCK = 2**24 - 1  # the bits of a shared address. Above them is the rank in the cluster


class Box(NamedTuple):
    """What a tensor map says."""

    address: int
    strides: tuple[int, ...]  # in bytes, from the last axis to the first
    size: int  # of a box, in bytes


class Arguments(NamedTuple):
    constants: Mapping[int, bytes]  # by their bank
    maps: Mapping[int, Box]  # by their place among the parameters


class LostError(Exception):
    """The machine code can't be followed. The message says why."""


@dataclass
class _Group:
    """Threads that are at the same instruction."""

    mask: np.ndarray

    def __post_init__(self) -> None:
        self.who = int.from_bytes(np.packbits(self.mask.reshape(-1, WARP).any(axis=1)).tobytes())
        self.threads = int(np.count_nonzero(self.mask))


def walk(code: Sequence[Instruction], arguments: Arguments, block: Dim3, index: Dim3) -> list[Step]:
    """What the block at this index of the grid executes."""
    with np.errstate(all="ignore"):
        return _Walk(code, arguments, block, index).run()


class _Walk:
    def __init__(
        self, code: Sequence[Instruction], arguments: Arguments, block: Dim3, index: Dim3
    ) -> None:
        self.code, self.alive = code, math.prod(block)
        thread = np.arange(self.alive + -self.alive % WARP, dtype=np.int64)
        special = {"SR_LANEID": thread % WARP}
        for axis, letter in enumerate("XYZ"):
            special[f"SR_TID_{letter}"] = thread // math.prod(block[:axis]) % block[axis]
            special[f"SR_CTAID_{letter}"] = constant(index[axis])
        self.r, self.maps = Registers(special, arguments.constants), arguments.maps
        self.end = max((each.address for each in code if each.opcode == "EXIT"), default=0)
        self.steps: list[Step] = []
        self.loops = Loops(self.r, self.steps)
        self.waiting = {0: thread < self.alive}  # by the address that they have come to
        self.expected: dict[str, np.ndarray] = {}  # the threads that each BSYNC waits for

    def run(self) -> list[Step]:
        while self.waiting:
            address = min(self.waiting, key=lambda at: (self._is_held(at), at))
            self._run_from(address, _Group(self.waiting.pop(address)))
        return self.steps

    def _is_held(self, address: int) -> int:
        instruction = self.code[address // 16]
        if instruction.opcode == "BSYNC":
            expected = self.expected.get(instruction.operands[0], False)
            others = (mask for at, mask in self.waiting.items() if at != address)
            return any((mask & expected).any() for mask in others)
        if address > self.end:  # a subroutine. It returns before others can call it from elsewhere
            return -1
        return 2 * (instruction.opcode == "BAR")

    def _send(self, mask: np.ndarray, address: int) -> None:
        if mask.any():
            self.waiting[address] = mask | self.waiting.get(address, False)

    def _run_from(self, address: int, group: _Group) -> None:
        """Until the group branches, or comes to where others are or must be waited for."""
        r, start = self.r, address
        while True:
            instruction = self.code[address // 16]
            is_meeting = address in self.waiting or instruction.opcode in ("BAR", "BSYNC")
            if address != start and self.waiting and is_meeting:
                return self._send(group.mask, address)
            if len(self.steps) > MOST_STEPS:
                raise LostError(
                    tr("its loops are too long or too irregular", "它的循环太长，或者太不规则")
                )
            mask, threads = group.mask, group.threads
            if instruction.guard:
                mask = mask & (r.word(instruction.guard) != 0)
                threads = int(np.count_nonzero(mask))
            step = Step(instruction, group.who, threads)
            self.steps.append(step)
            r.mask = None if threads == self.alive else mask
            address += 16
            if threads and instruction.opcode in ("BRA", "CALL", "RET", "EXIT"):
                return self._branch(instruction, group.mask, mask)
            if threads:
                self._carry_out(step, mask)

    def _branch(self, instruction: Instruction, here: np.ndarray, going: np.ndarray) -> None:
        target = instruction.target
        if instruction.opcode == "RET":
            target = int(self._of_first(self.r.word(instruction.operands[0]), going))
        elif "DIV" in instruction.modifiers:  # for a warp that has come apart
            going = going & False
        else:
            for condition in filter(is_predicate, instruction.operands):
                going = going & (self.r.word(condition) != 0)
        self._send(here & ~going, instruction.address + 16)
        if instruction.opcode == "EXIT":
            self.alive -= int(np.count_nonzero(going))
        elif target is None:
            raise self._unknown(instruction)
        elif going.any():
            self._send(going, target)
            if target <= instruction.address and instruction.opcode == "BRA":
                self.loops.went_back_to(target)

    def _carry_out(self, step: Step, mask: np.ndarray) -> None:
        instruction, r = step.instruction, self.r
        opcode, operands = instruction.opcode, instruction.operands
        if meaning := MEANINGS.get(opcode):
            if opcode.startswith("S2"):
                operands = (operands[0], operands[1].replace(".", "_"))
            try:
                meaning(r, instruction.modifiers, operands)
            except (ValueError, LookupError) as error:  # a form of it that is new to us
                raise self._unknown(instruction) from error
        elif opcode == "SHFL":  # each thread takes the other to hold what it does
            r.write(operands[0], ONE)
            r.write(operands[1], r.word(operands[2]))
        elif opcode == "SYNCS":
            self._at_barrier(step, mask)
        elif opcode in ("UTMALDG", "UTMASTG"):
            self._move_box(step, mask)
        elif instruction.kind in ("shared", "global", "local"):
            self._access(step, mask)
        elif opcode == "BSSY":
            self.expected[operands[0]] = mask
        elif opcode == "BREAK":
            self.expected[operands[-1]] = self.expected[operands[-1]] & ~mask
        elif opcode not in _NO_EFFECT:
            raise self._unknown(instruction)

    def _at_barrier(self, step: Step, mask: np.ndarray) -> None:
        """No wait holds a thread up here. `HopperWarp` works out how long each would take."""
        modifiers, (result, place, *rest) = step.instruction.modifiers, step.instruction.operands
        if "TRYWAIT" in modifiers:
            self.r.write(result, ONE)
        elif "ARRIVE" in modifiers:
            step.size = int(self._of_first(self.r.word(rest[0]), mask))
        else:
            return
        step.barrier = int(self._of_first(self.r.address(place), mask)) & _IN_ITS_BLOCK

    def _move_box(self, step: Step, mask: np.ndarray) -> None:
        """Its first register has the address in shared memory. A load's next has the barrier."""
        instruction, r = step.instruction, self.r
        first, place = (each.strip("[]") for each in instruction.operands[:2])
        if (box := self.maps.get(int(self._of_first(r.pair(place), mask)))) is None:
            raise self._unknown(instruction)
        corner = enumerate(box.strides, 1 + instruction.is_load)
        address = sum(signed(r.named(after(first, at))) * stride for at, stride in corner)
        step.addresses, step.size = np.where(mask, box.address + address, -1), box.size

    def _access(self, step: Step, mask: np.ndarray) -> None:
        instruction, r = step.instruction, self.r
        operands, words = instruction.operands, range(instruction.words)
        places = [each for each in operands if each.endswith("]")]
        addresses = r.address(places[-1], is_global := instruction.kind == "global")
        if instruction.opcode == "LDGSTS":  # a copy from nowhere still stores its zeros
            step.copied_to = np.where(mask, r.address(places[0]) & WORD, -1)
            mask = mask & (r.word(operands[-1] if is_predicate(operands[-1]) else "PT") != 0)
        if instruction.opcode == "LDSM":  # eight lanes name the rows of each patch
            mask = mask & (np.arange(mask.size) % WARP < 8 * len(words))
        step.addresses = np.where(mask, addresses if is_global else addresses & WORD, -1)
        if instruction.opcode == "LDGSTS":
            return
        if instruction.kind == "local":  # indices are spilled too, so this memory has to work
            first = int(self._of_first(addresses, mask)) & WORD
            register = split(operands[0 if instruction.is_load else 1])[1]
            for word in words:
                names = f"local{first + 4 * word}", after(register, word)
                target, source = names[::-1] if instruction.is_load else names
                r.write(target, r.named(source))
        else:
            for result in operands[: operands.index(places[0])]:
                for word in words:
                    is_flag = is_predicate(result)
                    r.write(after(result, word * (not is_flag)), ONE if is_flag else _DATA)
                if instruction.opcode == "ATOMS" and "CAST" in instruction.modifiers:
                    r.write(result, ONE)  # the swap succeeded

    @staticmethod
    def _of_first(value: Value, mask: np.ndarray) -> np.int64:
        return value[mask.argmax() if value.size > 1 else 0]

    @staticmethod
    def _unknown(instruction: Instruction) -> LostError:
        where = instruction.name
        return LostError(
            tr(
                f"line {instruction.line} compiles to {where}, which the estimate doesn't know",
                f"第 {instruction.line} 行编译出的 {where} 指令，估算还不认识",
            )
        )
