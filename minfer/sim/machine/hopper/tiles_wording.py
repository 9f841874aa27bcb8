"""The words for tiles and accumulators that are used at the wrong time."""

from minfer.language import tr
from minfer.sim.findings import Event, Finding
from minfer.sim.limits import WARPGROUP
from minfer.sim.machine.hopper.records import Deed, Wait, Work, merged
from minfer.sim.program import Access
from minfer.sim.source import Site


def _reader(work: Work) -> str:
    return "wgmma" if work.kind == "wgmma" else "TMA"


def uses(work: Work) -> Event:
    if work.kind == "load":
        return work.deed.did("had TMA write it", "让 TMA 写入它", "store")
    return work.deed.did(f"had {_reader(work)} read it", f"让 {_reader(work)} 读取它", "load")


def _still_reads(work: Work) -> Event:
    name = "a wgmma" if work.kind == "wgmma" else "a store"
    zh = "发起的 wgmma " if work.kind == "wgmma" else "发起的写出"
    return work.deed.did(
        f"started {name} that may still be reading it", f"{zh}可能还在读它", "load"
    )


def _let_it_end(work: Work, deed: Deed) -> str:
    """How to have a product or a store end before a deed."""
    site = deed.site
    barrier = tr(
        "cuda.syncthreads(), or sync_named where only some warps get there",
        "cuda.syncthreads()；如果只有部分线程束执行到那里，就用 sync_named",
    )
    if work.kind == "store" and deed.warps == work.deed.warps:
        barrier = tr(
            "cuda.syncwarp(), since they are one warp",
            "它们同属一个线程束，用 cuda.syncwarp() 即可",
        )
    if work.waited:
        return tr(
            f"The wait on {work.waited.site.label} tells only the threads that make it. Put a "
            f"barrier between it and {site.label}: {barrier}.",
            f"{work.waited.site.label}的等待只对执行它的线程有效。"
            f"请在它和{site.label}之间加一个屏障：{barrier}。",
        )
    wait = "wait_for_stores(0)" if work.kind == "store" else "wait_for_products(0)"
    wait = wait if work.is_committed else f"commit_products(); {wait}"
    return tr(
        f"Before {site.label}, those who started it must call {wait}, and then meet the writers "
        f"at a barrier: {barrier}.",
        f"在{site.label}之前，发起它的线程必须先调用 {wait}，"
        f"再与写入的线程在屏障处会合：{barrier}。",
    )


def not_full(deed: Deed, action: str, load: Work, name: str, runs_on: bool) -> Finding:
    """`runs_on` says that this is a part of a `wgmma`'s tile, whose start is full."""
    assert load.phase is not None
    barrier, parity = load.phase.barrier.name, load.phase.number % 2
    headline = tr(f"{name} is used before it is full", f"{name} 还没填满就被使用")
    advice = tr(
        f"Its load counts for the barrier {barrier}, in phase {parity}. Have these threads call "
        f"wait_for_phase on that before {deed.site.label}, "
        "or check which slot this line should use.",
        f"这次加载记在屏障 {barrier} 的相位 {parity} 上。请让这些线程在{deed.site.label}之前"
        "对它调用 wait_for_phase；或核对这一行该用哪个槽位。",
    )
    if runs_on:
        advice += tr(
            " The tile starts in a box that is full, and runs on into this one. If it shouldn't, "
            "check the descriptor's strides, and make_wgmma's n and b_k_across.",
            "这个分块从一个已经填满的 box 开始，一直延伸到这里。如果本不该如此，"
            "请核对描述符的步长，以及 make_wgmma 的 n 和 b_k_across。",
        )
    use = deed.did("read it", "读取它", "load")
    if action != "load":
        use = deed.did("wrote it", "写入它", "store")
    events = (
        use,
        load.deed.did("started a load that may not have ended", "发起的加载可能还没完成", "store"),
    )
    return Finding("missing-wait", headline, advice, deed.site, events, name)


def never_filled(work: Work, name: str) -> Finding:
    headline = tr(
        f"{_reader(work)} reads {name}, which nothing has filled",
        f"{_reader(work)} 读取的 {name} 还没有被填充过",
    )
    advice = tr(
        "If a load is meant to fill it, call wait_for_phase on that load's barrier first. Else "
        "check the address, and that the whole tile is written.",
        "如果它应由某次加载来填充，请先对那次加载的屏障调用 wait_for_phase。"
        "否则请核对地址，并确认整个分块都已写入。",
    )
    return Finding("uninitialized-read", headline, advice, work.deed.site, (uses(work),), name)


def overwritten(deed: Deed, work: Work, name: str) -> Finding:
    headline = tr(
        f"{name} is written while {_reader(work)} may still read it",
        f"{_reader(work)} 可能还在读 {name}，它却被改写",
    )
    events = deed.did("wrote it", "写入它", "store"), _still_reads(work)
    advice, size = _let_it_end(work, deed), deed.batch.geometry.block_size
    own, theirs = (x.positions[0] % size // WARPGROUP for x in (deed, work.deed))
    if work.kind == "store" and own != theirs:
        advice += tr(
            " But if each warpgroup stores its own results, give each a buffer of its own.",
            "不过，如果每个线程束组写出的是各自的结果，就请给它们各用一个缓冲区。",
        )
    return Finding("race", headline, advice, deed.site, events, name)


def refilled(load: Work, other: Work | Deed, name: str, wait: Wait | None) -> Finding:
    """`wait` is the producer's last, if it has made one since it last filled the slot."""
    site, deed = load.deed.site, other.deed if isinstance(other, Work) else other
    headline = tr(
        f"{name} is refilled while it may still be read", f"{name} 可能还在被读取，却被重新填充"
    )
    events = [load.deed.did("started to refill it", "开始重新填充它", "store")]
    if not isinstance(other, Work):
        events.append(deed.did("may still be reading it", "可能还在读它", "load"))
    elif other.kind == "load":
        events.append(
            deed.did(
                "filled it with a tile that is yet to be used", "填入的分块还没被用过", "store"
            )
        )
    else:
        events.append(_still_reads(other))

    is_release = wait is not None and wait.phase >= 0 and not wait.barrier.phases[wait.phase].loads
    if wait and is_release and not (isinstance(other, Work) and other.kind == "store"):
        advice = _about_the_release(other, deed, wait, events)
    elif isinstance(other, Work) and other.kind != "load" and (wait or other.kind == "store"):
        advice = _let_it_end(other, load.deed)
    else:
        advice = tr(
            f"Before {site.label}, wait until the slot's last tile has been used. A producer calls "
            "wait_for_phase on a barrier at which the consumers arrive when they have finished. If "
            "all threads do both jobs, they finish reading, and then call cuda.syncthreads().",
            f"在{site.label}之前，必须等槽位里的上一个分块用完。"
            "生产者应对一个屏障调用 wait_for_phase，"
            "消费者用完之后到达这个屏障。如果所有线程身兼两职，就先读完，"
            "再调用 cuda.syncthreads()。",
        )
    return Finding("race", headline, advice, site, tuple(events), name)


def _about_the_release(other: Work | Deed, deed: Deed, wait: Wait, events: list[Event]) -> str:
    """The producer did wait for the consumers. So they came too early, or not all of them."""
    barrier = wait.barrier
    arrivals = merged(barrier.phases[wait.phase].arrivals)
    theirs = [x for x in arrivals if not set(x.warps).isdisjoint(deed.warps)]
    if not theirs or (isinstance(other, Work) and other.kind == "load"):
        return tr(
            f"The wait on {wait.deed.site.label} ends without these threads. They too must arrive "
            f"at {barrier.name}, in every block that loads to their slot, and init_barrier on "
            f"{barrier.init.site.label} must count them. Or that barrier is another slot's.",
            f"{wait.deed.site.label}的等待并不等这些线程。凡是向它们的槽位加载的线程块，"
            f"它们都要到达其中的 {barrier.name}，"
            f"{barrier.init.site.label}的 init_barrier 也要把它们计入。"
            "也可能这个屏障属于别的槽位。",
        )
    events.append(theirs[0].did("had already released the slot", "已经释放了槽位"))
    label = theirs[0].site.label
    if not isinstance(other, Work):
        return tr(
            f"Release the slot on {label} only after its last read. Where one lane arrives for its "
            "warp, call cuda.syncwarp() first.",
            f"{label}的释放必须放在最后一次读取之后。如果由一个 lane 代表整个线程束到达，"
            "请先调用 cuda.syncwarp()。",
        )
    if not other.is_committed:
        return tr(
            "A wait covers only the groups that have been committed. Call commit_products() after "
            f"the wgmma calls on {deed.site.label}, and wait before the release on {label}.",
            f"等待只针对已经提交的组。请在{deed.site.label}的 wgmma 之后调用 commit_products()，"
            f"并在{label}的释放之前等待。",
        )
    return tr(
        f"A wgmma reads its tiles until it has been waited for. Call wait_for_products(0) before "
        f"the release on {label}. Or, to keep the tensor cores busy, call wait_for_products(1) and "
        "from the second step on, release the slot of the step before.",
        f"在被等待之前，wgmma 一直可能在读分块。请在{label}的释放之前调用 wait_for_products(0)；"
        "或者为了让 Tensor Core 不停歇，调用 wait_for_products(1)，并从第二步起释放上一步的槽位。",
    )


def many_loaders(load: Work, other: Work, name: str) -> Finding:
    headline = tr(
        f"several threads load the same box to {name}", f"多个线程向 {name} 加载同一个 box"
    )
    advice = tr(
        "Each call copies a whole box. Have just one thread call expect_bytes and load. In a "
        "multicast, each block loads a share of its own.",
        "每调用一次就会复制整个 box。请只让一个线程调用 expect_bytes 并发起加载。"
        "多播时，每个线程块只加载属于自己的那一份。",
    )
    return Finding("race", headline, advice, load.deed.site, (uses(load), uses(other)), name)


def boxes_overlap(load: Work, other: Work, name: str) -> Finding:
    headline = tr(f"two boxes overlap at {name}", f"两个 box 在 {name} 处重叠")
    first = min(other, load, key=lambda each: each.start)
    apart = abs(load.start - other.start)
    advice = tr(
        f"They start {apart:,} bytes apart, and the first takes {first.size:,}. Addresses count "
        "bytes, not elements, and each slot needs room for all its boxes.",
        f"它们的起点相隔 {apart:,} 字节，而前一个要占 {first.size:,} 字节。"
        "地址以字节计，而不是以元素计；每个槽位都要放得下它的所有 box。",
    )
    events = uses(load), uses(other)
    return Finding("shared-overlap", headline, advice, load.deed.site, events, name)


def still_copying(work: Work, copier: Deed, name: str) -> Finding:
    headline = tr(f"{name} is used while a copy to it is under way", f"{name} 还在复制途中就被使用")
    advice = tr(
        f"The threads that copy on {copier.site.label} must call wait_copies for that group, and "
        "then show_to_tma(). Only then may they tell the readers: with cuda.syncthreads(), or if "
        "a producer does the copying, with arrive.",
        f"在{copier.site.label}复制的线程，必须先用 wait_copies 等待那一组，再调用 show_to_tma()，"
        "之后才能通知读取方：调用 cuda.syncthreads()；如果复制由生产者负责，则改用 arrive。",
    )
    events = uses(work), copier.did("had not waited for the copy", "还没有等复制完成", "store")
    return Finding("missing-wait", headline, advice, work.deed.site, events, name)


def unordered(work: Work, writer: Deed, name: str, wait: Site | None) -> Finding:
    """`wait` is where the write was waited for, if it was an asynchronous copy."""
    after = (wait or writer.site).label
    advice = tr(
        f"After {after}, have the writers call show_to_tma() and then a barrier: "
        "cuda.syncthreads(), or sync_named where only some warps get there.",
        f"请在{after}之后，让写入的线程先调用 show_to_tma()，再经过一个屏障："
        "cuda.syncthreads()；如果只有部分线程束执行到那里，就用 sync_named。",
    )
    events = uses(work), writer.did("may not have written it yet", "可能还没有写入它", "store")
    headline = tr(f"race on {name}", f"{name} 上有数据竞争")
    return Finding("race", headline, advice, work.deed.site, events, name)


def unfenced(work: Work, writer: Deed, name: str, wait: Site | None) -> Finding:
    headline = tr(
        f"{_reader(work)} may not see what was written to {name}",
        f"{_reader(work)} 可能看不到写入 {name} 的内容",
    )
    after = (wait or writer.site).label
    advice = tr(
        "TMA and wgmma reach shared memory by a path of their own, which a barrier does not order. "
        f"Have the writers call show_to_tma() after {after}, and before that barrier.",
        "TMA 和 wgmma 经由另一条通路访问共享内存，屏障管不到这条通路。"
        f"请让写入的线程在{after}之后、屏障之前调用 show_to_tma()。",
    )
    events = (
        uses(work),
        writer.did(
            "wrote it, with no proxy fence since", "写入了它，之后没有 proxy fence", "store"
        ),
    )
    return Finding("missing-fence", headline, advice, work.deed.site, events, name)


def early_sums(deed: Deed, access: Access, work: Work, wait: tuple[Site, int] | None) -> Finding:
    name, label = access.name, deed.site.label
    sums = min((work.sums or access).origins)
    headline = tr(
        f"{name} is used while wgmma may still be using it",
        f"wgmma 可能还在使用 {name}，线程却去访问它",
    )
    advice = tr(
        f"Call wait_for_sums({sums}) before {label}.",
        f"请在{label}之前调用 wait_for_sums({sums})。",
    )
    if not work.is_committed:
        advice = tr(
            "A wait covers only the groups that have been committed. Call commit_products() after "
            f"the wgmma calls, and wait_for_sums({sums}) before {label}.",
            f"等待只针对已经提交的组。请在这些 wgmma 之后调用 commit_products()，"
            f"并在{label}之前调用 wait_for_sums({sums})。",
        )
    elif wait and wait[1]:
        advice += tr(
            f" The wait on {wait[0].label} leaves the newest {wait[1]} group(s) under way.",
            f"{wait[0].label}的等待不包括最新的 {wait[1]} 组。",
        )
    use = (
        deed.did("read it", "读取它") if access.action == "load" else deed.did("wrote it", "写入它")
    )
    events = use, work.deed.did("had not waited for this product", "还没有等这次乘法完成")
    return Finding("missing-wait", headline, advice, deed.site, events, name)


def not_begun(deed: Deed, name: str, touch: Access | None) -> Finding:
    headline = tr("this wgmma has no fence before it", "这条 wgmma 之前缺少 fence")
    advice = tr(
        f"Call begin_products() before the first wgmma of each group, on {deed.site.label}, and "
        f"after any other use of {name}.",
        f"请在每组的第一条 wgmma（{deed.site.label}）之前、其他对 {name} 的使用之后调用 "
        "begin_products()。",
    )
    events = [deed.did("started the product", "发起了乘法")]
    if touch:
        used = deed._replace(site=touch.site)
        events.append(used.did(f"used {name}, with no fence since", f"用过 {name}，之后没有 fence"))
    return Finding("missing-fence", headline, advice, deed.site, tuple(events), name)


def unset_sums(deed: Deed, name: str) -> Finding:
    headline = tr(
        f"wgmma adds to {name}, which has no values yet", f"wgmma 累加到的 {name} 还没有值"
    )
    advice = tr(
        "Pass False as `keep` in a tile's first wgmma, "
        f"or set {name} to 0 before begin_products().",
        "请在每个分块的第一条 wgmma 里给 `keep` 传入 False，"
        f"或者在 begin_products() 之前把 {name} 清零。",
    )
    event = deed.did("started the product", "发起了乘法")
    return Finding("uninitialized-read", headline, advice, deed.site, (event,), name)
