"""The words of the findings about tensor-core instructions and asynchronous copies."""

from dataclasses import replace
from typing import NamedTuple

from minfer.language import tr
from minfer.sim.findings import Event, Finding, Thread
from minfer.sim.limits import WARP
from minfer.sim.program import Access
from minfer.sim.source import Site
from minfer.sim.wording import Index, does, element_of


class Group(NamedTuple):
    """How things stand with the group of an unfinished copy."""

    newer: int  # groups committed after it, by the time of `wait` if there is one; -1 if it is open
    wait: Site | None  # the last wait since it was committed


def incomplete_warp(
    name: str, site: Site, present: Thread, lanes: int, absent: Thread | None, left_at: Site | None
) -> Finding:
    """`absent` is None if the block has no such thread."""
    headline = tr(
        f"only {lanes} of a warp's {WARP} lanes reach this {name}",
        f"线程束的 {WARP} 个 lane 中只有 {lanes} 个执行到这条 {name}",
    )
    advice = tr(
        f"Each lane holds a part of the matrices, so all {WARP} must run {name} together. ",
        f"每个 lane 都持有矩阵的一部分，所以 {WARP} 个 lane 必须一起执行 {name}。",
    )
    events = [Event(site, present, tr("runs it", "执行它"))]
    if absent is None:
        advice += tr(
            f"Launch a multiple of {WARP} threads a block.",
            f"请让每个线程块的线程数是 {WARP} 的倍数。",
        )
    else:
        gone = (
            tr("has already returned", "已经返回")
            if left_at
            else tr("does not come", "没有执行到这里")
        )
        events.append(Event(left_at or site, absent, gone))
        advice += tr(
            "Guard only the loads and stores, and let lanes past an edge bring zeros.",
            "请只给读写加条件，越界的元素用 0 代替。",
        )
    return Finding("incomplete-warp", headline, advice, site, tuple(events))


def missing_wait(
    copy: tuple[Access, Thread], use: tuple[Access, Thread], index: Index, group: Group
) -> Finding:
    (earlier, copier), (access, user), (newer, wait) = copy, use, group
    element = element_of(access, index)
    if newer < 0:
        advice = tr(
            "The copy is in no group yet, and wait_copies waits only for groups. Call "
            "commit_copies() after it, then wait_copies(0) and cuda.syncthreads().",
            "这次复制还不属于任何一组，而 wait_copies 只等待已提交的组。请在它之后调用 "
            "commit_copies()，再调用 wait_copies(0) 和 cuda.syncthreads()。",
        )
    elif wait is None:
        advice = tr(
            "That thread has not waited since it committed the copy's group. Call "
            f"wait_copies({newer}) and then cuda.syncthreads() before {access.site.label}, or "
            "check which tile this line should use.",
            f"那个线程提交了这次复制所在的组之后，还没有等待过。请在{access.site.label}之前先调用 "
            f"wait_copies({newer})，再调用 cuda.syncthreads()；或核对这一行该用哪个分块。",
        )
    else:
        advice = tr(
            f"wait_copies(n) leaves the newest n groups under way, and by {wait.label} only "
            f"{newer} had come after this copy's. Use wait_copies({newer}) there, or check which "
            "tile this line should use. If a step with nothing to copy skips commit_copies(), "
            "commit its empty group instead.",
            f"wait_copies(n) 不等最新的 n 组，而执行到{wait.label}时，这次复制所在的组之后只提交了 "
            f"{newer} 组。请把那里改成 wait_copies({newer})，或核对这一行该用哪个分块。"
            "如果没有东西可复制的那几步跳过了 commit_copies()，更好的办法是照常提交一个空的组。",
        )
    headline = tr(
        f"{element} is used while a copy to it is under way", f"{element} 还在复制途中就被使用"
    )
    copying = tr("has not waited for its copy", "发起了复制，还没有等它完成")
    events = (
        Event(access.site, user, does(access.action), access.action),
        Event(earlier.site, copier, copying, earlier.action),
    )
    return Finding("missing-wait", headline, advice, access.site, events, access.name, index)


def unshared_copy(race: Finding, wait: Site) -> Finding:
    """A race with a copy for which only the thread that started it has waited."""
    advice = tr(
        "A thread waits only for its own copies, and knows nothing of its neighbours'. Put "
        f"cuda.syncthreads() after the wait on {wait.label}, before any thread gets to "
        f"{race.site.label}.",
        "线程只等待自己发起的复制，并不知道其他线程的复制是否完成。"
        f"请在{wait.label}的等待之后、任何线程执行{race.site.label}之前加上 cuda.syncthreads()。",
    )
    use, copy = race.events
    copy = copy._replace(deed=tr("may still be copying to it", "发起的复制可能还在写入它"))
    return replace(race, advice=advice, events=(use, copy))


def early_refill(race: Finding) -> Finding:
    """A race between the start of a copy and a read of what it replaces."""
    copy, read = race.events
    advice = tr(
        "A copy may land as soon as it is started. Refill a tile only after a cuda.syncthreads() "
        f"that follows its last use on {read.site.label}.",
        "复制一经发起，随时都可能写入。"
        f"请在{read.site.label}最后一次使用这个分块之后先调用 cuda.syncthreads()，再重新填充它。",
    )
    copy = copy._replace(deed=tr("starts to refill it", "开始重新填充它"))
    return replace(race, advice=advice, events=(copy, read))


def among_some_warps(race: Finding) -> Finding:
    """A race in a kernel whose warps may have different jobs."""
    advice = tr(
        " If only some of the block's warps get there, use sync_named for them instead.",
        "如果只有线程块里的部分线程束执行到那里，请改用 sync_named。",
    )
    return replace(race, advice=race.advice + advice) if "syncthreads" in race.advice else race
