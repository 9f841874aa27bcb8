"""How the tensor-core stages are chosen and launched: every product that is not float32."""

from collections.abc import Iterator

from minfer.backend import active, current_gpu, is_pretending, launch, on_gpu
from minfer.kernels.tensor.config import Access, MmaConfig
from minfer.kernels.tensor.skinny import make_skinny
from minfer.kernels.tensor_core import make_tensor_core
from minfer.ops import tuning_cache
from minfer.ops.fp32 import planned_pieces
from minfer.ops.plans import ceil_div
from minfer.ops.problem import Problem, is_wide
from minfer.ops.stages import lacking
from minfer.ops.tensor_plans import choose_mma_config, hopper_pays, mma_configs
from minfer.ops.tensor_terms import element_of, epilogue_of, stored_b, terms_of
from minfer.ops.wgmma import product_of, run_wgmma, suits_tma
from minfer.ops.wgmma_config import LARGEST_CLUSTER, WgmmaConfig
from minfer.ops.wgmma_plans import ranked_configs

Plan = MmaConfig | WgmmaConfig


def access_of(p: Problem) -> Access:
    asynchronous = current_gpu().capability >= (8, 0)
    return Access(is_wide(p.a), is_wide(stored_b(p)), p.layout.b_transposed, asynchronous)


def run_mma(p: Problem, config: MmaConfig | None = None) -> None:
    """Run a problem that fits in one grid with `mma.sync`."""
    (batch, m, n, _), access = p.shape, access_of(p)
    config = config or choose_mma_config(batch, m, n, access, current_gpu())
    make = make_skinny if config.k_warps > 1 else make_tensor_core
    kernel = make(element_of(p), config, access, epilogue_of(p))
    grid = ceil_div(n, config.BN), ceil_div(m, config.BM), batch
    launch(
        kernel, grid, (config.threads,), p.stream, *terms_of(p, p.a, p.b, p.c),
        shared=config.shared_bytes, early=True,
    )  # fmt: skip


def run_tensor_core(stage: str, problem: Problem) -> None:
    for p in planned_pieces(problem):
        run_mma(p)


def wgmma_configs(p: Problem) -> Iterator[WgmmaConfig]:
    """For a problem that `suits_tma`, the one expected to be fastest first."""
    resident = (0, *map(active().resident_clusters, range(1, LARGEST_CLUSTER + 1)))
    return ranked_configs(product_of(p), resident)


def run_hopper(stage: str, problem: Problem) -> None:
    for p in planned_pieces(problem):
        if suits_tma(p):
            run_wgmma(p, next(wgmma_configs(p)))
        else:
            run_mma(p)


def plans_for(p: Problem) -> Iterator[Plan]:
    """What `auto` may do, its built-in choice first."""
    gpu, access, (batch, m, n, _) = current_gpu(), access_of(p), p.shape
    has_wgmma = (on_gpu() or is_pretending()) and not lacking(gpu, "hopper") and suits_tma(p)
    if not (has_wgmma and hopper_pays(*p.shape, gpu)):
        yield from dict.fromkeys(
            [choose_mma_config(batch, m, n, access, gpu), *mma_configs(access)]
        )
    if has_wgmma:
        yield from wgmma_configs(p)


def run_plan(p: Problem, plan: Plan) -> None:
    if isinstance(plan, WgmmaConfig):
        run_wgmma(p, plan)
    else:
        run_mma(p, plan)


def run_built_in(p: Problem) -> None:
    """What `auto` does for a shape that has not been tuned."""
    run_plan(p, next(plans_for(p)))


def run_auto(stage: str, problem: Problem) -> None:
    for p in planned_pieces(problem):
        name = tuning_cache.look_up_name(current_gpu(), p.shape, p.layout, p.a.dtype.name)
        if name and (tuned := next((x for x in plans_for(p) if str(x) == name), None)):
            run_plan(p, tuned)
        else:
            run_built_in(p)
