"""Says which lines played which role in a parting, from the ways that the data took."""

import math
from collections.abc import Container, Sequence

from minfer.course.judge.tracing import host, marks
from minfer.course.judge.tracing.clues import Clues, by, first_moment
from minfer.course.judge.tracing.moves import MOVES, axes_off, choice_on, moves_like, moves_of
from minfer.course.judge.tracing.parting import (
    Pair,
    Parting,
    array_of,
    counterparts,
    elements,
    spread,
)
from minfer.course.judge.verdict import Line
from minfer.language import tr
from minfer.sim.debugger import wording
from minfer.sim.debugger.algebra import Algebra, Factor, Sum, Term, spine
from minfer.sim.debugger.recording import Moment, Recording
from minfer.sim.debugger.values import Value
from minfer.sim.limits import WARP
from minfer.sim.program import Instruction
from minfer.sim.source import Site

_MOST_TERMS = 4  # that are followed for one cell


class Routes:
    def __init__(self, algebra: Algebra, recordings: Sequence[Recording]) -> None:
        self.algebra, self.values = algebra, algebra.values
        self.recordings, self.clues = recordings, Clues()
        self.is_teamwork = False  # whether several threads add to the sum
        self.may_be_misplaced = False  # whether the sum may be a right one, of another cell
        self.is_astray = False  # whether a needed element never came to where it is multiplied
        self.is_beyond = False  # whether it did, and the cell has a sum for a place past the edge

    def follow(self, parting: Parting) -> None:
        whole = parting.got.value
        if self._dropped(parting):
            return
        self.is_teamwork = any(map(_is_handed_on, spine(whole.source)))
        # A term whose copies come from one load was not fetched twice, but added twice.
        is_recounted = not parting.extra and any(
            len({x.factors[0].entry for x in terms}) < len(terms) for terms, _ in parting.repeated
        )
        pairs = [] if is_recounted else parting.pairs(_MOST_TERMS)
        if is_recounted:
            role = "recounted"
        elif pairs:
            role = "repeated" if parting.repeated else "exchanged"
        else:
            role = "formula" if parting.extra else "missing" if parting.missing else "scale"
        for pair in pairs:
            with self.clues.defect():
                self._exchanged(pair)
        for terms, _ in spread(parting.repeated, 0 if is_recounted else 2):
            with self.clues.defect():
                for factor in (x for term in spread(terms, 3) for x in elements(term)):
                    self._route("repeated", factor.entry, factor.taker, guards=True)
                for one, other in zip(elements(terms[0]), elements(terms[-1]), strict=False):
                    self._fork(one, other)
        for term in spread(parting.extra, _MOST_TERMS) if role == "formula" else ():
            self._formula("formula", term)
        for term in spread(parting.missing, _MOST_TERMS) if role == "missing" else ():
            with self.clues.defect():
                self._missing(parting, term)
        for got, _ in spread(parting.rescaled, 2):
            for term in spread(parting.got.alike[got.key], 3):
                self._formula("scale", term)
        self.adding(role, whole)
        if role in ("missing", "formula"):
            self.bystanders(role)
            self._overwrites(role, whole)
            for recording in self.recordings:
                self.clues.mark(marks.unentered(recording))
        for factor in (x for term in spread(parting.right, 2) for x in elements(term)):
            self._route("cleared", factor.entry, None)

    def _dropped(self, parting: Parting) -> bool:
        """Whether the missing terms were in an accumulator, when a `wgmma` started it afresh."""
        missing = {term.key for term in parting.missing}
        sums = [parting.got.value] if missing and not parting.extra else []
        for value in (x for each in sums for x in spine(each)):
            at = value.at if value.op == "number" and _is_keep(value) else None
            if at and (lost := self.values.replaced(at)):
                if not missing.isdisjoint(self.algebra.sum(lost).alike):
                    self.clues.value("dropped", value)
                    self.clues.behind("dropped index", at.tape.recording, at.step.inputs, at)
                    return True
                sums.append(lost)  # which may have been started afresh too
        return False

    def everything(self, got: Sum) -> None:
        """If it is not known what is wrong with a sum, all that made it counts alike."""
        self.adding("unsure", got.value)
        for term in spread(got.terms, 2):
            for factor in elements(term):
                self._route("unsure element", factor.entry, factor.taker)

    def adding(self, role: str, whole: Value) -> None:
        """The arithmetic that a value comes from, and the moves of what is partly done."""
        seen: set[Instruction] = set()
        for value in spine(whole):
            if value.at is None or value.at.step in seen or _is_padding(value):
                continue
            at, recording = value.at, value.at.tape.recording
            seen.add(at.step)
            if value.op in MOVES:
                name = f"{role} {'handover' if _is_handed_on(value) else 'partial'}"
                self.clues.value(name, value)
                self.clues.index(f"{name} index", recording, at.step, at)
            elif value.op == "number" or _is_keep(value):
                self.clues.value(f"{role} start", value)
                self.clues.behind(f"{role} start", recording, at.step.inputs, at)
            else:
                self.clues.value(f"{role} sum", value)
            if value.op != "copy" and value.source.op != "number":
                self.clues.guards(f"{role} sum", recording, at.step, at)
            if decision := self.values.decision(at):
                self.clues.step(f"{role} sum", decision.step, decision)

    def _overwrites(self, role: str, whole: Value) -> None:
        """Variables that held a result when they got their value, and the cell has none of it."""
        moments = [x.at for x in (*spine(whole), *whole.copies()) if x.at]
        used = set(moments)
        for step, at in {x.step: x for x in moments if wording.is_variable(x.step)}.items():
            times = at.tape.times.items()
            same = (x for each, x in times if (each.role, each.label) == ("move", step.label))
            before = max(filter(None, map(at.latest, same)), key=lambda x: x.time, default=None)
            if before and before not in used and before.step.outputs[0] in at.structure.data:
                self.clues.step(f"{role} overwriting", step, at)

    def owner(self, role: str, cell: Value) -> None:
        """The last moves of a result, which settle whose it is."""
        for value in cell.copies():
            if value.op in MOVES and value.at and value.source.op != "element":
                name, access = role, value.at.step.access
                if value.at.step.label == "sums" and access:
                    continue  # `wgmma` has no say in which accumulator gets which sum
                if self.clues.is_tensor and access:
                    name += " handover" * (access.space == "shared" and role == "misplaced")
                    name += " +astray" * self.is_astray + f" +last_{access.space}"
                self.clues.value(name, value)
                self.clues.index(f"{name} index", value.at.tape.recording, value.at.step, value.at)

    def _exchanged(self, pair: Pair) -> None:
        wrong = counterparts(*pair)
        for got, want in wrong:
            role = "wrong" + " team" * self.is_teamwork
            role += " array" * (array_of(got) != array_of(want))
            self.is_astray |= not self._instead(role, got, want.atom.value)
        if len(wrong) > 1:  # one slip that moves two factors is in what they have in common
            first, second, *_ = (self._choosing(got, want.atom.value) for got, want in wrong)
            for site in first.keys() & second.keys():
                self.clues.site("both", site, strength=min(first[site], second[site]))
        if not wrong:
            self._formula("formula", pair.got)
        for factor in elements(pair.got):
            if wrong and all(factor is not got for got, _ in wrong):
                self._route("cleared", factor.entry, None)
                self._route("partner", factor.entry, factor.taker)

    def _choosing(self, got: Factor, needed: Value) -> dict[Site, float]:
        """The lines behind the load that could have had the needed element."""
        moves = moves_of(got.entry)
        if (choice := choice_on(self.values, moves, needed)) is None:
            return {}
        at, own = moves[choice.place].at, Clues()
        assert at is not None
        own.step("", at.step)
        own.index("", at.tape.recording, at.step, at, choice.axes)
        return own.sites

    def _fork(self, one: Factor, other: Factor) -> None:
        """Where the routes of an element that is used twice go apart."""
        pairs = zip(moves_of(one.entry), moves_of(other.entry), strict=False)
        fork = next((pair for pair in pairs if pair[0].at != pair[1].at), ())
        sites = [[*wording.callers(x.at.step.site)][-1] for x in fork if x.at and x.op == "load"]
        if len(set(sites)) == 2:  # two lines fetch it, and one of them should not
            self.clues.certain = [Line(x.file, x.line) for x in sites[::-1] if host.is_own(x.file)]
        for move in fork:
            assert move.at is not None
            at, recording = move.at, move.at.tape.recording
            self.clues.value("fork", move)
            self.clues.index("fork index", recording, at.step, at)
            self.clues.guards("fork", recording, at.step, at)

    def _route(self, role: str, entry: Value, taker: Value | None, guards: bool = False) -> None:
        for value in entry.copies():
            self.clues.value(role, value)
            if value.op in MOVES and (at := value.at):
                name = role if role == "cleared" else f"{role} index"
                self.clues.index(name, at.tape.recording, at.step, at)
                if guards:
                    self.clues.guards(role, at.tape.recording, at.step, at)
            if role == "cleared" and self.clues.is_tensor and (at := value.at):
                tested = [
                    x.condition for x in at.structure.nearest_guards(at.step) if not x.is_loop
                ]
                self.clues.behind(role, at.tape.recording, tested, at)
        if taker:
            self.clues.value(role, taker)

    def _instead(self, role: str, got: Factor, needed: Value) -> bool:
        """Follow an element from its array to its use, to where `needed` no longer keeps up."""
        clues, source = self.clues, got.entry.source
        moves, is_missing = moves_of(got.entry), not role.startswith("wrong")
        choice = choice_on(self.values, moves, needed)
        loads = [place for place, move in enumerate(moves) if move.op == "load"]
        parts = next((x for x in loads if not self._delivers(moves, x, needed, is_missing)), None)
        for place, move in enumerate(moves):
            assert move.at is not None
            at, recording = move.at, move.at.tape.recording
            if parts is None:
                stage = "timing"
            elif place == parts or (place == parts - 1 and move.op == "store"):
                stage = "parting" if place == parts else "putting"
            else:
                stage = "earlier" if place < parts else "later"
            name, deed, axes = f"{role} {stage}", wording.hop(move), axes_off(move, source, needed)
            if choice and place == choice.place:
                name, axes = f"{name} choosing", choice.axes
            elif choice and place == choice.place - 1:
                name, axes = f"{name} offering", choice.axes if _are_alike(moves, place) else None
                if choice.home:
                    deed = tr(
                        f"{deed}; {needed.name} was put in {choice.home}",
                        f"{deed}；{needed.name} 放在了 {choice.home}",
                    )
            elif choice and place > choice.place:
                name = f"{name} starved"
            if move.op in ("shuffle", "fragment"):
                name = f"{role} {move.op}"
            clues.step(by(name, at.step), at.step, at, deed=deed)
            if move.op == "load" and not is_missing:
                clues.mark(marks.merging(at))
            excused = () if is_missing else _placing(moves[place + 1 : place + 2], at)
            clues.index(f"{name} index", recording, at.step, at, axes, excused)
            if is_missing or stage in ("parting", "putting") or "choosing" in name:
                clues.guards(name, recording, at.step, at)
        for value in got.entry.copies():
            if value.op == "copy" and value.at:
                clues.value(f"{role} carrying", value)
                if value.at.step.role == "pure":  # it picks an item of a tuple, or shifts a word
                    plain = [x for x in value.at.step.inputs if x not in value.at.structure.data]
                    clues.behind(f"{role} carrying", value.at.tape.recording, plain, value.at)
        if got.taker:
            clues.value(f"{role} taking", got.taker)
        first = moves[0].at if moves and not (choice and choice.place) else None
        if first and source.array and needed.array and source.array.name != needed.array.name:
            clues.launch("array", first.tape.recording)
        return parts is None

    def _delivers(self, moves: list[Value], place: int, needed: Value, is_missing: bool) -> bool:
        """Whether a thread that could use the needed element ever loads it from this array."""
        at = moves[place].at
        assert at is not None
        lanes = slice(at.lane, at.lane + 1)
        if any(x.op == "shuffle" for x in moves[place:]):
            lanes = slice(at.beside(0).lane, at.beside(WARP).lane)
        if any(x.op == "store" and x.at and x.at.access.space != "local" for x in moves[place:]):
            lanes = at.tape.block_of(at.lane)
        if (self.is_teamwork and is_missing) or at.step.label == "source":  # all of a cluster
            lanes = slice(0, at.tape.batch.size)
        found = moves_like(self.values, at, lanes, needed)
        if at.bulk and at.step.label in ("A", "B") and not self.may_be_misplaced:
            depth = at.bulk.numbers.shape[1]  # a sum takes only one row of the tile
            return any(
                x.step.label == at.step.label and x.item // depth == at.item // depth for x in found
            )
        return any(found)

    def _missing(self, parting: Parting, term: Term) -> None:
        keys = {x.atom.key for x in term.factors}
        zeros = [x for x in parting.got.terms if not x.scale]
        used = [x for each in parting.got.terms for x in elements(each)]
        if halves := [x for x in zeros if x.factors and {f.atom.key for f in x.factors} < keys]:
            for factor in elements(halves[0]) if self.clues.is_tensor else ():
                self._route("cleared", factor.entry, None)
            if self.clues.is_tensor and self._passed_over(halves[0], term):
                return
            self._zero("zero", halves[0])
        elif not parting.right or self.clues.is_tensor:
            is_padding = self.clues.is_tensor and self._is_staged(term, used)
            for zero in spread(zeros, 0 if is_padding else 3):
                self._zero("nothing" + " +partly" * bool(parting.right), zero)
        present = {x.atom.key for half in halves[:1] for x in half.factors}
        arrived = True
        for factor in (x for x in elements(term) if x.atom.key not in present):
            needed = factor.atom.value
            if nearest := _nearest(used, needed):
                arrived &= self._instead(
                    "share" if self.is_teamwork else "missing", nearest, needed
                )
            else:
                arrived = False
                self._loads_of(needed)
        if not term.factors or arrived:
            self.adding("lost", parting.got.value)
        if not arrived:
            for recording in self.recordings:
                self.clues.launch(f"{'share' if self.is_teamwork else 'missing'} launch", recording)

    def _is_staged(self, term: Term, used: list[Factor]) -> bool:
        """Whether a term's elements were all in shared memory. Then no guard kept them out."""
        for needed in (x.atom.value for x in elements(term)):
            nearest = _nearest(used, needed)
            choice = nearest and choice_on(self.values, moves_of(nearest.entry), needed)
            if not choice or not choice.place:
                return False
        return True

    def _passed_over(self, half: Term, term: Term) -> bool:
        """If the needed element was there to be taken, a 0 in its place is just a wrong element."""
        present = {x.atom.key for x in half.factors}
        needed = next(x for x in term.factors if x.atom.key not in present)
        zero = next((x for x in half.made if x.source.op == "number" and not x.number), None)
        if zero is None or not choice_on(self.values, moves_of(zero), needed.atom.value):
            return False
        self.may_be_misplaced, stand_in = True, needed._replace(entry=zero, taker=None)
        has_come = self._instead("wrong", stand_in, needed.atom.value)
        self.is_astray |= not has_come
        self.is_beyond |= has_come
        return True

    def _zero(self, role: str, term: Term) -> None:
        """A term with a 0 in it, which a guard may have put in the place of an element."""
        for zero in (x for x in term.made if x.source.op in ("number", "unset") and not x.number):
            self._route(role, zero, None)
            if role == "zero" and zero.source.at:
                self.clues.fetches.add(zero.source.at.step.site)
            if (at := zero.source.at) and at.bulk:  # TMA's own guard
                self.clues.value(f"{role} test", zero.source)
                self.clues.index(f"{role} test", at.tape.recording, at.step, at)
                self.clues.far_out(at.tape.recording, at.step.inputs[:-1], at)
            for at in (x.at for x in zero.copies() if x.at and x.at.step.role == "move"):
                guards = [
                    x.condition for x in at.structure.nearest_guards(at.step) if not x.is_loop
                ]
                for test in filter(None, map(at.comparison, guards)):
                    deed = tr("takes 0 for want of an element", "没有读元素，而是取了 0")
                    self.clues.step(f"{role} test", at.step, at, deed=deed)
                    self.clues.behind(f"{role} test", at.tape.recording, test.step.outputs, at)
                    self.clues.far_out(at.tape.recording, test.step.outputs, at)

    def _loads_of(self, needed: Value) -> None:
        """The cell has nothing from this array. So look at all that could have fetched it."""
        for recording in self.recordings:
            names = {
                name
                for name, (_, start) in recording.arrays.items()
                if (found := recording.element(start))
                and needed.array
                and found[0].name == needed.array.name
            }
            for step in recording.structure.steps:
                if step.access and step.access.action == "load" and step.access.origins & names:
                    at = first_moment(recording, step)
                    is_read = at and any(
                        moves_like(self.values, at, slice(0, at.tape.batch.size), needed)
                    )
                    role = "unused" if is_read else "unread"
                    self.clues.step(role, step, at)
                    self.clues.index(f"{role} index", recording, step, at)
                    self.clues.guards(role, recording, step, at)

    def _formula(self, role: str, term: Term) -> None:
        """The arithmetic and the constants of one term."""
        functions = [x.atom.value for x in term.factors if x.atom.arguments]
        for value in (*term.made, *functions):
            if value.source.operands:
                self.clues.value(
                    f"{role} {'function' if value in functions else 'operation'}", value
                )
            else:
                self._route(f"{role} constant", value, None)
            for at in (x.at for x in value.copies() if x.at and x.at.step.role == "pure"):
                plain = [x for x in at.step.inputs if x not in at.structure.data]
                self.clues.behind(f"{role} constant", at.tape.recording, plain, at)
        for factor in elements(term):
            if factor.taker:
                self.clues.value(f"{role} operation", factor.taker)
            self._route(f"{role} element", factor.entry, None)

    def bystanders(self, role: str) -> None:
        """Arithmetic and stores that the cell owes nothing to, above all those that never ran."""
        for recording in self.recordings:
            for step in recording.structure.steps:
                if (
                    step.flops
                    or step.role == "mma"
                    or (step.access and step.access.action != "load")
                ):
                    at = first_moment(recording, step)
                    if at is None or step.site not in self.clues.sites:
                        name = f"{role} {'bystander' if at else 'idle'}"
                        self.clues.step(name, step, at)
                        self.clues.guards(name, recording, step, at)
            self.clues.settled(role, recording)


def _placing(following: list[Value], load: Moment) -> Container[Instruction]:
    """What goes into the index of the store after a load. It can't set the two at odds."""
    for at in (x.at for x in following if x.op == "store"):
        if at and at.tape is load.tape and at.access.space == "shared":
            return at.structure.behind(at.step.inputs[at.step.values :][: at.access.ndim])
    return ()


def _are_alike(moves: list[Value], place: int) -> bool:
    """Whether a store and the load after it have as many indices."""
    return len({x.at.access.ndim for x in moves[place : place + 2] if x.at}) == 1


def _is_padding(value: Value) -> bool:
    """Whether it is a zero that TMA made up, on its way to a product."""
    source = value.source
    return source.op == "number" and source.at is not None and source.at.bulk is not None


def _is_keep(value: Value) -> bool:
    """Whether it is the sum that a `wgmma` starts from."""
    return bool(value.at and (value.at.step.role, value.at.step.label) == ("effect", "keep"))


def _is_handed_on(value: Value) -> bool:
    """Whether this is a partial result on its way from one thread to another."""
    if value.at is None or not value.source.operands:
        return False
    is_load = value.op == "load" and value.at.access.space != "local"
    return is_load or value.op == "shuffle" or value.at.step.role == "atomic"


def _nearest(used: list[Factor], needed: Value) -> Factor | None:
    """Of the same array."""
    models = (x for x in used if _distance(x.atom.value, needed) < math.inf)
    return min(models, key=lambda x: _distance(x.atom.value, needed), default=None)


def _distance(one: Value, other: Value) -> float:
    if not one.array or not other.array or one.array.name != other.array.name:
        return math.inf
    return sum(abs(i - j) for i, j in zip(one.index, other.index, strict=True))
