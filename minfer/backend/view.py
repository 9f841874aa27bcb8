"""A device array reduced to what a kernel needs, so that slicing one costs next to nothing."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@functools.lru_cache(maxsize=256)
def contiguous_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """The strides, in bytes, of a row-major array without gaps."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def layout_of(array: Any) -> str:
    """Numba's layout letter: "C" for row-major without gaps, else "A" for any strides."""
    if getattr(array, "any_strides", False):
        return "A"
    packed = contiguous_strides(array.shape, np.dtype(array.dtype).itemsize)
    return "C" if tuple(array.strides) == packed else "A"


@dataclass(frozen=True, slots=True)
class View:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype
    owner: Any = None  # the array that the memory belongs to
    any_strides: bool = False  # compile for any strides, so that one binary serves every layout

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> tuple[int, int]:
        """The first byte that the view touches, and the one after its last."""
        if not self.size:
            return self.address, self.address
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        return self.address + below, self.address + above + self.dtype.itemsize

    @property
    def transposed(self) -> "View":
        """The last two axes swapped."""
        *batch, rows, cols = self.shape
        *batch_stride, down, across = self.strides
        return replace(self, shape=(*batch, cols, rows), strides=(*batch_stride, across, down))

    def part(self, axis: int, start: int, stop: int) -> "View":
        """`start:stop` along one axis."""
        shape = list(self.shape)
        shape[axis] = min(stop, shape[axis]) - start
        return replace(self, address=self.address + start * self.strides[axis], shape=tuple(shape))

    def item(self, index: int) -> "View":
        """`[index]` along the first axis."""
        address = self.address + index * self.strides[0]
        return replace(self, address=address, shape=self.shape[1:], strides=self.strides[1:])

    def broadcast_to(self, shape: tuple[int, ...]) -> "View":
        """As `numpy.broadcast_to`, for a shape that is known to fit."""
        kept = (s if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + (*kept,))
