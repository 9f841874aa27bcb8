"""Hopper's own instructions: barriers in memory, TMA, clusters and `wgmma`.

They run on the simulator, and on a GPU of compute capability 9.0. Shared memory is named by byte
addresses here, as the hardware wants it.
"""

import functools
from typing import Any

from minfer.backend.compiler import extend as nb
from minfer.backend.compiler.extend import Intrinsic, intrinsic
from minfer.backend.extended import tensor_map
from minfer.intrinsics.assembly import emit, instruction, items, pointers, shared_address_of
from minfer.language import tr
from minfer.sim.primitives.hopper import MEANINGS

__all__ = [
    "arrive",
    "arrive_named",
    "begin_products",
    "commit_products",
    "descriptor",
    "expect_bytes",
    "init_barrier",
    "load_box",
    "make_wgmma",
    "multicast_box",
    "prefetch_map",
    "send_quad",
    "shared_address",
    "show_to_tma",
    "store_box",
    "sync_cluster",
    "sync_named",
    "tensor_map",
    "wait_for_phase",
    "wait_for_products",
    "wait_for_stores",
]


def _instruction(name: str, doc: str, text: str, operands: str = "") -> Intrinsic:
    return instruction(name, doc, text, operands, simulated=MEANINGS[name])


def _copy(name: str, doc: str, text: str, rest: str) -> Intrinsic:
    """Its operands are an address, a map, an index for each of the map's axes, and the `rest`."""

    def define(typing: Any, *given: Any) -> Any:
        axes = min(max(len(given) - 2 - len(rest), 2), 5)
        corner = "{" + ", ".join(f"${1 + axes - i}" for i in range(axes)) + "}"  # the column first
        filled = text.format(f"${2 + axes}", f"${3 + axes}", axes=axes, corner=corner)
        return _instruction(name, doc, filled, "rl" + "r" * axes + rest).define(typing, *given)

    define.__name__, define.__doc__ = name, doc
    return Intrinsic(define, MEANINGS[name])


@intrinsic(simulated=MEANINGS["shared_address"])
def shared_address(typing: Any, array: Any) -> Any:
    """`shared_address(array)`: where a shared array starts, within the block's shared memory."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shared_address_of(builder, pointers(context, builder, array, args[0], 1)[0])

    return nb.types.uint32(array), generate


# fmt: off
# An mbarrier is 8 bytes of shared memory. It counts arrivals, and bytes that TMA delivers. When
# all are in, its phase flips between 0 and 1, and it starts to count again.
init_barrier = _instruction(
    "init_barrier", "`init_barrier(barrier, arrivals)`: so many arrivals end each phase.",
    "mbarrier.init.shared::cta.b64 [$0], $1; fence.mbarrier_init.release.cluster;", "rr",
)
expect_bytes = _instruction(
    "expect_bytes", "`expect_bytes(barrier, count)`: arrive, and add bytes to wait for.",
    "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "rr",
)
arrive = _instruction(
    "arrive", "`arrive(barrier, rank)`: arrive at this barrier of that block of the cluster.",
    "{ .reg .b32 there; mapa.shared::cluster.u32 there, $0, $1; "
    "mbarrier.arrive.shared::cluster.b64 _, [there]; }", "rr",
)
wait_for_phase = _instruction(
    "wait_for_phase", "`wait_for_phase(barrier, phase)`: wait while the barrier is in this phase.",
    "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1; "
    "@!over bra again; }", "rr",
)
sync_cluster = _instruction(
    "sync_cluster",
    "`sync_cluster()`: all the cluster's threads meet. It does not order ordinary accesses.",
    "barrier.cluster.arrive.relaxed; barrier.cluster.wait;",
)

# A named barrier is `cuda.syncthreads()` for some of a block's warps. Each counts as 32.
sync_named = _instruction(
    "sync_named", "`sync_named(number, threads)`: so many threads meet at barrier 1 to 15.",
    "bar.sync $0, $1;", "rr",
)
arrive_named = _instruction(
    "arrive_named", "`arrive_named(number, threads)`: count as some of those, but do not wait.",
    "bar.arrive $0, $1;", "rr",
)

# TMA copies a whole box of a matrix, which a tensor map describes, at one thread's request.
_LOAD = "cp.async.bulk.tensor.{axes}d.shared::cluster.global.mbarrier::complete_tx::bytes"
load_box = _copy(
    "load_box", "`load_box(target, map, row, col, barrier)`: past an edge, zeros arrive.",
    _LOAD + " [$0], [$1, {corner}], [{0}];", "r",
)
multicast_box = _copy(
    "multicast_box",
    "`multicast_box(target, map, row, col, barrier, ranks)`: `load_box`, to each block in a mask.",
    _LOAD + ".multicast::cluster [$0], [$1, {corner}], [{0}], {1};", "rh",
)
store_box = _copy(
    "store_box", "`store_box(source, map, row, col)`: what lies past an edge is dropped.",
    "cp.async.bulk.tensor.{axes}d.global.shared::cta.bulk_group [$1, {corner}], [$0]; "
    "cp.async.bulk.commit_group;", "",
)
wait_for_stores = _instruction(
    "wait_for_stores",
    "`wait_for_stores(n)`: until all of this thread's stores but the newest n have read their box.",
    "cp.async.bulk.wait_group.read $0;", "n",
)
prefetch_map = _instruction(
    "prefetch_map", "`prefetch_map(map)`: fetch a tensor map ahead of its first use.",
    "prefetch.tensormap [$0];", "l",
)
show_to_tma = _instruction(
    "show_to_tma",
    "`show_to_tma()`: TMA and `wgmma` will see this thread's stores to shared memory.",
    "fence.proxy.async.shared::cta;",
)

# A warpgroup, four warps in a row, makes each of these calls together.
begin_products = _instruction(
    "begin_products", "`begin_products()`: comes before each group of `wgmma` calls.",
    "wgmma.fence.sync.aligned;",
)
commit_products = _instruction(
    "commit_products", "`commit_products()`: comes after the group.",
    "wgmma.commit_group.sync.aligned;",
)
wait_for_products = _instruction(
    "wait_for_products", "`wait_for_products(n)`: wait for all the groups but the newest n.",
    "wgmma.wait_group.sync.aligned $0;", "n",
)
# fmt: on


@intrinsic(simulated=MEANINGS["send_quad"])
def send_quad(typing: Any, target: Any, values: Any, barrier: Any, rank: Any) -> Any:
    """`send_quad(target, (w, x, y, z), barrier, rank)`: store 16 bytes in another block.

    The values are all float32, or all integers. Their bytes count at the barrier of that block,
    which has this rank in the cluster.
    """
    is_quad = isinstance(values, nb.types.UniTuple) and len(values) == 4
    if not is_quad or not (values[0] == nb.types.float32 or values[0] in nb.types.integer_domain):
        raise nb.errors.TypingError(f"send_quad() needs 4 float32 or 4 integers, not {values}")
    letters = ("f" if values[0] == nb.types.float32 else "r") * 4
    text = (
        "{ .reg .b32 to, at; mapa.shared::cluster.u32 to, $0, $2; "
        "mapa.shared::cluster.u32 at, $1, $2; "
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
        "[to], {$3, $4, $5, $6}, [at]; }"
    )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quad = items(context, builder, values, args[1], letters)
        emit(builder, text, "", "rrr" + letters, [args[0], *args[2:], *quad])
        return context.get_dummy_value()

    word = nb.types.uint32
    return nb.types.none(word, values, word, word), generate


_require_swizzle = MEANINGS["require_swizzle"]


def _descriptor(address: int, leading_bytes: int, stride_bytes: int, swizzle: int) -> int:
    mode = (swizzle == 128) + 2 * (swizzle == 64) + 3 * (swizzle == 32)
    return (
        (address & 0x3FFFF) >> 4 | leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 | mode << 62
    )


def _simulated_descriptor(address: int, leading: int, stride: int, swizzle: int) -> int:
    _require_swizzle(swizzle)
    return _descriptor(int(address), int(leading), int(stride), int(swizzle))


@intrinsic(simulated=_simulated_descriptor)
def descriptor(typing: Any, address: Any, leading: Any, stride: Any, swizzle: Any) -> Any:
    """`descriptor(address, leading_bytes, stride_bytes, swizzle)`: a tile, for `wgmma`.

    For boxes with a swizzle of s bytes, `stride_bytes` is 8 × s. `leading_bytes` is from one box of
    B to the next along N, and is used only if B's rows run along N.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.compile_internal(builder, _descriptor, signature, args)

    return nb.types.int64(*[nb.types.int64] * 4), generate


def _update(
    context: Any, builder: Any, kind: Any, acc: Any, count: int, text: str, *rest: Any
) -> Any:
    """Emit `text`, which updates `$0` to `$(count - 1)`, the elements of `acc`, in place."""
    places = pointers(context, builder, kind, acc, count)
    letter = "f" if kind.dtype == nb.types.float32 else "r"
    letters = [*("l" if x.type.width == 64 else "r" for x in rest), *map(str, range(count))]
    sums = emit(builder, text, letter * count, letters, [*rest, *map(builder.load, places)])
    for place, value in zip(places, sums, strict=True):
        builder.store(value, place)
    return context.get_dummy_value()


def _check_form(kind: str, n: int, b_k_across: bool, a_k_across: bool) -> None:
    sizes = [*range(8, 33, 8), *range(48, 257, 16)] if kind == "s8" else range(8, 257, 8)
    is_transposed = not (a_k_across and b_k_across)
    if kind not in ("f16", "bf16", "s8") or n not in sizes or (is_transposed and kind == "s8"):
        raise ValueError(
            tr(
                f'there is no wgmma for {kind!r}, {n!r}, {b_k_across!r}. It takes "f16", "bf16" or '
                '"s8", and a multiple of 8 up to 256. "s8" needs b_k_across and a_k_across, and '
                "from 32 on a multiple of 16",
                f'没有参数为 {kind!r}、{n!r}、{b_k_across!r} 的 wgmma。类型只能是 "f16"、"bf16" 或 '
                '"s8"，n 是不超过 256 的 8 的倍数。"s8" 要求 b_k_across 和 a_k_across 都为真，'
                "而且 n 从 32 起必须是 16 的倍数",
            )
        )


@functools.cache
def make_wgmma(
    kind: str, n: int, b_k_across: bool, a_k_across: bool = True
) -> tuple[Intrinsic, Intrinsic]:
    """`wgmma` and `wait_for_sums`, for 64 × n sums of PTX's type "f16", "bf16" or "s8".

    `n` is a multiple of 8 up to 256, and for "s8" from 32 on a multiple of 16. `b_k_across` says
    that the rows of B's tile run along K, as A's do: B is stored transposed. Without
    `a_k_across`, the rows of A's tile run along M. "s8" needs both.

    `wgmma(acc, a, b, keep)` starts `acc = a @ b + (acc if keep else 0)`, for two descriptors of
    tiles that are 32 bytes deep. `wait_for_sums(acc)` waits for all the committed groups.
    `a` may also be 4 words in a tuple or a local array: each warp's 16 rows, as `mma` takes them.
    """
    _check_form(kind, n, b_k_across, a_k_across)
    count = n // 2  # sums in each of the 128 threads
    if kind == "s8":
        name, options = f"m64n{n}k32.s32.s8.s8", ""
    else:  # the options: neither operand is negated, and either may be transposed
        name = f"m64n{n}k16.f32.{kind}.{kind}"
        options = f", 1, 1, {int(not a_k_across)}, {int(not b_k_across)}"
    sums = ", ".join(f"${i}" for i in range(count))

    def text(words: int) -> str:
        """`words` is 1 for a descriptor of A, and 4 for its fragment, which can't be transposed."""
        a = ", ".join(f"${count + i}" for i in range(words))
        a, rest = (a, options) if words == 1 else (f"{{{a}}}", options.replace(" 1, 0,", " 1,"))
        return (
            f"{{ .reg .pred keep; setp.ne.b32 keep, ${count + words + 1}, 0; "
            f"wgmma.mma_async.sync.aligned.{name} {{{sums}}}, {a}, ${count + words}, keep{rest}; }}"
        )

    def wgmma(typing: Any, acc: Any, a: Any, b: Any, keep: Any) -> Any:
        """`wgmma(acc, a, b, keep)`: a warpgroup starts `acc = a @ b + (acc if keep else 0)`."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            left = items(context, builder, a, args[1], "rrrr") if is_fragment else args[1:2]
            return _update(context, builder, acc, args[0], count, text(len(left)), *left, *args[2:])

        is_fragment = isinstance(a, nb.types.BaseTuple | nb.types.Array)
        if is_fragment and not a_k_across:
            raise nb.errors.TypingError("wgmma() can't transpose a fragment: it needs a_k_across")
        if isinstance(a, nb.types.BaseTuple) and len(a) != 4:
            raise nb.errors.TypingError(f"wgmma() takes a fragment of 4 words, not {a}")
        first = a if is_fragment else nb.types.uint64
        return nb.types.none(acc, first, nb.types.uint64, nb.types.uint32), generate

    def wait_for_sums(typing: Any, acc: Any) -> Any:
        """`wait_for_sums(acc)`: `wait_for_products(0)`, and no use of `acc` moves ahead of it."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            wait = "wgmma.wait_group.sync.aligned 0;"
            return _update(context, builder, acc, args[0], count, wait)

        return nb.types.none(acc), generate

    # The kernel cache goes by this name.
    wgmma.__name__ = f"wgmma_{kind}_{n}_{int(b_k_across)}" + "_mk" * (not a_k_across)
    multiply, wait = MEANINGS["wgmma"], MEANINGS["wait_for_products"]

    def simulated_wgmma(acc: Any, a: Any, b: int, keep: bool) -> None:
        multiply(kind, n, b_k_across, a_k_across, acc, a, b, keep)

    def simulated_wait(acc: Any) -> None:
        wait(0)

    return Intrinsic(wgmma, simulated_wgmma), Intrinsic(wait_for_sums, simulated_wait)
