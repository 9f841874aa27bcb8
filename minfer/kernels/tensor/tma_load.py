"""How `hopper` loads a tile of A or of B, with a part from each of the blocks that need it.

TMA is slow to fill rows with zeros, so the last tile's boxes stop at the matrix's edge. The rest
of the slot then holds leftovers, whose products lie past C's edge. A block whose part is all
outside loads something all the same, so that the others can't get a lap ahead of it.
"""

from minfer.intrinsics import unroll
from minfer.intrinsics.hopper import load_box, multicast_box
from minfer.kernels.edges import device_function
from minfer.kernels.tensor.config import BOX, BOX_BYTES, LINE, WIDEST, Loads

Maps = tuple[int, int]  # of one matrix: for a whole box, and for one that is cut short


@device_function
def tile_bytes(loads: Loads, first: int) -> int:
    """What arrives in each block for the tile from this row of A, or column of B, on."""
    return loads.bytes if first < loads.last else loads.last_bytes


@device_function
def _fetch(target: int, matrix: int, row: int, col: int, full: int, loads: Loads, by: int) -> None:
    if loads.ranks == 1:
        load_box(target, matrix, row, col, full)
    else:
        multicast_box(target, matrix, row, col, full, loads.ranks << by)


@device_function
def load_rows(
    target: int, maps: Maps, loads: Loads, first: int, k: int, full: int, part: int, leader: int
) -> None:
    """For a matrix whose rows run along K: each block takes some rows. `leader` has part 0."""
    is_whole = first < loads.last or part < loads.last_whole
    row = min(first, loads.last) + part * loads.box if is_whole else loads.rest_at
    matrix = maps[0] if is_whole else maps[1]
    _fetch(target + part * loads.box * LINE, matrix, row, k, full, loads, leader)


@device_function
def load_columns(
    target: int, maps: Maps, loads: Loads, first: int, k: int, full: int, part: int, leader: int
) -> None:
    """For any other: each block takes some values of k, in a box for every 64 columns."""
    for i in unroll(WIDEST // BOX):
        if i == 0 or i * BOX_BYTES < tile_bytes(loads, first):
            at, col = target + i * BOX_BYTES + part * loads.box * LINE, min(first, loads.last)
            _fetch(at, maps[0], k + part * loads.box, col + BOX * i, full, loads, leader)
