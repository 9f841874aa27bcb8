"""The words for bad addresses and operands, and for a block that ends too early."""

from minfer.language import tr
from minfer.sim.findings import Finding
from minfer.sim.machine.hopper.records import Barrier, Deed, Work
from minfer.sim.program import SharedArray


def _at(kind: str, deed: Deed, headline: str, advice: str) -> Finding:
    return Finding(kind, headline, advice, deed.site, (deed.did("got here", "执行到这里"),))


def outside(
    deed: Deed, what: str, offset: int, size: int, room: int, dynamic: int | None
) -> Finding:
    headline = tr(f"this {what} is outside shared memory", f"这个 {what} 超出了共享内存的范围")
    if not 0 <= offset < 2**18:
        advice = tr(
            "Its address is not one of this block's. Start from shared_address(array), and add "
            "bytes to that. A descriptor holds the address in units of 16 bytes.",
            "它的地址不属于这个线程块。请从 shared_address(数组) 出发，再加上字节数。"
            "描述符里的地址以 16 字节为单位。",
        )
        return _at("out-of-bounds", deed, headline, advice)
    start = dynamic or 0
    advice = tr(
        f"It takes bytes {offset - start:,} to {offset + size - start - 1:,}, and there are "
        f"{room - start:,}. ",
        f"它占用第 {offset - start:,} 到 {offset + size - start - 1:,} 字节，"
        f"而一共只有 {room - start:,} 字节。",
    )
    if dynamic is None:
        advice += tr("Check its address, and the array's size.", "请核对它的地址和数组的大小。")
    else:
        advice += tr(
            "Check its address, and the size in kernel[grid, block, stream, shared_bytes].",
            "请核对它的地址，以及 kernel[grid, block, stream, shared_bytes] 里给出的大小。",
        )
    return _at("out-of-bounds", deed, headline, advice)


def past_its_array(deed: Deed, what: str, offset: int, size: int, array: SharedArray) -> Finding:
    name, last = array.name, offset + size - 1
    headline = tr(f"this {what} is outside {name}", f"{name} 放不下这个 {what}")
    advice = tr(
        f"It takes bytes {offset:,} to {last:,}, and {name} has {array.size:,}. Check its address, "
        "and the array's size.",
        f"它占用第 {offset:,} 到 {last:,} 字节，而 {name} 只有 {array.size:,} 字节。"
        "请核对它的地址和数组的大小。",
    )
    return _at("out-of-bounds", deed, headline, advice)


def crooked_barrier(deed: Deed, name: str) -> Finding:
    headline = tr(f"the barrier at {name} is not aligned", f"位于 {name} 的屏障没有对齐")
    advice = tr(
        "A barrier takes 8 bytes, at a multiple of 8. Addresses count bytes, so barrier i of an "
        "array of uint64 is at shared_address(array) + 8 * i.",
        "一个屏障占 8 字节，地址必须是 8 的整数倍。地址以字节计，"
        "所以 uint64 数组里的第 i 个屏障位于 shared_address(数组) + 8 * i。",
    )
    return _at("misaligned", deed, headline, advice)


def crooked_quad(deed: Deed, name: str) -> Finding:
    headline = tr(f"the quad at {name} is not aligned", f"发往 {name} 的四个数没有对齐")
    advice = tr(
        "A quad takes 16 bytes, at a multiple of 16. Addresses count bytes.",
        "四个数共占 16 字节，地址必须是 16 的整数倍。地址以字节计。",
    )
    return _at("misaligned", deed, headline, advice)


def same_quad(deed: Deed) -> Finding:
    headline = tr("several threads send a quad to one place", "多个线程把数发往同一个位置")
    advice = tr(
        "Each thread sends its own 16 bytes: add 16 * lane to the target.",
        "每个线程各发自己的 16 字节：请给目标地址加上 16 * lane。",
    )
    return _at("race", deed, headline, advice)


def crooked_box(deed: Deed, name: str, array: SharedArray, needed: int) -> Finding:
    headline = tr(f"the box at {name} may not be aligned", f"位于 {name} 的 box 不能保证对齐")
    advice = tr(
        f"A box with this swizzle belongs at a multiple of {needed} bytes. ",
        f"采用这种 swizzle 的 box，地址应当是 {needed} 字节的整数倍。",
    )
    if array.alignment < needed:
        advice += tr(
            f"Give cuda.shared.array alignment={needed} where it declares {array.name}.",
            f"请在声明 {array.name} 的 cuda.shared.array 里加上 alignment={needed}。",
        )
    else:
        advice += tr(
            "Put the tiles first, and the barriers last.", "请把分块放在前面，屏障放在最后。"
        )
    return _at("misaligned", deed, headline, advice)


def crooked_column(deed: Deed, name: str, col: int, itemsize: int) -> Finding:
    headline = tr(f"a box of {name} starts at column {col}", f"{name} 的 box 从第 {col} 列开始")
    advice = tr(
        f"TMA starts only at multiples of 16 bytes, which here is {16 // itemsize} columns. The "
        "row comes first in the call, and then the column.",
        f"TMA 只能从 16 字节的整数倍处开始，在这里就是 {16 // itemsize} 列的整数倍。"
        "调用时先写行，再写列。",
    )
    return _at("misaligned", deed, headline, advice)


def wrong_axes(deed: Deed, name: str, given: int, axes: int) -> Finding:
    headline = tr(
        f"{name} has {axes} axes, and the copy is given {given} indices",
        f"{name} 有 {axes} 维，这次复制却给了 {given} 个下标",
    )
    advice = tr("Give one for each, in the array's order.", "请按数组各维的顺序，每一维给一个。")
    return _at("out-of-bounds", deed, headline, advice)


def negative_corner(deed: Deed, name: str, corner: tuple[int, ...]) -> Finding:
    headline = tr(f"a store to {name} starts at {corner}", f"向 {name} 的写入从 {corner} 开始")
    advice = tr(
        "Only a load may start before the first row or column.",
        "只有加载可以从第一行或第一列之前开始。",
    )
    return _at("out-of-bounds", deed, headline, advice)


def past_the_row(deed: Deed, name: str, columns: int, per_chunk: int) -> Finding:
    extra = -columns % per_chunk
    headline = tr(
        f"a store to {name} writes {extra} element(s) past the end of each row",
        f"向 {name} 的写入会在每一行的末尾之外多写 {extra} 个元素",
    )
    advice = tr(
        f"TMA stores whole chunks of 16 bytes. Give the matrix {columns + extra:,} columns in "
        f"place of {columns:,}, or have threads store these results.",
        f"TMA 总是整段（16 字节）地写出。请把矩阵从 {columns:,} 列加宽到 {columns + extra:,} 列，"
        "或者由线程来写这些结果。",
    )
    return _at("out-of-bounds", deed, headline, advice)


def bad_operand(deed: Deed, call: str, value: int, allowed: str) -> Finding:
    headline = tr(f"{call} is given {value:,}", f"传给 {call} 的值是 {value:,}")
    advice = tr(f"There it takes {allowed}.", f"这个参数只能取 {allowed}。")
    return _at("out-of-bounds", deed, headline, advice)


def no_such_rank(deed: Deed, rank: int | None, cluster: int) -> Finding:
    headline = tr(
        f"the cluster has no block of rank {rank}", f"线程块簇里没有编号为 {rank} 的线程块"
    )
    if rank is None:
        headline = tr("this multicast goes to no block", "这次多播没有发给任何线程块")
    advice = tr(
        f"It has {cluster} block(s), which @minfer.extended(cluster=...) sets. "
        "A block's own rank is "
        f"blockIdx.x % {cluster}, and the mask of them all is {2**cluster - 1}.",
        f"它有 {cluster} 个线程块，由 @minfer.extended(cluster=...) 决定。线程块自己的编号是 "
        f"blockIdx.x % {cluster}，表示全部线程块的掩码是 {2**cluster - 1}。",
    )
    return _at("out-of-bounds", deed, headline, advice)


def foreign_map() -> str:
    return tr(
        "a tensor map that is not an argument of the kernel: make it with tensor_map()",
        "并非核函数参数的张量映射，请用 tensor_map() 创建并作为参数传入",
    )


def many_inits(deed: Deed, name: str) -> Finding:
    headline = tr(f"several threads set up the barrier {name}", f"多个线程同时初始化屏障 {name}")
    advice = tr(
        "Put this under `if cuda.threadIdx.x == 0:`, with cuda.syncthreads() after that.",
        "请把它放进 `if cuda.threadIdx.x == 0:`，并在这个 if 之后调用 cuda.syncthreads()。",
    )
    event = deed.did("each wrote it", "各自写入它", "store")
    return Finding("race", headline, advice, deed.site, (event,), name)


def same_place(deed: Deed, old: Barrier) -> Finding:
    headline = tr(f"another barrier is set up on {old.name}", f"另一个屏障占用了 {old.name} 的位置")
    advice = tr("Each barrier needs 8 bytes of its own.", "每个屏障都需要单独的 8 字节。")
    events = deed.did("set one up", "初始化了一个"), old.init.did("had done so", "已经初始化过一个")
    return Finding("shared-overlap", headline, advice, deed.site, events, old.name)


def init_in_use(deed: Deed, old: Barrier) -> Finding:
    headline = tr(
        f"the barrier {old.name} is set up again while in use",
        f"屏障 {old.name} 还在使用，却被重新初始化",
    )
    advice = tr(
        "Set each barrier up once, before the loops, and let its phases run on from tile to tile.",
        "每个屏障只需在循环之前初始化一次，让相位从一个分块延续到下一个。",
    )
    events = (
        deed.did("set it up", "初始化它", "store"),
        old.init.did("had done so", "初始化过它", "store"),
    )
    return Finding("race", headline, advice, deed.site, events, old.name)


def no_barrier(deed: Deed, name: str, barrier: Barrier | None, is_remote: bool) -> Finding:
    name = barrier.name if barrier else name
    meeting = "sync_cluster()" if is_remote else "cuda.syncthreads()"
    use = deed.did("used it", "使用它", "load")
    if is_remote:
        use = deed.did("used it in another block", "使用另一个线程块里的这个屏障", "load")
    if barrier is None:
        headline = tr(f"no barrier has been set up at {name}", f"{name} 处没有初始化过的屏障")
        advice = tr(
            f"One thread must call init_barrier on this very address, and then all call {meeting}.",
            f"必须先由一个线程对这个地址调用 init_barrier，再由所有线程调用 {meeting}。",
        )
        return Finding("uninitialized-read", headline, advice, deed.site, (use,), name)
    headline = tr(f"the barrier {name} may not exist yet", f"屏障 {name} 可能还没有初始化")
    advice = tr(
        f"Have all threads call {meeting} after the barriers are set up on "
        f"{barrier.init.site.label}.",
        f"请在{barrier.init.site.label}初始化完屏障之后，让所有线程调用 {meeting}。",
    )
    init = barrier.init.did("may not have set it up yet", "可能还没有初始化它", "store")
    return Finding("race", headline, advice, deed.site, (use, init), name)


def over_a_barrier(deed: Deed, barrier: Barrier) -> Finding:
    headline = tr(f"the barrier {barrier.name} is overwritten", f"屏障 {barrier.name} 被覆盖")
    advice = tr(
        "Give the barriers 8 bytes each of their own, after the last tile.",
        "请在最后一个分块之后，给每个屏障单独留出 8 字节。",
    )
    events = deed.did("wrote there", "写入那里"), barrier.init.did("had set it up", "初始化过它")
    return Finding("shared-overlap", headline, advice, deed.site, events, barrier.name)


def store_outlives(store: Work) -> Finding:
    headline = tr(
        "a block ends while TMA may still be reading its shared memory",
        "线程块结束时，TMA 可能还在读它的共享内存",
    )
    advice = tr(
        "The next block gets that memory at once. Have this thread call wait_for_stores(0) after "
        "its last store.",
        "这块内存会立刻交给下一个线程块。请让这个线程在最后一次写出之后调用 wait_for_stores(0)。",
    )
    event = store.deed.did(
        "started this store, and never waited for it", "发起了这次写出，却没有等它"
    )
    return Finding("early-exit", headline, advice, store.deed.site, (event,))


def load_outlives(load: Work, barrier: Barrier) -> Finding:
    headline = tr(
        "a block ends while TMA may still be writing to its shared memory",
        "线程块结束时，TMA 可能还在写它的共享内存",
    )
    advice = tr(
        f"No thread of that block waits on {barrier.name} for this load. Start only as many loads "
        "as the consumers wait for: none past the last tile.",
        f"那个线程块里没有线程在 {barrier.name} 上等待这次加载。"
        "消费者等待几次，就只加载几次，最后一个分块之后不要再加载。",
    )
    if load.deed.block != barrier.block:
        advice += tr(
            " A block whose own tile lies past the edge must still take part in its cluster's "
            "loads, waits and releases.",
            "即使自己的分块已经越界，线程块也必须照常参与簇的加载、等待和释放。",
        )
    event = load.deed.did("started this load", "发起了这次加载")
    return Finding("early-exit", headline, advice, load.deed.site, (event,), barrier.name)


def arrival_outlives(deed: Deed, barrier: Barrier) -> Finding:
    block = deed.batch.geometry.in_grid(deed.batch.first_block + barrier.block)
    headline = tr(
        f"block {block} may end while its cluster still needs its shared memory",
        f"线程块 {block} 结束时，同一个簇可能还要用它的共享内存",
    )
    advice = tr(
        "Nothing keeps that block until this arrival. End the kernel with sync_cluster(), in all "
        "threads.",
        "没有任何东西让那个线程块等到这次到达。请在核函数的最后让所有线程调用 sync_cluster()。",
    )
    event = deed.did(
        f"may yet arrive at {barrier.name} of block {block}",
        f"可能还要到达线程块 {block} 的 {barrier.name}",
    )
    return Finding("early-exit", headline, advice, deed.site, (event,), barrier.name)
