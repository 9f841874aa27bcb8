"""Marks the lines of a tensor-core kernel that stand out among those with the same role.

An index there is the sum of a block's, a warp's, a loop's and a lane's part, which helpers hand on
to each other. A dozen lines have a role in it. The numbers that they computed tell them apart.
"""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from minfer.course.judge.tracing import host
from minfer.course.judge.verdict import Line
from minfer.sim.debugger import wording
from minfer.sim.debugger.operations import name_of
from minfer.sim.debugger.recording import Moment, Recording
from minfer.sim.limits import WARP
from minfer.sim.program import Instruction
from minfer.sim.source import Site

_MOST_STEPS = 200  # that are followed back from one index
_FRAGMENT = 16  # rows


class Mark(Enum):
    """Each has a power in tensor_weights.py, in this order."""

    SHORT = auto()  # its part of an index ends where a gap in the output starts
    LEAPING = auto()  # its part of an index moves in steps that end where the gap does
    SIZING = auto()  # it sets a constant for one of those two
    STOPPING = auto()  # a loop whose last turn is just before the gap
    UNENTERED = auto()  # a loop around the products, that a thread comes to and never enters
    MERGING = auto()  # it gives two lanes one place, where each should have its own
    CLOBBERING = auto()  # it places a store that replaces the right result
    MISPLACING = auto()  # it places a store that puts a right result in another cell
    CALLING = auto()  # it calls a helper that does right when it is called from elsewhere
    CROSSED = auto()  # it passes a variable to one parameter, while another has that name
    UNEVEN = auto()  # it has a size that no fragment or chunk divides


Marked = Iterator[tuple[Mark, Line]]


def line_of(site: Site) -> Line:
    return Line(site.file, site.line)


def gaps(recording: Recording, store: Instruction, axis: int, stored: np.ndarray) -> Marked:
    """For the first gap among the rows or the columns that were stored.

    If columns 32 to 63 are missing, either `8 * j` stops too soon or `64 * warp` goes too far.
    """
    start = int(np.argmax(np.append(stored, -1) != np.arange(stored.size + 1)))
    end = int(stored[start]) if start < stored.size else None
    if end is None and start >= _FRAGMENT:  # then it is the grid that ends
        return
    loops = {line_of(test.site): test for test in _loop_tests(recording, store)}
    strides = []
    for step in _summands(recording, store.inputs[store.values + axis]):
        if (numbers := _numbers(recording, step)).size < 2:
            continue
        strides.append(stride := int(np.diff(numbers).min()))
        if numbers[-1] - numbers[0] + stride == start:
            yield Mark.SHORT, line_of(step.site)
            sources = {line_of(x.site) for x in recording.structure.behind(step.outputs)}
            yield from ((Mark.STOPPING, line) for line in sources & loops.keys())
        elif stride == end:
            yield Mark.LEAPING, line_of(step.site)
    if start not in strides:  # a loop that goes round only once has no stride to show
        once = (line for line, test in loops.items() if _trips(recording, test) == 1)
        yield from ((Mark.STOPPING, line) for line in once)


def _summands(recording: Recording, register: int) -> Iterator[Instruction]:
    """The parts that are added up to an index. One that a loop carries round counts as one."""
    for each in (queue := [register]):
        writers = recording.structure.writers.get(each, [])
        for step, slot in writers[-1:]:
            at = next(
                (x.moment(x.times[step][0]) for x in recording.tapes if x.times.get(step)), None
            )
            if len(writers) == 1 and step.role == "move":
                queue.append(step.inputs[slot])
            elif at and step.role == "pure" and name_of(step, at.inputs) in ("+", "-", "copy"):
                queue += step.inputs
            elif len(step.outputs) == 1:
                yield step


def sized(known: set[tuple[Mark, Line]]) -> Iterator[tuple[Line, Line]]:
    """The lines on either side of a gap, each with a line that sets a constant for it."""
    lines = {line for mark, line in known if mark in (Mark.SHORT, Mark.LEAPING)}
    for line in sorted(lines, key=lambda x: x.number):
        yield from ((line, x) for x, is_outside in host.definitions(line) if is_outside)


def _numbers(recording: Recording, step: Instruction) -> np.ndarray:
    """All the different results of an instruction, in order."""
    entries = (tape.entries[x] for tape in recording.tapes for x in tape.times.get(step, ()))
    results = [np.ravel(x.active.pick(x.outputs[0])) for x in entries]
    return np.unique(np.concatenate([np.empty(0), *results]).astype(np.int64))


def _loop_tests(recording: Recording, step: Instruction) -> list[Instruction]:
    structure = recording.structure
    conditions = (x.condition for x in structure.guards(step) if x.is_loop)
    return [test for each in conditions for test, _ in structure.writers.get(each, ())]


def _outcomes(recording: Recording, test: Instruction) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """How often each thread of a batch passed a test, and how often it failed."""
    for tape in recording.tapes:
        passed, failed = np.zeros((2, tape.batch.size), int)
        for entry in map(tape.entries.__getitem__, tape.times.get(test, ())):
            passed += entry.active.mask & np.asarray(entry.outputs[0], bool)
            failed += entry.active.mask & np.logical_not(entry.outputs[0])
        yield passed, failed


def _trips(recording: Recording, test: Instruction) -> float:
    """The most that a thread makes of a loop, on average for each time that it comes there."""
    return max(float(np.max(x / np.maximum(y, 1))) for x, y in _outcomes(recording, test))


def unentered(recording: Recording) -> Marked:
    """The loop that kept a thread from the tensor cores. Those inside it had no say."""
    products = (step for step in recording.structure.steps if step.role == "mma")
    for test in {x for step in products for x in _loop_tests(recording, step)}:
        if any(np.any((x == 0) & (y > 0)) for x, y in _outcomes(recording, test)):
            yield Mark.UNENTERED, line_of(test.site)


def merging(load: Moment) -> Marked:
    """If another lane loads from the same place: where the two got the same number.

    The lanes of a warp hold different parts of a fragment, so no two of them should.
    """
    if load.bulk or load.access.space == "local" or load.offset is None:
        return
    first = load.beside(0).lane
    alike = np.flatnonzero(load.tape.offsets(load.time)[first : first + WARP] == load.offset)
    if (twin := next((first + x for x in alike.tolist() if first + x != load.lane), None)) is None:
        return
    queue = [(load, slot + load.step.values) for slot in range(load.access.ndim)]
    seen = set()
    for at, slot in queue:
        if at.input(slot) != at._replace(lane=twin).input(slot):
            yield Mark.MERGING, line_of(at.step.site)
        elif (found := at.writer(at.step.inputs[slot])) and found not in seen:
            seen.add(found)
            maker, place = found
            if maker.step.role == "move":
                queue.append((maker, place))
            elif maker.step.role == "pure" and len(seen) < _MOST_STEPS:
                queue += [(maker, x) for x in range(len(maker.step.inputs))]
            elif not maker.step.inputs and load.access.space == "shared":  # a block's number
                yield Mark.MERGING, line_of(maker.step.site)


def placing(mark: Mark, store: Moment) -> Marked:
    """The lines that choose the place of a store, as far as the nearest variables' operands."""
    step = store.step
    indices = step.inputs[step.values :][: store.access.ndim]
    near = [x for x, depth in store.structure.behind(indices).items() if depth <= 1]
    yield from ((mark, line_of(x.site)) for x in (step, *near))


def calling(faulty: set[Site], cleared: set[Site]) -> Marked:
    """A helper whose guard puts a 0 for an element in only some calls was given a wrong corner."""
    proven = {line_of(site) for site in cleared - faulty}
    for site in faulty:
        chain = [line_of(x) for x in wording.callers(site) if host.is_own(x.file)]
        if len(chain) > 1 and chain[0] in proven:
            yield from ((Mark.CALLING, line) for line in chain[1:])


def written(line: Line) -> Marked:
    """What the text of a line shows."""
    if host.is_uneven(line):
        yield Mark.UNEVEN, line
    for header in host.crossed(line):
        yield from ((Mark.CROSSED, x) for x in (line, header))
