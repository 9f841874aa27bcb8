"""The words for waits that never end, or that end too soon.

Where a function takes `stuck`, that says who waits for what.
"""

from collections.abc import Sequence

from minfer.language import tr
from minfer.sim.findings import Event, Finding
from minfer.sim.limits import WARP, WARPGROUP
from minfer.sim.machine.hopper.records import Barrier, Deed, Meeting, Phase, Wait, Work, merged

Stuck = Sequence[Event]
_MOST_EVENTS = 6


def stuck(waits: list[Wait], others: list[Deed]) -> list[Event]:
    events = []
    for barrier in dict.fromkeys(wait.barrier for wait in waits):
        phase = barrier.phases[-1]
        en = f"{phase.arrived} of {barrier.count} arrivals"
        zh = f"已到达 {phase.arrived}/{barrier.count} 次"
        if phase.expected or phase.delivered:
            en += f", {phase.delivered:,} of {phase.expected:,} bytes"
            zh += f"，已送到 {phase.delivered:,}/{phase.expected:,} 字节"
        events += [
            deed.did(
                f"can't get past: {barrier.name} stays in phase {phase.number % 2}, with {en}",
                f"无法通过：{barrier.name} 停在相位 {phase.number % 2}，{zh}",
            )
            for deed in merged([wait.deed for wait in waits if wait.barrier is barrier])
        ]
    return events + [deed.did("can't get past", "无法通过") for deed in merged(others)]


def _chosen(deed: Deed, events: Stuck) -> tuple[Event, ...]:
    """The line that is blamed comes first."""
    return tuple(sorted(events, key=lambda event: event.site != deed.site)[:_MOST_EVENTS])


def _hang(
    deed: Deed, headline: str, advice: str, *events: Event, name: str | None = None
) -> Finding:
    return Finding("hang", headline, advice, deed.site, _chosen(deed, events), name)


def _parities() -> str:
    return tr(
        "For a slot's n-th use, counted from 0 over all of the block's tiles, a consumer passes "
        "n % 2 and the producer 1 - n % 2.",
        "从 0 开始、跨越线程块的所有分块连续计数，第 n 次使用某个槽位时，"
        "消费者应传入 n % 2，生产者应传入 1 - n % 2。",
    )


def wrong_parity(wait: Wait, then: Deed | None = None) -> Finding:
    given, name = wait.phase % 2, wait.barrier.name
    headline = tr(f"this wait on {name} has the wrong parity", f"这次对 {name} 的等待用错了相位")
    advice = tr(
        f"wait_for_phase waits while the barrier is in the phase that it is given. This one was in "
        f"phase {1 - given}, so the wait ends at once, or never if the barrier moves on first. "
        f"Here it takes {1 - given}. ",
        f"只要屏障还处于给定的相位，wait_for_phase 就一直等待。这个屏障当时处于相位 {1 - given}，"
        f"所以等待会立即结束；如果屏障抢先翻转，则永远不会结束。这里应传入 {1 - given}。",
    )
    events = [wait.deed.did(f"passed {given}", f"传入了 {given}")]
    if then:
        events.append(then.did("went on too early", "过早地执行到这里"))
    return _hang(wait.deed, headline, advice + _parities(), *events, name=name)


def out_of_turn(wait: Wait, other: Wait, meeting: Meeting | None) -> Finding:
    """`meeting` is the last named barrier that the waiting warps have passed."""
    name = wait.barrier.name
    headline = tr(
        f"this wait on {name} can come a phase too early", f"这次对 {name} 的等待可能早了一个相位"
    )
    advice = tr(
        "A parity tells only the current phase from the last. These warps skip a phase that the "
        "others use, and can't know that it has ended. Have the warpgroups take turns: one calls "
        "arrive_named after its last wait, and the other sync_named before its first.",
        "相位只有一位，只能区分当前这个和上一个。这些线程束跳过了别的线程束要用的相位，"
        "却无从知道它已经结束。请让线程束组轮流执行：一个在最后一次等待之后调用 arrive_named，"
        "另一个在第一次等待之前调用 sync_named。",
    )
    if meeting and meeting.threads <= WARPGROUP:
        label, both = meeting.deed.site.label, 2 * WARPGROUP
        advice += tr(
            f" If {label} is meant for that, note that it counts only {meeting.threads} threads "
            f"and so waits for no one else: pass {both} there and to arrive_named.",
            f"如果{label}就是为此而写的，请注意它只计了 {meeting.threads} 个线程，"
            f"所以不会等别人：请给它和 arrive_named 都传入 {both}。",
        )
    events = (
        wait.deed.did("went past at once", "立即通过了"),
        other.deed.did("may still be at an earlier tile", "可能还停在更早的分块"),
    )
    return _hang(wait.deed, headline, advice, *events, name=name)


def not_a_parity(deed: Deed, value: int) -> Finding:
    headline = tr(f"a phase is 0 or 1, not {value:,}", f"相位只能是 0 或 1，不能是 {value:,}")
    return _hang(deed, headline, _parities(), deed.did(f"passed {value:,}", f"传入了 {value:,}"))


def first_lap(wait: Wait, stuck: Stuck) -> Finding:
    name = wait.barrier.name
    headline = tr(
        f"the producer's first wait on {name} has the wrong parity",
        f"生产者第一次等待 {name} 时用错了相位",
    )
    advice = tr(
        "No consumer releases a slot that has never been filled, so the first wait must end at "
        f"once. A new barrier is in phase 0, so on {wait.deed.site.label} it takes 1. ",
        "从未填充过的槽位不会有消费者来释放，所以第一次等待必须立即结束。"
        f"新屏障处于相位 0，所以{wait.deed.site.label}这时应传入 1。",
    )
    return _hang(wait.deed, headline, advice + _parities(), *stuck, name=name)


def early_release(wait: Wait) -> Finding:
    name, (release, *_) = wait.barrier.name, merged(wait.barrier.phases[0].arrivals)
    headline = tr(
        f"{name} is released before its slot has been used", f"槽位还没用过，{name} 就被释放了"
    )
    advice = tr(
        "The producer takes every slot to be free on the first lap, so this arrival puts the "
        f"barrier a phase ahead. On {release.site.label}, release only a slot that these threads "
        "have waited for. If it is that of the step before, skip the first step, "
        "as with `if n > 0:`.",
        "生产者认为第一圈的槽位都是空的，所以这次到达让屏障多走了一个相位。"
        f"{release.site.label}只能释放这些线程等待过的槽位。"
        "如果释放的是上一步的槽位，请跳过第一步，例如加上 `if n > 0:`。",
    )
    events = release.did("arrived", "已到达"), wait.deed.did("takes it to be free", "认为它是空的")
    return _hang(release, headline, advice, *events, name=name)


def overtaken(wait: Wait) -> Finding:
    name = wait.barrier.name
    headline = tr(f"this wait on {name} can miss its turn", f"这次对 {name} 的等待可能错过时机")
    advice = tr(
        "Nothing holds the barrier's next phase back until these threads are past. If it ends "
        "too, the parity is the same again and they wait on. Have every warp that waits here "
        "release the slot, and count it in init_barrier. "
        "Warps that don't use the slot must not wait.",
        "没有任何东西让屏障的下一个相位等这些线程通过。如果它也结束了，相位就回到原值，"
        "这些线程会继续等下去。请让每个在这里等待的线程束都释放槽位，并计入 init_barrier 的次数；"
        "不使用槽位的线程束不要等待。",
    )
    return _hang(wait.deed, headline, advice, wait.deed.did("may be late", "可能来迟"), name=name)


def _arrivals(phase: Phase) -> list[Event]:
    return [deed.did("arrived", "已到达") for deed in merged(phase.arrivals)]


def wrong_count(phase: Phase, stuck: Stuck) -> Finding:
    barrier, came = phase.barrier, phase.arrived
    name, count, init = barrier.name, barrier.count, barrier.init
    headline = tr(
        f"a phase of {name} takes {count} arrival(s), and gets {came}",
        f"{name} 的一个相位需要 {count} 次到达，实际却有 {came} 次",
    )
    if phase.has_repeats and came > count:
        advice = tr(
            "The same thread arrives more than once in one phase. Check that each use of a slot "
            "names that slot's own barrier, and comes after a wait for that slot.",
            "同一个线程在一个相位里到达了不止一次。请核对：每次使用槽位时，"
            "指定的都是这个槽位自己的屏障，而且之前等待过这个槽位。",
        )
        return _hang(phase.arrivals[-1], headline, advice, *_arrivals(phase), *stuck, name=name)
    advice = tr(
        f"Each thread that calls arrive or expect_bytes counts as one. Pass {came} to init_barrier "
        f"on {init.site.label}, or have exactly {count} arrive.",
        "每个调用 arrive 或 expect_bytes 的线程都算一次到达。"
        f"请把{init.site.label}传给 init_barrier 的次数改成 {came}，"
        f"或者只让恰好 {count} 个线程到达。",
    )
    events = init.did(f"set it up for {count}", f"把次数设为 {count}"), *_arrivals(phase), *stuck
    return _hang(init, headline, advice, *events, name=name)


def early_arrival(deed: Deed, barrier: Barrier) -> Finding:
    name, count, init = barrier.name, barrier.count, barrier.init
    headline = tr(
        f"this arrival at {name} may count for the wrong phase",
        f"这次对 {name} 的到达可能被算进错误的相位",
    )
    advice = tr(
        f"The last phase had its {count} without it, "
        "and these threads can't know that it has ended. "
        f"If they belong to that phase, count them in init_barrier on {init.site.label}. If they "
        "belong to the next, they must first wait for the slot.",
        f"上一个相位不算这次到达也已凑够 {count} 次，而这些线程无从知道它已经结束。"
        f"如果它们属于那个相位，请把它们计入{init.site.label}的 init_barrier；"
        "如果属于下一个相位，就必须先等待槽位。",
    )
    if deed.block != barrier.block:
        advice += tr(
            " These threads arrive in another block. If it loads nothing for them, they can run a "
            "lap ahead of it. So arrive only where a producer writes to this block's slot, and "
            "count only those arrivals.",
            "这个屏障属于另一个线程块。如果对方不为本线程块加载数据，本线程块就可能比它快上一圈。"
            "所以，只有对方的生产者会写本线程块的槽位时，才对它调用 arrive；"
            "init_barrier 里也只计这些到达。",
        )
    events = deed.did("arrived as well", "也到达了"), *_arrivals(barrier.phases[-2])
    return _hang(deed, headline, advice, *events, name=name)


def wrong_bytes(phase: Phase, stuck: Stuck) -> Finding:
    name, expected, brought = phase.barrier.name, phase.expected, phase.delivered
    headline = tr(
        f"{name} expects {expected:,} bytes, and its loads bring {brought:,}",
        f"{name} 等待 {expected:,} 字节，而各次加载一共送来 {brought:,} 字节",
    )
    told = merged([deed for deed, _ in phase.announcements])
    events = [deed.did("announced the bytes", "登记了字节数") for deed in told]
    for deed in merged([load.deed for load in phase.loads]):
        own = (x for x in phase.loads if (x.deed.site, x.deed.block) == (deed.site, deed.block))
        size = sum(load.size for load in own)
        events.append(deed.did(f"loaded {size:,}", f"加载了 {size:,} 字节"))
    if not told:
        blamed = phase.loads[0].deed
        advice = tr(
            f"The producer must arrive with expect_bytes(barrier, {brought}), before its loads.",
            f"生产者必须在加载之前用 expect_bytes(屏障, {brought}) 来到达。",
        )
    elif not brought:
        blamed = told[0]
        advice = tr(
            "No load names this barrier. Pass load_box the same one as expect_bytes.",
            "没有任何加载指定这个屏障。传给 load_box 和 expect_bytes 的必须是同一个屏障。",
        )
    else:
        blamed, is_one = told[0], len(phase.announcements) == 1
        advice = tr(
            "Count the bytes, not the elements, of every box that lands in this block, with the "
            f"zeros past an edge. Pass {brought}{'' if is_one else ' in all'} to expect_bytes on "
            f"{blamed.site.label}.",
            "要数的是字节而不是元素，落到这个线程块的每个 box 都算，越界补的 0 也算。"
            f"请把{blamed.site.label}传给 expect_bytes 的{'值' if is_one else '总数'}改成 "
            f"{brought}。",
        )
        if brought < expected:
            advice += tr(
                " Or is a load missing, or does one name another barrier?",
                "也可能是少了一次加载，或者某次加载指定了别的屏障。",
            )
    return _hang(blamed, headline, advice, *events, *stuck, name=name)


def early_bytes(load: Work, barrier: Barrier) -> Finding:
    name, past = barrier.name, barrier.phases[-2]
    headline = tr(
        f"this load's bytes may count for the wrong phase of {name}",
        f"这次加载的字节可能被算进 {name} 的错误相位",
    )
    advice = tr(
        f"The last phase expected only {past.expected:,} bytes, and this thread can't know that it "
        f"has ended. If the load belongs to it, add {load.size} in expect_bytes. If it belongs to "
        "the next, wait for the slot first.",
        f"上一个相位只等待 {past.expected:,} 字节，而这个线程无从知道它已经结束。"
        f"如果这次加载属于那个相位，请给 expect_bytes 加上 {load.size}；"
        "如果属于下一个相位，请先等待槽位。",
    )
    return _hang(load.deed, headline, advice, load.deed.did("started it", "发起了它"), name=name)


def left_out(phase: Phase, load: Work, rank: int, stuck: Stuck) -> Finding:
    name, mask, label = phase.barrier.name, load.ranks | 1 << rank, load.deed.site.label
    headline = tr(
        f"{name} waits for a multicast that leaves out the block of rank {rank}",
        f"{name} 等待的多播没有发给编号为 {rank} 的线程块",
    )
    advice = tr(
        f"The last argument is a mask, with a bit for each block that gets the box, the sender's "
        f"own too. Rank {rank} has the bit 1 << {rank}, so pass {mask} on {label}.",
        "最后一个参数是掩码：每个要收到这个 box 的线程块各占一位，发送方自己也不例外。"
        f"编号 {rank} 对应 1 << {rank}，所以{label}应传入 {mask}。",
    )
    event = load.deed.did(f"passed {load.ranks}", f"传入了 {load.ranks}")
    return _hang(load.deed, headline, advice, event, *stuck, name=name)


def forgotten_block(phase: Phase, rank: int, stuck: Stuck) -> Finding:
    """`phase` has had arrivals, and its twin in the block of this rank none."""
    name, blamed = phase.barrier.name, phase.arrivals[-1]
    headline = tr(
        f"arrivals at {name} go to only some blocks of the cluster",
        f"对 {name} 的到达只发给了簇里的一部分线程块",
    )
    advice = tr(
        f"Each block has a barrier of its own there, and that of rank {rank} gets none. In "
        "arrive(barrier, rank), 0 is the cluster's first block, and this block's rank is "
        "blockIdx.x % cluster. Call it once for every rank whose producer writes to the slot.",
        f"每个线程块在那里都有自己的屏障，而编号为 {rank} 的那一个没有收到任何到达。"
        "在 arrive(屏障, 编号) 里，0 指簇里的第一个线程块，本线程块的编号是 blockIdx.x % 簇的大小。"
        "凡是生产者会写这个槽位的线程块，都要用它的编号调用一次。",
    )
    return _hang(blamed, headline, advice, *_arrivals(phase), *stuck, name=name)


def nobody_comes(wait: Wait, stuck: Stuck) -> Finding:
    name, ended = wait.barrier.name, wait.phase
    headline = tr(f"no thread is left to arrive at {name}", f"不会再有线程到达 {name}")
    advice = tr(
        f"It has ended {ended} phase(s), and this wait is for one more. The producer and the "
        "consumers must count the same number of tiles, and each consumer must release every slot "
        "with arrive, a tile's last one too, before it needs that slot again.",
        f"它已经结束了 {ended} 个相位，这次等待还要再等一个。生产者和消费者数的分块个数必须相同；"
        "每个消费者用完一个槽位（包括最后一个），都必须在再次需要它之前用 arrive 释放。",
    )
    return _hang(wait.deed, headline, advice, *stuck, name=name)


def incomplete(deed: Deed, name: str, size: int, stuck: Stuck) -> Finding:
    here, unit = (
        deed.positions.size,
        tr("warp", "线程束") if size == WARP else tr("warpgroup", "线程束组"),
    )
    headline = tr(
        f"only {here} of a {unit}'s {size} threads reach this {name}",
        f"{unit}的 {size} 个线程中只有 {here} 个执行到这条 {name}",
    )
    advice = tr(f"All {size} must make this call together.", f"这 {size} 个线程必须一起调用它。")
    if size != WARP:
        advice += tr(
            " A warpgroup is threads 0 to 127, or 128 to 255, and so on. So put a producer warp "
            "after the consumers, or give the producer a whole warpgroup.",
            "线程束组是线程 0 到 127、128 到 255，依此类推。"
            "所以请把生产者线程束放在消费者之后，或者让生产者独占一个线程束组。",
        )
    return Finding("incomplete-warp", headline, advice, deed.site, _chosen(deed, stuck))


def too_few(arrivals: list[Deed], number: int, count: int, stuck: Stuck) -> Finding:
    came = sum(deed.positions.size for deed in arrivals)
    headline = tr(
        f"named barrier {number} waits for {count} threads, and {came} come",
        f"{number} 号命名屏障等待 {count} 个线程，实际只来了 {came} 个",
    )
    advice = tr(
        f"Pass {came} on {arrivals[0].site.label}, or have the others come to the same number.",
        f"请把{arrivals[0].site.label}的线程数改成 {came}，或者让其余线程也来到这个编号的屏障。",
    )
    return _hang(arrivals[0], headline, advice, *stuck)


def crowded(deed: Deed, number: int, count: int, others: list[Deed]) -> Finding:
    headline = tr(
        f"more than {count} threads can be at named barrier {number} at once",
        f"可能有超过 {count} 个线程同时来到 {number} 号命名屏障",
    )
    advice = tr(
        f"It lets the first {count} go, whichever they are. Give each group of threads a number of "
        "its own, as in 1 + warpgroup, or count them all.",
        f"它会放行最先到的 {count} 个线程，不管它们是谁。请给每组线程各用一个编号，"
        "例如 1 + 线程束组的编号；或者把它们全部计入线程数。",
    )
    events = (
        deed.did("came", "来到这里"),
        merged(others)[0].did("may still be there", "可能还在那里"),
    )
    return _hang(deed, headline, advice, *events)


def two_counts(deed: Deed, count: int, other: Deed, theirs: int) -> Finding:
    headline = tr("threads disagree on a named barrier's count", "各线程给命名屏障的线程数不一致")
    advice = tr(
        "Pass the same in each call: the threads that wait, and those that only arrive.",
        "每次调用都要传入同一个数：等待的线程数，加上只到达的线程数。",
    )
    events = (x.did(f"passed {n}", f"传入了 {n}") for x, n in ((deed, count), (other, theirs)))
    return _hang(deed, headline, advice, *events)


def whole_block(deed: Deed, number: int, stuck: Stuck) -> Finding:
    here = deed.positions.size
    headline = tr(
        "cuda.syncthreads() waits for threads that have another job",
        "cuda.syncthreads() 在等待另有分工的线程",
    )
    advice = tr(
        f"It is for the whole block. For just these threads, write sync_named({number}, {here}) on "
        f"{deed.site.label}.",
        f"它针对的是整个线程块。只同步这些线程，请把{deed.site.label}改成 sync_named({number}, "
        f"{here})。",
    )
    if here > WARPGROUP and not here % WARPGROUP:
        own = f"sync_named({number} - cuda.threadIdx.x // {WARPGROUP}, {WARPGROUP})"
        advice += tr(
            f" If each warpgroup has tiles of its own, give each a barrier instead: {own}.",
            f"如果各个线程束组处理的是不同的分块，就改为各用一个屏障：{own}。",
        )
    return _hang(deed, headline, advice, *stuck)


def whole_cluster(deed: Deed, stuck: Stuck) -> Finding:
    headline = tr(
        "not all of the cluster gets to sync_cluster()", "簇里有线程执行不到 sync_cluster()"
    )
    advice = tr(
        "Every thread of every block must call it, so move it out of the branches.",
        "每个线程块的每个线程都必须调用它，请把它移到分支之外。",
    )
    return _hang(deed, headline, advice, *stuck)
