"""Hopper's instructions, for the simulator. `minfer.intrinsics.hopper` says what each does.

`MEANINGS` has, under an intrinsic's name, the function that stands for it in simulated code.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minfer.sim.compiler import arrays
from minfer.sim.compiler.builder import Builder
from minfer.sim.compiler.values import Scalar, Value, View, describe
from minfer.sim.dtypes import FLOAT32, INT32, UINT32, UINT64
from minfer.sim.library.registry import builtin
from minfer.sim.limits import WARP, WARPGROUP
from minfer.sim.machine import accesses
from minfer.sim.machine.addressing import locate
from minfer.sim.machine.clocks import FENCED
from minfer.sim.machine.hopper.copies import Maps
from minfer.sim.machine.hopper.gatherings import Call
from minfer.sim.machine.hopper.products import Form
from minfer.sim.primitives.operands import array_in, only_in_kernels, several, word
from minfer.sim.program import Access, Action, Instruction, Role

MEANINGS: dict[str, Callable[..., Any]] = {}
_ELEMENTS = {"f16": np.float16, "bf16": np.uint16, "s8": np.int8}


def _meaning(translate: Callable[..., Value]) -> Callable[..., Value]:
    name = translate.__name__.removeprefix("_")

    def stand_in(*args: Any) -> None:
        only_in_kernels(name)

    @builtin(stand_in)
    @functools.wraps(translate)
    def marked(b: Builder, *args: Value) -> Value:
        b.program.is_hopper = True
        return translate(b, *args)

    MEANINGS[name] = stand_in
    return translate


def _as(b: Builder, dtype: np.dtype, *values: Value) -> list[Scalar]:
    return [b.cast(b.integer(value), dtype) for value in values]


def _do(b: Builder, unit: str, method: str, *fixed: Any, operands: Any = ()) -> None:
    """Call `machine.hopper.unit.method(*fixed, *operands)` when the kernel gets here."""

    def call(machine: Any, *values: Any) -> None:
        getattr(getattr(machine.hopper, unit), method)(*fixed, *values)

    b.effect(call, operands)


def together(b: Builder, name: str, size: int) -> None:
    """Threads that a barrier in memory has parted wait for the rest of their warp or warpgroup."""
    _do(b, "gatherings", "gather", Call(name, b.site, size, object()))
    b.hold(name)


def _part(
    b: Builder, label: str, inputs: Sequence[Scalar], access: Access | None = None,
    role: Role = "effect",
) -> None:  # fmt: skip
    """Tell the debugger of one thing that the last instruction does, and what steers it."""
    step, registers = b.segment.instructions[-1], tuple(x.register for x in inputs)
    part = Instruction(role, step.function, registers, (), b.site, access=access, label=label)
    step.parts += (part,)


def _shared_part(b: Builder, label: str, action: Action, dtype: np.dtype, *place: Scalar) -> None:
    """Its address is both the index and the offset, unless something else has a say too."""
    access = Access(0, b.site, action, "shared", dtype, 1, "", frozenset(), 1)
    _part(b, label, [place[0], place[-1]], access)


def _copy_parts(b: Builder, maps: Maps, box: Sequence[Scalar], ranks: Scalar | None = None) -> None:
    """A store has no ranks."""
    (address, matrix, *corner), known = box, [access for _, access in maps.values()]
    outer, inner = ("source", "target") if ranks else ("target", "source")
    for access in known[:1]:
        origins = frozenset().union(*(each.origins for each in known))
        _part(b, outer, [*corner, matrix], replace(access, origins=origins, ndim=len(corner)))
        action: Action = "store" if ranks else "load"
        _shared_part(b, inner, action, access.dtype, address, ranks or address)


def _count(b: Builder, n: Value) -> int:
    if (number := b.literal(n)) < 0:
        b.fail("the number of groups cannot be negative", "组数不能是负数")
    return number


@_meaning
def _shared_address(b: Builder, array: Value) -> Scalar:
    view = array_in(b, array, "shared")
    if view.cuts:  # as in `tiles[slot]`
        access, location = arrays.prepare(b, view, [b.constant(0)] * view.ndim, "load")

        def check(machine: Any, *operands: Any) -> None:
            if locate(machine, access, operands).active.count < machine.active.count:
                machine.halt()

        b.access(access, check, [], location)
        b.label("address")
    offset = view.offset
    return b.effect(lambda machine, at: machine.hopper.common.address(at), [offset], [UINT32])[0]


@_meaning
def _init_barrier(b: Builder, barrier: Value, arrivals: Value) -> None:
    _do(b, "barriers", "init", b.site, operands=_as(b, UINT32, barrier, arrivals))


@_meaning
def _expect_bytes(b: Builder, barrier: Value, count: Value) -> None:
    _do(b, "barriers", "expect", b.site, operands=_as(b, UINT32, barrier, count))


@_meaning
def _arrive(b: Builder, barrier: Value, rank: Value) -> None:
    _do(b, "barriers", "arrive", b.site, operands=_as(b, UINT32, barrier, rank))


@_meaning
def _wait_for_phase(b: Builder, barrier: Value, phase: Value) -> None:
    _do(b, "barriers", "wait", b.site, operands=_as(b, UINT32, barrier, phase))
    b.label("wait")
    b.hold("wait_for_phase")


@_meaning
def _sync_cluster(b: Builder) -> None:
    _do(b, "gatherings", "sync_cluster", b.site)
    b.label("wait")
    b.hold("sync_cluster")


@_meaning
def _sync_named(b: Builder, number: Value, threads: Value) -> None:
    together(b, "sync_named", WARP)
    _do(b, "gatherings", "arrive_named", b.site, True, operands=_as(b, UINT32, number, threads))
    b.label("wait")
    b.hold("sync_named")


@_meaning
def _arrive_named(b: Builder, number: Value, threads: Value) -> None:
    together(b, "arrive_named", WARP)
    _do(b, "gatherings", "arrive_named", b.site, False, operands=_as(b, UINT32, number, threads))
    b.hold("arrive_named")


def _maps(b: Builder, given: Value, action: Action) -> Maps:
    """An access for each map that this may be. Mostly it is a parameter itself."""
    if not isinstance(given, Scalar) or given.dtype.itemsize != 8 or given.dtype.kind == "f":
        found = describe(given)
        b.fail(
            f"expected a tensor map, not {found}: pass the kernel tensor_map(array, box)",
            f"这里需要张量映射，而不是 {found}：请给核函数传入 tensor_map(数组, box)",
        )
    known, maps = b.program.maps, {}
    for register in [given.register] if given.register in known else known:
        view = b.mapped[register]
        if action == "load" or view.writable or register == given.register:
            access, _ = arrays.prepare(b, view, [b.constant(0)] * view.ndim, action)
            maps[int(b.program.registers[register])] = known[register], access
    return maps


def _box(b: Builder, address: Value, matrix: Value, *corner: Value) -> list[Scalar]:
    if not 2 <= len(corner) <= 5:
        b.fail(
            "wrong arguments: after the map come the row and the column, or 3 to 5 indices for a "
            "batch. A load then takes its barrier",
            "参数不对：张量映射之后是行和列；一批矩阵则是 3 到 5 个下标。加载还要给出屏障",
        )
    return [*_as(b, UINT32, address), b.cast(matrix, UINT64), *_as(b, INT32, *corner)]


def _load(b: Builder, target: Value, matrix: Value, rest: tuple[Value, ...], ranks: Scalar) -> None:
    maps, box = _maps(b, matrix, "load"), _box(b, target, matrix, *rest[:-1])
    _do(b, "tma", "load", b.site, maps, operands=[*_as(b, UINT32, rest[-1]), ranks, *box])
    b.label("load_box")
    _copy_parts(b, maps, box, ranks)


@_meaning
def _load_box(b: Builder, target: Value, matrix: Value, *rest: Value) -> None:
    _load(b, target, matrix, rest, b.constant(-1))


@_meaning
def _multicast_box(b: Builder, target: Value, matrix: Value, first: Value, *rest: Value) -> None:
    *others, ranks = first, *rest
    _load(b, target, matrix, tuple(others), *_as(b, np.dtype(np.uint16), ranks))


@_meaning
def _store_box(b: Builder, source: Value, matrix: Value, *corner: Value) -> None:
    maps, box = _maps(b, matrix, "store"), _box(b, source, matrix, *corner)
    _do(b, "tma", "store", b.site, maps, operands=box)
    _copy_parts(b, maps, box)


@_meaning
def _send_quad(b: Builder, target: Value, values: Value, barrier: Value, rank: Value) -> None:
    quad = [b.scalar(each) for each in several(b, values, 4)]
    if any(each.dtype != FLOAT32 for each in quad):
        quad = [word(b, each) for each in quad]
    operands = [*_as(b, UINT32, barrier, rank, target), *quad]
    _do(b, "tma", "send", b.site, quad[0].dtype, operands=operands)


@_meaning
def _wait_for_stores(b: Builder, n: Value) -> None:
    _do(b, "tma", "wait_for_stores", b.site, _count(b, n))


@_meaning
def _prefetch_map(b: Builder, matrix: Value) -> None:
    _maps(b, matrix, "load")


@_meaning
def _show_to_tma(b: Builder) -> None:
    def fence(machine: Any) -> None:
        machine.ordering.clocks.fence(FENCED, machine.active.positions, machine.tick())

    b.effect(fence)


@_meaning
def _require_swizzle(b: Builder, swizzle: Value) -> None:
    _do(b, "products", "require_swizzle", b.site, operands=[b.integer(swizzle)])


@_meaning
def _begin_products(b: Builder) -> None:
    together(b, "begin_products", WARPGROUP)
    _do(b, "products", "begin")


@_meaning
def _commit_products(b: Builder) -> None:
    together(b, "commit_products", WARPGROUP)
    _do(b, "products", "commit")


@_meaning
def _wait_for_products(b: Builder, n: Value) -> None:
    together(b, "wait_for_products", WARPGROUP)
    _do(b, "products", "wait", b.site, _count(b, n))


def _left(b: Builder, a: Value) -> Sequence[Scalar]:
    """A descriptor, or the four words of a fragment."""
    if isinstance(a, Scalar):
        return _as(b, UINT64, a)
    if not isinstance(a, View) or a.space != "local":
        return [word(b, each) for each in several(b, a, 4)]
    if a.dtype not in (UINT32, INT32) or [size.constant for size in a.shape] != [4]:
        b.fail(
            f"a fragment of A is 4 words of uint32, and {a.name} is not",
            f"A 的片段是 4 个 uint32，而 {a.name} 不是",
        )
    access, location = arrays.prepare(b, a, [b.constant(0)], "load", 4)

    def read(machine: Any, *operands: Any) -> Any:
        machine.hopper.products.fragment = access, operands
        return load(machine, *operands)

    load, words = accesses.loader(access), b.access(access, read, [], location, [a.dtype] * 4)
    b.label("wgmma")
    return words


@_meaning
def _wgmma(
    b: Builder, kind: str, n: Value, b_k_across: Value, a_k_across: Value, acc: Value, left: Value,
    right: Value, keep: Value,
) -> None:  # fmt: skip
    form = Form(kind, b.literal(n), bool(b.literal(b_k_across)), bool(b.literal(a_k_across)))
    if not (form.a_k_across or isinstance(left, Scalar)):
        b.fail(
            "wgmma can't transpose a fragment of A: pass make_wgmma a_k_across=True",
            "wgmma 不能转置 A 的片段：请在调用 make_wgmma 时传入 a_k_across=True",
        )
    view = arrays.as_view(b, acc)
    dtype, count = INT32 if kind == "s8" else FLOAT32, form.n // 2
    size = math.prod(count if x.constant is None else x.constant for x in view.shape)
    if (view.space, view.dtype, view.layout) != ("local", dtype, "C") or size < count:
        b.fail(
            f"this wgmma keeps {count} sums in each thread: declare {view.name} as "
            f"cuda.local.array(({count // 4}, 4), {dtype})",
            f"这条 wgmma 在每个线程里有 {count} 个累加值：请把 {view.name} 声明为 "
            f"cuda.local.array(({count // 4}, 4), {dtype})",
            final=True,
        )
    values = [*_as(b, UINT64, right), b.cast(keep, UINT32)]
    together(b, "wgmma", WARPGROUP)
    values += _left(b, left)
    words = len(values)
    access, location = arrays.prepare(b, view, [b.constant(0)] * view.ndim, "store")

    def multiply(machine: Any, *operands: Any) -> None:
        machine.hopper.products.multiply(form, access, operands[:words], operands[words:])

    b.access(access, multiply, values, location)
    b.label("wgmma")
    (tile, keeps, *a), element = values, np.dtype(_ELEMENTS[kind])
    if len(a) == 1:
        _shared_part(b, "A", "load", element, a.pop())
    _shared_part(b, "B", "load", element, tile)
    _part(b, "keep", [keeps])
    _part(b, "product", a, role="mma")
    _part(b, "sums", location, access)
