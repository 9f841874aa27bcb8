"""The words for descriptors that don't describe their tiles."""

from minfer.language import tr
from minfer.sim.findings import Finding
from minfer.sim.machine.hopper import layouts
from minfer.sim.machine.hopper.layouts import Descriptor
from minfer.sim.machine.hopper.records import Deed, Work
from minfer.sim.machine.hopper.tiles_wording import uses


def many_descriptors(deed: Deed, name: str) -> Finding:
    headline = tr(
        f"a warpgroup has several descriptors of {name}", f"线程束组里 {name} 的描述符不一致"
    )
    advice = tr(
        "All 128 threads describe the whole tile: each warp finds its own 16 rows of A. Work the "
        "address out from threadIdx.x // 128, and not from the warp or the lane.",
        "128 个线程描述的都是整个分块，每个线程束会自己找到 A 中属于它的 16 行。"
        "请根据 threadIdx.x // 128 计算地址，不要用线程束或 lane 的编号。",
    )
    return Finding(
        "bad-descriptor", headline, advice, deed.site, (deed.did("disagreed", "各不相同"),)
    )


def not_a_descriptor(deed: Deed, name: str, bits: int) -> Finding:
    headline = tr(f"the value for {name} is not a descriptor", f"作为 {name} 传入的值不是描述符")
    advice = tr(
        "It has neither a stride nor a swizzle, which lie in the upper 32 of its 64 bits. Pass "
        "descriptor(address, leading_bytes, stride_bytes, swizzle), and keep all of its bits.",
        "它既没有 stride 也没有 swizzle，这两项位于 64 位中的高 32 位。"
        "请传入 descriptor(address, leading_bytes, stride_bytes, swizzle)，并保留全部 64 位。",
    )
    event = deed.did(f"passed {bits:,}", f"传入了 {bits:,}")
    return Finding("bad-descriptor", headline, advice, deed.site, (event,))


def wrong_type(deed: Deed, name: str, kind: str, right: str, load: Work) -> Finding:
    headline = tr(
        f'this wgmma takes "{kind}", and the tile of {name} is "{right}"',
        f'这条 wgmma 的类型是 "{kind}"，而 {name} 分块是 "{right}"',
    )
    advice = tr(
        f'It reads the bits as they are. Pass "{right}" to make_wgmma.',
        f'它按原样读取这些二进制位。请给 make_wgmma 传入 "{right}"。',
    )
    events = deed.did("started the product", "发起了乘法"), uses(load)
    return Finding("bad-descriptor", headline, advice, deed.site, events)


def no_such_swizzle(deed: Deed, span: int) -> Finding:
    headline = tr(f"there is no swizzle of {span} bytes", f"没有 {span} 字节的 swizzle")
    advice = tr(
        "Pass the tensor map's own: 128, 64, 32 or 0.", "请传入张量映射所用的值：128、64、32 或 0。"
    )
    event = deed.did(f"passed {span}", f"传入了 {span}")
    return Finding("bad-descriptor", headline, advice, deed.site, (event,))


def out_of_step(deed: Deed, a_moved: int, b_moved: int, a_step: int, b_step: int) -> Finding:
    """The first two count elements along K, and the steps bytes."""
    headline = tr("A and B move along K by different amounts", "A 和 B 沿 K 前进的距离不同")
    advice = tr(
        f"From one wgmma to the next, add {a_step} bytes to A's address and {b_step} to B's. That "
        f"is {a_step // 16} and {b_step // 16} on their descriptors.",
        f"从一条 wgmma 到下一条，A 的地址应加 {a_step} 字节，B 的应加 {b_step} 字节；"
        f"换成描述符，就是分别加 {a_step // 16} 和 {b_step // 16}。",
    )
    event = deed.did(
        f"moved A by {a_moved} elements, and B by {b_moved}",
        f"让 A 前进了 {a_moved} 个元素，B 前进了 {b_moved} 个",
    )
    return Finding("bad-descriptor", headline, advice, deed.site, (event,))


def mismatch(
    deed: Deed, name: str, given: Descriptor, k_across: bool, load: Work, inside: int
) -> Finding:
    """`inside` is how far into the load's box the descriptor starts."""
    matrix = load.matrix
    assert matrix is not None
    right, needed = given.fitted(matrix, k_across), layouts.alignment(matrix.swizzle)
    headline = tr(
        f"the descriptor of {name} doesn't match the way its tile was laid out",
        f"{name} 的描述符与分块的实际布局不符",
    )
    if not matrix.swizzle and matrix.box_bytes != layouts.CHUNK:
        advice = tr(
            "Without a swizzle, wgmma reads only boxes that are 16 bytes wide. Give the tensor map "
            "a swizzle, and rows of that many bytes.",
            "不用 swizzle 时，wgmma 只能读宽 16 字节的 box。请给张量映射指定 swizzle，"
            "并让每行正好是这么多字节。",
        )
    elif load.start % needed:
        advice = tr(
            f"The swizzle's pattern starts anew every {needed} bytes, "
            "so load the box to a multiple "
            f"of that, in an array with alignment={needed}.",
            f"swizzle 的规律每 {needed} 字节重复一次，所以 box 的地址必须是它的整数倍，"
            f"所在的数组也要有 alignment={needed}。",
        )
    elif right != given:
        call = f"descriptor(address, {right.leading}, {right.stride}, {right.swizzle})"
        advice = tr(
            f"For boxes like this one, each right after the last, write {call}.",
            f"对于这样一个紧接一个存放的 box，请写成 {call}。",
        )
    else:
        step = layouts.step_along_k(matrix, k_across)
        advice = tr(
            f"Its fields are right, but it starts {inside:,} bytes into the box, "
            "and from there the "
            f"tile does not fit. The next wgmma along K is {step} bytes on: add {step} to the "
            f"address, or {step // 16} to the descriptor. The boxes must cover the whole tile.",
            f"各个字段都对，但它从 box 的第 {inside:,} 字节开始，从那里放不下整个分块。"
            f"沿 K 的下一条 wgmma 在 {step} 字节之后：给地址加 {step}，"
            f"或者给描述符加 {step // 16}。"
            "各个 box 必须覆盖整个分块。",
        )
    events = (
        deed.did(
            f"gave leading bytes {given.leading}, stride bytes {given.stride}, "
            f"swizzle {given.swizzle}",
            f"给出的 leading 是 {given.leading} 字节，stride 是 {given.stride} 字节，"
            f"swizzle 是 {given.swizzle}",
        ),
        load.deed.did(
            f"loaded {matrix.box_rows} rows of {matrix.box_bytes} bytes, swizzle {matrix.swizzle}",
            f"加载了 {matrix.box_rows} 行，每行 {matrix.box_bytes} 字节，"
            f"swizzle 是 {matrix.swizzle}",
        ),
    )
    return Finding("bad-descriptor", headline, advice, deed.site, events)
