"""How `hopper` is launched: its tensor maps, its shared memory and its grid."""

from dataclasses import replace
from typing import Any

import numpy as np

from minfer.backend import active, as_kernels_see, launch
from minfer.backend.tensor_maps import can_address, tensor_map
from minfer.backend.view import View
from minfer.kernels.hopper import make_hopper, threads_for
from minfer.kernels.tensor.config import LINE, SHARED_BYTES, Loads
from minfer.launch import TensorMap
from minfer.ops.problem import Problem, is_wide
from minfer.ops.tensor_terms import element_of, epilogue_of, stored_b, terms_of
from minfer.ops.wgmma_config import Product, WgmmaConfig, form_of, sizes_of


def suits_tma(p: Problem) -> bool:
    """Whether TMA can address every matrix of the batch, and wgmma can read B's layout."""
    if p.a.dtype == np.int8 and not p.layout.b_transposed:
        return False  # wgmma transposes 16-bit types only
    inputs = p.a, stored_b(p)
    aligned = p.shape[0] == 1 or all(x.strides[0] % 16 == 0 for x in inputs)
    return aligned and is_wide(p.c) and all(can_address(x.item(0)) for x in (*inputs, p.c))


def product_of(p: Problem) -> Product:
    return Product(*p.shape[1:], p.a.dtype.itemsize, p.c.dtype.itemsize, p.layout.b_transposed)


def _swapped(p: Problem) -> Problem:
    """(a @ b).T = b.T @ a.T, with a bias that goes by row."""
    a_scales, b_scales = (x and x.transposed for x in (p.b_scales, p.a_scales))
    a, b, c, bias = (x.transposed for x in (p.b, p.a, p.c, p.bias))
    return replace(p, a=a, b=b, c=c, bias=bias, a_scales=a_scales, b_scales=b_scales)


def _input_maps(x: View, k_across: bool, loads: Loads) -> tuple[TensorMap, TensorMap]:
    """For A, or for B transposed: a whole box, and the one at the edge."""
    if not k_across:
        return tensor_map(x.transposed, loads.box), tensor_map(x.transposed, loads.box)
    return tensor_map(x, loads.box), tensor_map(x, x.shape[0] - loads.rest_at)


def _output_maps(c: View, swapped: bool, width: int) -> tuple[TensorMap, TensorMap]:
    """For a whole piece of a strip, and for its last."""
    size = c.dtype.itemsize
    whole, last = LINE // size, (width - 1) % (LINE // size) + 1
    if swapped:
        row = 16 * size
        return tensor_map(c.transposed, whole, row, row), tensor_map(c.transposed, last, row, row)
    return tensor_map(c, 16), tensor_map(c, 16, last * size, 0)


def _as_int32(numbers: Any) -> Any:
    return numbers._make(np.array(numbers, np.int32))


def run_wgmma(problem: Problem, config: WgmmaConfig) -> None:
    """Run a problem that `suits_tma`, with a launch for each product of its batch."""
    product, output = product_of(problem), as_kernels_see(problem.c).dtype.type
    form, (sizes, of_a, of_b) = form_of(product, config), sizes_of(product, config)
    numbers = [*map(_as_int32, (sizes, of_a, of_b))]
    kernel = make_hopper(element_of(problem), form, epilogue_of(problem), output)
    clusters = sizes.rows * sizes.cols
    if config.persistent and config.splits == 1:
        clusters = min(clusters, active().resident_clusters(config.cluster))
    for p in problem.pieces(1, product.m, product.n):
        p = _swapped(p) if config.swapped else p
        a, b, c = p.a.item(0), p.b.item(0), p.c.item(0)
        maps = (
            *_input_maps(a, form.a_k_across, of_a),
            *_input_maps(b.transposed, form.b_k_across, of_b),
            *_output_maps(c, form.swapped, sizes.BN),
        )
        launch(
            kernel, (config.cluster, clusters), (threads_for(config.BM),), p.stream,
            *maps, *numbers, *terms_of(p, c),
            shared=SHARED_BYTES, cluster=config.cluster, early=True,
        )  # fmt: skip
