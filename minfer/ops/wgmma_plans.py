"""The built-in choice of a `WgmmaConfig`: a cost model that counts waves, steps and bytes.

It works on all the candidates at once, so here a config's fields are arrays.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minfer.kernels.tensor.config import BOX, LINE, WIDEST
from minfer.ops.wgmma_config import BAND, LARGEST_CLUSTER, Product, WgmmaConfig, is_runnable

Resident = tuple[int, ...]  # how many clusters of 0, 1, 2, ... blocks the GPU runs at once
LEAST_STEPS = 4  # for each block, if K is split


class Costs(NamedTuple):
    """In nanoseconds. tests/ops/wgmma_timings.py fits them to timings from an H200."""

    # A step along K takes as long as the slowest of five things. A row is 128 bytes of a tile.
    output: float = 0.018  # the multiplying, for each output of a tile
    box: float = 47.3  # a producer's loop, and each box that it asks for
    row: float = 0.611  # the way into a multiprocessor
    own_row: float = 0.227  # on top of that, if the block asks for the row itself
    l2_row: float = 0.0152  # the way out of the L2 cache, which all of them share
    hot_row: float = 0.0139  # and that of one tile to all who read it
    merging: float = 0.0591  # the share of a request that is saved for each other such reader
    # How much more a row costs if it straddles two cache lines, or even splits 32-byte sectors.
    straddling: float = 0.165
    splitting: float = 0.637
    multicast: float = 0.0462  # how much longer one wave's steps take if blocks wait for each other
    thinning: float = 0.177  # how far idle multiprocessors leave their power to the others
    kilobyte: float = 0.247  # of inputs that don't stay in the cache
    launch: float = 1480
    tile: float = 112
    swapped_tile: float = 259  # on top of that
    result: float = 0.000526  # each element of C
    split_result: float = 0.000149  # on top of that, if its stores split sectors
    split: float = 213  # each block that shares out K
    sent_sum: float = 0.188


FITTED = Costs()
_SHARPNESS = 5  # two limits that are nearly equal cost more than either alone
_CACHED = 20e6, 50e6  # bytes of input: up to the first all stay in L2, and from the second none


def _up(n: np.ndarray | int, size: np.ndarray | int) -> np.ndarray:
    return -(-np.asarray(n) // size)


def _slowest(*times: np.ndarray | float) -> np.ndarray:
    return np.asarray(sum(time**_SHARPNESS for time in times) ** (1 / _SHARPNESS))


def nanoseconds(
    product: Product, configs: np.ndarray, resident: Resident, costs: Costs = FITTED
) -> np.ndarray:
    """How long each config takes. `configs` has a row for each, with its first six fields."""
    BM, BN, down, across, splits, swapped = configs.T
    size, depth = product.input_size, product.k * product.input_size
    m, n = (np.where(swapped, *pair) for pair in (product[1::-1], product[:2]))
    rows, cols, at_once = _up(m, BM * down), _up(n, BN * across), np.take(resident, _size(configs))
    waves, blocks = _up(rows * cols, at_once), np.minimum(rows * cols, at_once) * _size(configs)

    def penalty(pitch: np.ndarray | int) -> np.ndarray:
        straddling = np.where(pitch % LINE, costs.straddling, 0)
        return 1 + np.where(pitch % 32, costs.splitting, straddling)

    # The rows of 128 bytes in a step's tiles. A row-major B comes in boxes of 64 columns.
    a_rows = np.minimum(BM, m) * penalty(depth)
    b_rows = np.minimum(_up(BN, 8 * down) * 8 * down, n) * penalty(depth)
    boxes = np.ones_like(BM)
    if not product.b_transposed:
        width = BM * swapped + BN * (1 - swapped)
        boxes, pitch = _up(width, BOX), np.gcd(product.n, width) * size
        a_rows = np.where(swapped, boxes * BOX * penalty(pitch), a_rows)
        b_rows = np.where(swapped, b_rows, boxes * BOX * penalty(pitch))

    # Clusters that read the same tile of A, or of B, at the same time.
    band = np.minimum(rows, BAND // (BM * down))
    a_readers = np.minimum(cols, _up(at_once, band))
    b_readers = np.minimum(rows, _up(at_once, a_readers))
    from_l2 = a_rows / across / (1 + costs.merging * (a_readers - 1))
    from_l2 += b_rows / down / (1 + costs.merging * (b_readers - 1))

    step = _slowest(
        costs.output * BM * BN,
        costs.box * (1 + boxes),
        costs.row * (a_rows + b_rows) + costs.own_row * (a_rows / across + b_rows / down),
        costs.l2_row * from_l2 * blocks,
        costs.hot_row * np.maximum(a_readers * a_rows, b_readers * b_rows),
    ) * (1 + costs.multicast * (down * across > 1) / waves)
    idle = waves - rows * cols / at_once  # the part of the last wave that is empty
    rounds = waves - idle * (1 - waves**-costs.thinning)
    inputs = depth * (product.m + product.n)
    memory = costs.kilobyte * inputs / 1000 * np.interp(inputs, _CACHED, (0, 1))
    loop = _slowest(rounds * _up(_up(depth, LINE), splits) * step, memory)
    tiles = rounds * (costs.tile + costs.swapped_tile * swapped)
    adding_up = (costs.split * splits + costs.sent_sum * BM * BN * (1 - 1 / splits)) * (splits > 1)
    is_ragged = np.where(swapped, product.n, np.gcd(product.n, BN)) * product.output_size % 32 > 0
    storing = m * n * (costs.result + costs.split_result * is_ragged * (1 + swapped))
    return np.asarray(costs.launch + loop + tiles + adding_up + storing)


def _size(configs: np.ndarray) -> np.ndarray:
    return np.asarray(configs[:, 2:5].prod(axis=1))


@functools.cache
def _all_configs(step: int) -> np.ndarray:
    choices = (64, 128), range(step, WIDEST + 1, step), (1, 2, 4), (1, 2, 4), (1, 2, 3, 4, 6, 8)
    configs = np.array(list(itertools.product(*choices, (0, 1))))
    return np.asarray(configs[_size(configs) <= LARGEST_CLUSTER])


def _candidates(product: Product, resident: Resident) -> np.ndarray:
    step = 16 // product.input_size
    configs = _all_configs(step)
    BM, BN, down, across, splits, swapped = configs.T
    m, n = (np.where(swapped, *pair) for pair in (product[1::-1], product[:2]))
    rows, cols, at_once = _up(m, BM), _up(n, BN), np.take(resident, _size(configs))
    fits = (at_once > 0) & (rows >= down) & (cols >= across) & (m > BM // 2 * (BM > 64))
    # No narrower tiles would do, or they are whole boxes.
    narrowest = _up(_up(n, _up(cols, across) * across), step) * step
    fits &= (narrowest == BN) | ((BN % BOX == 0) & (n + step > BN))
    one_wave = _up(rows, down) * _up(cols, across) <= at_once
    is_deep = product.k * product.input_size >= LEAST_STEPS * LINE * splits
    return np.asarray(configs[fits & ((splits == 1) | (one_wave & is_deep))])


def ranked_configs(product: Product, resident: Resident) -> Iterator[WgmmaConfig]:
    """Those worth considering, the one expected to be fastest first."""
    configs = _candidates(product, resident)
    for i in np.argsort(nanoseconds(product, configs, resident), kind="stable"):
        BM, BN, down, across, splits, swapped = configs[i].tolist()
        config = WgmmaConfig(BM, BN, down, across, splits, bool(swapped))
        if is_runnable(product, config):
            yield config
