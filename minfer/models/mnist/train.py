"""Trains the MLP in NumPy, in a minute or two: `python -m minfer.models.mnist.train FILE`.

The defaults made the shipped weights. The same seed gives the same weights on the same machine;
another BLAS rounds differently, and ends at a slightly different, equally good model.
"""

import argparse
import itertools
import json
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from safetensors.numpy import save

from minfer.models.mnist import digits
from minfer.models.mnist.digits import SIDE, Digits
from minfer.runtime.layers import FORMAT, VERSION
from minfer.storage import write_whole

WIDTHS = 784, 256, 128, 10
LAYERS = {"fc1": "relu", "fc2": "relu", "fc3": None}
EPOCHS, BATCH, RATE, DECAY = 150, 100, 2e-3, 0.05


def with_other_styles(data: Digits, random: np.random.Generator) -> Digits:
    """MNIST's writers seldom gave a 1 a flag or a foot, or crossed a 7. Add copies that have."""
    chosen, copies = np.flatnonzero(np.isin(data.labels, (1, 7)))[::3], []
    for image, label in zip(data.images[chosen], data.labels[chosen], strict=True):
        rows = np.flatnonzero(image.max(axis=1) > 128)
        ends = rows[0] + 1, rows[len(rows) // 2], rows[-1]
        top, middle, foot = (np.array([image[row].argmax() + 0.5, row]) for row in ends)
        reach = np.array([random.uniform(3, 6), 0])
        strokes = [(top, top - reach + (0, random.uniform(1, 6))), (foot - reach, foot + reach)]
        strokes = (
            strokes[: random.choice((1, 2, 2))]
            if label == 1
            else [(middle - reach, middle + reach)]
        )
        for start, end in strokes:
            ImageDraw.Draw(drawn := Image.fromarray(image).copy()).line([*start, *end], 255, 2)
            image = np.asarray(drawn)
        centre = np.indices(image.shape).reshape(2, -1) @ image.ravel() / image.sum()
        copies.append(np.roll(image, np.rint(SIDE / 2 - centre).astype(int), axis=(0, 1)))
    return Digits(
        np.concatenate([data.images, copies]), np.append(data.labels, data.labels[chosen])
    )


def distorted(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each image turned, stretched, moved and bent a little: 4,000 digits alone are too few."""
    count, middle = len(images), (SIDE - 1) / 2
    places = np.indices((SIDE, SIDE), np.float32).reshape(2, -1) - middle
    matrix = np.eye(2, dtype=np.float32) + 0.12 * random.standard_normal((count, 2, 2), np.float32)
    shift = 0.8 * random.standard_normal((count, 2, 1), np.float32)
    bumps = np.exp(-(((np.arange(SIDE)[:, None] - np.linspace(0, SIDE - 1, 5)) / 6) ** 2))
    bends = random.standard_normal((count, 2, 25), np.float32) @ np.kron(bumps, bumps).T.astype("f")
    source = np.clip(matrix @ places + shift + 0.7 * bends + middle + 1, 0, SIDE + 0.999)

    # Each new pixel is a blend of the four around its source, in an image with a black rim.
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1))).ravel() / np.float32(255)
    whole = source.astype(np.int32)
    down, across = (source - whole).astype(np.float32).transpose(1, 0, 2)
    row = SIDE + 2
    corner = (np.arange(count)[:, None] * row + whole[:, 0]) * row + whole[:, 1]
    top, bottom = (padded[i] + across * (padded[i + 1] - padded[i]) for i in (corner, corner + row))
    return top + down * (bottom - top)


def gradients(
    weights: dict[str, np.ndarray], x: np.ndarray, labels: np.ndarray
) -> tuple[float, dict[str, np.ndarray]]:
    """The mean cross-entropy of a batch, and its gradient."""
    inputs = {}
    for name, activation in LAYERS.items():
        inputs[name] = x
        x = x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
        x = np.maximum(x, 0) if activation else x
    x -= x.max(axis=1, keepdims=True)
    x -= np.log(np.exp(x).sum(axis=1, keepdims=True))
    loss = -x[np.arange(len(x)), labels].mean()

    slope, found = (np.exp(x) - np.eye(10, dtype=x.dtype)[labels]) / len(x), {}
    for name in reversed(LAYERS):
        found[f"{name}.weight"], found[f"{name}.bias"] = slope.T @ inputs[name], slope.sum(axis=0)
        if name != "fc1":
            slope = (slope @ weights[f"{name}.weight"]) * (inputs[name] > 0)
    return float(loss), found


def train(
    data: Digits, seed: int, epochs: int, report: Callable[[str], object] = print
) -> dict[str, np.ndarray]:
    """AdamW, with a rate that falls along a cosine."""
    random = np.random.default_rng(seed)
    data, weights = with_other_styles(data, random), {}
    for name, (k, n) in zip(LAYERS, itertools.pairwise(WIDTHS), strict=True):
        weights[f"{name}.weight"] = random.standard_normal((n, k), np.float32) * math.sqrt(2 / k)
        weights[f"{name}.bias"] = np.zeros(n, np.float32)
    mean, square = ({name: np.zeros_like(w) for name, w in weights.items()} for _ in range(2))

    step, batches = 0, max(len(data.labels) // BATCH, 1)
    for epoch in range(epochs):
        losses = []
        for chosen in np.array_split(random.permutation(len(data.labels)), batches):
            x = distorted(data.images[chosen], random)
            loss, slopes = gradients(weights, x, data.labels[chosen])
            losses.append(loss)
            rate = RATE * (1 + math.cos(math.pi * step / (epochs * batches))) / 2
            step += 1
            unbiased = math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            for name, slope in slopes.items():
                slope += 1e-12  # or a dead unit's averages would decay to slow, subnormal numbers
                mean[name] += 0.1 * (slope - mean[name])
                square[name] += 0.001 * (slope * slope - square[name])
                weights[name] *= 1 - rate * DECAY
                weights[name] -= rate * unbiased * mean[name] / (np.sqrt(square[name]) + 1e-8)
        report(f"epoch {epoch + 1}: loss {np.mean(losses):.4f}")
    return weights


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train the MLP on the shipped training digits.")
    parser.add_argument("file", type=Path, help="a new safetensors file for the weights")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    options = parser.parse_args(arguments)
    if options.file.exists():
        parser.error(f"{options.file} exists: choose another name")
    if options.seed < 0 or options.epochs < 1:
        parser.error("the seed can't be negative, and there must be an epoch")

    try:  # now, and not after the training
        options.file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.file.parent).close()
    except OSError as error:
        parser.error(f"can't write {options.file}: {error.strerror}")

    try:
        weights = train(digits.training(), options.seed, options.epochs)
    except KeyboardInterrupt:
        parser.exit(130)
    metadata = {"format": FORMAT, "version": str(VERSION), "layers": json.dumps(LAYERS)}
    metadata |= {"seed": str(options.seed), "epochs": str(options.epochs)}
    write_whole(options.file, save(weights, metadata))
    print(f"Now try: minfer mnist --weights {options.file}")


if __name__ == "__main__":
    main()
