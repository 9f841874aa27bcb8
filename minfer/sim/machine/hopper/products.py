"""`wgmma`: a warpgroup has tiles in shared memory multiplied, into its threads' registers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from minfer.language import tr
from minfer.sim import timeline
from minfer.sim.dtypes import wide
from minfer.sim.errors import UnsupportedError
from minfer.sim.limits import WARP
from minfer.sim.machine.addressing import locate
from minfer.sim.machine.clocks import Fact
from minfer.sim.machine.hopper import descriptors_wording, layouts, tiles_wording
from minfer.sim.machine.hopper.common import FIRST_ADDRESS, Common
from minfer.sim.machine.hopper.layouts import CHUNK, Descriptor
from minfer.sim.machine.hopper.records import Deed, Operand, Product, Work
from minfer.sim.machine.hopper.tiles import Tiles, distinct
from minfer.sim.program import Access
from minfer.sim.source import Site

ROWS = 64
_KINDS = {"float16": "f16", "bfloat16": "bf16"}  # integers may hold any type's bits
_STEPS = 80  # that a `wgmma` costs the simulator


class Form(NamedTuple):
    kind: str  # PTX's name for the type
    n: int
    b_k_across: bool
    a_k_across: bool


class _Corner(NamedTuple):
    """Where an operand starts in the box that TMA loaded."""

    load: Work
    across: int  # along M or N
    k: int  # in elements
    step: int  # the bytes that it should move on by


@dataclass
class _Group:
    done: Fact
    view: np.ndarray  # it can't end before all four warps have started it
    works: list[Work] = field(default_factory=list)


@dataclass
class _Warpgroup:
    has_begun: bool = False
    open: _Group | None = None
    committed: list[_Group] = field(default_factory=list)
    last_wait: tuple[Site, int] | None = None
    # By the place in local memory: the last `wgmma` to use it, and an access since the fence.
    owners: dict[tuple[np.dtype, int], Work] = field(default_factory=dict)
    corners: dict[int, tuple[_Corner, _Corner]] = field(default_factory=dict)  # the last A and B
    touched: dict[tuple[np.dtype, int], Access] = field(default_factory=dict)


class Products:
    def __init__(self, common: Common, tiles: Tiles) -> None:
        self.common, self.tiles, self.machine = common, tiles, common.machine
        self.warpgroups: dict[int, _Warpgroup] = defaultdict(_Warpgroup)
        self.free_at: dict[int, float] = defaultdict(float)  # each block's tensor cores
        self._last: tuple[Any, list[int]] = None, []  # some threads, and their warpgroups
        self.fragment: tuple[Access, Any] | None = (
            None  # where the next `wgmma` has its A, if local
        )
        matrices = [each.matrix for each in self.machine.program.maps.values()]
        self.has_short_box = any(x.box_rows >= x.shape[-2] for x in matrices)
        # A kernel with two maps of a matrix may load only the part of a tile that is inside it.
        starts = Counter(x.address for x in matrices)
        self.cut_short = {address for address, count in starts.items() if count > 1}

    def _active(self) -> list[int]:
        active = self.machine.active
        if self._last[0] is not active:
            self._last = active, np.unique(active.pick(self.common.warpgroup)).tolist()
        return self._last[1]

    def _deed(self, site: Site, warpgroup: int) -> Deed:
        here = self.machine.active.mask & (self.common.warpgroup == warpgroup)
        return Deed(site, np.flatnonzero(here), self.common.batch)

    def require_swizzle(self, site: Site, spans: Any) -> None:
        if type(spans) is not int or spans not in layouts.SWIZZLES:
            for deed, span in self.common.each(site, spans):
                if span not in layouts.SWIZZLES:
                    self.common.fail(descriptors_wording.no_such_swizzle(deed, span))

    def begin(self) -> None:
        for number in self._active():
            self.warpgroups[number].has_begun = True
            self.warpgroups[number].touched.clear()

    def commit(self) -> None:
        for number in self._active():
            state = self.warpgroups[number]
            state.committed.append(state.open or self._new_group())
            state.open = None
            for work in state.committed[-1].works:
                work.is_committed = True

    def _new_group(self) -> _Group:
        return _Group(Fact(self.common.batch.size), self.common.clocks.blank())

    def wait(self, site: Site, newest: int) -> None:
        """As CUTLASS does, this takes any warp's wait to mean that the whole product has ended."""
        for number in self._active():
            state, deed = self.warpgroups[number], self._deed(site, number)
            state.last_wait = site, newest
            while len(state.committed) > newest:
                group = state.committed.pop(0)
                group.done.witness(deed.positions, self.common.tick())
                self.common.clocks.learn(deed.positions, self.common.clocks.only_ran(group.view))
                for work in group.works:
                    work.waited = deed
                    self.common.clocks.now[deed.positions] = np.maximum(
                        self.common.clocks.now[deed.positions], work.clock
                    )

    def _keys(self, access: Access, operands: Sequence[Any]) -> list[tuple[np.dtype, int]]:
        if all(type(x) is int for x in operands):
            n = access.ndim
            steps = zip(operands[:n], operands[2 * n + 1 :], strict=False)
            offsets = [operands[n] + sum(i * stride for i, stride in steps)]
        else:
            offsets = np.unique(locate(self.machine, access, operands).offsets).tolist()
        size = access.dtype.itemsize
        return [(access.dtype, at // size + i) for at in offsets for i in range(access.count)]

    def touch(self, access: Access, operands: Sequence[Any]) -> None:
        """An ordinary access to a local array."""
        keys = self._keys(access, operands)
        for number in self._active():
            state = self.warpgroups[number]
            for key in keys:
                if (work := state.owners.get(key)) and not work.waited:
                    deed = self._deed(access.site, number)
                    self.common.fail(tiles_wording.early_sums(deed, access, work, state.last_wait))
                state.touched[key] = access

    def multiply(self, form: Form, access: Access, values: Any, operands: Any) -> None:
        """`values` are B, `keep`, and then A. `operands` say where the accumulators are."""
        machine, common, (b, keep, *a) = self.machine, self.common, values
        self.last_form = form
        fragment, self.fragment = self._keys(*self.fragment) if self.fragment else [], None
        target, memory = locate(machine, access, operands), machine.local[access.dtype]
        if target.active.count < machine.active.count:
            machine.halt()  # the accumulators are out of bounds
        starts = target.active.spread(target.offsets) // access.dtype.itemsize
        for number in self._active():
            state, deed = self.warpgroups[number], self._deed(access.site, number)
            first, threads = int(starts[deed.positions[0]]), _as_slice(deed.positions)
            rows = range(first, first + form.n // 2)
            keys = [(access.dtype, row) for row in rows]
            touched = next(filter(None, map(state.touched.get, keys + fragment)), None)
            if touched or not state.has_begun:
                common.fail(tiles_wording.not_begun(deed, (touched or access).name, touched))
            keeps = np.broadcast_to(keep != 0, common.batch.size)[threads]
            place = slice(rows.start, rows.stop), threads
            if (keeps & ~memory.defined[place]).any():
                common.fail(tiles_wording.unset_sums(deed, access.name))

            group = state.open = state.open or self._new_group()
            work = Work("wgmma", deed, group.done, common.tick(), is_committed=False, sums=access)
            views = [common.view(warp) for warp in deed.positions.reshape(-1, WARP)]
            if len(a) == 1:
                left, at_a = self._operand(work, views, "A", a[0], form.kind, ROWS, form.a_k_across)
            else:
                words = [np.broadcast_to(wide(x), common.batch.size)[threads] for x in a]
                left = Operand(_numbers(form.kind, layouts.from_fragments(np.array(words))))
                at_a = None
            right, at_b = self._operand(work, views, "B", b, form.kind, form.n, form.b_k_across)
            if at_a and at_b:
                self._check_step(deed, state.corners.get(first), at_a, at_b)
                state.corners[first] = at_a, at_b
            total = layouts.by_thread(left.numbers @ right.numbers.T)
            total = total + np.where(keeps, memory.values[place], 0)
            memory.values[place] = total.astype(np.int64) if form.kind == "s8" else total
            memory.defined[place] = True
            if common.told is not None:
                sums = access.name, first, memory.values[place].copy()
                common.told.append(Product(deed, form.kind, (left, right), *sums))
            state.owners.update(dict.fromkeys(keys + fragment, work))
            group.works.append(work)
            self.tiles.products[threads.start].append(work)
            group.view = np.maximum.reduce([group.view, *views])

            start = max(common.clocks.now[threads].max(), self.free_at[deed.block])
            work.clock = self.free_at[deed.block] = start + form.n * timeline.CLOCKS_PER_COLUMN
            slot = at_b.load.phase.barrier.name if at_b and at_b.load.phase else ""
            common.span("multiply", start, work.clock, deed, slot)
            machine.traffic.add(access.site, "wgmma_instructions", 1)
            machine.extra_steps += _STEPS
        machine.changes += 1

    def _operand(
        self, work: Work, views: list[np.ndarray], name: str, bits: Any, kind: str, size: int,
        k_across: bool,
    ) -> tuple[Operand, _Corner | None]:  # fmt: skip
        """A, or B transposed, and where it starts if TMA loaded it."""
        common, tiles, deed = self.common, self.tiles, work.deed
        if type(bits) is np.ndarray:
            if (bits[deed.positions] != bits[deed.positions[0]]).any():
                common.fail(descriptors_wording.many_descriptors(deed, name))
            bits = bits[deed.positions[0]]
        if not int(bits) >> 32 and size > 8:  # 8 rows need no stride
            common.fail(descriptors_wording.not_a_descriptor(deed, name, int(bits)))
        descriptor = Descriptor.of(int(bits))
        if descriptor.base_offset:
            construct = tr("a descriptor with a base offset", "带 base offset 的描述符")
            raise UnsupportedError(deed.site, construct)
        own = descriptor.chunks(size, k_across) - FIRST_ADDRESS // CHUNK
        what, room = tr(f"tile of {name}", f"{name} 分块"), self.machine.shared_bytes // CHUNK
        common.require_inside(deed, int(own[0, 0]) * CHUNK, CHUNK, what)
        chunks = tiles.first_chunk(deed.block) + np.clip(own, 0, room - 1)
        tiles.require_full(work, chunks[0, :1], views)
        load = tiles.works.get(int(tiles.filled[chunks[0, 0]]))
        corner = None
        stale = self._leftovers(deed, chunks)
        if load and load.matrix and not (tiles.is_written[chunks].any() or stale[0, 0]):
            fresh = chunks[: np.append(stale[:, 0], 1).argmax(), : np.append(stale[0], 1).argmax()]
            if (right := _KINDS.get(load.matrix.owner.dtype.name, kind)) != kind:
                common.fail(descriptors_wording.wrong_type(deed, name, kind, right, load))
            self._check_layout(deed, name, descriptor, k_across, fresh, load)
            row, col = int(tiles.row[chunks[0, 0]]), int(tiles.col[chunks[0, 0]])
            place = (row, col * (16 if kind == "s8" else 8)) if k_across else (col, row)
            corner = _Corner(load, *place, layouts.step_along_k(load.matrix, k_across))
        common.require_inside(deed, int(own.min()) * CHUNK, int(np.ptp(own) + 1) * CHUNK, what)
        tiles.require_full(work, chunks, views)
        tiles.require_fenced(work, chunks, np.minimum.reduce(views))
        tiles.read(work, ("warpgroup", int(deed.positions[0])), chunks)

        content = tiles.content[chunks].reshape(len(chunks), -1)
        unset = ~tiles.is_defined(chunks)
        content[unset.repeat(CHUNK, axis=1)] = 0xFF  # NaN, so that it shows if they are used
        blank = unset & ~stale
        # A box that is cut to a short A leaves rows out, whose products lie past C's edge.
        is_short = name == "A" and self.has_short_box and (blank[:, 0] == blank[:, 1]).all()
        if blank.any() and not is_short:
            wait = common.last_wait.get(deed.warps[0])
            if wait and wait.is_idle:
                common.fail(tiles.barriers.too_soon(wait, deed))
            common.fail(tiles_wording.never_filled(work, tiles.name(chunks[blank][0])))
        numbers = _numbers(kind, content)
        return Operand(numbers if k_across else numbers.T, own, k_across), corner

    def _leftovers(self, deed: Deed, chunks: np.ndarray) -> np.ndarray:
        """Where a tile may be cut short: what no box has filled, or only one of an earlier lap."""
        tiles, warp = self.tiles, deed.warps[0]
        wait = self.common.last_wait.get(warp)
        if not self.cut_short or not wait or wait.is_idle:
            return np.zeros(chunks.shape, bool)

        def is_old(load: Work) -> bool:
            assert load.phase is not None
            latest = load.phase.barrier.passed.get(warp)
            is_cut = load.matrix is not None and load.matrix.address in self.cut_short
            return is_cut and latest is not None and latest.phase > load.phase.number

        numbers = tiles.filled[chunks]
        old = [0, *(number for number in distinct(numbers) if is_old(tiles.works[number]))]
        return np.asarray(np.isin(numbers, old) & ~tiles.is_written[chunks])

    def _check_step(
        self, deed: Deed, last: tuple[_Corner, _Corner] | None, a: _Corner, b: _Corner
    ) -> None:
        """Within the same two boxes, and for the same sums, A and B go along K together."""
        if last and (last[0][:2], last[1][:2]) == (a[:2], b[:2]):
            moved = a.k - last[0].k, b.k - last[1].k
            if moved[0] != moved[1]:
                self.common.fail(descriptors_wording.out_of_step(deed, *moved, a.step, b.step))

    def _check_layout(
        self, deed: Deed, name: str, descriptor: Descriptor, k_across: bool, chunks: np.ndarray,
        load: Work,
    ) -> None:  # fmt: skip
        """What `wgmma` takes for neighbours must be so in their box, or at the edges of two."""
        tiles, matrix = self.tiles, load.matrix
        assert matrix is not None
        boxes, rows, cols = tiles.filled[chunks], tiles.row[chunks], tiles.col[chunks]

        def follows(boxes: Any, along: Any, beside: Any, size: int, may_end: bool) -> bool:
            is_next = (boxes[1:] == boxes[:-1]) & (along[1:] == along[:-1] + 1)
            is_last = along[:-1] == size - 1
            is_next |= is_last & (boxes[1:] != boxes[:-1]) & (boxes[1:] != 0) & (along[1:] == 0)
            is_next &= beside[1:] == beside[:-1]
            return bool(
                (is_next | (boxes[:-1] == 0) | (may_end & is_last & (boxes[1:] == 0))).all()
            )

        phase = descriptor.start // 128 % max(descriptor.swizzle // CHUNK, 1)
        fits = descriptor.swizzle == matrix.swizzle and not phase
        fits = fits and follows(boxes, rows, cols, matrix.box_rows, name == "A")
        if not (fits and follows(boxes.T, cols.T, rows.T, matrix.box_bytes // CHUNK, False)):
            inside = descriptor.start - FIRST_ADDRESS - load.start
            self.common.fail(
                descriptors_wording.mismatch(deed, name, descriptor, k_across, load, inside)
            )


def _as_slice(positions: np.ndarray) -> slice:
    return slice(int(positions[0]), int(positions[-1]) + 1)


def _numbers(kind: str, content: np.ndarray) -> np.ndarray:
    if kind == "bf16":
        return (content.view(np.uint16).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    return content.view(np.int8 if kind == "s8" else np.float16).astype(np.float64)
