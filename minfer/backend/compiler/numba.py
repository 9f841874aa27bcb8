"""Imports numba-cuda, and teaches it to compile kernels that were written for `minfer.cuda`."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, dispatcher, extending, models, types
from numba.cuda.core import errors, imputils
from numba.cuda.cudadrv import driver, nvvm
from numba.cuda.typing.typeof import typeof, typeof_impl

from minfer.backend.compiler import Facade
from minfer.sim import lookalike

__all__ = [
    "cgutils",
    "cuda",
    "dispatcher",
    "driver",
    "errors",
    "extending",
    "imputils",
    "ir",
    "models",
    "nvvm",
    "typeof",
    "typeof_impl",
    "types",
]


def _as_buffer(array: Any, otherwise: Any = driver._workaround_for_datetime) -> Any:
    """Numba copies through Python's buffer protocol, which knows neither dates nor BF16."""
    is_bf16 = isinstance(array, np.ndarray) and array.dtype.name == "bfloat16"
    return array.view(np.uint16) if is_bf16 else otherwise(array)


driver._workaround_for_datetime = _as_buffer


@functools.wraps(_numbas_jit := cuda.jit)
def _jit(*args: Any, **options: Any) -> Any:
    """Numba's `@jit(lto=False)` loses that option, unless the function comes in the same call."""
    if not args and "lto" in options:
        return functools.partial(_numbas_jit, **options)
    return _numbas_jit(*args, **options)


cuda.jit = _jit


@typeof_impl.register(Facade)
def _type_of_facade(module: Facade, context: Any) -> Any:
    return types.Module(cuda)


@functools.cache
def _twin(function: lookalike.Kernel) -> Any:
    """The real dispatcher for a device function that the simulator's `jit` made."""
    options = function.targetoptions | {"device": True}
    return cuda.jit(function.declared_signatures or None, **options)(function.py_func)


@typeof_impl.register(lookalike.Kernel)
def _type_of_simulated_function(function: lookalike.Kernel, context: Any) -> Any:
    return typeof(_twin(function))


@typeof_impl.register(lookalike.CudaName)
def _type_of_imported_name(name: lookalike.CudaName, context: Any) -> Any:
    """For `from minfer.cuda import grid`, which gives the simulator's stand-in."""
    typing = cuda.descriptor.cuda_target.typing_context
    return functools.reduce(typing.resolve_getattr, name.path.split(".")[1:], types.Module(cuda))
