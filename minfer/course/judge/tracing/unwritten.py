"""Says which lines had a part in it that no thread stored a cell."""

import numpy as np

from minfer.course.judge.formula import Index
from minfer.course.judge.tracing import marks
from minfer.course.judge.tracing.clues import Clues, first_moment, has_failed, tests
from minfer.language import tr
from minfer.sim.debugger.recording import Entry, Moment, Recording
from minfer.sim.program import Instruction


def follow(
    clues: Clues, recording: Recording, names: set[str], cell: Index, stored: np.ndarray
) -> None:
    """`names` are the kernel's for the output, and `stored` says which of its cells were."""
    places = np.nonzero(stored)
    axes = [axis for axis, i in enumerate(cell) if i not in places[axis]]
    is_gap = not axes or any((places[axis] > cell[axis]).any() for axis in axes)
    role = "unwritten"
    for step in recording.structure.steps:
        if step.access and step.access.action != "load" and step.access.origins & names:
            own = axes if step.access.ndim == len(cell) else []
            conditions = _tests_along(recording, step, own)
            places_of = {x: [cell[axis] for axis in axes] for x in conditions}
            if clues.is_tensor:  # its threads have many tests of their numbers alone
                places_of |= {x: [] for x in conditions if not _is_of(recording, x, step, own)}
            refusal = _refusal(recording, places_of)
            if refusal:
                role, deed = "refused", tr("fails the test", "没有通过这个判断")
                clues.step("refused test", refusal.step, refusal, deed=deed)
                clues.behind("refused operand", recording, refusal.step.inputs, refusal)
            elif is_gap or (clues.is_tensor and _leaps(recording, step, places_of, own, cell)):
                role = "skipped"
            elif any(has_failed(recording, test) for test in conditions):
                role = "overshot"
            at = first_moment(recording, step)
            clues.step(role, step, at)
            clues.index(f"{role} index", recording, step, at, own or None)
            clues.guards(role, recording, step, at)
            clues.far_out(recording, step.inputs[step.values :][: step.access.ndim], at)
            for axis in own if clues.is_tensor and at else ():
                clues.mark(marks.gaps(recording, step, axis, np.unique(places[axis])))
    clues.launch(f"{role} launch", recording)
    clues.settled(role, recording)


def _tests_along(recording: Recording, store: Instruction, axes: list[int]) -> list[Instruction]:
    """The store's guards, less those that have more to do with its other axes."""
    structure = recording.structure
    guards = [x.condition for x in structure.guards(store) if not x.is_loop]
    found = [test for guard in guards for test in tests(recording, guard)]
    if not axes or store.access is None:
        return found
    indices = store.inputs[store.values : store.values + store.access.ndim]
    behind = [structure.behind([register]).keys() for register in indices]

    def is_along(test: Instruction) -> bool:
        shared = [len(each & structure.behind(test.inputs).keys()) for each in behind]
        return max(shared) in (shared[axis] for axis in axes)

    return list(filter(is_along, found))


def _is_of(recording: Recording, test: Instruction, store: Instruction, axes: list[int]) -> bool:
    """Whether the test has most of what makes the store's index on one of these axes."""
    behind, indices = recording.structure.behind, store.inputs[store.values :]
    tested = behind(test.inputs).keys()
    return any(2 * len(x.keys() & tested) > len(x) for x in (behind([indices[i]]) for i in axes))


def _leaps(
    recording: Recording, store: Instruction, guards: dict[Instruction, list[int]],
    axes: list[int], cell: Index,
) -> bool:  # fmt: skip
    """Whether threads came with places beyond the cell, so that the launch did not stop short."""
    reaching = [(test, 0, min(places)) for test, places in guards.items() if places]
    reaching += [(store, store.values + axis, cell[axis]) for axis in axes]
    return any(
        np.max(entry.active.pick(entry.inputs[slot])) > place
        for step, slot, place in reaching
        for tape in recording.tapes
        for entry in map(tape.entries.__getitem__, tape.times.get(step, ()))
    )


def _refusal(recording: Recording, guards: dict[Instruction, list[int]]) -> Moment | None:
    """A thread that is turned away although it has one of a test's coordinates, or as all are."""
    for test, places in guards.items():
        moments = [(tape, x) for tape in recording.tapes for x in tape.times.get(test, ())][:256]
        entries = [tape.entries[time] for tape, time in moments]
        is_never_passed = not any(np.any(x.active.pick(x.outputs[0])) for x in entries)
        for (tape, time), entry in zip(moments, entries, strict=True):
            turned = _turned_away(entry)
            if not is_never_passed:
                turned = turned & np.isin(entry.inputs[0] if entry.inputs else -1, places)
            if turned.any():
                return Moment(tape, time, int(turned.argmax()))
    return None


def _turned_away(entry: Entry) -> np.ndarray:
    return np.asarray(entry.active.mask & np.logical_not(entry.outputs[0]))
