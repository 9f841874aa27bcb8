"""Keeps the package's compiled kernels on disk, because each takes seconds to compile.

A file is named after everything that its machine code depends on, so none is ever out of date.
It holds a SHA-256 of the rest, the kernel's entry name and a newline, and the cubin.
"""

import functools
import hashlib
import logging
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minfer.backend.view import View, layout_of
from minfer.language import tr
from minfer.storage import cache_directory, write_whole

FORMAT = 1
PATIENCE = 2.0  # seconds of compiling, after which the user is told why the call takes so long
_PACKAGE = Path(__file__).parents[2]
_FOLDERS = "kernels", "intrinsics", "cuda", "backend"  # what a kernel imports, and its compiler


def hash_of_sources(*folders: str) -> str:
    """A hash of the Python files in these folders of the package, however deep they lie."""
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted((_PACKAGE / folder).rglob("[!.]*.py")):
            text = path.read_text(encoding="utf-8")  # which evens out the line endings
            digest.update(f"{path.relative_to(_PACKAGE).as_posix()}\n{text}".encode())
    return digest.hexdigest()


_SOURCES = hash_of_sources(*_FOLDERS)  # on import, so before any kernel is loaded


@functools.cache
def toolchain() -> dict[str, str]:
    """The versions of everything between a kernel's source and its machine code."""
    import importlib.metadata

    from cuda.bindings import nvjitlink, nvvm

    versions = {name: importlib.metadata.version(name) for name in ("numba", "numba-cuda")}
    for name, library in (("nvvm", nvvm), ("nvjitlink", nvjitlink)):
        versions[name] = ".".join(map(str, library.version()))
    return versions


def _describe(value: Any) -> str:
    """A kernel's name and the constants that its factory gave it, or a constant itself."""
    function = getattr(value, "py_func", None)
    if function is None:
        return repr(value)
    constants = [_describe(cell.cell_contents) for cell in function.__closure__ or ()]
    bounds = value.targetoptions.get("launch_bounds")
    return f"{function.__module__}.{function.__qualname__}({constants}, {bounds})"


def signature_of(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """As much of the arguments as the compiler sees."""
    return tuple(
        (a.dtype, len(a.shape), layout_of(a)) if isinstance(a, View) else type(a) for a in arguments
    )


def _compiled(
    kernel: Any, arguments: Sequence[Any], capability: tuple[int, int]
) -> tuple[bytes, str]:
    from minfer.backend.compiler.build import compile_kernel

    name, folder = kernel.py_func.__name__, cache_directory()
    message = tr(
        f"minfer is compiling the kernel {name}, which takes some seconds. It is then kept in "
        f"{folder}, for later calls and for other sizes.",
        f"minfer 正在编译核函数 {name}，需要几秒钟。编译结果会保存在 {folder}，"
        "以后的调用和其他尺寸都能直接使用。",
    )
    notice = threading.Timer(PATIENCE, logging.getLogger("minfer").warning, [message])
    notice.start()
    try:
        compiled = compile_kernel(kernel, arguments, capability)
    finally:
        notice.cancel()
    return compiled.cubin, compiled.entry


def machine_code(
    kernel: Any, arguments: Sequence[Any], capability: tuple[int, int]
) -> tuple[bytes, str]:
    """The kernel's cubin and entry name: from disk if they are there and whole, else compiled."""
    if hash_of_sources(*_FOLDERS) != _SOURCES:
        # Edited while this process runs: there is no telling which version it has loaded.
        return _compiled(kernel, arguments, capability)
    key = _SOURCES, toolchain(), capability, _describe(kernel), signature_of(arguments)
    name = f"{kernel.py_func.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
    path = cache_directory() / f"kernels-v{FORMAT}" / name
    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    checksum, content = stored[:32], stored[32:]

    if checksum != hashlib.sha256(content).digest():
        cubin, name = _compiled(kernel, arguments, capability)
        content = name.encode() + b"\n" + cubin
        try:
            write_whole(path, hashlib.sha256(content).digest() + content)
        except OSError as error:
            advice = "Set MINFER_CACHE_DIR to a folder that you can write to."
            warnings.warn(f"Can't cache kernels: {error.strerror}. {advice}", stacklevel=1)
    entry, _, cubin = content.partition(b"\n")
    return cubin, entry.decode()
