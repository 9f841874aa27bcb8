"""What both tensor-core pipelines need to know of a problem."""

from dataclasses import replace
from typing import Any

import numpy as np

from minfer.backend.view import View
from minfer.kernels.int8 import S8
from minfer.kernels.tensor.config import BF16, F16, Element, EpilogueConfig
from minfer.ops.dtypes import DTYPES
from minfer.ops.problem import Problem


def element_of(p: Problem) -> Element:
    return next(each for each in (F16, BF16, S8) if each.name == DTYPES[p.a.dtype.name].ptx)


def epilogue_of(p: Problem) -> EpilogueConfig:
    return EpilogueConfig(p.is_plain, p.a_scales is not None, bool(p.beta != 0), p.activation)


def terms_of(p: Problem, *matrices: View) -> list[Any]:
    """The matrices and what the epilogue takes, as a kernel's arguments."""
    unused = replace(p.bias, shape=(1, 0), dtype=np.dtype(np.float32))
    views = *matrices, p.bias, p.a_scales or unused, p.b_scales or unused
    return [*(replace(view, any_strides=True) for view in views), p.alpha, p.beta]


def stored_b(p: Problem) -> View:
    """B with its contiguous axis last."""
    return p.b.transposed if p.layout.b_transposed else p.b
