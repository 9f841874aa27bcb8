"""Asks the driver how many clusters of blocks a GPU runs at once."""

import functools
from typing import Any

from cuda.bindings import driver as cu

from minfer.backend.compiler import cache
from minfer.backend.compiler.numba import cuda
from minfer.backend.detect import Gpu
from minfer.backend.gpu import driver

_SHARED = 128 * 1024  # over half of a multiprocessor's


@cuda.jit
def _idle() -> None:
    """The driver answers only for a given kernel."""


@functools.cache
def _loaded(device: int, gpu: Gpu) -> Any:
    return driver.load(*cache.machine_code(_idle, (), gpu.capability), _SHARED, device)


@functools.cache
def resident(device: int, gpu: Gpu, size: int) -> int:
    launch = driver.configuration((size, 1, 1), (32, 1, 1), _SHARED, size, False, 0)
    function = driver.checked(cu.cuKernelGetFunction(_loaded(device, gpu)))
    return int(driver.checked(cu.cuOccupancyMaxActiveClusters(function, launch)))
