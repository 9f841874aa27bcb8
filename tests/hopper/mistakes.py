"""Mistakes in right kernels. Each has its edits, and what the one finding must say.

`mend` gives the edits that follow the finding's advice, where that is more than to undo them.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from hopper.editing import MEETS_ONCE, PAIRS


class Mistake(NamedTuple):
    edits: list
    kind: str
    line: str  # a part of the line that is blamed
    says: str  # a pattern for the message
    mend: Callable | None = None
    launch: str = "launch"  # or that of another design


def after(old, more):
    return old, f"{old}\n{more}"


def gone(old):
    return old, "pass"


def number(old, new):
    """Put what the pattern has captured in place of `old`."""
    return lambda found: [(old, new.format(*found.groups()))]


FULL, EMPTY = "full + 8 * slot, n // SLOTS % 2)", "empty + 8 * slot, 1 - n // SLOTS % 2)"
EXPECT, COUNT = "expect_bytes(ready, SLOT_BYTES)", "8 * slot, 8 * CLUSTER)"
RELEASE = "sm90.arrive(empty + 8 * ((n - 1) % SLOTS), lane)  # the step before"
LAST = "sm90.arrive(empty + 8 * ((n - 1) % SLOTS), lane)  # the last step"
A_TILE, B_TILE = "group * BOX, 0, 1024, 128)", "2 * BOX, 8192, 1024, 128)"
NOW = [("k > 0 and lane < CLUSTER", "lane < CLUSTER"), gone(LAST)]
NOW += [(RELEASE, "sm90.arrive(empty + 8 * slot, lane)")]
FENCE, FILLED = (
    "            sm90.show_to_tma()\n",
    "sm90.sync_named(1 + group, 128)  # the buffer is full",
)
FREE = "sm90.sync_named(1 + group, 128)  # the buffer is free"
ONE_TILE = "rows * cols:  # to load", "1:"
DESCRIBE = r"write descriptor\(address, (\d+, \d+, \d+)\)"
BYTES = r"Pass (\d+) to expect_bytes"
MASK, RANKS = "ready, 2**CLUSTER - 1)", r"so pass (\d+) on line"
ARRIVALS = r"Pass (\d+) to init_barrier"

# fmt: off
MISTAKES = {
    # Waits that can never end
    "the consumers start with the wrong parity": Mistake(
        [(FULL, "full + 8 * slot, 1 - n // SLOTS % 2)")], "hang", "wait_for_phase(full",
        r"warps 0–7 passed 1.*Here it takes 0.*a consumer passes n % 2"),
    "the consumers never flip their parity": Mistake(
        [(FULL, "full + 8 * slot, 0)")], "hang", "wait_for_phase(full", "passed 0.*it takes 1"),
    "the consumers count their parity anew for each tile": Mistake(
        [(FULL, "full + 8 * slot, k // SLOTS % 2)")], "hang", "wait_for_phase(full",
        "wrong parity.*over all of the block's tiles"),
    "the consumers flip at every step": Mistake(
        [(FULL, "full + 8 * slot, n % 2)")], "hang", "wait_for_phase(full", "wrong parity"),
    "the producer starts with the wrong parity": Mistake(
        [(EMPTY, "empty + 8 * slot, n // SLOTS % 2)")], "hang", "wait_for_phase(empty",
        r"first wait.*thread 256 can't get past.*0 of 8 arrivals.*the producer 1 - n % 2"),
    "the producer never flips its parity": Mistake(
        [(EMPTY, "empty + 8 * slot, 1)")], "hang", "wait_for_phase(empty", "it takes 0"),
    "a lap in place of its parity": Mistake(
        [(FULL, "full + 8 * slot, n // SLOTS)")], "hang", "wait_for_phase(full", "0 or 1, not 2"),
    "elements in place of bytes": Mistake(
        [(EXPECT, "expect_bytes(ready, 16384)")], "hang", "expect_bytes",
        "expects 16,384 bytes, and its loads bring 32,768.*" + BYTES, number("16384", "{}")),
    "too many bytes": Mistake(
        [(EXPECT, "expect_bytes(ready, 40000)")], "hang", "expect_bytes",
        "warps 0–7 can't get past.*" + BYTES, number("40000", "{}")),
    "only the bytes that a block itself asks for": Mistake(
        [PAIRS, (EXPECT, "expect_bytes(ready, 24576)")], "hang", "expect_bytes", BYTES,
        number("24576", "{}")),
    "no bytes are announced": Mistake(
        [(EXPECT, "arrive(ready, 0)")], "hang", "load_box(a", r"expect_bytes\(barrier, (\d+)\)",
        number("arrive(ready, 0)", "expect_bytes(ready, {})")),
    "threads are counted in place of warps": Mistake(
        [(COUNT, "8 * slot, 256)")], "hang", "init_barrier(empty",
        "lane 0 of warps 0–7 arrived.*8 of 256 arrivals.*" + ARRIVALS, number(" 256)", " {})")),
    "warpgroups are counted in place of warps": Mistake(
        [(COUNT, "8 * slot, 2)")], "hang", "init_barrier(empty", ARRIVALS,
        number("slot, 2)", "slot, {})")),
    "the other block's consumers are not counted": Mistake(
        [PAIRS, (COUNT, "8 * slot, 8)")], "hang", "init_barrier(empty", ARRIVALS,
        number("slot, 8)", "slot, {})")),
    "the full barrier counts the boxes": Mistake(
        [("full + 8 * slot, 1)", "full + 8 * slot, 3)")], "hang", "init_barrier(full", ARRIVALS,
        number("slot, 3)", "slot, {})")),
    "only rank 0 is told": Mistake(
        [PAIRS, (COUNT, "8 * slot, 16)"), ("k > 0 and lane < CLUSTER", "k > 0 and lane < 1")],
        "hang", "arrive(empty", "only some blocks of the cluster.*rank 1 gets none"),
    "0 is taken for a block's own rank": Mistake(
        [PAIRS, (RELEASE, RELEASE.replace("lane)", "0)"))], "hang", "arrive(empty",
        "rank 1 gets none.*0 is the cluster's first block"),
    "a multicast leaves out the first block": Mistake(
        [PAIRS, (MASK, "ready, 2)")], "hang", "multicast_box", "rank 0.*" + RANKS,
        number("ready, 2)", "ready, {})")),
    "a multicast leaves out the second block": Mistake(
        [PAIRS, (MASK, "ready, 1)")], "hang", "multicast_box", "rank 1.*" + RANKS,
        number("ready, 1)", "ready, {})")),
    "each block multicasts to itself": Mistake(
        [PAIRS, (MASK, "ready, 1 << rank)")], "hang", "multicast_box", RANKS,
        number("1 << rank", "{}")),
    "a warpgroup keeps a slot, and the other waits for its turn": Mistake(
        [("if t % 128 == 0:\n                    sm90.arrive(full + 24",
          "if t % 128 == 0 and n != 4:\n                    sm90.arrive(full + 24"),
         ("rows * cols, steps)", "3, steps)")], "hang", "wait_for_phase",
        "no thread is left.*sync_named.*release every slot", launch="launch_ping_pong"),
    "the turn's barrier counts one warpgroup": Mistake(
        [("group, 256)  # its turn", "group, 128)"), ("rows * cols, steps)", "2, steps)")],
        "hang", "wait_for_phase(full + 8", r"counts only 128.*pass (\d+) there",
        number("(1 + group, 128)", "(1 + group, {})"), launch="launch_ping_pong"),
    "syncthreads in warpgroups that take turns": Mistake(
        [("            write_out(acc, C, tile %", "            cuda.syncthreads()  # done\n"
          "            write_out(acc, C, tile %"), ("rows * cols, steps)", "2, steps)"),
         ("        for n in range(count * steps):", "        for n in range(count * steps + 4):")],
        "hang", "syncthreads", r"instead: (sync_named.*128\))", launch="launch_ping_pong"),
    "a tile's last slot is never released": Mistake(
        [gone(LAST)], "hang", "wait_for_phase", "no thread is left.*a tile's last one too"),
    "the producer stops early": Mistake(
        [ONE_TILE], "hang", "wait_for_phase(full", "the same number of tiles"),
    "syncthreads among the consumers": Mistake(
        [(FILLED, "cuda.syncthreads()")], "hang", "syncthreads", r"write (sync_named\(\d+, 256\))",
        number("cuda.syncthreads()", "sm90.{}")),
    "a named barrier counts too many": Mistake(
        [(FILLED, "sm90.sync_named(1 + group, 256)")], "hang", "sync_named", r"Pass (\d+) on line",
        number("group, 256)", "group, {})")),
    "two warpgroups share a named barrier": Mistake(
        [(FREE, "sm90.sync_named(3, 128)")], "hang", "sync_named", "a number of its own"),
    "the producer's warp is in a consumer's warpgroup": Mistake(
        [("if t == 256:", "if t == 0:"), ("elif t < 256:", "elif t >= 32:")], "incomplete-warp",
        "begin_products", "only 96 of a warpgroup's 128.*producer warp after the consumers"),
    # Slots
    "a slot is released before its wgmma has ended": Mistake(
        NOW, "race", "load_box(a", r"already released.*Call (wait_for_products\(0\)) before",
        number("wait_for_products(1)", "{}")),
    "a slot is released with no commit": Mistake(
        [gone("sm90.commit_products()")], "race", "load_box(a", r"Call commit_products\(\) after"),
    "the producer does not wait": Mistake(
        [gone(f"sm90.wait_for_phase({EMPTY}")], "race", "load_box(a",
        "refilled.*A producer calls wait_for_phase"),
    "one warpgroup alone releases": Mistake(
        [(COUNT, "8 * slot, 4)"), ("k > 0 and lane < CLUSTER", "k > 0 and lane < 1 and t < 128"),
         ("            if lane < CLUSTER:", "            if lane < 1 and t < 128:")], "race",
        "load_box(a", "warps 4–7 started a wgmma.*ends without these threads"),
    "each block tells only its own producer": Mistake(
        [PAIRS, (COUNT, "8 * slot, 8)"), ("k > 0 and lane < CLUSTER", "k > 0 and lane == rank"),
         ("            if lane < CLUSTER:", "            if lane == rank:")], "race",
        "multicast_box", "in every block that loads to their slot"),
    "the consumers do not wait": Mistake(
        [gone(f"sm90.wait_for_phase({FULL}")], "missing-wait", "wgmma(",
        "before it is full.*call wait_for_phase"),
    "the consumers read another slot": Mistake(
        [("start = tiles + slot *", "start = tiles + (1 - slot) *")], "missing-wait", "wgmma(",
        "which slot this line should use"),
    "a whole warp loads": Mistake(
        [("if t == 256:", "if t >= 256:")], "race", "load_box(a", "just one thread"),
    "B's box lies within A's": Mistake(
        [("a + (2 + box) * BOX", "a + (1 + box) * BOX")], "shared-overlap", "load_box(b",
        "start 8,192 bytes apart, and the first takes 16,384"),
    "the slots overlap": Mistake(
        [("a, ready = tiles + slot * SLOT_BYTES", "a, ready = tiles + slot * 16384")],
        "shared-overlap", "load_box(a", "each slot needs room"),
    "the barriers lie in a tile": Mistake(
        [("full = tiles + BARRIERS", "full = tiles + 4096")], "shared-overlap", "load_box(a",
        "barrier full.0. is overwritten"),
    "too little shared memory": Mistake(
        [("BARRIERS + 16 * SLOTS", "BARRIERS")], "out-of-bounds", "init_barrier",
        "bytes 98,304 to 98,311, and there are 98,304"),
    "the barriers may not exist": Mistake(
        [gone("sm90.sync_cluster()  # the barriers exist")], "race", "wait_for_phase(empty",
        r"call (cuda.syncthreads\(\)) after", number("pass\n\n    tile,", "{}\n\n    tile,")),
    "the other block's barriers may not exist": Mistake(
        [PAIRS, ("sm90.sync_cluster()  # the barriers exist", "cuda.syncthreads()")], "race",
        "multicast_box", r"call sync_cluster\(\) after"),
    "all threads set the barriers up": Mistake(
        [("    if t == 0:\n        for slot", "    if t >= 0:\n        for slot")], "race",
        "init_barrier", "threadIdx.x == 0"),
    "a buffer is rewritten while a store reads it": Mistake(
        [gone("sm90.wait_for_stores(0)  # the last tile has left")], "race", "store_rounded",
        r"must call wait_for_stores\(0\)"),
    "only one thread knows that the store has ended": Mistake(
        [gone(FREE)], "race", "store_rounded", "tells only the threads that make it.*sync_named"),
    "two warpgroups share a buffer": Mistake(
        [("OUT + group * BOXES * BOX", "OUT"), (FREE, "if group: sm90.sync_named(5, 256)"),
         after("left + 64 * i)", "            if not group: sm90.arrive_named(5, 256)")],
        "race", "store_rounded", "give each a buffer of its own"),
    "a store starts before all have written": Mistake(
        [gone(FILLED)], "race", "store_box", "may not have written it yet.*sync_named"),
    # Accumulators and fences
    "the sums are read before their wait": Mistake(
        [gone("wait_for_sums(acc)"), gone(LAST), ONE_TILE],
        "missing-wait", "store_rounded", r"Call wait_for_sums\(acc\).*leaves the newest 1"),
    "no commit": Mistake(
        [("sm90.commit_products()\n            wait_for_64(acc)  # the slot is free",
          "wait_for_64(acc); C[0, 0] = acc[0, 0]")], "missing-wait", "acc[0, 0]",
        r"Call commit_products\(\)", launch="launch_one_warpgroup"),
    "no wgmma fence": Mistake(
        [gone("sm90.begin_products()")], "missing-fence", "wgmma(", r"Call begin_products\(\)"),
    "the sums are cleared after the fence": Mistake(
        [after("sm90.begin_products()", "                if k == 0: acc[3, 1] = 0")],
        "missing-fence", "wgmma(", r"acc\[3, 1\] = 0.*used acc, with no fence since"),
    "the sums start as they are": Mistake(
        [("k + i > 0", "True")], "uninitialized-read", "wgmma(", "Pass False as `keep`"),
    "no proxy fence": Mistake(
        [(FENCE, "")], "missing-fence", "store_box",
        r"line (\d+) store_rounded.halves, .at \+ 8.*warps 0–3 wrote it.*_tma\(\) after line \1"),
    "the proxy fence comes before the writes": Mistake(
        [(FENCE, ""), (FREE, f"{FREE}; sm90.show_to_tma()")], "missing-fence", "store_box",
        r"show_to_tma\(\) after line"),
    "only the storing thread fences, before the barrier": Mistake(
        [(FENCE, "            if t % 128 == 0: sm90.show_to_tma()\n")], "missing-fence",
        "store_box", "Have the writers call"),
    "no proxy fence after cp.async": Mistake(
        [gone("sm90.show_to_tma()  # the copies too need it")], "missing-fence", "wgmma_64(",
        "wgmma may not see", launch="launch_without_tma"),
    "no wait for cp.async": Mistake(
        [gone("wait_copies(0)")], "missing-wait", "wgmma_64(", "copy on line.*call wait_copies",
        launch="launch_without_tma"),
    "cp.async refills what wgmma reads": Mistake(
        [gone("wait_for_64(acc)  # the tiles have been read")], "race", "copy_async",
        r"must call wait_for_products\(0\)", launch="launch_without_tma"),
    "a warpgroup refills its own slot too early": Mistake(
        [("wait_for_64(acc)  # the slot is free", "sm90.wait_for_products(1)")], "race",
        "load_box", r"wait_for_products\(0\)", launch="launch_one_warpgroup"),
    "ldmatrix reads before the slot is full": Mistake(
        [gone("sm90.wait_for_phase(full + 8 * (k % 2), k // 2 % 2)  # the tiles are in")],
        "missing-wait", "ldmatrix", "before it is full", launch="launch_without_wgmma"),
    "a lane releases for a warp that may still read": Mistake(
        [gone("cuda.syncwarp()  # all lanes have read")], "race", "load_box",
        r"call cuda.syncwarp\(\) first", launch="launch_without_wgmma"),
    "a slot is read after the wgmma that lets it be refilled": Mistake(
        [MEETS_ONCE, ("  # the fragments are free", "; acc[0, 0] += tiles[t, 0]")],
        "race", "load_box", "may still be reading it", launch="launch_from_registers"),
    "a fragment is written after the fence": Mistake(
        [("  # after the fragments", "; words[2, 1] += 0")], "missing-fence", "words[i]",
        "used words, with no fence since", launch="launch_from_registers"),
    "a fragment is written before the wait": Mistake(
        [("wait_for_64(acc)  # the fragments are free", "words[2, 1] = 0")], "missing-wait",
        "words[2, 1]", r"Call wait_for_sums\(acc\)", launch="launch_from_registers"),
    "a batch's index is left out": Mistake(
        [("a_map, 0, top", "a_map, top")], "out-of-bounds", "a_map", "3 axes.*given 2",
        launch="launch_from_registers"),
    # Descriptors
    "the wrong swizzle": Mistake(
        [(A_TILE, "group * BOX, 0, 1024, 64)")], "bad-descriptor", "wgmma(",
        "descriptor of A.*" + DESCRIBE, number("0, 1024, 64)", "{})")),
    "no swizzle in the descriptor": Mistake(
        [(B_TILE, "2 * BOX, 128, 256, 0)")], "bad-descriptor", "wgmma(",
        "descriptor of B.*" + DESCRIBE, number("128, 256, 0)", "{})")),
    "a row's bytes in place of eight rows'": Mistake(
        [(A_TILE, "group * BOX, 0, 128, 128)")], "bad-descriptor", "wgmma(", DESCRIBE,
        number("0, 128, 128)", "{})")),
    "leading and stride are swapped": Mistake(
        [(B_TILE, "2 * BOX, 1024, 8192, 128)")], "bad-descriptor", "wgmma(", DESCRIBE,
        number("1024, 8192, 128)", "{})")),
    "the next box of B is not where it is said to be": Mistake(
        [(B_TILE, "2 * BOX, 16, 1024, 128)")], "bad-descriptor", "wgmma(", DESCRIBE,
        number("16, 1024, 128)", "{})")),
    "bytes are added to a descriptor": Mistake(
        [("a_tile + 2 * i", "a_tile + 32 * i")], "bad-descriptor", "wgmma(",
        r"or (\d+) to the descriptor", number("a_tile + 32", "a_tile + {}")),
    "B is advanced as if it were transposed": Mistake(
        [("b_tile + 128 * i", "b_tile + 2 * i")], "bad-descriptor", "wgmma(",
        r"or (\d+) to the descriptor", number("b_tile + 2", "b_tile + {}")),
    "B is not advanced": Mistake(
        [("b_tile + 128 * i", "b_tile + 0 * i")], "bad-descriptor", "wgmma(",
        r"A by 16 elements, and B by 0.*That is 2 and (\d+) on", number("e + 0 *", "e + {} *")),
    "an address in place of a descriptor": Mistake(
        [("sm90.descriptor(start + group * BOX, 0, 1024, 128)", "start + group * BOX")],
        "bad-descriptor", "wgmma(", "for A is not a descriptor.*Pass descriptor"),
    "a descriptor is cut to 32 bits": Mistake(
        [("b_tile + 128 * i", "(b_tile + 128 * i) % 2**32")], "bad-descriptor", "wgmma(",
        "for B is not a descriptor.*keep all of its bits"),
    "the wrong type": Mistake(
        [('make_wgmma("f16"', 'make_wgmma("bf16"')], "bad-descriptor", "wgmma(",
        r'takes "bf16".*Pass "(\w+)"', number("bf16", "{}")),
    "a tile runs on into the next slot": Mistake(
        [("start + 2 * BOX, 8192", "start + 3 * BOX, 8192")], "missing-wait", "wgmma(",
        "starts in a box that is full.*b_k_across"),
    "the mode's bits in place of its bytes": Mistake(
        [(A_TILE, "group * BOX, 0, 1024, 1)")], "bad-descriptor", "descriptor(",
        "128, 64, 32 or 0"),
    "a barrier lies past its array": Mistake(
        [("array(2, uint64)", "array(1, uint64)")], "out-of-bounds", "init_barrier",
        "bytes 8 to 15, and full has 8", launch="launch_one_warpgroup"),
    "a slot lies past its array": Mistake(
        [("a_tiles = cuda.shared.array((2,", "a_tiles = cuda.shared.array((1,")], "out-of-bounds",
        "a_tiles[slot]", r"a_tiles\[1\]", launch="launch_one_warpgroup"),
    "two barriers are in one place": Mistake(
        [("empty = full + 8 * SLOTS", "empty = full + 8")], "shared-overlap", "init_barrier(full",
        "8 bytes of its own"),
    "warpgroups that share the slots don't take turns": Mistake(
        [gone("sm90.sync_named(1 + group, 256)  # its turn"), ("rows * cols, steps)", "2, steps)")],
        "hang", "wait_for_phase(full + 8", "take turns", launch="launch_ping_pong"),
    "no swizzle in the map": Mistake(
        [("tensor_map(A, (BM, BK))", "tensor_map(A, (BM, BK), swizzle=0)")], "bad-descriptor",
        "wgmma(", "Give the tensor map a swizzle"),
    "each warp describes its own rows": Mistake(
        [("start + group * BOX", "start + t // 32 * 2048")], "bad-descriptor", "wgmma(",
        "several descriptors of A"),
    "dynamic shared memory is not aligned": Mistake(
        [("uint8, alignment=1024", "uint8")], "misaligned", "load_box(a", r"(alignment=1024)",
        number("(0, uint8)", "(0, uint8, {})")),
    "a static tile is not aligned": Mistake(
        [("a_tiles = cuda.shared.array((2, 64, 64), float16, alignment=1024)",
          "a_tiles = cuda.shared.array((2, 64, 64), float16)")], "misaligned", "a_tiles[slot]",
        "alignment=1024 where it declares a_tiles", launch="launch_one_warpgroup"),
    "a box starts within 16 bytes": Mistake(
        [("top, k * BK, ready", "top, k * BK + 4, ready")], "misaligned", "load_box(a",
        "column 4.*8 columns"),
    "a rank outside the cluster": Mistake(
        [(RELEASE, "sm90.arrive(empty + 8 * ((n - 1) % SLOTS), 1)")], "out-of-bounds", "arrive",
        "no block of rank 1"),
    "too few accumulators": Mistake(
        [("(TILES, 4), float32", "(TILES, 2), float32")], "compile-error", "wgmma(",
        r"cuda.local.array\((\(16, 4\))", number("(TILES, 2)", "{}")),
    # Ending
    "a block ends before its store": Mistake(
        [gone("sm90.wait_for_stores(0)  # before the block ends")], "early-exit", "store_box",
        r"thread 0 started this store.*call wait_for_stores\(0\)"),
    "a block ends before its cluster": Mistake(
        [PAIRS, gone("sm90.sync_cluster()  # no arrival is still to come")], "early-exit",
        "arrive(", r"may yet arrive.*End the kernel with sync_cluster\(\)"),
    "a block ends before its load": Mistake(
        [("cuda.threadIdx.x == 0 and k + 1 < steps", "cuda.threadIdx.x == 0")], "early-exit",
        "load_box", "none past the last tile", launch="launch_one_warpgroup"),
}
# fmt: on


def matches(mistake, finding):
    return re.search(mistake.says, " ".join(finding.message.split()))
