"""The table of built-ins."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from minfer.sim.compiler.builder import Builder
from minfer.sim.compiler.names import CudaName
from minfer.sim.compiler.values import Value

Builtin = Callable[..., Value]
_Function = TypeVar("_Function", bound=Builtin)

FUNCTIONS: dict[Hashable, Builtin] = {}
PROPERTIES: dict[str, Callable[[Builder], Value]] = {}  # such as "cuda.laneid"


@dataclass(frozen=True)
class Method:
    """A built-in that already knows its subject, such as `tile.reshape`."""

    function: Builtin


def builtin(*callees: Hashable) -> Callable[[_Function], _Function]:
    """Register the meaning of some Python functions, or of names such as "cuda.grid"."""

    def register(function: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(callees, function))
        return function

    return register


def find(b: Builder, callee: Value) -> Builtin | None:
    """The built-in that gives meaning to a call of `callee`, if it is one."""
    if isinstance(callee, Method):
        return callee.function
    if isinstance(callee, np.dtype):
        return lambda b, value: FUNCTIONS[np.number](b, callee, value)
    if isinstance(callee, CudaName):
        return FUNCTIONS.get(callee.path) or b.refuse(f"`{callee.path}()`")
    return FUNCTIONS.get(callee) if isinstance(callee, Hashable) else None


def call_with(b: Builder, function: Builtin, args: list[Value], options: dict[str, Value]) -> Any:
    """`function(*args, **options)`, where arguments that don't fit are the kernel's mistake."""
    try:
        return function(*args, **options)
    except TypeError:
        bind(b, inspect.signature(function), args, options)
        raise


def bind(
    b: Builder, signature: inspect.Signature, args: Sequence[Any], options: dict[str, Value]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **options)
    except TypeError as error:
        names = ", ".join(list(signature.parameters)[bool(args) and args[0] is b :])
        b.fail(
            f"wrong arguments: {error}", f"参数不对：这个函数的参数是 ({names})，请核对个数和名称"
        )
