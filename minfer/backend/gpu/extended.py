"""Launches a learner's `minfer.extended` kernel on the GPU, in Numba's place.

Only a kernel whose `large_shared_memory` is set gets here. Any other keeps Numba's own methods.
"""

import functools
import re
from dataclasses import replace
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from minfer.backend import capture, current_gpu
from minfer.backend.compiler import build
from minfer.backend.compiler.numba import cuda, dispatcher, typeof_impl
from minfer.backend.detect import Gpu
from minfer.backend.gpu import context, driver
from minfer.backend.streams import handle_of
from minfer.backend.view import View
from minfer.language import tr
from minfer.launch import Launch, TensorMap, flattened
from minfer.sim import feasibility, signatures
from minfer.sim.geometry import Geometry


def _configure(kernel: Any, grid: Any, block: Any, stream: Any = 0, sharedmem: int = 0) -> Any:
    def configured(*args: Any) -> None:
        options = {"stream": stream, "shared_bytes": sharedmem}
        (capture.handler() or _launch)(Launch.of(kernel, grid, block, args, **options))

    return configured


def _opt_in(kernel: Any, wanted: bool) -> None:
    """`kernel[...]` calls `configure`, and finds the kernel's own before that of its class."""
    own = {"configure": _configure, "forall": capture.forall}
    for name, method in own.items():
        vars(kernel).pop(name, None)
        if wanted:
            vars(kernel)[name] = functools.partial(method, kernel)


dispatcher.CUDADispatcher.large_shared_memory = property(lambda x: "configure" in vars(x), _opt_in)


@typeof_impl.register(TensorMap)
def _refuse_in_numbas_launch(value: TensorMap, context: Any) -> None:
    raise feasibility.not_extended()


def _launch(launch: Launch) -> None:
    kernel, gpu, here = launch.kernel, current_gpu(), context.current()
    geometry = Geometry(launch.grid, launch.block, cluster=launch.cluster or 1)
    if problem := feasibility.bad_shape(geometry, kernel):
        raise RuntimeError(f"{kernel.py_func.__name__}: {problem}")
    copies: dict[int, tuple[np.ndarray, Any]] = {}
    args = types = tuple(_on_device(x, copies, launch.stream) for x in launch.args)
    if declared := signatures.for_launch(kernel, args):
        args, types = tuple(map(_as_declared, args, declared.parameters)), declared.parameters

    # Not on disk, as the package's own are: nothing there would notice that it has been edited.
    known = vars(kernel).setdefault("_extended", {})
    maps = tuple(isinstance(x, TensorMap) for x in flattened(args))
    key = here, tuple(map(build.numba_type, types)), maps, launch.cluster
    if key not in known:
        typed = [x if isinstance(x, TensorMap) else y for x, y in zip(args, types, strict=True)]
        known[key] = compiled_for(gpu, replace(launch, args=tuple(typed)))
    if (key, launch.shared_bytes) not in known:
        known[key, launch.shared_bytes] = _load(known[key], launch, gpu, here.device)
    packed = driver.pack(args)
    driver.queue(known[key, launch.shared_bytes], launch, handle_of(launch.stream), packed)
    for host, device in copies.values():
        if host.flags.writeable:
            device.copy_to_host(host, stream=launch.stream)


def compiled_for(gpu: Gpu, launch: Launch) -> build.Compiled:
    """The kernel's machine code, or an error that names what this GPU lacks."""
    has_maps = any(isinstance(x, TensorMap) for x in flattened(launch.args))
    if gpu.capability < (9, 0) and (has_maps or launch.cluster):
        maps = tr("a tensor map, for TMA", "TMA 的张量映射")
        raise _lacking(gpu, launch, maps if has_maps else tr("clusters", "线程块簇"))
    if gpu.capability != (9, 0):
        ptx = build.compile_ptx(launch.kernel, launch.args, gpu.capability)
        if "wgmma." in ptx:
            raise _lacking(gpu, launch, "wgmma", tr(" (H100, H200)", "（H100、H200）"))
        found = re.search(r"mbarrier(?=\.)|barrier\.cluster|fence\.proxy|cp\.async\.bulk", ptx)
        if found and gpu.capability < (9, 0):
            raise _lacking(gpu, launch, found[0])
    return build.compile_kernel(launch.kernel, launch.args, gpu.capability)


def _lacking(gpu: Gpu, launch: Launch, feature: str, only: str = "") -> RuntimeError:
    name, (major, minor) = launch.kernel.py_func.__name__, gpu.capability
    which = only or tr(" or later", " 或更高")
    return RuntimeError(
        tr(
            f"{name} uses {feature}, which needs compute capability 9.0{which}, and {gpu.name} "
            f"has {major}.{minor}. minfer.sim.run can run it on the simulator",
            f"{name} 用到了 {feature}，需要计算能力 9.0{which}，而 {gpu.name} 是 {major}.{minor}。"
            "可以用 minfer.sim.run 在模拟器上运行它",
        )
    )


def _load(compiled: build.Compiled, launch: Launch, gpu: Gpu, device: int) -> Any:
    function = driver.load(compiled.cubin, compiled.entry, 0, device)
    own = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
    opted_in = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    needed = launch.shared_bytes + driver.checked(cu.cuKernelGetAttribute(own, function, device))
    if needed > (most := driver.checked(cu.cuDeviceGetAttribute(opted_in, device))):
        name = launch.kernel.py_func.__name__
        raise RuntimeError(
            tr(
                f"a block of {name} needs {needed:,} bytes of shared memory, and on {gpu.name} it "
                f"may have {most:,}. Use smaller tiles, or fewer slots",
                f"{name} 的一个线程块需要 {needed:,} 字节共享内存，而 {gpu.name} 的上限是 "
                f"{most:,} 字节。请改用更小的分块，或减少槽位",
            )
        )
    driver.allow_shared(function, launch.shared_bytes, device)
    return function


def _on_device(argument: Any, copies: dict[int, tuple[np.ndarray, Any]], stream: Any) -> Any:
    """A View for an array and a NumPy scalar for a number. NumPy's arrays are copied over."""
    if isinstance(argument, TensorMap):
        view = _on_device(argument.owner, copies, stream)
        return argument.of(view, view.address)
    if isinstance(argument, tuple):
        make = getattr(type(argument), "_make", tuple)
        return make(_on_device(item, copies, stream) for item in argument)
    if isinstance(argument, np.ndarray) and not hasattr(argument, "gpu_data"):
        if id(argument) not in copies:
            copies[id(argument)] = argument, cuda.to_device(argument, stream)
        argument = copies[id(argument)][1]
    if not hasattr(argument, "gpu_data") and hasattr(argument, "__cuda_array_interface__"):
        argument = cuda.as_cuda_array(argument)  # which waits for the array's stream
    if hasattr(argument, "gpu_data"):
        address = argument.__cuda_array_interface__["data"][0]
        return View(int(address or 0), argument.shape, argument.strides, argument.dtype, argument)
    if isinstance(argument, int | float | np.number | np.bool_):
        return np.dtype(signatures.type_of(argument).name).type(argument)
    kind = type(argument).__name__
    raise TypeError(
        tr(
            f"an extended kernel takes arrays, tensor maps, real numbers and tuples, not a {kind}",
            f"extended 核函数只接受数组、张量映射、实数和元组，不接受 {kind}",
        )
    )


def _as_declared(value: Any, wanted: signatures.Type) -> Any:
    if wanted.items is not None:
        return tuple(map(_as_declared, value, wanted.items))
    return value.astype(wanted.number) if isinstance(value, np.generic) else value
