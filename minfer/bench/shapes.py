"""Shapes that nobody has tuned a kernel for: they are drawn from a seed."""

import random

Shape = tuple[int, int, int]  # M, N, K

SEED = 20261231  # of the standard set. No cost model has been fitted to its shapes
# The widths of a model, of its feed-forward layer, and of its keys.
MODELS = {
    "Llama 3.2 1B": (2048, 8192, 512),
    "Qwen2.5 1.5B": (1536, 8960, 256),
    "Llama 3.2 3B": (3072, 8192, 1024),
    "Qwen2.5 7B": (3584, 18944, 512),
    "Llama 3.1 8B": (4096, 14336, 1024),
}


def _size(source: random.Random, least: int, most: int, evenly: bool) -> int:
    """Either every size is as likely as any other, or every doubling is."""
    x = source.random()  # the one method whose sequence Python promises to keep
    return round(least + x * (most - least) if evenly else least * (most / least) ** x)


def layer_shapes(seed: int = SEED) -> tuple[Shape, ...]:
    """Each of the four products in a layer of each model, for two prompts of up to 2,048 tokens."""
    source = random.Random(seed)
    return tuple(
        (_size(source, 1, 2048, evenly), n, k)
        for width, inner, keys in MODELS.values()
        for n, k in ((width + 2 * keys, width), (width, width), (2 * inner, width), (width, inner))
        for evenly in (False, True)
    )


def random_shapes(seed: int = SEED) -> tuple[Shape, ...]:
    """Thirty, with M from 32 and the others from 128, up to 8,192 and in multiples of 8."""
    source = random.Random(seed)

    def draw(evenly: bool) -> Shape:
        m, n, k = (8 * _size(source, least, 1024, evenly) for least in (4, 16, 16))
        return m, n, k

    return tuple(draw(evenly=bool(i % 2)) for i in range(30))
