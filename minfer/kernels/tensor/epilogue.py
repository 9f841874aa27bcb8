"""The epilogue of the tensor-core stages, on a strip: a warp's sums for 16 rows of C.

`mma` and `wgmma` leave a strip in the same form, `sums[j, i]`: for every eight columns, j, a lane
has two neighbours in one row (i = 0, 1), and the two that lie eight rows below (i = 2, 3).
"""

import functools
from typing import Any, NamedTuple

from numpy import float32

from minfer import cuda
from minfer.intrinsics import address, store_rounded, unroll
from minfer.kernels.arrays import Kernel, Matrix, Registers
from minfer.kernels.edges import device_function, read
from minfer.kernels.fp32.activations import ACTIVATIONS, ONE
from minfer.kernels.tensor.config import Element, EpilogueConfig
from minfer.kernels.warps import ALL_LANES, lane_id

ZERO = float32(0)
Terms = tuple[Matrix, Matrix, Matrix, float32, float32]  # bias, a_scales, b_scales, alpha, beta


@device_function
def position(j: int, i: int) -> tuple[int, int]:
    """The row and column of this lane's `sums[j, i]`, within the strip."""
    lane = lane_id()
    return lane // 4 + i // 2 * 8, 8 * j + lane % 4 * 2 + i % 2


@device_function
def dequantize(total: int, row_scale: float32, col_scale: float32) -> float32:
    """Every product in a sum has the same two scales, so they are applied once, at the end."""
    return float32(total) * row_scale * col_scale


def result_type(element: Element, epilogue: EpilogueConfig) -> Any:
    return element.sums if epilogue.plain else float32


class Epilogue(NamedTuple):
    fetch_terms: Kernel  # once for a strip
    finish: Kernel  # for the whole of it, or piece by piece


def term_count(tiles: int) -> int:
    """For a strip of 8 × `tiles` columns, `fetch_terms` fills a local array of 2 × this many."""
    return 2 + -(-tiles // 4)


@functools.cache
def make_epilogue(epilogue: EpilogueConfig, swapped: bool = False) -> Epilogue:
    """If C is `swapped`, the caller's matrix transposed, then the bias goes by row."""
    plain, scaled, adds_old, activation = epilogue
    activate = ACTIVATIONS[activation]

    @device_function
    def fetch_terms(held: Registers, top: int, left: int, terms: Terms) -> None:
        """Load biases to `held[0]` and scales to `held[1]`: those of a lane's two rows, and then
        those of the columns. Each lane takes every 32nd of these, and shuffles pass them round."""
        bias, a_scales, b_scales, _, _ = terms
        for n in unroll(0 if plain else held.shape[1]):
            row, col = top + position(0, 2 * n)[0], left + 32 * (n - 2) + lane_id()
            if n < 2:
                held[0, n] = read(bias, row, 0) if swapped else ZERO
                held[1, n] = read(a_scales, row, 0) if scaled else ONE
            else:
                held[0, n] = ZERO if swapped else read(bias, 0, col)
                held[1, n] = read(b_scales, 0, col) if scaled else ONE

    @device_function
    def keep(
        sums: Registers, first: int, results: Registers, held: Registers, old: Matrix, terms: Terms
    ) -> None:
        for j in unroll(results.shape[0]):
            for i in unroll(4):
                results[j, i] = sums[first + j, i]

    @device_function
    def finish(
        sums: Registers, first: int, results: Registers, held: Registers, old: Matrix, terms: Terms
    ) -> None:
        """`results = activation(alpha * sums[first:] + beta * old + bias)`.

        `old` is C from the strip's corner on.
        """
        alpha, beta, (row, col) = terms[3], terms[4], position(0, 0)
        mine = old[row:, col:]
        for j in unroll(first, first + results.shape[0]):
            for right in unroll(2):
                holder, shift, col_scale = j % 4 * 8 + col + right, ZERO, ONE
                if not swapped:
                    shift = cuda.shfl_sync(ALL_LANES, held[0, 2 + j // 4], holder)
                if scaled:
                    col_scale = cuda.shfl_sync(ALL_LANES, held[1, 2 + j // 4], holder)
                for down in unroll(2):
                    i = 2 * down + right
                    scales = (col_scale, held[1, down]) if swapped else (held[1, down], col_scale)
                    value = alpha * dequantize(sums[j, i], scales[0], scales[1])
                    value += held[0, down] if swapped else shift
                    if adds_old:
                        value += beta * read(mine, 8 * down, 8 * j + right)
                    results[j - first, i] = activate(value)

    return Epilogue(fetch_terms, keep if plain else finish)


@device_function
def takes_pairs(C: Matrix) -> bool:
    """Whether two neighbours in a row can always be stored in one access."""
    pair = 2 * C.itemsize
    side_by_side = C.strides[1] == C.itemsize and C.shape[1] % 2 == 0
    return side_by_side and address(C) % pair == 0 and C.strides[0] % pair == 0


@functools.cache
def make_write_strip(element: Element, epilogue: EpilogueConfig, tiles: int) -> Kernel:
    fetch_terms, finish = make_epilogue(epilogue)
    kind, TERMS = result_type(element, epilogue), term_count(tiles)

    @device_function
    def write_strip(sums: Registers, C: Matrix, top: int, left: int, terms: Terms) -> None:
        """Finish a strip, and store it straight from the registers."""
        held, results = cuda.local.array((2, TERMS), float32), cuda.local.array((tiles, 4), kind)
        part = C[top:, left:]
        fetch_terms(held, top, left, terms)
        finish(sums, 0, results, held, part, terms)
        if takes_pairs(C):
            for j in unroll(tiles):
                for i in unroll(0, 4, 2):
                    row, col = position(j, i)
                    if row < part.shape[0] and col < part.shape[1]:
                        store_rounded(part, (row, col), (results[j, i], results[j, i + 1]))
        else:
            for j in unroll(tiles):
                for i in unroll(4):
                    row, col = position(j, i)
                    if row < part.shape[0] and col < part.shape[1]:
                        store_rounded(part, (row, col), (results[j, i],))

    return write_strip
