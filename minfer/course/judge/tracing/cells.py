"""What one wrong cell of a recorded call was made of, beside what the task asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from minfer.course.judge import formula
from minfer.course.judge.formula import Index
from minfer.course.judge.model import Task
from minfer.course.judge.tracing import marks, milestones, parting, unwritten
from minfer.course.judge.tracing.clues import Clues
from minfer.course.judge.tracing.parting import Parting
from minfer.course.judge.tracing.routes import Routes
from minfer.sim.debugger import wording
from minfer.sim.debugger.algebra import Algebra, Sum, lone_atom
from minfer.sim.debugger.recording import Array, Recording
from minfer.sim.debugger.values import Value, Values

_MOST_TO_COMPARE = 64  # elements of a deep formula
_KEEP_THE_ORDER = ("min", "max", "sqrt")


@dataclass
class Cell:
    index: Index
    clues: Clues
    got: Sum | None = None  # None if no kernel stored it
    want: Sum | None = None  # None if the task can't say
    parting: Parting | None = None  # None if the two can't be told apart with certainty
    belongs: Index | None = None  # the cell of which it is the right value
    overflow: Value | None = None  # the first NaN or infinity on the way to it


class Cells:
    def __init__(
        self, task: Task, recordings: Sequence[Recording], output: np.ndarray, stored: np.ndarray
    ) -> None:
        self.task, self.recordings, self.stored = task, recordings, stored
        self.inputs = task.inputs | ({} if task.start is None else {task.output: task.start})
        self.output = Array(task.output, output)
        self.is_tensor = any(
            step.role == "mma" or (step.label == "source" and step.access is not None)
            for recording in recordings
            for step in recording.structure.steps
        )
        self.values = Values()
        self.algebra = Algebra(self.values, only_given=True)

    def examine(self, index: Index) -> Cell:
        routes = Routes(self.algebra, self.recordings)
        cell = Cell(index, routes.clues)
        routes.clues.is_tensor = self.is_tensor
        value = self.value(index) if self.stored[index] else None
        if value is None or not value.at:
            self._unwritten(routes.clues, index)
            routes.clues.definitions()
            return cell
        if (spec := self._spec(index)) and milestones.is_deep(spec):
            routes.clues.is_deep = True
            (search := milestones.Search(value, spec, routes)).note(value)
            if not self._overflow(cell, value) and len(search.needed) <= _MOST_TO_COMPARE:
                cell.got, cell.want = self.algebra.sum(value), self.algebra.sum(spec)
                cell.parting = parting.plainer(parting.find(cell.got, cell.want))
            routes.clues.definitions()
            return cell
        cell.want = self.algebra.sum(spec) if spec else None
        wanted = cell.want and lone_atom(cell.want)
        cell.got = self.algebra.sum(
            self._choice(value) if wanted and wanted.op == "argmin" else value
        )
        if wanted and wanted.op == "argmin":
            routes.adding("choice", value)
        if overflow := self._overflow(cell, value):
            routes.adding("overflow", overflow)
        if cell.want and self._are_comparable(cell.got, cell.want):
            found = parting.find(cell.got, cell.want)
            cell.parting = None if found.is_empty else found
            cell.belongs = self._home(cell.got, value.number)
        if cell.parting:
            routes.may_be_misplaced = bool(cell.belongs)
            routes.follow(cell.parting)
        else:
            routes.everything(cell.got)
        if cell.belongs and routes.is_teamwork:
            routes.adding("misplaced", value)
        routes.owner("misplaced" if cell.belongs or routes.is_beyond else "owner", value)
        if self.is_tensor and self._was_right(index, value):
            routes.clues.mark(marks.placing(marks.Mark.CLOBBERING, value.at))
        elif cell.belongs and not routes.is_astray and value.op == "store" and not value.at.bulk:
            routes.clues.mark(marks.placing(marks.Mark.MISPLACING, value.at))
        routes.clues.definitions()
        return cell

    def _was_right(self, index: Index, last: Value) -> bool:
        """Whether the cell held its right value before the last store to it."""
        at, task = last.at, self.task
        if at is None or last.op != "store" or at.access.space != "global":
            return False
        if (offset := at.tape.recording.offset(self.output.address(index))) is None:
            return False
        allowed = np.broadcast_to(task.tolerance, task.want.shape)[index]
        for earlier in at.tape.writers("global", offset, slice(None), at.time):
            if not earlier.bulk and earlier.access.action == "store":
                words = np.array(earlier.inputs[: earlier.step.values]).astype(earlier.access.unit)
                start = offset - (earlier.offset or 0)
                (held,) = np.frombuffer(words.tobytes(), self.output.values.dtype, 1, start)
                if abs(held - task.want[index]) <= allowed:
                    return True
        return False

    @staticmethod
    def _overflow(cell: Cell, value: Value) -> Value | None:
        if not np.isfinite(value.number):
            cell.overflow = _first_overflow(value)
            if at := cell.overflow.at:
                cell.clues.step("overflow", at.step, at, deed=wording.computing(cell.overflow))
        return cell.overflow

    def value(self, index: Index) -> Value | None:
        output, number = self.output.values, self.output.values[index]
        for recording in reversed(self.recordings):
            offset = recording.offset(self.output.address(index))
            if offset is not None and _holds(recording, offset, number):
                return self.values.final(recording, offset, output.itemsize, number)
        for recording in reversed(self.recordings):  # the host has copied it from somewhere
            for array, start in recording.arrays.values():
                if array.values.shape == output.shape or output.size == 1 <= array.values.size:
                    place = (
                        index if array.values.shape == output.shape else (0,) * array.values.ndim
                    )
                    offset = start + array.address(place) - array.values.ctypes.data
                    if array.values.dtype == output.dtype and _holds(recording, offset, number):
                        return self.values.final(recording, offset, output.itemsize, number)
        return None

    def _unwritten(self, clues: Clues, index: Index) -> None:
        for recording in self.recordings:
            arrays = {name: array.values for name, (array, _) in recording.arrays.items()}
            names = {x for x in arrays if np.may_share_memory(arrays[x], self.output.values)}
            if names or recording is self.recordings[-1]:
                unwritten.follow(clues, recording, names or set(arrays), index, self.stored)

    def _spec(self, index: Index) -> Value | None:
        """None unless the formula gives what the task wants, which an instructor's may not."""
        task = self.task
        if task.formula is None:
            return None
        try:
            value = formula.evaluate(task.formula, index, self.inputs)
        except Exception:  # a reference may do anything that NumPy can do with numbers
            self.task = replace(task, formula=None)
            return None
        allowed = np.broadcast_to(task.tolerance, task.want.shape)[index]
        return value if abs(value.number - task.want[index]) <= allowed else None

    def _choice(self, value: Value) -> Value:
        """An index that comparisons picked, as a function of all that they compared."""
        rivals: dict[Value, None] = {}
        tests = (self.values.decision(x.at) for x in value.copies() if x.at)
        stack = [
            self.values.operand(x, side)
            for x in tests
            if x and len(x.inputs) == 2
            for side in (0, 1)
        ]
        while stack:
            rival = stack.pop().source
            if rival.op in _KEEP_THE_ORDER:
                stack += [x for x in rival.operands if x.source not in rivals]
            rivals[rival] = None
        compared = [x for x in rivals if x.op not in _KEEP_THE_ORDER and np.isfinite(x.number)]
        return Value("argmin", value.number, compared, value.at) if compared else value

    def _are_comparable(self, got: Sum, want: Sum) -> bool:
        """Not if the kernel arrives at its number by branches, of which a sum shows nothing."""
        is_counting = any(atom.op in ("count", "argmin") for atom in want.atoms())
        return not (is_counting and got.alike.get(frozenset()) and not any(got.atoms()))

    def _home(self, got: Sum, number: float) -> Index | None:
        task = self.task
        places = np.argwhere(np.abs(task.want - np.float64(number)) <= task.tolerance)
        for place in places[: 4 if got.constant is None else 0].tolist():
            spec = self._spec(tuple(place))
            if spec and parting.are_one(got, self.algebra.sum(spec)):
                return tuple(place)
        return None


def _holds(recording: Recording, offset: int, number: np.generic) -> bool:
    return bool(recording.after[offset : offset + number.itemsize].tobytes() == number.tobytes())


def _first_overflow(value: Value) -> Value:
    """The operation that makes a NaN of numbers that aren't, or else an infinity likewise."""
    while True:
        is_bad = np.isnan if np.isnan(value.number) else np.isinf
        worse = [x for x in value.operands if is_bad(x.number)]
        worse = worse or [x for x in value.operands if np.isinf(x.number) and x.source.op == "exp"]
        if not worse or not worse[0].at:
            return value
        value = worse[0]
