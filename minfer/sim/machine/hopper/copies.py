"""Asynchronous copies: TMA's boxes, and the quads that threads send to another block."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from minfer.launch import TensorMap
from minfer.sim import timeline
from minfer.sim.errors import UnsupportedError
from minfer.sim.machine.clocks import Fact
from minfer.sim.machine.hopper import layouts, tiles_wording, wording
from minfer.sim.machine.hopper.barriers import Barriers
from minfer.sim.machine.hopper.common import Common
from minfer.sim.machine.hopper.layouts import CHUNK
from minfer.sim.machine.hopper.records import Copy, Deed, Work
from minfer.sim.machine.hopper.tiles import Tiles
from minfer.sim.machine.memory import HollowMemory
from minfer.sim.machine.target import Target
from minfer.sim.program import Access, MappedMatrix
from minfer.sim.source import Site

# The maps that a call may be given, by their values in the kernel.
Maps = Mapping[int, tuple[MappedMatrix, Access]]
_STEPS = 40  # that a box costs the simulator


class Tma:
    def __init__(self, common: Common, barriers: Barriers, tiles: Tiles) -> None:
        self.common, self.barriers, self.tiles = common, barriers, tiles
        self.machine = common.machine
        self.threads = np.arange(common.batch.size, dtype=np.int64)
        self.stores: dict[int, list[Work]] = defaultdict(list)  # not waited for, by thread
        self.free_at: dict[tuple[str, int], float] = defaultdict(float)  # for the timeline

    def _start(
        self, deed: Deed, maps: Maps, handle: int, address: int, corner: list[int]
    ) -> tuple[MappedMatrix, Access, int]:
        common = self.common
        if handle not in maps:
            raise UnsupportedError(deed.site, wording.foreign_map())
        mapped, access = maps[handle]
        matrix, col = mapped.matrix, corner[-1]
        if len(corner) != len(matrix.shape):
            common.fail(wording.wrong_axes(deed, mapped.name, len(corner), len(matrix.shape)))
        start = common.offset(deed, address, matrix.box_rows * matrix.box_bytes, "box")
        array, needed = common.array_at(start), layouts.alignment(matrix.swizzle)
        # A static array that has no room to spare can't have had its address rounded up.
        is_lucky = array.alignment < needed and array.size and not array.size % 128
        if start % 128 or (is_lucky and not (start - array.start) % 128):
            common.fail(wording.crooked_box(deed, common.name(start), array, needed))
        if col * matrix.itemsize % CHUNK:
            common.fail(wording.crooked_column(deed, mapped.name, col, matrix.itemsize))
        self.machine.extra_steps += _STEPS
        return mapped, access, start

    def _ends_at(self, kind: str, deed: Deed, block: int, size: int) -> float:
        first_byte = self.common.clocks.now[deed.positions[0]] + timeline.COPY_LATENCY
        start = max(first_byte, self.free_at[kind, block])
        self.free_at[kind, block] = start + size / timeline.COPY_BYTES_PER_CLOCK
        return self.free_at[kind, block]

    def load(self, site: Site, maps: Maps, *operands: Any) -> None:
        """The barrier and the ranks come first. Ranks of -1 mean the thread's own block."""
        common = self.common
        for deed, at, ranks, address, handle, *corner in common.each(
            site, *operands, by=self.threads
        ):
            mapped, access, start = self._start(deed, maps, handle, address, corner)
            matrix, view = mapped.matrix, common.view(deed.positions)
            if not ranks:
                common.fail(wording.no_such_rank(deed, None, common.cluster))
            named = [rank for rank in range(ranks.bit_length()) if ranks >> rank & 1]
            blocks = [self.barriers.block_at(deed, x) for x in named] if ranks > 0 else [deed.block]
            data = self._transfer(deed, mapped, access, corner, start, blocks, None)
            for block in blocks:
                phase = self.barriers.find(deed, at, block).phases[-1]
                time, size = self.machine.ordering.time, data.size
                load = Work(
                    "load", deed, phase.ended, time, start, size, matrix, phase, ranks=ranks
                )
                load.clock = self._ends_at("load", deed, block, size)
                chunks = self.tiles.first_chunk(block) + layouts.of_box(start, matrix)
                self.tiles.fill(load, chunks, view, data.reshape(*chunks.shape, CHUNK))
                self.barriers.deliver(load, view)
                if not block:  # the picture has it under the thread's twin in the first block
                    twin = deed._replace(
                        positions=deed.positions % self.machine.geometry.block_size
                    )
                    now = common.clocks.now[deed.positions[0]]
                    common.span("load", now, load.clock, twin, phase.barrier.name)
            self.machine.traffic.add(site, "tma_load_bytes", data.size)
        self.machine.changes += 1

    def store(self, site: Site, maps: Maps, *operands: Any) -> None:
        common, tiles = self.common, self.tiles
        for deed, address, handle, *corner in common.each(site, *operands, by=self.threads):
            mapped, access, start = self._start(deed, maps, handle, address, corner)
            if min(corner) < 0:
                common.fail(wording.negative_corner(deed, mapped.name, tuple(corner)))
            matrix, view, thread = mapped.matrix, common.view(deed.positions), deed.positions[0]
            chunks = tiles.first_chunk(deed.block) + layouts.of_box(start, matrix)
            done, time = Fact(common.batch.size), self.machine.ordering.time
            store = Work("store", deed, done, time, start, chunks.size * CHUNK, matrix)
            tiles.require_full(store, chunks, [view])
            tiles.require_fenced(store, chunks, view)
            rows, cols = _inside(matrix, corner)
            per_chunk = CHUNK // matrix.itemsize
            if rows.stop and cols.stop % per_chunk:
                common.fail(wording.past_the_row(deed, mapped.name, matrix.shape[-1], per_chunk))
            kept = chunks[rows, : cols.stop * matrix.itemsize // CHUNK]
            if (blank := kept[~tiles.is_defined(kept)]).size:
                common.fail(tiles_wording.never_filled(store, tiles.name(blank[0])))
            tiles.read(store, int(thread), chunks)
            self._transfer(deed, mapped, access, corner, start, [deed.block], tiles.content[chunks])
            store.clock = self._ends_at("store", deed, deed.block, store.size)
            common.span("store", common.clocks.now[thread], store.clock, deed)
            self.stores[int(thread)].append(store)
            self.machine.traffic.add(site, "tma_store_bytes", store.size)
        self.machine.changes += 1

    def send(self, site: Site, dtype: np.dtype, barrier: Any, ranks: Any, *quad: Any) -> None:
        """To the block that gets them, a warp's quads are a load. `quad` starts with its target."""
        common, size = self.common, self.common.batch.size
        for deed, at, rank in common.each(site, barrier, ranks, by=common.batch.warp):
            targets, *values = (np.broadcast_to(x, size)[deed.positions] for x in quad)
            starts = np.array([common.offset(deed, int(x), CHUNK, "quad") for x in targets])
            if (crooked := starts[starts % CHUNK != 0]).size:
                common.fail(wording.crooked_quad(deed, common.name(int(crooked[0]))))
            if np.unique(starts).size < starts.size:
                common.fail(wording.same_quad(deed))
            block, view = self.barriers.block_at(deed, rank), common.view(deed.positions)
            phase, time = self.barriers.find(deed, at, block).phases[-1], self.machine.ordering.time
            place = int(starts.min()), starts.size * CHUNK
            load = Work("load", deed, phase.ended, time, *place, phase=phase)
            load.clock = self._ends_at("load", deed, block, load.size)
            data = np.stack(values, axis=1).astype(dtype).view(np.uint8)[:, None]
            chunks = self.tiles.first_chunk(block) + starts[:, None] // CHUNK
            self.tiles.fill(load, chunks, view, data)
            self.barriers.deliver(load, view)
        self.machine.changes += 1

    def wait_for_stores(self, site: Site, newest: int) -> None:
        for thread, pending in self.stores.items():
            while self.machine.active.mask[thread] and len(pending) > newest:
                store = pending.pop(0)
                store.waited = store.deed._replace(site=site)
                store.done.witness(store.deed.positions, self.common.tick())
                self.common.wait_until(store.waited, store.clock)

    def _transfer(
        self, deed: Deed, mapped: MappedMatrix, access: Access, corner: list[int], start: int,
        blocks: list[int], data: Any,
    ) -> np.ndarray:  # fmt: skip
        """Write a box's bytes to the matrix or, if there are none, read them. Gives them."""
        machine, matrix, size = self.machine, mapped.matrix, mapped.matrix.itemsize
        box = np.zeros((matrix.box_rows, matrix.box_bytes), np.uint8) if data is None else data
        elements = box.reshape(matrix.box_rows, -1).view(access.dtype)
        (*batch, row, col), (rows, cols) = corner, _inside(matrix, corner)
        down, across = (np.arange(x.start, x.stop, dtype=np.int64) for x in (rows, cols))
        first = machine.program.registers[mapped.offset]
        first += sum(i * step for i, step in zip(batch, matrix.outer, strict=True))
        offsets = first + (row + down[:, None]) * matrix.pitch + (col + across) * size
        memory = machine.memories["global"]
        if isinstance(memory, HollowMemory):
            block = machine.batch.first_block + deed.block
            memory.move_box(access, block, offsets, elements[rows, cols])
        elif offsets.size:
            if data is None:
                elements[rows, cols] = memory.elements(access.dtype)[offsets // size]
            else:
                memory.elements(access.dtype)[offsets // size] = elements[rows, cols]
            self._note(deed, access, offsets.reshape(-1), corner)
        if self.common.told is not None:
            place = tuple(corner), start, blocks
            copy = Copy(deed, data is None, mapped, *place, elements, (rows, cols), offsets)
            self.common.told.append(copy)
        return box

    def _note(self, deed: Deed, access: Access, offsets: np.ndarray, corner: Any) -> None:
        """In global memory, a copy counts as an access by the thread that starts it."""
        machine, memory, size = self.machine, self.machine.memories["global"], access.dtype.itemsize

        def parts(unit: int) -> np.ndarray:
            return (offsets[:, None] // unit + np.arange(size // unit)).reshape(-1)

        if touched := machine.touched:
            record = machine.ordering.records(access.number, deed.positions)
            touched.records[access.action][parts(touched.grain)] = record
        if (history := machine.history_of(access)) is None:
            return
        cells, target = parts(memory.cell_bytes), Target(machine.active, offsets, corner)
        positions = deed.positions.repeat(cells.size)
        if access.action == "store":
            memory.defined[cells] = True
        elif not memory.defined[cells].all():
            machine.log.uninitialized(access, target, deed.positions)
        for clash in history.visit(access, cells, positions):
            machine.log.race(access, target, positions[clash.entries], clash.records)


def _inside(matrix: TensorMap, corner: list[int]) -> tuple[slice, slice]:
    """The part of a box that is within its matrix."""
    box = matrix.box_rows, matrix.box_bytes // matrix.itemsize
    if not all(0 <= i < size for i, size in zip(corner[:-2], matrix.shape, strict=False)):
        return slice(0, 0), slice(0, 0)
    rows, cols = (
        slice(min(max(-at, 0), size), min(max(extent - at, 0), size))
        for at, size, extent in zip(corner[-2:], box, matrix.shape[-2:], strict=True)
    )
    return rows, cols
