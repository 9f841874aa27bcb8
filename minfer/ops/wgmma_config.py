"""The choices in a launch of `hopper`, and the sizes that follow from them."""

from typing import NamedTuple

from minfer.kernels.tensor.config import (
    BOX,
    BOX_BYTES,
    BUFFER_BYTES,
    BUFFERS_AT,
    LINE,
    MOST_SLOTS,
    SHARED_BYTES,
    Loads,
    Sizes,
    WgmmaForm,
)
from minfer.ops.plans import ceil_div

BAND = 2048  # rows of C that are worked on together
LARGEST_CLUSTER = 8


class Product(NamedTuple):
    """As much of a problem as those choices depend on."""

    m: int
    n: int
    k: int
    input_size: int = 2  # bytes in an element
    output_size: int = 2
    b_transposed: bool = False


class WgmmaConfig(NamedTuple):
    """A block computes BM × BN outputs at a time: of C or, if `swapped`, of its transpose."""

    BM: int  # 64 or 128
    BN: int  # a multiple of 8 (for INT8, of 16) up to 256
    down: int = 1  # blocks of a cluster, one below the other, that share their tiles of B
    across: int = 1  # and side by side, that share those of A. Each is 1, 2 or 4
    splits: int = 1  # blocks of a cluster that share out one tile's K
    swapped: bool = False
    # The rest is for measuring what each idea gives.
    slots: int = MOST_SLOTS  # at most
    band: int = BAND
    persistent: bool = True

    @property
    def cluster(self) -> int:
        return self.down * self.across * self.splits

    def __str__(self) -> str:
        parts = [f"wgmma {self.BM}x{self.BN}" + " swapped" * self.swapped]
        parts += [f"{self.down}x{self.across} tiles a cluster"] * (self.down * self.across > 1)
        return ", ".join(parts + [f"K in {self.splits}"] * (self.splits > 1))


def form_of(product: Product, config: WgmmaConfig) -> WgmmaForm:
    if config.swapped:
        return WgmmaForm(product.b_transposed, True, True)
    return WgmmaForm(True, product.b_transposed)


def _loads(k_across: bool, extent: int, size: int, parts: int, apart: int) -> Loads:
    """For tiles that span `size` of `extent`, whose sharers' ranks lie so far `apart`."""
    ranks, left = sum(1 << part * apart for part in range(parts)), (extent - 1) % size + 1
    if not k_across:
        whole, last = (ceil_div(cols, BOX) * BOX_BYTES for cols in (size, left))
        return Loads(ranks, BOX // parts, whole, extent - left, last, parts, 0)
    box = 8 * ceil_div(size, 8 * parts)  # the swizzle repeats every 8 rows
    whole, rest = divmod(left - 1, box)
    last = whole * box + (parts - whole) * (rest + 1)
    return Loads(
        ranks, box, parts * box * LINE, extent - left, last * LINE, whole, extent - rest - 1
    )


def sizes_of(product: Product, config: WgmmaConfig) -> tuple[Sizes, Loads, Loads]:
    """What the kernel is told: in general, of A, and of B."""
    BM, BN, down, across, splits, swapped, *_ = config
    m, n = (product.n, product.m) if swapped else (product.m, product.n)
    form, steps = form_of(product, config), ceil_div(product.k * product.input_size, LINE)
    a, b = _loads(form.a_k_across, m, BM, across, down), _loads(form.b_k_across, n, BN, down, 1)

    slots_at = BUFFERS_AT + BM // 16 * 2 * BUFFER_BYTES
    slots = min((SHARED_BYTES - slots_at) // (a.bytes + b.bytes), config.slots)
    sizes = Sizes(
        m, n, BM, BN, down, across, splits,
        rows=ceil_div(m, BM * down), cols=ceil_div(n, BN * across),
        band=max(config.band // (BM * down), 1), steps=steps, split_steps=ceil_div(steps, splits),
        slots=slots, slot_bytes=a.bytes + b.bytes, slots_at=slots_at,
    )  # fmt: skip
    return sizes, a, b


def is_runnable(product: Product, config: WgmmaConfig) -> bool:
    """Whether every split has a step, and the slots have room for the other splits' sums."""
    sizes = sizes_of(product, config)[0]
    inbox = ceil_div(config.BM // 16, config.splits) * (config.splits - 1) * 16 * config.BN * 4
    has_steps = (config.splits - 1) * sizes.split_steps < sizes.steps
    return (
        config.cluster <= LARGEST_CLUSTER and has_steps and sizes.slots_at + inbox <= SHARED_BYTES
    )
