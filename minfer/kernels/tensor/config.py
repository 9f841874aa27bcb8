"""The constants that the tensor-core stages are compiled for."""

from typing import Any, NamedTuple

import numpy as np

from minfer.intrinsics import mma_bf16, mma_f16


class Element(NamedTuple):
    """A type of input. Most sizes are given in bytes, so that one kernel serves all three."""

    name: str  # PTX's
    stored: Any  # as a kernel's arrays hold it
    size: int  # in bytes
    sums: Any  # what products are added up in
    mma: Any
    # For a type whose row-major tiles of B `ldmatrix_trans` can't read: see int8.py.
    make_read_interleaved: Any = None
    deinterleave: Any = None


F16 = Element("f16", np.float16, 2, np.float32, mma_f16)
BF16 = Element("bf16", np.uint16, 2, np.float32, mma_bf16)

CHUNK = 16  # bytes in one copy, and in one row of an `ldmatrix`
LINE = 128  # bytes once across all 32 banks of shared memory
MMA_DEPTH = 32  # bytes along K that one `mma` or `wgmma` takes


class MmaConfig(NamedTuple):
    """A block computes BM × BN outputs, and a warp WM × WN of them."""

    BM: int
    BN: int
    depth: int  # bytes along K in a tile
    WM: int
    WN: int
    slots: int  # tiles of A, and of B, that shared memory holds at once
    blocks: int  # how many should fit on a multiprocessor: this limits a thread's registers
    k_warps: int = 1  # warps that share out a tile's depth, and work on the same outputs

    @property
    def threads(self) -> int:
        return 32 * (self.BM // self.WM) * (self.BN // self.WN) * self.k_warps

    @property
    def shared_bytes(self) -> int:
        return self.slots * (self.BM + self.BN) * self.depth

    def __str__(self) -> str:
        return f"mma {self.BM}x{self.BN}"


class Access(NamedTuple):
    """How tiles get from global to shared memory. What is not `wide` may have any strides."""

    a_wide: bool = True  # A's rows are whole chunks, on 16-byte boundaries
    b_wide: bool = True
    b_transposed: bool = False  # B's columns are contiguous, as a linear layer's weights are
    asynchronous: bool = True  # the GPU has `cp.async`


class EpilogueConfig(NamedTuple):
    """Which parts of the epilogue a kernel has."""

    plain: bool = True  # none: the sums are stored as they are
    scaled: bool = False  # dequantisation
    adds_old: bool = False  # beta is not 0
    activation: str | None = None


class WgmmaForm(NamedTuple):
    """How the matrices lie, which is all that `hopper` is compiled for besides their types."""

    a_k_across: bool = True  # the rows of A, as it is stored, run along K
    b_k_across: bool = True
    swapped: bool = False  # it computes the transpose of the matrix that it stores


class Sizes(NamedTuple):
    """What `hopper` is told at each launch. A block computes BM × BN outputs at a time."""

    M: int
    N: int
    BM: int  # 64 for each consumer warpgroup
    BN: int
    # A cluster has down × across tiles of C, and `splits` blocks for each, which share out K.
    down: int  # 1, 2 or 4, as is the next
    across: int
    splits: int
    rows: int  # C has rows × cols clusters' tiles
    cols: int
    band: int  # rows of those that are worked on together
    steps: int  # along K, in all
    split_steps: int  # and for each block
    slots: int  # tiles of A, and of B, that shared memory holds at once
    slot_bytes: int
    slots_at: int


class Loads(NamedTuple):
    """How the tiles of A, or of B, get to shared memory. Blocks that share one load a part each."""

    ranks: int  # a bit for each block that shares the tiles of the cluster's first
    box: int  # rows in a part
    bytes: int  # in a tile
    last: int  # the row of A, or column of B, at which the last tile starts
    last_bytes: int
    last_whole: int  # so many of its parts are whole. The others load the last rows
    rest_at: int  # where those start


# `hopper` takes all of a multiprocessor's shared memory: for barriers, buffers, and then slots.
SHARED_BYTES = 227 * 1024
BUFFERS_AT, BUFFER_BYTES = 1024, 16 * LINE
MOST_SLOTS, WIDEST = 12, 256
BOX = 64  # a warpgroup's rows of A, and the columns of a box whose rows don't run along K
BOX_BYTES = BOX * LINE


def widths(element: Element) -> range:
    """The values of BN that `wgmma` has instructions for."""
    step = CHUNK // element.size
    return range(step, WIDEST + 1, step)
