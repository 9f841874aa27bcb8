"""The built-in choice between the two tensor-core kernels, and of `mma`'s sizes."""

from minfer.backend.detect import Gpu
from minfer.kernels.tensor.config import Access, MmaConfig
from minfer.ops.plans import ceil_div

# 96 KB of shared memory, which every GPU with `cp.async` can give a block. Only data-centre GPUs
# from Hopper on have room for two.
LARGE = MmaConfig(128, 128, 128, WM=64, WN=64, slots=3, blocks=2)
# The next two fit a T4's 64 KB. Gathering elements takes registers, so a warp has half the sums.
TURING = MmaConfig(128, 128, 64, WM=64, WN=64, slots=2, blocks=2)
GATHERING = MmaConfig(128, 128, 128, WM=64, WN=32, slots=2, blocks=1)
SMALL = MmaConfig(64, 64, 128, WM=32, WN=32, slots=3, blocks=1)
SKINNY = MmaConfig(16, 32, 512, WM=16, WN=32, slots=3, blocks=1, k_warps=4)
SQUARE = MmaConfig(32, 32, 256, WM=32, WN=32, slots=4, blocks=1, k_warps=4)  # reads B half as often


def _blocks(m: int, n: int, rows: int, cols: int) -> int:
    return ceil_div(m, rows) * ceil_div(n, cols)


def is_skinny(batch: int, m: int, n: int, gpu: Gpu) -> bool:
    """Whether C has very few rows, or so few outputs that only the smallest tiles fill the GPU."""
    return m <= SKINNY.BM or batch * _blocks(m, n, SQUARE.BM, SQUARE.BN) <= gpu.multiprocessors


def mma_configs(access: Access) -> tuple[MmaConfig, ...]:
    """Those that can run: a large one, a small one, and two for few rows."""
    wide = access.a_wide and access.b_wide
    large = GATHERING if not wide else LARGE if access.asynchronous else TURING
    skinny = (each if large == LARGE else each._replace(slots=2) for each in (SKINNY, SQUARE))
    return large, SMALL, *skinny


def choose_mma_config(batch: int, m: int, n: int, access: Access, gpu: Gpu) -> MmaConfig:
    """The largest tiles that still give most multiprocessors a block."""
    large, small, skinny, square = mma_configs(access)
    if not is_skinny(batch, m, n, gpu):
        for config in large, small:
            blocks = batch * _blocks(m, n, config.BM, config.BN)
            if m > config.BM // 2 and 2 * blocks >= gpu.multiprocessors:
                return config
    one_wave = batch * _blocks(m, n, SKINNY.BM, SKINNY.BN) <= gpu.multiprocessors
    return skinny if m <= SKINNY.BM or one_wave else square


def hopper_pays(batch: int, m: int, n: int, k: int, gpu: Gpu) -> bool:
    """`hopper` takes a launch for each product of a batch, so each has to keep the GPU busy. And
    for a few rows times a small B, the launch takes longer than either kernel's work."""
    if batch > 1:
        return m > SKINNY.BM and 2 * _blocks(m, n, 128, 64) >= gpu.multiprocessors
    return m > SKINNY.BM or n * k >= 1 << 20
