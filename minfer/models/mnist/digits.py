"""Labelled digits in MNIST's IDX files: those that ship with minfer, or the full set."""

import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minfer.models.mnist import DATA

SIDE = 28
_GZIP, _BYTES = b"\x1f\x8b", b"\0\0\x08"  # how a gzipped file begins, and an IDX file of uint8


class Digits(NamedTuple):
    images: np.ndarray  # uint8, (count, 28, 28), light on dark
    labels: np.ndarray  # uint8, (count,)

    @property
    def inputs(self) -> np.ndarray:
        return as_inputs(self.images)


def as_inputs(images: np.ndarray) -> np.ndarray:
    """What the MLP takes: a row of 784 float32 values from 0 to 1 for each image."""
    return images.reshape(len(images), SIDE * SIDE) / np.float32(255)


def held_out() -> Digits:
    """1,000 digits, 100 of each, that nothing may be trained or calibrated on."""
    return read_digits(DATA / "held-out-images-idx3-ubyte.gz")


def training() -> Digits:
    """The 4,000 digits that the shipped weights were trained on."""
    return read_digits(DATA / "training-images-idx3-ubyte.gz")


def looks_like_idx(path: Path) -> bool:
    if path.name.endswith(("ubyte", "ubyte.gz")):  # even if it is missing, or a failed download
        return True
    try:
        with path.open("rb") as file:
            return file.read(3).startswith((_GZIP, _BYTES))
    except OSError:
        return False


def read_idx(path: Path) -> np.ndarray:
    """An IDX file of bytes, gzipped or not: a count of axes, their sizes, and the values."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise type(error)(f"can't read {path}: {error.strerror}") from None
    if content.startswith(_GZIP):
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error):
            raise ValueError(f"{path} is truncated or damaged: fetch it again") from None
    axes = content[3] if len(content) > 3 and content.startswith(_BYTES) else 0
    start = 4 + 4 * axes
    if not axes or len(content) < start:
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = tuple(np.frombuffer(content, ">u4", axes, 4).tolist())
    if len(content) - start != math.prod(shape):
        raise ValueError(
            f"{path} is truncated or damaged: it should hold {math.prod(shape):,} values, "
            f"and has {len(content) - start:,}"
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _labels_beside(images: Path) -> Path:
    name = images.name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    for path in images.with_name(name), images.with_name(f"{name}.gz"):
        if "labels" in name and path.is_file() and path != images:
            return path
    raise ValueError(f"found no labels beside {images}: name both IDX files")


def read_digits(first: Path, second: Path | None = None) -> Digits:
    """Images and their labels, in either order. Without `second`, the labels' name is guessed."""
    images = read_idx(first)
    if second is None and images.ndim == 1:
        raise ValueError(f"{first} holds only labels: name the file of images too")
    second = second or _labels_beside(first)
    labels = read_idx(second)
    if images.ndim < labels.ndim:
        images, labels, first, second = labels, images, second, first
    if images.shape[1:] != (SIDE, SIDE) or not len(images):
        raise ValueError(f"{first} has shape {images.shape}, not that of 28 × 28 images")
    if labels.shape != (len(images),):
        raise ValueError(
            f"{first} has {len(images):,} images, but {second} has shape {labels.shape}, "
            "not a label for each"
        )
    if labels.max() > 9:
        raise ValueError(f"{second} has the label {labels.max()}, which is no digit")
    return Digits(images, labels)
