"""Gathers, line by line, the parts that the lines played in one wrong cell."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from minfer.course.judge.tracing import host, marks
from minfer.course.judge.tracing.marks import Mark, Marked
from minfer.course.judge.verdict import Line
from minfer.sim.debugger import wording
from minfer.sim.debugger.recording import Moment, Recording
from minfer.sim.debugger.values import Value
from minfer.sim.program import Instruction
from minfer.sim.source import Site

_FADING = 0.7  # for each variable between a line and the index that it goes into
_REACH = 512  # elements past an edge, that a block or a cluster may ask for
_UNITS = {"source": "box", "target": "box", "A": "tile", "B": "tile", "sums": "sums"}


class Witness(NamedTuple):
    """A thread that can say what happened on a line."""

    strength: float
    site: Site
    at: Moment  # on the line, or soon after it
    deed: str | None  # if there is something better to tell than all that it did there


class Clues:
    def __init__(self) -> None:
        self.roles: dict[Line, dict[str, float]] = defaultdict(dict)  # each from 0 to 1
        self.witnesses: dict[tuple[Line, str], Witness] = {}
        self.defects: list[set[Line]] = []  # the lines of each wrong term
        self._noted: set[Line] = set()
        self._searched: set[tuple[object, ...]] = set()
        self.direct: set[Line] = set()  # those that have a role themselves, and not only by a call
        self.sites: dict[Site, float] = {}  # all with a role. A helper has some for each call
        self.certain: list[Line] = []  # those that are shown whatever their score
        self.is_tensor = False  # whether a kernel uses the tensor cores, or TMA
        self.is_deep = False  # whether the roles are those of milestones.py
        self.cleared: set[Site] = set()  # these played a part in something that is right
        self.fetches: set[Site] = set()  # these took a zero in place of an element
        self.marks: set[tuple[Mark, Line]] = set()

    def mark(self, found: Marked) -> None:
        """Only tensor-core kernels have marks. For the others, none is even looked for."""
        if self.is_tensor:
            self.marks.update(found)

    @contextmanager
    def defect(self) -> Iterator[None]:
        """What is noted inside the block is about one wrong term."""
        self._noted = set()
        yield
        self.defects.append(self._noted)

    def step(
        self,
        role: str,
        step: Instruction,
        at: Moment | None = None,
        strength: float = 1,
        deed: str | None = None,
    ) -> None:
        """The instruction's line played a role, and so did the lines that call its function."""
        for site in wording.callers(step.site):
            is_direct = site is step.site and not wording.is_variable(step)
            self.site(role, site, Witness(strength, site, at, deed) if at else None, strength)
            if is_direct and role != "cleared":
                self.direct.add(Line(site.file, site.line))

    def site(
        self, role: str, site: Site, witness: Witness | None = None, strength: float = 1
    ) -> None:
        if not host.is_own(site.file):
            return
        line = Line(site.file, site.line)
        if role == "cleared":
            self.cleared.add(site)
            return
        self.sites[site] = max(strength, self.sites.get(site, 0))
        if not role.startswith("partner"):
            self._noted.add(line)
        if strength > self.roles[line].get(role, 0):
            self.roles[line][role] = strength
            if witness:
                self.witnesses[line, role] = witness

    def value(self, role: str, value: Value) -> None:
        if value.at and (value.at.step.role != "move" or value.at.step.label or not value.operands):
            self.step(by(role, value.at.step), value.at.step, value.at, deed=wording.hop(value))

    def behind(
        self,
        role: str,
        recording: Recording,
        registers: Sequence[int],
        at: Moment | None,
        excused: Container[Instruction] = (),
    ) -> None:
        """The lines that computed these registers."""
        steps = recording.structure.behind(registers)
        for step, depth in steps.items():
            if step.role != "move" or step.label:
                self.step(role, step, at, _FADING ** (depth + 2 * (step in excused)))
        read = {*registers, *(register for step in steps for register in step.inputs)}
        if not read.isdisjoint(recording.scalars):
            self.launch("argument", recording)

    def index(
        self,
        role: str,
        recording: Recording,
        step: Instruction,
        at: Moment | None,
        axes: Iterable[int] | None = None,
        excused: Container[Instruction] = (),
    ) -> None:
        """The lines that chose the place of an access, or the lane of a shuffle."""
        if step.access:
            operands, ndim = step.inputs[step.values :], step.access.ndim
            chosen = [operands[axis] for axis in (range(ndim) if axes is None else axes)]
            self.behind(by(role, step), recording, [*chosen, operands[ndim]], at, excused)
            if step.label == "B" and role != "cleared" and host.is_own(step.site.file):
                for line in host.makers(Line(step.site.file, step.site.line)):  # B's layout
                    self.roles[line][f"{role} +form"] = 1
        elif step.role == "shuffle":
            self.behind(role, recording, step.inputs[1:], at)

    def guards(self, role: str, recording: Recording, step: Instruction, at: Moment | None) -> None:
        """The loops around an instruction, and the conditions that kept any thread from it."""
        structure = recording.structure
        for condition, is_loop in structure.guards(step):
            if is_loop:
                self.behind(f"{role} loop", recording, [condition], at)
                continue
            for test in tests(recording, condition):
                if has_failed(recording, test):
                    self.behind(f"{role} guard", recording, test.outputs, at)

    def far_out(self, recording: Recording, registers: Sequence[int], at: Moment | None) -> None:
        """The lines at which a row or a column first gets further out than any tile reaches."""
        if self.is_tensor and (key := (recording, *registers)) not in self._searched:
            self._searched.add(key)
            for step in _first_far_out(recording, registers):
                self.step("overflow +far", step, at)

    def definitions(self) -> None:
        """Constants leave no instruction behind, so their lines are found by their names."""
        known = set(self.roles)
        for line in (queue := list(self.roles)):
            for source, is_outside in host.definitions(line):
                if source not in known:
                    for role, strength in list(self.roles[line].items()):
                        name = f"{role.split()[0]} {'setting' if is_outside else 'definition'}"
                        roles = self.roles[source]
                        roles[name] = max(roles.get(name, 0), _FADING * strength)
                    queue += [source] * (source not in queue)
        if self.is_tensor:
            self._last_marks()

    def _last_marks(self) -> None:
        """Those that depend on which lines have a role, or a mark."""
        self.mark(marks.calling(self.fetches, self.cleared))
        for line, constant in marks.sized(self.marks):
            self._share(Mark.SIZING, line, constant)
        for line in list(self.roles):
            for mark, there in marks.written(line):
                self._share(mark, line, there)

    def _share(self, mark: Mark, line: Line, there: Line) -> None:
        """A constant or a function's header does nothing itself, so it takes a line's roles."""
        self.marks.add((mark, there))
        self.roles[there] = self.roles[there] | self.roles[line]

    def settled(self, role: str, recording: Recording) -> None:
        """An `if` that is decided before the kernel runs leaves no instruction behind either."""
        sites = {step.site for step in recording.program.instructions()}
        code = recording.launched.launch.kernel.py_func.__code__
        for line in host.conditions(code):
            if all((site.file, site.line) != (line.file, line.number) for site in sites):
                self.roles[line][f"{role} settled"] = 1

    def launch(self, role: str, recording: Recording) -> None:
        if role != "cleared":
            for line, depth in host.launch_lines(recording).items():
                self.roles[line][role] = _FADING**depth


def by(role: str, step: Instruction) -> str:
    """A role may weigh differently if the instruction moves a whole tile."""
    unit = _UNITS.get(step.label) if step.access and role != "cleared" else None
    return f"{role} +{unit} +{step.access.space}" if unit and step.access else role


def _first_far_out(recording: Recording, registers: Sequence[int]) -> list[Instruction]:
    extents = (n for array, _ in recording.arrays.values() for n in array.values.shape)
    most, structure = max(extents, default=0) + _REACH, recording.structure

    def is_far(step: Instruction) -> bool:
        entries = (tape.entries[x] for tape in recording.tapes for x in tape.times.get(step, ()))
        return any(np.max(x.active.pick(y)) > most for x in entries for y in x.outputs)

    far = [x for x in structure.behind(registers) if x.role in ("pure", "move") and is_far(x)]
    inherited = {register for step in far for register in step.outputs}
    return [step for step in far if inherited.isdisjoint(step.inputs)]


def tests(recording: Recording, register: int) -> list[Instruction]:
    """The comparisons that make up a condition."""
    structure, found, registers = recording.structure, [], [register]
    for each in registers:
        for step, slot in structure.writers.get(each, ()):
            if step.role == "move":
                registers += [x for x in structure.sources(step, slot) if x not in registers]
            else:
                found.append(step)
    return found


def has_failed(recording: Recording, test: Instruction) -> bool:
    entries = (tape.entries[time] for tape in recording.tapes for time in tape.times.get(test, ()))
    return any(not np.all(entry.active.pick(entry.outputs[0])) for entry in entries)


def first_moment(recording: Recording, step: Instruction) -> Moment | None:
    for tape in recording.tapes:
        for time in tape.times.get(step, ()):
            return tape.moment(time)
    return None
