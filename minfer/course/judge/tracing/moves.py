"""Looks up the moves that an element made, and those that could have brought another one."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from minfer.sim.debugger.recording import Moment, memory_of
from minfer.sim.debugger.values import Value, Values

MOVES = ("load", "store", "atomic", "shuffle", "fragment")
_MOST_TRIES = 40  # of loads that gave the right number, before the search for an element ends


class Choice(NamedTuple):
    place: int  # among the moves of a route
    axes: list[int] | None  # of the load's index, those that are off
    home: str | None = None  # where the needed element was


def moves_of(entry: Value) -> list[Value]:
    """From the element's array on."""
    return [x for x in entry.copies() if x.op in MOVES and x.at][::-1]


def axes_off(move: Value, got: Value, needed: Value) -> list[int] | None:
    """For a load straight from an input: the parts of its index that are off."""
    at = move.at
    is_straight = move.op == "load" and move.operands[0] is got
    if at and is_straight and at.access.ndim == len(needed.index) == len(got.index):
        return [axis for axis, i in enumerate(got.index) if i != needed.index[axis]]
    return None


def choice_on(values: Values, moves: list[Value], needed: Value) -> Choice | None:
    """The last load on a route at which the needed element was there to be taken."""
    for place in reversed(range(len(moves))):
        load, store = moves[place].at, moves[place - 1].at
        if moves[place].op != "load" or load is None:
            continue
        if place == 0:
            return Choice(0, axes_off(moves[0], moves[0].source, needed))
        if moves[place - 1].op != "store" or store is None or store.tape is not load.tape:
            continue
        lanes, memory = store.sharers, memory_of(store.access)
        for put in moves_like(values, store, lanes, needed):
            if next(load.tape.writers(memory, put.offset or 0, lanes, load.time), None) == put:
                is_alike = put.access.count == 1 and put.access.ndim == load.access.ndim
                pairs = enumerate(zip(put.indices, load.indices, strict=False))
                axes = [axis for axis, (i, j) in pairs if i != j] if is_alike else None
                return Choice(place, axes, put.place if put.access.count == 1 else None)
    return None


def moves_like(values: Values, like: Moment, lanes: slice, needed: Value) -> Iterator[Moment]:
    """The accesses of this kind, to this array and by these threads, that move an element."""
    tape, model = like.tape, like.access
    alike = (
        found
        for step, times in tape.times.items()
        if (x := step.access) and (x.origins, x.action) == (model.origins, model.action)
        for time in times
        for found in _carriers(values, Moment(tape, time, lanes.start), lanes, needed.number)
    )
    return (at for at, x in islice(alike, _MOST_TRIES + 1) if x.source.name == needed.name)


def _carriers(
    values: Values, first: Moment, lanes: slice, number: Any
) -> Iterator[tuple[Moment, Value]]:
    """Where one access by these threads moves this number, and as which value."""
    tape, time, access = first.tape, first.time, first.access
    entry, is_load = tape.entries[time], access.action == "load"
    if bulk := entry.bulk:
        if is_load and not entry.active.mask[lanes].any():
            return
        for item in bulk.within(slice(None) if is_load else lanes, bulk.numbers == number):
            at = tape.moment(time, item)
            if is_load:
                yield at, values.taken(at, 0, bulk.size, number)
            else:
                yield at, values.stored(at, bulk.offset(item), bulk.size, number)
        return
    size = access.dtype.itemsize if access.form != "elements" else 0
    find = values.result if is_load else values.operand
    for slot, held in enumerate(entry.outputs if is_load else entry.inputs[: entry.step.values]):
        if type(held) is not np.ndarray:
            continue
        table = held[lanes].astype(np.uint32).view(access.dtype) if size else held[lanes]
        for hit in (table == number).nonzero()[0].tolist():
            lane, start = divmod(hit * size, 4) if size else (hit, 0)
            if (at := Moment(tape, time, lanes.start + lane)).is_active:
                yield at, find(at, slot, (start, size) if size else None, number)
