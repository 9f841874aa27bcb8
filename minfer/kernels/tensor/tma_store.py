"""How `hopper` finishes a strip and stores it: through shared memory, from where TMA takes it to C.

The warp is then free for its next tile at once, and TMA deals with C's edges. The strip goes in
pieces of 16 rows of 128 bytes. A narrower last piece has a tensor map of its own.
"""

from typing import Any

import numpy as np
from numpy import float32, int32, uint16

from minfer import cuda
from minfer.intrinsics import opaque, pack_bf16, pack_f16, store_rounded, unroll
from minfer.intrinsics.hopper import show_to_tma, store_box, wait_for_stores
from minfer.kernels.arrays import Kernel, Matrix, Registers
from minfer.kernels.edges import device_function
from minfer.kernels.tensor.config import (
    BUFFER_BYTES,
    BUFFERS_AT,
    CHUNK,
    LINE,
    WIDEST,
    Element,
    EpilogueConfig,
    Sizes,
)
from minfer.kernels.tensor.epilogue import Terms, make_epilogue, position, result_type, term_count
from minfer.kernels.tensor.pipeline import shared_start
from minfer.kernels.tensor.swizzle import make_place
from minfer.kernels.warps import lane_id


def _make_fill_buffer(output: Any, swapped: bool) -> Kernel:
    size = np.dtype(output).itemsize
    COLS, RUN = LINE // size, CHUNK // size
    place, pack = make_place(0, COLS, 16, size), pack_f16 if output is np.float16 else pack_bf16

    @device_function
    def put_pairs(quad: Registers, upper: int, lower: int) -> None:
        shared = cuda.shared.array(0, output, alignment=1024)
        store_rounded(shared, (upper,), (quad[0], quad[1]))
        store_rounded(shared, (lower,), (quad[2], quad[3]))

    @device_function
    def fill_buffer(values: Registers, first: int, start: int, cols: int) -> None:
        """Write so many columns, from `values[first]` on. Only a whole piece is swizzled."""
        row, col = position(0, 0)
        if cols == COLS:
            for j in unroll(COLS // 8):
                at = opaque(start + row * COLS + ((8 * j + col) ^ row * RUN))
                put_pairs(values[first + j], at, at + 8 * COLS)
        else:
            upper, lower = opaque(start + row * cols + col), opaque(start + (row + 8) * cols + col)
            for j in unroll(COLS // 8 - 1):
                if 8 * j < cols:
                    put_pairs(values[first + j], upper + 8 * j, lower + 8 * j)

    @device_function
    def transpose_words(values: Registers, first: int, start: int, cols: int) -> None:
        shared = cuda.shared.array(0, output, alignment=1024)
        for j in unroll(COLS // 8):
            if 8 * j < cols:
                for i in unroll(4):
                    row, col = position(0, i)
                    at = opaque(start + place(0, 0, col, row))
                    store_rounded(shared, (at + 8 * j * 16,), (values[first + j, i],))

    @device_function
    def transpose_halves(values: Registers, first: int, start: int, cols: int) -> None:
        """Rounding two values at once takes a fraction of the time that rounding one does."""
        shared = cuda.shared.array(0, uint16, alignment=1024)
        for j in unroll(COLS // 8):
            if 8 * j < cols:
                for i in unroll(0, 4, 2):
                    row, col = position(0, i)
                    at = opaque(start + place(0, 0, col, row)) + 8 * j * 16
                    word = pack(values[first + j, i], values[first + j, i + 1])
                    shared[at], shared[at + 16] = word, word >> 16

    transpose = transpose_halves if size == 2 else transpose_words

    @device_function
    def fill_transposed(values: Registers, first: int, start: int, cols: int) -> None:
        """The same, but each column becomes a row of 16 elements."""
        if cols == COLS:  # so that the compiler makes a copy without the conditions
            transpose(values, first, start, COLS)
        else:
            transpose(values, first, start, cols)

    return fill_transposed if swapped else fill_buffer


def make_store_strip(
    element: Element, epilogue: EpilogueConfig, output: Any, swapped: bool
) -> Kernel:
    """For a C whose elements a kernel sees as `output`."""
    size, kind = np.dtype(output).itemsize, result_type(element, epilogue)
    COLS, TERMS = LINE // size, term_count(WIDEST // 8)
    TILES, plain = COLS // 8, epilogue.plain
    fetch_terms, finish = make_epilogue(epilogue, swapped)
    fill_buffer = _make_fill_buffer(output, swapped)

    @device_function
    def send(start: int, matrix: int, top: int, left: int) -> None:
        show_to_tma()
        cuda.syncwarp()
        if lane_id() == 0:
            row, col = (left, top) if swapped else (top, left)
            store_box(shared_start() + start, matrix, row, col)

    @device_function
    def store_strip(
        acc: Registers, C: Matrix, maps: tuple[int, int], terms: Terms, sizes: Sizes,
        warp: int, top: int, left: int,
    ) -> None:  # fmt: skip
        held, results = cuda.local.array((2, TERMS), float32), cuda.local.array((TILES, 4), kind)
        old = C[top:, left : left + sizes.BN]
        fetch_terms(held, top, left, terms)
        for piece in unroll(WIDEST // COLS):
            cols = int32(min(sizes.BN - piece * COLS, COLS))
            if cols > 0:
                start = BUFFERS_AT + (2 * warp + piece % 2) * BUFFER_BYTES
                if lane_id() == 0:  # TMA must have read what was last in this buffer
                    if piece == 0:
                        wait_for_stores(0)
                    else:
                        wait_for_stores(1)
                cuda.syncwarp()
                if plain:
                    fill_buffer(acc, piece * TILES, start // size, cols)
                else:
                    finish(acc, piece * TILES, results, held, old, terms)
                    fill_buffer(results, 0, start // size, cols)
                send(start, maps[0] if cols == COLS else maps[1], top, left + piece * COLS)

    return store_strip
