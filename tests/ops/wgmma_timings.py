"""Timings of `hopper` in many configs, and the fit of its cost model to them.

wgmma_timings.npz has up to 100 configs for each of 249 products, on an H200: BF16 layers with B
transposed, and FP16 random shapes. Each was timed in a CUDA graph, on standard normal inputs.
`python tests/ops/wgmma_timings.py` prints the `Costs` that fit them best.
"""

from pathlib import Path

import numpy as np

from minfer.ops.wgmma_config import Product
from minfer.ops.wgmma_plans import FITTED, Costs, nanoseconds

RESIDENT = 0, 132, 66, 39, 30, 22, 17, 15, 15


def timed():
    """Each product, with its configs and their nanoseconds."""
    stored = dict(np.load(Path(__file__).with_suffix(".npz")))
    for i, (m, n, k, transposed) in enumerate(stored["products"].tolist()):
        own, product = stored["product"] == i, Product(m, n, k, b_transposed=bool(transposed))
        yield product, stored["configs"][own].astype(int), stored["nanoseconds"][own]


def fit():
    """Least squares on the logarithms. What counts most is which configs come first."""
    cases = list(timed())

    def errors(logarithms):
        found = []
        for product, configs, times in cases:
            expected = nanoseconds(product, configs, RESIDENT, Costs(*np.exp(logarithms)))
            error, chance = np.log(expected / times), (expected.min() / expected) ** 50
            found.append([0.3 * np.average(np.log(times / times.min()), weights=chance)])
            weights = (times.min() / times) ** 3 / len(times) ** 0.5
            found.append((error - 0.75 * np.average(error, weights=weights**2)) * weights)
        return np.concatenate(found)

    x = np.log(FITTED)
    for _ in range(15):
        now = errors(x)
        slopes = np.stack([(errors(x + nudge) - now) / 1e-4 for nudge in 1e-4 * np.eye(len(x))], 1)
        x -= np.linalg.lstsq(np.vstack([slopes, 0.03 * np.eye(len(x))]), np.append(now, 0 * x))[0]
    return Costs(*(float(f"{value:.3g}") for value in np.exp(x)))


if __name__ == "__main__":
    print(fit())
