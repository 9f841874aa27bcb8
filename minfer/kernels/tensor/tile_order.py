"""The order in which a persistent grid works through the tiles of C, and each block's share."""

from numpy import int32, uint32

from minfer import cuda
from minfer.kernels.edges import device_function
from minfer.kernels.tensor.config import Sizes


@device_function
def tile_at(n: int, rows: int, cols: int, band: int) -> tuple[uint32, uint32]:
    """The row and column of the n-th tile: down a band of rows, then across, then the next band.

    The tiles under way at one time then form a rough square. That needs the fewest strips of A
    and B, so the blocks find more of them in the L2 cache.
    """
    per_band = uint32(band * cols)  # 32-bit division is several times cheaper
    bands = uint32(n) // per_band
    first, within = bands * uint32(band), uint32(n - bands * per_band)
    height = uint32(band if first + band < rows else rows - first)  # the last may be lower
    col = within // height
    return uint32(first + within - col * height), uint32(col)


@device_function
def place_in_cluster(sizes: Sizes) -> tuple[int32, int32, int32]:
    """This block's row and column there, and its part of K. To divide by 1, 2 or 4 is to shift."""
    rank = cuda.blockIdx.x
    rest = rank >> (sizes.down >> 1)
    row, col = rank & (sizes.down - 1), rest & (sizes.across - 1)
    return int32(row), int32(col), int32(rest >> (sizes.across >> 1))


@device_function
def corner(sizes: Sizes, n: int) -> tuple[int32, int32]:
    """Where this block's part of the n-th cluster's tile starts in C."""
    (row, col), (i, j, _) = tile_at(n, sizes.rows, sizes.cols, sizes.band), place_in_cluster(sizes)
    m0, n0 = (int32(row) * sizes.down + i) * sizes.BM, (int32(col) * sizes.across + j) * sizes.BN
    return int32(m0), int32(n0)


@device_function
def steps_of(sizes: Sizes) -> tuple[int32, int32]:
    """This block's first step along K, and the one after its last."""
    first = int32(place_in_cluster(sizes)[2] * sizes.split_steps)
    return first, min(int32(first + sizes.split_steps), int32(sizes.steps))
