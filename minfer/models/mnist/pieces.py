"""Tells a digit's strokes from the other marks in its picture: specks, a frame, a shadow."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CELLS = 96  # on the longer side. Marks in neighbouring cells are one piece
INKED = 0.25


class _Piece(NamedTuple):
    cells: np.ndarray  # a mask
    ink: float
    first: np.ndarray  # the corners of its box
    last: np.ndarray

    @property
    def size(self) -> int:
        return int((self.last - self.first).max()) + 1

    def is_near(self, other: "_Piece") -> bool:
        gap = np.maximum(self.first - other.last, other.first - self.last).max()
        return bool(gap <= 1 + max(self.size, other.size) / 4)


def _pieces(ink: np.ndarray) -> list[_Piece]:
    """Each inked cell takes the highest number around it, until every piece has just one."""
    numbers = np.where(ink > 0, np.arange(1, ink.size + 1).reshape(ink.shape), 0)
    before = np.zeros_like(numbers)
    while not np.array_equal(numbers, before):
        around = sliding_window_view(np.pad(numbers, 1), ink.shape).max(axis=(0, 1))
        numbers, before = np.where(ink > 0, around, 0), numbers
    masks = (numbers == number for number in np.unique(numbers[numbers > 0]))
    return [_Piece(m, ink[m].sum(), (at := np.argwhere(m)).min(0), at.max(0)) for m in masks]


def digit_alone(ink: np.ndarray) -> np.ndarray:
    """The heaviest piece with those near it, cropped. What runs off the picture comes second."""
    down, across = step = np.minimum(-(-max(ink.shape) // CELLS), ink.shape)
    rows, cols = shape = -(-np.array(ink.shape) // step)
    ink = np.pad(ink, [(0, extra) for extra in shape * step - ink.shape])
    by_cell = (ink * (ink > INKED)).reshape(rows, down, cols, across)
    strongest = by_cell.max(axis=(1, 3))
    pieces = [p for p in _pieces(by_cell.sum(axis=(1, 3))) if strongest[p.cells].max() > 2 * INKED]

    inside = [p for p in pieces if p.first.min() > 0 and (p.last < shape - 1).all()]
    if any(piece.size > min(shape) / 8 for piece in inside):
        pieces = inside
    digit, *others = sorted(pieces, key=lambda piece: -piece.ink)
    while near := [piece for piece in others if piece.is_near(digit)]:
        others = [piece for piece in others if not piece.is_near(digit)]
        cells, _, first, last = zip(digit, *near, strict=True)
        digit = _Piece(np.any(cells, axis=0), 0, np.min(first, axis=0), np.max(last, axis=0))

    kept = sliding_window_view(np.pad(digit.cells, 1), (rows, cols)).any(axis=(0, 1))  # soft edges
    ink = ink * kept.repeat(down, 0).repeat(across, 1)
    at = np.argwhere(ink > INKED)
    (top, left), (bottom, right) = at.min(0), at.max(0) + 1
    return ink[top:bottom, left:right]
