# %% [markdown] tags=["en"]
# # 13 · Hopper: TMA and wgmma
#
# On Hopper, the architecture of the H100 and H200, the kernel of [chapter 12](12_tensor_cores.ipynb) stays well behind cuBLAS. Its threads still carry every value to the tensor cores themselves. Hopper has units that do the carrying: **TMA** copies whole tiles to shared memory, and **wgmma** multiplies them from there. The threads are left to say what should happen, and to wait for it.
#
# We climb three more levels of [your own FP16 GEMM](../../exercises/my_hgemm.ipynb), to about cuBLAS's speed. **You need no Hopper for that**: the simulator runs all of it, and the timings are then those of the recorded run. [The manual](../../book/en/hopper.md) lists every instruction. (Hopper's successor, Blackwell, keeps TMA but has no `wgmma`.)

# %% [markdown] tags=["zh"] twin="107d3787"
# # 13 · Hopper：TMA 与 wgmma
#
# H100 和 H200 的架构叫 Hopper。在这种 GPU 上，[第 12 章](12_tensor_cores.ipynb)的核函数与 cuBLAS 还差得很远，因为每一个数仍要由线程亲手送进 Tensor Core。Hopper 有专门负责搬运的部件：**TMA** 把整个分块复制到共享内存，**wgmma** 直接从那里取数相乘。线程要做的，只剩下发号施令和等待。
#
# 本章把[你自己的 FP16 GEMM](../../exercises/my_hgemm.ipynb) 再升三级，速度接近 cuBLAS。**没有 Hopper GPU 也能做**：所有核函数都能在模拟器上运行，此时计时结果取自实测记录。[手册](../../book/zh/hopper.md)列出了每一条指令。（下一代的 Blackwell 保留了 TMA，却没有 `wgmma`。）

# %%
import math
import subprocess

import numpy as np
from numpy import float16, float32, uint8, uint64

import minfer
from minfer import bench, cuda, plots, sim
from minfer.backend import has_compiler
from minfer.bench.shapes import random_shapes
from minfer.bench.trials import shape_name
from minfer.course import show
from minfer.course.hgemm import persistent, pipelined, specialized, tma
from minfer.course.hgemm.timing import race, so_far
from minfer.intrinsics import hopper as sm90
from minfer.intrinsics import store4, unroll
from minfer.kernels import hopper
from minfer.kernels.registers import clear
from minfer.kernels.tensor.config import F16, EpilogueConfig, Loads, Sizes, WgmmaForm
from minfer.kernels.tensor.tile_order import tile_at
from minfer.ops.gemm import prepared
from minfer.ops.tensor import wgmma_configs
from minfer.ops.wgmma import run_wgmma
from minfer.ops.wgmma_config import WgmmaConfig
from minfer.plots.diagrams import hopper as diagrams
from minfer.plots.diagrams import schedules
from minfer.plots.kernel_pictures import pipeline_timeline

minfer.set_language(tr("en", "zh"))
random = np.random.default_rng(0)

# %% [markdown] tags=["en"]
# ## Why `mma` stops short
#
# An SM of the H200 can do 4,096 FP16 FLOPs in a clock, but not through `mma`. In the last chapter, even a kernel of nothing but `mma`s reached less than two thirds of that on the recorded run. Hopper's tensor cores are built for a much larger instruction.
#
# And a faster `mma` would run straight into the next limit, since shared memory still serves 128 bytes in a clock. Take a warp tile of 64 × 64, about all that a warp's registers can hold, and one step of 16 along $K$:
#
# - The arithmetic is $2 \cdot 64 \cdot 64 \cdot 16 = 131{,}072$ FLOPs: **32 clocks** of the SM's tensor cores.
# - The fragments are $(64 + 64) \cdot 16 \cdot 2 = 4{,}096$ bytes: **32 clocks** of its shared memory.
#
# At full speed, `ldmatrix` alone would take every clock of shared memory, before a single tile is written into it. And this time there are no registers left to buy more reuse with. On top of that, the warps spend instructions on addresses, guards and copies, and all of them stop at a barrier for every tile.
#
# Hopper shortens the way.

# %% [markdown] tags=["zh"] twin="e5339273"
# ## `mma` 为什么跑不满
#
# H200 的一个 SM 每个时钟周期能做 4096 次 FP16 浮点运算，但靠 `mma` 是做不到的。上一章的实测记录里，即便是只执行 `mma` 的核函数，也达不到这个数的三分之二。Hopper 的 Tensor Core 是为大得多的指令设计的。
#
# 就算 `mma` 能更快，也会马上撞到下一个上限，因为共享内存仍然是每个周期 128 字节。以 64 × 64 的线程束分块为例（再大，寄存器就放不下了），沿 $K$ 每前进 16：
#
# - 运算量是 $2 \cdot 64 \cdot 64 \cdot 16 = 131072$ 次浮点运算，要占用这个 SM 的 Tensor Core **32 个周期**。
# - 片段共 $(64 + 64) \cdot 16 \cdot 2 = 4096$ 字节，要占用共享内存 **32 个周期**。
#
# 也就是说，全速运转时，还没往共享内存里写入任何分块，光是 `ldmatrix` 就把它的带宽占满了。而这一回，再也没有多余的寄存器可以拿来换复用。此外，线程束还要花指令去算地址、判断边界、发起复制，而且每个分块都要在屏障前集体停一次。
#
# Hopper 的办法是把这条路缩短。

# %%
diagrams.paths()

# %% [markdown] tags=["en"]
# ## TMA: a tile in one instruction
#
# The **Tensor Memory Accelerator** is a copying unit in each SM. The host describes a matrix to it in a **tensor map**, 128 bytes that hold the address, the shape, the strides and the size of a *box*. In the kernel, one thread names the map, a corner and a place in shared memory, and carries on. TMA works out all the addresses, and even the guards: whatever lies past an edge arrives as zeros.

# %% [markdown] tags=["zh"] twin="df25bf53"
# ## TMA：一条指令搬一个分块
#
# **TMA**（Tensor Memory Accelerator，张量内存加速器）是每个 SM 里专管复制的部件。主机用一份**张量映射**（tensor map）向它描述矩阵：这 128 个字节里记着地址、形状、步长，以及每次复制多大的一个矩形区域。这个区域叫作 **box**。在核函数里，一个线程只需指明映射、box 的左上角和共享内存里的位置，就可以接着往下执行。地址全由 TMA 来算，连边界判断也包了：越界的部分自动补零。

# %%
diagrams.box()

# %% [markdown] tags=["en"]
# The price is regularity. A row's elements must be adjacent, and every row must start at a multiple of 16 bytes. For matrices that don't comply, such as 4097 × 4093, `minfer.gemm` falls back to `tensor_core`.
#
# ### The 128-byte swizzle
#
# Our boxes are 128 bytes wide, which is 64 FP16 values, or once across all the banks. The tensor cores read the same 16-byte chunk of eight rows together, and those would all lie in the same four banks. Padding is no way out, since TMA packs a box without gaps. But it can swizzle as it writes, and `wgmma` can undo that as it reads. The pattern is chapter 12's, here built into the hardware and applied to the *address*.
#
# Take row 3, column 20. That is byte 3 × 128 + 40 = 424, or `011 010 1000` in binary: row 3, chunk 2, byte 8 of the chunk. The chunk becomes `010 ^ 011 = 001`, which gives `011 001 1000`, or byte 408. So bits 7 to 9, which count rows, are XORed into bits 4 to 6, which count chunks.

# %% [markdown] tags=["zh"] twin="d91926f3"
# 代价是矩阵必须规整：一行里的元素要紧挨着，每一行都要从 16 字节的整数倍处开始。遇到不满足条件的矩阵（如 4097 × 4093），`minfer.gemm` 会改用 `tensor_core`。
#
# ### 128 字节 swizzle
#
# 我们的 box 宽 128 字节，即 64 个 FP16 数，正好把所有 bank 走一遍。Tensor Core 会同时读取 8 行里的同一段（16 字节），而这 8 段全都落在同样的 4 个 bank 里。填充在这里行不通，因为 TMA 写入 box 时不留空隙。不过它可以边写边做 swizzle，`wgmma` 读的时候再还原。重排的规律与第 12 章相同，只是做进了硬件，而且直接作用在**地址**上。
#
# 以第 3 行、第 20 列为例。它位于第 3 × 128 + 40 = 424 字节，写成二进制是 `011 010 1000`：第 3 行，第 2 段，段内的第 8 字节。段号变成 `010 ^ 011 = 001`，于是得到 `011 001 1000`，即第 408 字节。也就是说，把表示行号的第 7 至 9 位，异或到表示段号的第 4 至 6 位上。


# %%
def swizzled(byte):
    return byte ^ (byte >> 7 & 7) << 4


diagrams.swizzle(swizzled, chunk=2)

# %% [markdown] tags=["en"]
# Whichever chunk you pick, its places in the eight rows now cover all 32 banks, and each row still fills its own 128 bytes. The pattern repeats every 1,024 bytes, so we start each tile at a multiple of that. Then the hardware's row 0 is our row 0.
#
# ## Barriers that count
#
# Who says that a box has arrived? `cuda.syncthreads()` can't, since it only knows about threads. An **mbarrier** can. It is 8 bytes of shared memory, and it splits a barrier into two separate actions:
#
# - To **arrive** is to count down by one, and carry on. When the count reaches zero, the barrier's **phase** flips between 0 and 1, and the count starts again.
# - To **wait** is to stand still for as long as the barrier is in a given phase.
#
# A thread can do either without the other. And an arrival can add "and so many bytes": then the phase also lasts until TMA has delivered those.
#
# With that, warps need no longer march in step, and can have different jobs. One **producer** asks for tiles, and **consumers** multiply them. Between them lies chapter 12's ring of slots, and each slot now has two barriers: `full`, at which the consumers wait for the copy, and `empty`, at which the producer waits for the consumers.
#
# Here is the whole protocol in plain Python. Each worker is a generator, and a `yield` lets one tick of time pass.

# %% [markdown] tags=["zh"] twin="4f213357"
# 不论选哪一段，8 行里的这一段现在都恰好铺满 32 个 bank，而每一行仍然占着自己那 128 字节。这个规律每 1024 字节重复一次，所以我们让每个分块都从 1024 的整数倍处开始，这样硬件眼里的第 0 行才是我们的第 0 行。
#
# ## 带计数的屏障
#
# box 送到了，由谁来通知？`cuda.syncthreads()` 做不到，它只管线程。**mbarrier** 可以。它是共享内存里的 8 个字节，把屏障拆成了两个独立的动作：
#
# - **到达**（arrive）：把计数减一，然后继续执行。计数减到零时，屏障的**相位**（phase）在 0 和 1 之间翻转，计数重新开始。
# - **等待**（wait）：只要屏障还处在指定的相位，就停在原地。
#
# 线程可以只做其中的一件。到达时还可以登记“另有多少字节要来”，这样，当前相位就要一直持续到 TMA 把这些字节送齐为止。
#
# 有了它，各个线程束就不必齐步走，可以各司其职：一个**生产者**（producer）负责发起分块的复制，几个**消费者**（consumer）负责做乘法。两者通过第 12 章那样的一圈槽位（即环形缓冲区，下文简称“环”）交接数据，只是现在每个槽位配两个屏障：消费者在 `full` 上等复制完成，生产者在 `empty` 上等消费者用完。
#
# 下面用普通的 Python 写出完整的协议。每个角色是一个生成器，每 `yield` 一次，时间就过去一拍。


# %%
class Barrier:
    def __init__(self, arrivals):
        self.arrivals, self.missing, self.phase = arrivals, arrivals, 0

    def arrive(self):
        self.missing -= 1
        if self.missing == 0:
            self.missing, self.phase = self.arrivals, 1 - self.phase

    def wait(self, phase):
        while self.phase == phase:
            yield


def run_ring(slots, tiles=8, latency=5, paces=(3, 3)):
    # Returns who worked on which tile in each tick. || 返回每一拍里谁在处理哪个分块。
    memory, log = [None] * slots, []
    full = [Barrier(1) for _ in range(slots)]
    empty = [Barrier(len(paces)) for _ in range(slots)]

    def tma(n, slot):
        memory[slot] = None  # half overwritten || 正在被覆盖
        for _ in range(latency):
            log.append((f"slot {slot}", tick, n))
            yield
        memory[slot] = n
        full[slot].arrive()

    def producer():
        for n in range(tiles):
            slot, phase = n % slots, n // slots % 2
            yield from empty[slot].wait(1 - phase)
            workers.append(tma(n, slot))  # and carry on || 不等它完成
            yield

    def consumer(name, pace):
        for n in range(tiles):
            slot, phase = n % slots, n // slots % 2
            yield from full[slot].wait(phase)
            for _ in range(pace):
                log.append((name, tick, memory[slot]))
                yield
            empty[slot].arrive()

    workers = [producer(), *(consumer(f"consumer {i}", pace) for i, pace in enumerate(paces))]
    for tick in range(1000):  # noqa: B007
        workers[:] = [worker for worker in workers if next(worker, "done") != "done"]
        if not workers:
            return log
    raise RuntimeError(tr("deadlock: everybody is waiting", "死锁：大家都在等"))


diagrams.ring(run_ring(slots=2))

# %% [markdown] tags=["en"]
# Tile `n` goes to slot `n % slots`, on lap `n // slots` of the ring. Each barrier flips once a lap, so the lap's last bit is the phase. A consumer waits for *this* lap's copy. The producer waits for the consumers of the lap *before*, hence `1 - phase`. On the first lap that means waiting out phase 1 at a barrier that starts in phase 0, which takes no time: all the slots are free.
#
# **Try it.** Say what will happen, and then make each change.
#
# 1. The consumers have gaps. How many slots does it take to close them? And with `latency=10`?
# 2. Let the producer wait for `phase` instead of `1 - phase`.
# 3. Let a consumer arrive at `empty` as soon as its wait is over, before its work.
# 4. Let the consumers always wait for phase 0.
#
# <details>
# <summary>What happens</summary>
#
# 1. Four, and then five. While one slot is multiplied, the others must cover the time that it takes to get a slot back: the latency, and two ticks of handing over. A longer latency costs shared memory, but no speed.
# 2. A deadlock. The producer waits for the consumers to finish with a tile that it hasn't loaded.
# 3. Question marks in the consumers' rows: the copy overwrites a tile that is still being read. This one matters, because `wgmma` goes on reading after the instruction has been issued.
# 4. The first lap is right. On the second, the barrier is in phase 1, so the consumers don't wait, and read slots that are still being filled. A test with a small $K$ would never notice.
#
# </details>
#
# On a GPU, a deadlock is a kernel that never ends, with no message. The simulator says who waits for what, so run a new pipeline there first.
#
# ## wgmma: four warps, one product
#
# A **warpgroup** is four consecutive warps. One `wgmma` makes it multiply 64 × 16 values of $A$ by 16 × 256 of $B$, as much as 128 `mma`s, and add the result to accumulators that are spread over its 128 threads. Each warp has 16 rows, in the form that 32 `mma`s side by side would leave them in. We use two warpgroups, for a block tile of 128 × 256.

# %% [markdown] tags=["zh"] twin="b9a3b3cc"
# 第 `n` 个分块放进 `n % slots` 号槽位，此时是环上的第 `n // slots` 圈。每个屏障每圈翻转一次，所以圈数的最低位就是相位。消费者等的是**这一圈**的复制；生产者等的则是**上一圈**的消费者，所以要写 `1 - phase`。在第一圈，这相当于等相位 1 结束，而屏障一开始处在相位 0，于是根本不用等：所有槽位本来就是空的。
#
# **动手试试**：先说出会发生什么，再逐项修改。
#
# 1. 消费者的时间线上有空隙。要几个槽位才能消除空隙？如果 `latency=10` 呢？
# 2. 让生产者等待 `phase`，而不是 `1 - phase`。
# 3. 让消费者一等到分块就先到达 `empty`，再做乘法。
# 4. 让消费者总是等待相位 0。
#
# <details>
# <summary>会发生什么</summary>
#
# 1. 分别是四个和五个。一个槽位在做乘法时，其余槽位里的分块必须够用到它重新填好为止，这段时间等于延迟再加上两拍的交接。延迟变长，多花的是共享内存，速度并不受损。
# 2. 死锁。生产者在等消费者用完一个它还没有读入的分块。
# 3. 消费者的那两行出现问号：分块还有人在读，就被新的复制覆盖了。这一条很要紧，因为 `wgmma` 指令发射之后，读取还在继续。
# 4. 第一圈是对的。到了第二圈，屏障处在相位 1，消费者便不再等待，读到的是还没填好的槽位。用很小的 $K$ 做测试，永远发现不了这个错误。
#
# </details>
#
# 在 GPU 上，死锁就是一个永不结束的核函数，没有任何提示。模拟器则会指出谁在等什么，所以新写的流水线请先在模拟器上运行。
#
# ## wgmma：四个线程束做一次乘法
#
# 连续的四个线程束叫作一个**线程束组**（warpgroup）。一条 `wgmma` 让它用 $A$ 的 64 × 16 个数去乘 $B$ 的 16 × 256 个数，相当于 128 条 `mma`，结果加到分散在 128 个线程里的累加器上。每个线程束分到 16 行，排列方式与并排的 32 条 `mma` 留下的结果相同。我们用两个线程束组，拼成 128 × 256 的线程块分块。

# %%
diagrams.warpgroups()

# %% [markdown] tags=["en"]
# There are no fragments of $A$ and $B$. Each operand is a **descriptor**, a 64-bit number that says where a tile starts in shared memory and how it is swizzled. All four warps share one reading of $B$, so a `wgmma` reads $(64 + 256) \cdot 16 \cdot 2 = 10{,}240$ bytes, which is 80 clocks of shared memory.
#
# Now count all of shared memory's work for our block tile, 64 deep along $K$. That is eight `wgmma`s, or 1,024 clocks of arithmetic. The tiles are 48 KB, and writing them at 128 bytes a clock takes 384. Reading them with `ldmatrix` would take as long as the arithmetic, as we found at the start.
#
# | Clocks of shared memory | Reading | Writing | In all |
# |:--|--:|--:|--:|
# | `ldmatrix` and `mma` | 1,024 | 384 | 1,408 |
# | `wgmma` | 8 × 80 = 640 | 384 | 1,024 |
#
# So by this count shared memory can now just keep up, with nothing to spare.
#
# ### The descriptor
#
# `descriptor(address, leading_bytes, stride_bytes, swizzle)` packs four fields. `wgmma` reads a tile in groups of 8 rows, and `stride_bytes` is the distance from one group to the next: 8 × 128 = 1,024 in our boxes. `leading_bytes` is that to the next box, for a tile that is wider than one. For a box at address 2,048:
#
# | Field | Bits | Holds | Here |
# |:--|:--|:--|--:|
# | start | 0 to 13 | `address // 16` | 128 |
# | leading | 16 to 29 | `leading_bytes // 16` | not used |
# | stride | 32 to 45 | `stride_bytes // 16` | 64 |
# | swizzle | 62 and 63 | 1 for 128 bytes, 2 for 64, 3 for 32 | 1 |
#
# A `wgmma` takes 16 along $K$. If the box's rows run along $K$, the next 16 start 32 bytes further on. The start is the lowest field, so adding 2 to the descriptor moves it there. The swizzle needs no help, since it acts on the final address.
#
# ### Two fences
#
# `wgmma` is asynchronous too. The warps *commit* a group of products and later *wait* for it, much as with `copy_async`. Until then, the tiles and the accumulators belong to the tensor cores. And a unit that works on its own may not see what a thread has just written, unless a **fence** hands it over:
#
# | The thread has touched | Next comes | In between |
# |:--|:--|:--|
# | Registers: the accumulators | `wgmma` | `begin_products()`, the *`wgmma` fence* |
# | Shared memory, by a store | TMA or `wgmma` | `show_to_tma()`, the *proxy fence* |
#
# Every group starts with the first. A tile that TMA has loaded needs only its barrier, so we won't need the second until level 6.
#
# That is enough for the smallest Hopper kernel. It loads one tile of each matrix, and multiplies them `rounds` times. Here $B$ is stored transposed, so both tiles have $K$ along their rows. That is the `True` in `make_wgmma`, which makes the instruction for 256 columns.
#
# The instructions take plain addresses, not arrays. `init_barrier` sets how many arrivals end a phase, `expect_bytes` is the arrival that adds bytes, and `load_box` starts a TMA copy that counts them off. The last argument of `wgmma` says whether to keep the old sums. `wait_for_sums` waits for all the products, after which the accumulators are ours again.

# %% [markdown] tags=["zh"] twin="4e424367"
# $A$ 和 $B$ 不再有片段。每个操作数是一个**描述符**（descriptor）：一个 64 位的数，说明分块从共享内存的哪里开始、用的是哪种 swizzle。$B$ 只读一遍，四个线程束共用，所以一条 `wgmma` 读 $(64 + 256) \cdot 16 \cdot 2 = 10240$ 字节，占用共享内存 80 个周期。
#
# 再来算共享内存的总账。我们的线程块分块沿 $K$ 每前进 64，要执行八条 `wgmma`，运算共 1024 个周期。用到的分块有 48 KB，按每周期 128 字节写入，需要 384 个周期。若用 `ldmatrix` 来读，本章开头算过，耗时与运算一样长。
#
# | 共享内存的周期数 | 读 | 写 | 合计 |
# |:--|--:|--:|--:|
# | `ldmatrix` 加 `mma` | 1024 | 384 | 1408 |
# | `wgmma` | 8 × 80 = 640 | 384 | 1024 |
#
# 照这样算，共享内存现在刚好跟得上，但毫无余量。
#
# ### 描述符
#
# `descriptor(address, leading_bytes, stride_bytes, swizzle)` 把四个字段拼在一起。`wgmma` 以 8 行为一组读取分块，`stride_bytes` 是相邻两组的间距，在我们的 box 里是 8 × 128 = 1024。分块比一个 box 宽时，`leading_bytes` 是相邻两个 box 的间距。以地址为 2048 的 box 为例：
#
# | 字段 | 位 | 内容 | 本例 |
# |:--|:--|:--|--:|
# | 起点 | 0 到 13 | `address // 16` | 128 |
# | box 的间距 | 16 到 29 | `leading_bytes // 16` | 用不到 |
# | 组的间距 | 32 到 45 | `stride_bytes // 16` | 64 |
# | swizzle | 62 和 63 | 128 字节为 1，64 字节为 2，32 字节为 3 | 1 |
#
# 一条 `wgmma` 沿 $K$ 处理 16 个数。如果 box 的行沿着 $K$ 的方向，接下来的 16 个就在 32 字节之后。起点是最低的字段，所以给描述符加 2 就移到了那里。swizzle 作用于最终的地址，不必另外操心。
#
# ### 两种 fence
#
# `wgmma` 也是异步的。线程束先**提交**一组乘法，过后才去**等待**，用法和 `copy_async` 很像。等待结束之前，分块和累加器都归 Tensor Core 使用。反过来，独立工作的部件也未必看得到线程刚写下的值，除非用 **fence** 做一次交接：
#
# | 线程动过的 | 接着要用它的 | 中间要有 |
# |:--|:--|:--|
# | 寄存器：累加器 | `wgmma` | `begin_products()`，即 **`wgmma` fence** |
# | 共享内存：写入过 | TMA 或 `wgmma` | `show_to_tma()`，即 **proxy fence** |
#
# 每一组乘法都以前者开头。TMA 加载的分块只需要等它的屏障，所以后者要到第 6 级才用得上。
#
# 这些已经够写一个最小的 Hopper 核函数了：它从两个矩阵里各读一个分块，再把两者相乘 `rounds` 次。这里的 $B$ 是转置存放的，所以两个分块的行都沿着 $K$ 的方向；`make_wgmma` 生成 256 列的指令，参数里的 `True` 指的就是这件事。
#
# 这些指令接收的是地址，而不是数组。`init_barrier` 设定一个相位需要几次到达，`expect_bytes` 在到达的同时登记字节数，`load_box` 发起 TMA 复制并把送到的字节记到屏障上。`wgmma` 的最后一个参数表示要不要保留原有的和。`wait_for_sums` 等待所有乘法完成，此后累加器才重新归我们使用。

# %%
wgmma, wait_for_sums = sm90.make_wgmma("f16", 256, True)


@minfer.extended  # lets it take tensor maps || 这样才能接收张量映射
@cuda.jit(launch_bounds=(128, 2))
def only_wgmma(a_map, b_map, sums, rounds):
    a_tile = sm90.shared_address(cuda.shared.array((64, 128), uint8, alignment=1024))
    b_tile = sm90.shared_address(cuda.shared.array((256, 128), uint8, alignment=1024))
    full = sm90.shared_address(cuda.shared.array(1, uint64, alignment=8))
    acc = cuda.local.array((32, 4), float32)
    clear(acc)

    if cuda.threadIdx.x == 0:
        sm90.init_barrier(full, 1)
        sm90.expect_bytes(full, (64 + 256) * 128)
        sm90.load_box(a_tile, a_map, 0, 0, full)
        sm90.load_box(b_tile, b_map, 0, 0, full)
    cuda.syncthreads()  # the barrier exists || 屏障已经初始化
    sm90.wait_for_phase(full, 0)  # the tiles are in || 分块已经送到

    a, b = sm90.descriptor(a_tile, 0, 1024, 128), sm90.descriptor(b_tile, 0, 1024, 128)
    while rounds > 0:
        sm90.begin_products()
        for k in unroll(4):
            wgmma(acc, a + 2 * k, b + 2 * k, True)
        sm90.commit_products()
        sm90.wait_for_products(1)  # for all but the newest group || 只有最新的一组可以不等
        rounds -= 1
    wait_for_sums(acc)
    for j in unroll(32):
        quad = acc[j, 0], acc[j, 1], acc[j, 2], acc[j, 3]
        store4(sums, (cuda.blockIdx.x, cuda.threadIdx.x, j, 0), quad)


# %% [markdown] tags=["en"]
# Its loop touches no global memory, so it shows the most that `wgmma` can do, as chapter 12's test did for `mma`. We put it beside a bound: 4,096 FLOPs for each SM in each clock, at the GPU's highest clock rate. On an H200 that is 132 × 4,096 × 1.98 GHz, or 1,071 TFLOP/s. NVIDIA's own figure is 989, which assumes 1.83 GHz.

# %% [markdown] tags=["zh"] twin="16ebdd07"
# 它的循环完全不碰全局内存，所以和第 12 章单独测 `mma` 一样，测出的是 `wgmma` 的上限。我们把它与理论上界放在一起看，上界按每个 SM 每周期 4096 次浮点运算和 GPU 的最高时钟频率计算。H200 的上界是 132 × 4096 × 1.98 GHz，即 1071 TFLOP/s；NVIDIA 公布的是 989，那是按 1.83 GHz 算的。


# %%
def time_wgmma(rounds=2000):
    A, Bt = (random.standard_normal((rows, 64)).astype(float16) for rows in (64, 256))
    a_map, b_map = (sm90.tensor_map(cuda.to_device(x), box=x.shape) for x in (A, Bt))
    gpu = cuda.get_current_device()
    blocks = 2 * gpu.MULTIPROCESSOR_COUNT
    sums = cuda.to_device(np.full((blocks, 128, 32, 4), np.nan, float32))

    def launch(stream):
        only_wgmma[blocks, 128, stream](a_map, b_map, sums, rounds)

    launch(0)
    # Chapter 12's pattern: block, warp, g, t, j, down, right. || 第 12 章的规律：线程块、线程束、g、t、j、上下、左右。
    C = sums.copy_to_host().reshape(-1, 4, 8, 4, 32, 2, 2).transpose(0, 1, 5, 2, 4, 3, 6)
    expected = A.astype(float32) @ Bt.astype(float32).T
    assert np.allclose(C.reshape(-1, 64, 256) / rounds, expected, atol=0.05)
    seconds = bench.beside({"wgmma": launch})["wgmma"]
    return {
        "wgmma": blocks * rounds * 2 * 64 * 256 * 64 / seconds / 1e12,
        "peak": gpu.MULTIPROCESSOR_COUNT * 4096 * gpu.CLOCK_RATE / 1e9,
    }


ceilings = bench.experiment("13_wgmma", time_wgmma, needs="hopper")
show.table(
    ["only_wgmma, TFLOP/s", tr("bound at the highest clock", "最高频率下的上界"), "%"],
    [[ceilings["wgmma"], ceilings["peak"], 100 * ceilings["wgmma"] / ceilings["peak"]]],
    ceilings.origin,
)

# %% [markdown] tags=["en"]
# On the recorded run that is well above what `mma` alone could do. (We will come back to why it reaches neither figure.) The rest of the kernel has just one job: never to let this loop wait.
#
# ## Level 4: TMA and wgmma
#
# Two warpgroups compute 128 × 256 outputs. A slot holds 128 × 64 values of $A$ and 64 × 256 of $B$, which is 48 KB, and there are four. We call one slot's worth of $K$ a *step*.
#
# Now $B$ is row-major, so the rows of its tile run along $N$, and it comes in four boxes side by side. That is where `leading_bytes` comes in. The next 16 along $K$ are 16 rows down. These two functions replace all of chapter 12's copying and fragments. There are no guards, and no addresses in global memory: only the corner of each box.

# %% [markdown] tags=["zh"] twin="5e4b1bf1"
# 在实测记录里，这明显高于 `mma` 的上限（至于为什么既没达到理论上界，也没达到官方数字，后面再说）。核函数的其余部分只有一个任务：别让这个循环等。
#
# ## 第 4 级：TMA 与 wgmma
#
# 两个线程束组计算 128 × 256 个输出。一个槽位要放 $A$ 的 128 × 64 个数和 $B$ 的 64 × 256 个数，共 48 KB，槽位有四个。沿 $K$ 前进一个槽位，我们叫作一**步**。
#
# 现在的 $B$ 是行主序的，分块的行沿着 $N$ 的方向，由并排的四个 box 组成，`leading_bytes` 就在这里派上用场；沿 $K$ 前进 16 就是向下 16 行。第 12 章里的复制和片段，全都由下面两个函数取代了。没有边界判断，也没有全局内存的地址，只有每个 box 的左上角。

# %%
show.source(tma, "BM, BN, BK =", "commit_products()")

# %% [markdown] tags=["en"]
# The ring is level 3's, with a `full` barrier for each slot in place of `wait_copies`. Thread 0 does the prologue, and refills each slot once a `syncthreads` has shown that it is free. The very first `wgmma` doesn't `keep`, so the accumulators needn't be cleared. `write_strip` is chapter 12's. On the host, `tensor_map` takes a matrix and the size of its box.

# %% [markdown] tags=["zh"] twin="c1ac72d9"
# 环还是第 3 级的那个，只是不再用 `wait_copies`，而是给每个槽位配一个 `full` 屏障。0 号线程负责预加载；之后每过一次 `syncthreads`，就说明一个槽位空了出来，它再去填上。第一条 `wgmma` 的 `keep` 为假，所以累加器不必清零。`write_strip` 与第 12 章的相同。在主机上，`tensor_map` 的参数是矩阵和 box 的大小。

# %%
show.source(tma, "@extended")

# %%
answers = {"3": pipelined, "4": tma, "5": specialized, "6": persistent}
launches = {level: answer.launch for level, answer in answers.items()}
levels = bench.experiment("13_levels", lambda: race(launches), needs="hopper")
so_far(levels, 4)

# %% [markdown] tags=["en"]
# ## Level 5: a producer and consumers
#
# Level 4 lets the tensor cores run dry after every step: it waits for all its products, meets at a barrier, and only then issues more. Now we put in the model's protocol. A ninth warp is the producer, and a single thread of it works. After the set-up the warps part at an `if`, and from then on deal with each other only through `full` and `empty`. This is called **warp specialisation**.
#
# A consumer releases each slot **one step late**. It issues this step's products first, and only then waits for those of the step before, so the tensor cores always have work queued. (The 0 in `arrive` picks a block of a cluster, which we meet later. Without clusters, it means this block.)

# %% [markdown] tags=["zh"] twin="aea55884"
# ## 第 5 级：生产者与消费者
#
# 第 4 级每做完一步，Tensor Core 都会断粮：线程要等所有乘法完成，在屏障处会合，然后才发射新的乘法。现在换上前面 Python 模型里的那套协议。第九个线程束当生产者，其中真正干活的只有一个线程。准备工作做完，各线程束就在一个 `if` 处分道扬镳，此后只通过 `full` 和 `empty` 互通消息。这种写法叫**线程束特化**（warp specialisation）。
#
# 消费者总是**晚一步**释放槽位：先发射这一步的乘法，再去等上一步的，这样 Tensor Core 的队列里始终有活可干。（`arrive` 里的 0 是线程块在簇里的编号。簇留到后面再讲；不用簇时，0 就指本线程块。）

# %%
show.changes(tma, specialized, context=2)

# %% [markdown] tags=["en"]
# Here is one block of this `hgemm` on the simulator, for eight steps. Compare the picture with the model's. The order is the kernel's own, while the lengths are only round figures.

# %% [markdown] tags=["zh"] twin="edbb3b21"
# 下面在模拟器上运行这个 `hgemm` 的一个线程块，共八步。请把这幅图和模型的那幅对照着看。图中的先后顺序来自核函数本身，各段的时长则只是粗略的估计。

# %%
A, B = (random.standard_normal(shape).astype(float16) for shape in [(128, 512), (512, 256)])
C = np.full((128, 256), np.nan, float16)
arguments = sm90.tensor_map(A, (128, 64)), sm90.tensor_map(B, (64, 64)), C, 8
kernel, size = specialized.hgemm, specialized.SHARED_BYTES
report = sim.run(kernel, 1, 288, *arguments, shared_bytes=size, compile_check=False)
assert not report.findings and np.allclose(C, A.astype(float32) @ B.astype(float32), 2e-3, 2e-3)
pipeline_timeline(report)

# %%
so_far(levels, 5)

# %% [markdown] tags=["en"]
# ## Level 6: a persistent grid
#
# Look at both ends of that picture. Our four slots take 192 KB and an SM has 228 KB, so only one block fits on it. Whenever a block ends, its SM stands idle while the next one starts, sets up its barriers and waits for its first tile.
#
# A **persistent** grid has just one block for each SM, and each block loops over tiles of $C$: block `b` takes tiles `b`, `b + blocks`, `b + 2 * blocks` and so on, like chapter 09's grid-stride loop. The ring keeps turning from one to the next, so the producer is already loading the new tile's slots while the consumers store the old one's results.
#
# It is now up to us how the tiles are numbered. The blocks of one wave move along $K$ at about the same pace. Those in the same row of tiles read the same *strip* of $A$, those in the same column the same strip of $B$, and the L2 cache serves all but the first reader. So a wave should touch few strips, and that means a compact shape. We go down a **band** of rows, then to the band's next column, and when the band is finished, to the next band. (The last band may have fewer rows.) Here is the first wave of a product of 8192³, on 132 SMs.

# %% [markdown] tags=["zh"] twin="ce511cd0"
# ## 第 6 级：持久化核函数
#
# 请看那幅图的两头。四个槽位共 192 KB，而一个 SM 有 228 KB 共享内存，所以只容得下一个线程块。每当一个线程块结束，SM 就得闲着，等下一个线程块启动、初始化屏障，再等它的第一个分块送到。
#
# **持久化核函数**（persistent kernel）给每个 SM 只配一个线程块，由线程块循环处理 $C$ 的分块：`b` 号线程块依次处理第 `b`、`b + blocks`、`b + 2 * blocks` 个分块，依此类推，就像第 09 章的网格步长循环。换分块时环并不停下，消费者还在写出上一个分块的结果，生产者已经在为下一个分块填槽位了。
#
# 分块怎样编号，现在由我们说了算。同一波次的线程块沿 $K$ 前进的速度大致相同。同一行的线程块读 $A$ 的同一个**条带**（strip），同一列的读 $B$ 的同一个条带；只有最先读的那个要访问显存，其余的都能命中 L2 缓存。所以一个波次涉及的条带越少越好，也就是形状要紧凑。我们把若干行分块划成一个**行带**（band），先在行带里自上而下走完一列，再走下一列；走完整个行带，再换下一个（最后一个行带的行数可能不足）。下图是 8192³ 的乘法在 132 个 SM 上的第一个波次。

# %%
rows, cols = 8192 // 128, 8192 // 256
names = {1: tr("Row by row", "逐行"), 16: tr("Bands of 16 rows", "16 行一个行带")}
first_waves = {
    name: [tile_at.py_func(n, rows, cols, band) for n in range(132)] for band, name in names.items()
}
diagrams.waves(rows, cols, first_waves)

# %% [markdown] tags=["en"]
# A strip of $A$ is 2 MB here, and one of $B$ 4 MB. Row by row, this wave draws 138 MB from global memory, and in bands, 68 MB.
#
# `corner` is that order, with a `BAND` of 16, for a $C$ of `rows` × `cols` tiles. Both roles walk through the same tiles, and `n` goes on counting the steps from one to the next, so a tile's last slot now has to be released too.

# %% [markdown] tags=["zh"] twin="65c42492"
# 在这里，$A$ 的一个条带是 2 MB，$B$ 的是 4 MB。逐行编号时，这个波次要从全局内存读 138 MB；按行带编号，只要 68 MB。
#
# `corner` 算的就是这个顺序，其中 `BAND` 为 16，$C$ 共有 `rows` × `cols` 个分块。两种角色走过的是同一串分块，`n` 跨分块连续地数着步数，所以每个分块的最后一个槽位现在也得释放。

# %%
show.source(persistent, "def corner", "return (first")

# %%
show.source(persistent, "n = 0")

# %% [markdown] tags=["en"]
# The tensor cores still stand idle while the consumers store, so the results now leave the way the tiles came. Each warp puts 16 × 64 of them into a buffer, swizzled as a box is, and `store_box` has TMA copy that to $C$, without what lies past an edge. Here is the proxy fence: threads wrote the buffer, and TMA reads it. `wait_for_stores(1)` waits until all but the newest store have read theirs, so two buffers take turns. They start at `BUFFERS`, after the slots.

# %% [markdown] tags=["zh"] twin="c5187d4c"
# 消费者写结果的时候，Tensor Core 仍然闲着，所以现在分块怎么进来，结果就怎么出去。每个线程束把 16 × 64 个结果写进一个缓冲区，像 box 那样做 swizzle，再用 `store_box` 让 TMA 把它复制到 $C$，越界的部分由 TMA 丢弃。proxy fence 就用在这里：缓冲区由线程写入，却由 TMA 读取。`wait_for_stores(1)` 等待此前的写出都读完各自的缓冲区，只有最新的一次可以不等，所以两个缓冲区可以轮流使用。缓冲区紧跟在槽位之后，从 `BUFFERS` 开始。

# %%
show.source(persistent.write_strip)

# %%
so_far(levels, 6)

# %% [markdown] tags=["en"]
# On the recorded H200 run, the new instructions are the largest gain, and each of the two levels after them adds a tenth to a fifth. That brings a flat kernel of about a hundred lines level with cuBLAS. (Level 3 is slower here than in chapter 12's table. Compare speeds only within one run: the end of this chapter has the likely reason.)
#
# ## Clusters and multicast
#
# The order spares global memory, but every block still gets its own 48 KB from L2 for each step. And a step is only 1,024 clocks of arithmetic. Hopper has one more level of reuse for that. A **cluster** is a group of blocks that run at the same time on neighbouring SMs, and can reach each other's shared memory. TMA can **multicast**: it reads a box once, and delivers it to the same place in several of a cluster's blocks, counting the bytes at each one's barrier.
#
# We pair two blocks whose tiles of $C$ lie one above the other. They need the same tile of $B$, and each asks for half of it on behalf of both.

# %% [markdown] tags=["zh"] twin="afb04d08"
# 在 H200 的实测记录里，换用新指令的收益最大，之后的两级又各快了一到两成。就这样，一百行左右的核函数追平了 cuBLAS。（第 3 级在这里比第 12 章的表里慢。速度只能在同一次运行之内比较，可能的原因见本章末尾。）
#
# ## 线程块簇与多播
#
# 调整顺序减轻的是全局内存的负担，可每个线程块每走一步，仍要各自从 L2 读 48 KB，而一步的运算只有 1024 个周期。为此 Hopper 又加了一层复用。**线程块簇**（cluster）是同时运行在相邻 SM 上的一组线程块，它们可以访问彼此的共享内存。TMA 能做**多播**（multicast）：box 只读一遍，却送到簇里好几个线程块的同一位置，字节数也分别记到各自的屏障上。
#
# 我们把线程块两两配对，让每一对负责 $C$ 中上下相邻的两个分块。两者要用 $B$ 的同一个分块，于是各读一半，多播给双方。

# %%
diagrams.multicast()

# %% [markdown] tags=["en"]
# A block now reads 32 KB from L2 for each step instead of 48. In return, the two are tied together. A producer writes to both blocks' slots, so it must wait for both blocks' consumers.
#
# ## A prediction
#
# If the ring always has a tile ready, the consumers run the loop of `only_wgmma`, at its speed. The only loss that we can count beforehand is chapter 10's: SMs without a tile in the last wave.

# %% [markdown] tags=["zh"] twin="476e4cef"
# 这样，线程块每一步从 L2 读的数据就从 48 KB 降到了 32 KB。代价是两者被绑在了一起：生产者要写两个线程块的槽位，就得等两个线程块的消费者。
#
# ## 做个预测
#
# 只要环里总有现成的分块，消费者执行的就是 `only_wgmma` 的那个循环，速度也应当相同。事先能算出来的损失只有第 10 章讲过的那一种：最后一个波次里，有的 SM 分不到分块。

# %%
sizes = 2048, 4096, 8192
record = bench.measure(["tensor_core", "hopper"], sizes, "float16", transposed=True)
predicted, table = {}, []
for n in sizes:
    tiles = (n // 128) * (n // 256)
    waves = math.ceil(tiles / record.multiprocessors)
    busy = tiles / (waves * record.multiprocessors)
    predicted[n] = busy * ceilings["wgmma"]
    table.append([f"{n}³", tiles, waves, 100 * busy, predicted[n]])
head = ["", tr("tiles", "分块数"), tr("waves", "波次"), tr("SMs busy, %", "SM 的利用率（%）")]
show.table([*head, tr("predicted TFLOP/s", "预测（TFLOP/s）")], table, ceilings.origin)

# %% [markdown] tags=["en"]
# ## The stage: hopper
#
# `hopper` is level 6 with those clusters, made general by a factory: other types, $B$ in either layout, and chapter 11's epilogue. $A$ and $B$ have a producer each, and the tiles' sizes come with the launch, for a reason that the end of this chapter gives. What TMA can't address, it hands to `tensor_core`. The timings from here on have $B$ transposed, unless they say otherwise. In a cluster, `empty` counts the consumers of both blocks, and `sync_cluster` makes sure that both blocks' barriers exist before anybody arrives at one. The code is in `minfer/kernels/hopper.py`.
#
# All threads have the same number of registers, whatever their job. One of the SM's four schedulers has three of our warps, and its 16,384 registers give each of their threads 168: the 128 accumulators, and 40 for everything else. That is enough, with no fragments and no addresses to keep. (Kernels in C++ often let the producer hand registers to the consumers, with `setmaxnreg`.)
#
# <details>
# <summary>The same in CUDA C++</summary>
#
# The host fills in a `CUtensorMap` with `cuTensorMapEncodeTiled`. `<cuda/ptx>` has functions for the barriers and for TMA, while `wgmma` needs inline PTX, as it does here, or the CUTLASS library. Compile with `-arch=sm_90a`: the "a" means this architecture only, and the next one, Blackwell, has other instructions in place of `wgmma`.
#
# ```cpp
# __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(288)
# hopper(const __grid_constant__ CUtensorMap a_map, /* ... */) {
#     extern __shared__ __align__(1024) unsigned char shared[];
#     // ...
#     if (threadIdx.x == 256) {  // the producer, for each step:
#         while (!cuda::ptx::mbarrier_try_wait_parity(&empty[slot], phase ^ 1)) {}
#         cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta,
#                                              cuda::ptx::space_shared, &full[slot], SLOT_BYTES);
#         int corner[2] = {k0, m0};  // the column comes first
#         cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global,
#                                         shared + slot * SLOT_BYTES, &a_map, corner, &full[slot]);
#     }
# }
# ```
#
# </details>
#
# ## Compile, check, measure
#
# Compiling needs no GPU. So wherever the compiler is installed, we can see what the kernel has become in PTX, NVIDIA's assembly language.

# %% [markdown] tags=["zh"] twin="245130f9"
# ## hopper 阶段
#
# `hopper` 就是第 6 级加上这样的线程块簇，再由工厂函数推广到其他类型、$B$ 的两种布局，以及第 11 章的收尾运算。$A$ 和 $B$ 各有一个生产者；分块的尺寸则在启动时传入，原因见本章末尾。TMA 无法寻址的矩阵，它会转交给 `tensor_core`。从这里开始，除非另有说明，计时用的 $B$ 都是转置存放的。在簇里，`empty` 数的是两个线程块的消费者；`sync_cluster` 则保证在任何线程到达屏障之前，两个线程块的屏障都已初始化。代码在 `minfer/kernels/hopper.py` 里。
#
# 不管干什么活，每个线程的寄存器都一样多。SM 的四个调度器里，有一个要管我们的三个线程束，它的 16384 个寄存器分到每个线程是 168 个：128 个用作累加器，剩下 40 个留作他用。既没有片段，也没有地址要保存，这就够了。（C++ 写的核函数常用 `setmaxnreg` 让生产者把寄存器转让给消费者。）
#
# <details>
# <summary>用 CUDA C++ 怎么写</summary>
#
# 主机用 `cuTensorMapEncodeTiled` 填写 `CUtensorMap`。屏障和 TMA 在 `<cuda/ptx>` 里都有现成的函数；`wgmma` 则要像这里一样写内联 PTX，或者使用 CUTLASS 库。编译选项是 `-arch=sm_90a`，其中的“a”表示只适用于这一种架构：下一代的 Blackwell 就用别的指令取代了 `wgmma`。
#
# ```cpp
# __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(288)
# hopper(const __grid_constant__ CUtensorMap a_map, /* ... */) {
#     extern __shared__ __align__(1024) unsigned char shared[];
#     // ...
#     if (threadIdx.x == 256) {  // 生产者，每一步都执行：
#         while (!cuda::ptx::mbarrier_try_wait_parity(&empty[slot], phase ^ 1)) {}
#         cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta,
#                                              cuda::ptx::space_shared, &full[slot], SLOT_BYTES);
#         int corner[2] = {k0, m0};  // 列号在前
#         cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global,
#                                         shared + slot * SLOT_BYTES, &a_map, corner, &full[slot]);
#     }
# }
# ```
#
# </details>
#
# ## 编译、检查、测速
#
# 编译不需要 GPU。所以只要装了编译器，就能看看这个核函数变成了怎样的 PTX（NVIDIA 的汇编语言）。

# %%
instructions = {
    "cp.async.bulk.tensor": tr("TMA: load or store a box", "TMA：读入或写出一个 box"),
    "mbarrier.try_wait": tr("wait at a barrier", "在屏障上等待"),
    "mbarrier.arrive": tr("arrive at a barrier", "到达屏障"),
    "wgmma.mma_async": tr("multiply 64 × width × 16", "做 64 × 宽度 × 16 的乘法"),
    "ld.global": tr("a thread loads from global memory", "线程读全局内存"),
    "st.global": tr("a thread stores to global memory", "线程写全局内存"),
    "ld.shared": tr("a thread loads from shared memory", "线程读共享内存"),
    "st.shared": tr("a thread stores to shared memory", "线程写共享内存"),
}
if has_compiler():
    from minfer.backend.compiler.build import compile_kernel

    kernel = hopper.make_hopper(F16, WgmmaForm(), EpilogueConfig(), float16)
    # Only the arguments' types matter. || 这里只用到参数的类型。
    a_map, C, X = (
        sm90.tensor_map(np.zeros((1, 64), float16), (1, 64)),
        np.zeros((1, 1), float16),
        np.zeros((1, 1), float32),
    )
    numbers = [kind(*np.ones(len(kind._fields), np.int32)) for kind in (Sizes, Loads, Loads)]
    arguments = *[a_map] * 6, *numbers, C, X, X, X, float32(1), float32(0)
    compiled = compile_kernel(kernel, arguments, (9, 0))
    contents = show.table(
        ["PTX", "", tr("times in the code", "出现次数")],
        [[f"`{name}`", use, compiled.ptx.count(name)] for name, use in instructions.items()],
        tr(
            f"Compiled here: {compiled.registers} registers, {compiled.local_bytes} bytes spilled",
            f"由本机的编译器报告：{compiled.registers} 个寄存器，溢出 {compiled.local_bytes} 字节",
        ),
    )
else:
    contents = show.Markdown(tr("The compiler is not installed.", "没有安装编译器。"))
contents

# %% [markdown] tags=["en"]
# Here is a matrix product in which no thread ever touches global memory. Its loop has four `wgmma`s, and there is a copy of that loop for each of 32 widths of a tile. The only values that threads handle are the sums.
#
# Now for what each idea is worth. A launch takes its sizes from a `WgmmaConfig`, so we can start from a plain pipeline and add one idea at a time. There, `band` counts rows of $C$, and `down=2` pairs the blocks. `run_wgmma` launches it, as `run_mma` did in chapter 12.

# %% [markdown] tags=["zh"] twin="a73a907f"
# 整个矩阵乘法，竟没有一个线程访问过全局内存。主循环里只有四条 `wgmma`，分块的 32 种宽度各有一份这样的循环。经过线程之手的只有累加的结果。
#
# 再来看每个想法各有多少收益。每次启动的各项尺寸来自一个 `WgmmaConfig`，所以我们可以从最朴素的流水线出发，每次加一个想法。其中 `band` 以 $C$ 的行数计，`down=2` 表示线程块两两配对。启动它的是 `run_wgmma`，用法与第 12 章的 `run_mma` 相同。

# %%
versions = {
    "2 slots": WgmmaConfig(128, 256, slots=2, band=128, persistent=False),
    "4 slots": WgmmaConfig(128, 256, band=128, persistent=False),
    "persistent": WgmmaConfig(128, 256, band=128),
    "bands": WgmmaConfig(128, 256, band=16 * 128),
    "clusters": WgmmaConfig(128, 256, down=2, band=16 * 128),
}
depths = 1024, 8192


def operands(n, k):
    A, Bt = random.standard_normal((2, n, k), float32).astype(float16)
    return A, Bt.T


def time_ideas(n=8192):
    speeds, blank = {}, cuda.to_device(np.full((n, n), np.nan, float16))
    c, probe = cuda.device_array_like(blank), random.standard_normal(n, float32)
    for k in depths:
        A, B = operands(n, k)
        a, b, expected = cuda.to_device(A), cuda.to_device(B), A @ (B @ probe)
        contenders = {"cuBLAS": lambda stream, a=a, b=b: bench.cublas_gemm(a, b, c, stream)}
        for name, version in versions.items():

            def launch(stream, a=a, b=b, version=version):
                with prepared(a, b, c, 1.0, 0.0, None, None, stream) as (problem, _):
                    run_wgmma(problem, version)

            c.copy_to_device(blank)
            launch(0)
            # (AB)x = A(Bx), whose elements are in the thousands || (AB)x = A(Bx)，各元素的量级为几千
            assert np.allclose(c.copy_to_host() @ probe, expected, atol=20)
            contenders[name] = launch
        for name, seconds in bench.beside(contenders).items():
            speeds[f"{name}, K = {k}"] = 2 * n * n * k / seconds / 1e12
    return speeds


ideas = bench.experiment("13_ideas", time_ideas, needs="hopper")
labels = {
    "2 slots": tr("two slots", "两个槽位"),
    "4 slots": tr("four slots", "四个槽位"),
    "persistent": tr("+ a persistent grid", "+ 持久化核函数"),
    "bands": tr("+ bands", "+ 行带"),
    "clusters": tr("+ clusters with multicast", "+ 线程块簇与多播"),
    "cuBLAS": "cuBLAS",
}
show.table(
    ["TFLOP/s, FP16, M = N = 8192", *(f"K = {k}" for k in depths)],
    [[label, *(ideas[f"{name}, K = {k}"] for k in depths)] for name, label in labels.items()],
    ideas.origin,
)

# %% [markdown] tags=["en"]
# On the recorded H200 run, the ideas are far from equal.
#
# - **Two slots are too few.** A consumer holds two slots at a time, since it releases one step late. With only two, no copy has a whole step in which to arrive: the gaps of our model.
# - **The persistent grid pays when $K$ is short.** It saves a fixed time for each tile, which shows against 16 steps and hardly against 128.
# - **Bands and clusters gain next to nothing.** They relieve global memory and L2, so it seems that neither was the limit. Even row by row, a wave's 138 MB are spread over about 100 µs, a third of the H200's bandwidth. The stage keeps them because they cost as little as they gain here, and leave room for wider matrices and slower memory.
#
# Here is the stage as `minfer.gemm` launches it. `bench.measure` has checked each result against float64 before timing it.

# %% [markdown] tags=["zh"] twin="d039b2ee"
# 在 H200 的实测记录里，这几个想法的收益相差很大。
#
# - **两个槽位不够用**。消费者晚一步释放，所以同时占着两个槽位。如果总共只有两个，留给每次复制的时间就不足一步，模型里的那些空隙就出现了。
# - **$K$ 较短时，持久化核函数有用**。它为每个分块省下一段固定的时间：分块只有 16 步时很明显，有 128 步时就几乎看不出了。
# - **行带和线程块簇几乎没有收益**。它们减轻的是全局内存和 L2 的负担，看来这两者本来就不是瓶颈。即使逐行编号，一个波次的 138 MB 也是摊在大约 100 µs 里读的，只占 H200 带宽的三分之一。这个阶段仍然保留它们，因为它们在这里收益虽小，代价也同样小，还给更宽的矩阵和更慢的显存留出了余地。
#
# 下面是通过 `minfer.gemm` 启动这个阶段时的速度。计时之前，`bench.measure` 已经把每个结果都与 float64 的结果核对过了。

# %%
plots.bars(record, (4096, 4096, 4096))

# %%
table = []
for n in sizes:
    result = record.find("hopper", (n, n, n), dtype="float16", transposed=True)
    speed = result.gflops / 1000
    table.append(
        [f"{n}³", predicted[n], speed, 100 * speed / predicted[n], 100 * record.share(result)]
    )
head = ["hopper", tr("predicted TFLOP/s", "预测（TFLOP/s）"), tr("measured", "实测")]
head += [tr("% of predicted", "占预测值（%）"), tr("% of cuBLAS", "占 cuBLAS（%）")]
show.table(head, table, record.origin)

# %% [markdown] tags=["en"]
# ## Was the prediction right?
#
# On these cubes we are level with cuBLAS in the recorded run, but both are well below the prediction. At 2048³ that is easy to explain. Each block has only one tile, so nothing hides the wait for its first slot or the storing of its results. But at 8192³ those are a small share of the time, and the gap is still there.
#
# So here is an odd experiment. We run the same kernel on matrices of zeros, which takes exactly the same instructions and moves the same bytes. While it runs, we ask `nvidia-smi` for the SMs' clock rate.

# %% [markdown] tags=["zh"] twin="711365e5"
# ## 预测准吗
#
# 在实测记录里，我们在这几个方阵上追平了 cuBLAS，但两者都明显低于预测值。2048³ 很好解释：每个线程块只有一个分块，等待第一个槽位和写出结果的时间都无从掩盖。可是到了 8192³，这些时间只占很小一部分，差距却依然存在。
#
# 那就来做一个古怪的实验：用同一个核函数去乘两个全零的矩阵。执行的指令完全相同，搬运的字节也一样多。在它运行的同时，我们向 `nvidia-smi` 询问 SM 的时钟频率。


# %%
def time_by_content(n=8192):
    A, B = operands(n, n)
    c, found = cuda.device_array((n, n), float16), {}
    ask = ["nvidia-smi", "--query-gpu=clocks.sm", "--format=csv,noheader,nounits"]
    ask += ["--id", cuda.get_current_device().uuid]
    for content, matrices in {"zeros": map(np.zeros_like, (A, B)), "random": (A, B)}.items():
        a, b = map(cuda.to_device, matrices)

        def launch(stream, a=a, b=b):
            minfer.gemm(a, b, out=c, kernel="hopper", stream=stream)

        for _ in range(500):  # let the clock settle || 等时钟频率稳定下来
            launch(0)
        cuda.synchronize()
        with subprocess.Popen(ask, stdout=subprocess.PIPE) as asking:
            while asking.poll() is None:
                for _ in range(20):
                    launch(0)
                cuda.synchronize()
            found[f"{content}, MHz"] = float(asking.stdout.read())
        found[f"{content}, TFLOP/s"] = 2 * n**3 / bench.beside({"": launch})[""] / 1e12
    return found


found = bench.experiment("13_power", time_by_content, needs="hopper")
table = []
for content, label in {"zeros": tr("zeros", "全零"), "random": tr("random", "随机数")}.items():
    speed, clock = found[f"{content}, TFLOP/s"], found[f"{content}, MHz"]
    table.append([label, speed, clock, 100 * speed / (record.multiprocessors * 4096 * clock / 1e6)])
head = ["hopper, 8192³", "TFLOP/s", tr("clock, MHz", "时钟频率（MHz）")]
show.table([*head, tr("% of the peak at that clock", "占该频率下峰值（%）")], table, found.origin)

# %% [markdown] tags=["en"]
# On the recorded run, zeros are much faster, and the clock is much higher. Nothing but the values has changed, and the known way for values to matter is power. Transistors use energy when they switch, and random numbers make them switch. A GPU that reaches the most power that it may draw lowers its clock to stay there.
#
# The row of zeros shows what the kernel can do: **counted in clocks, the tensor cores are busy more than four fifths of the time.** Some of the rest goes to the last wave, and some to storing results while no products are under way.
#
# If our clock readings explained the whole gap, the last column would be the same in both rows. In the recorded run it is lower for random numbers. The clock keeps moving, and we read it only once, just before the timing, so it may have fallen further while we timed.
#
# Our prediction took the clock for a constant. But a falling clock is the likely reason why `only_wgmma` fell short too, and a whole GEMM also spends energy on moving its tiles. It would also explain why this long run on random numbers is slower than the short ones above: the GPU takes a while to react.
#
# There are two lessons for any benchmark here. Time a kernel on realistic data, since zeros and constants flatter it. (Chapter 12's `mma` alone multiplied ones, so that ceiling is, if anything, too high.) And compare kernels in the same run, taking turns, as `bench.beside` does.
#
# ## Why cubes flatter
#
# A 4096 × 4096 $C$ has 512 of our tiles, and four waves on 132 SMs have room for 528. So 97% of the SMs' time is useful. The same goes for 2048 and 8192, simply because 132 is just over a power of two.
#
# A language model is not so obliging. Its $M$ is the length of the prompt, which can be anything.
#
# - 640 × 2048 has 5 × 8 = 40 tiles. They make one wave, in which 92 SMs do nothing.
# - 1500 × 6144 has 12 × 24 = 288. Two waves take 264 of them, and a whole third wave goes by for the last 24.
#
# This rounding up to whole waves is called **wave quantisation**. The line "128 × 256" is what it leaves of a GPU, for every length of prompt. We come to the other line in a moment.

# %% [markdown] tags=["zh"] twin="6401d970"
# 在实测记录里，输入全零时快得多，时钟频率也高得多。两次运行只有数值不同，而数值影响速度的已知途径是功耗：晶体管翻转才耗能，随机数正好让它们不停地翻转。GPU 的功耗一到上限，就靠降频来保证不再超出。
#
# 全零的那一行显示了这个核函数的本事：**按周期来算，Tensor Core 有八成以上的时间在工作**。其余的时间，一部分耗在排不满的最后一个波次上，一部分用于写出结果，这期间没有乘法在进行。
#
# 假如读到的时钟频率能解释全部差距，两行的最后一列就该相同。可在实测记录里，随机数那一行更低。时钟频率一直在变，我们却只在计时之前读了一次，所以计时期间它也许又降了一些。
#
# 我们的预测把时钟频率当成了常数。其实 `only_wgmma` 没到上界，多半也是因为降频，而完整的 GEMM 还要为搬运分块多耗一份电。这次用随机数长时间运行，速度比前面的短时测量更低，也可以这样解释：降频有一定的滞后。
#
# 由此得到两条经验，对任何基准测试都适用：一是要用接近真实的数据计时，全零或常数会让成绩虚高（第 12 章单独测 `mma` 时乘的全是 1，所以那个上限只会偏高）；二是比较核函数时，要像 `bench.beside` 那样，在同一次运行里让它们轮流上场。
#
# ## 方阵为什么让成绩虚高
#
# 4096 × 4096 的 $C$ 有 512 个分块，132 个 SM 跑四个波次能容纳 528 个，所以 SM 有 97% 的时间在做有用功。边长为 2048 和 8192 时也一样，原因很简单：132 恰好比 2 的幂大一点点。
#
# 语言模型可不会这么配合。它的 $M$ 是提示词的长度，多少都有可能。
#
# - 640 × 2048 有 5 × 8 = 40 个分块，连一个波次都排不满，有 92 个 SM 无事可做。
# - 1500 × 6144 有 12 × 24 = 288 个分块。两个波次算完 264 个，为了剩下的 24 个，还得再花整整一个波次。
#
# 这种不满一个波次也要按一个波次算的现象叫作**波次量化**（wave quantisation）。下图中“128 × 256”那条线表示受此影响，在各种提示词长度下，SM 做有用功的时间还剩几成。另一条线稍后再讲。


# %%
def useful(m, n, BM, BN, sms=132):
    # The share of all SMs' time that goes into C. || 所有 SM 的时间里，用来计算 C 的比例。
    waves = math.ceil(math.ceil(m / BM) * math.ceil(n / BN) / sms)
    return m * n / (waves * sms * BM * BN)


def with_best_width(m, n):
    return max(useful(m, n, 128, BN) for BN in range(64, 257, 8))


prompts = range(8, 2049, 8)
lines = {
    "128 × 256": [useful(m, 4096, 128, 256) for m in prompts],
    tr("the best width", "最合适的宽度"): [with_best_width(m, 4096) for m in prompts],
}
schedules.useful_work(prompts, lines, 4096)

# %% [markdown] tags=["en"]
# ### Stream-K, or narrower tiles
#
# Take 9 tiles and 4 SMs. Whole tiles need three waves, where 9 / 4 = 2.25 would do. There are two ways to get there.

# %% [markdown] tags=["zh"] twin="3a6daa60"
# ### Stream-K，还是更窄的分块
#
# 假设有 9 个分块、4 个 SM。按完整的分块来分要三个波次，而理想情况下只需 9 / 4 = 2.25 个。想达到这个数，有两条路。

# %%
schedules.schedules()

# %% [markdown] tags=["en"]
# **Stream-K** (Osama and others, 2023) deals out steps along $K$ in place of tiles. SM 0 takes tiles 0 and 1, and the first quarter of tile 2. SM 1 does the rest of tile 2, and so on. That balances the SMs for any shape. But a shared tile's FP32 sums, 128 KB at our size, have to go through global memory from one SM to the other, and be added in a fixed order if every run is to give the same bits.
#
# **Narrower tiles** need no such exchange. At three quarters of the width there are 12 tiles, which fill three shorter waves. 1500 × 6144 is like that: in tiles of 128 × 192, it has 12 × 32 = 384, and three waves have room for 396. `wgmma` takes any multiple of 8 as its width, so there is much to choose from. That is the other line in the plot above. For long prompts it leaves stream-K little to gain, so `hopper` goes this way. For short ones, it has three more choices:
#
# - **Tiles of 64 rows**, with one consumer, for a small $C$. Small tiles reuse less, so up to eight blocks can share theirs by multicast.
# - **Swapped operands.** A tile's rows come in 64s, so $M = 200$ wastes 56 of 256. But $C^T = B^T A^T$, and there the 200 is a width.
# - **Split-K within a cluster**, for when even that leaves SMs idle. It is [chapter 09](09_split_k.ipynb)'s idea, but the blocks send their sums straight to each other's shared memory, so it takes no second launch.
#
# A cost model like chapter 10's ranks the combinations, by their waves, steps and bytes. `wgmma_configs` lists them, the best first. Let's allow one choice after the other, on four products from Llama's layers.

# %% [markdown] tags=["zh"] twin="a13384d2"
# **Stream-K**（Osama 等，2023）分配的不是分块，而是沿 $K$ 的各步计算。0 号 SM 负责分块 0、分块 1，以及分块 2 的前四分之一；1 号 SM 接着算完分块 2，依此类推。不管什么形状，这样都能分得很均匀。代价是，由两个 SM 分担的分块，其 FP32 部分和（按我们的尺寸是 128 KB）要经全局内存从一个 SM 传给另一个；想让每次运行的结果逐位相同，还得按固定的顺序相加。
#
# **更窄的分块**不需要这种交换。宽度缩到四分之三，分块就变成 12 个，正好排满三个较短的波次。1500 × 6144 就是这种情形：改用 128 × 192 的分块，共有 12 × 32 = 384 个，而三个波次能容纳 396 个。`wgmma` 的宽度可以是 8 的任意倍数，挑选的余地很大，前面图中的另一条线就是这样得来的。提示词较长时，Stream-K 的提升空间已经很小，所以 `hopper` 走的是这条路。对于较短的提示词，它另有三个可选的手段：
#
# - **64 行的分块**，只用一个消费者，适合较小的 $C$。分块小了复用就少，所以最多可以让八个线程块通过多播共用分块。
# - **交换两个操作数**。分块的行数以 64 为单位，所以 $M = 200$ 时，256 行里要浪费 56 行。但 $C^T = B^T A^T$，这样一换，200 就成了宽度。
# - **线程块簇内的 split-K**，用于分块缩小后仍有 SM 空闲的情形。思路来自[第 09 章](09_split_k.ipynb)，只是各线程块把部分和直接送进对方的共享内存，不必再启动一次核函数。
#
# 与第 10 章类似，这里也用一个代价模型，根据波次、步数和字节数给各种组合排序；`wgmma_configs` 会把它们从好到差列出来。下面取 Llama 各层里的四个乘法，逐项启用这些选择。


# %%
shapes = (96, 2048, 8192), (200, 3072, 2048), (640, 2048, 8192), (1500, 6144, 4096)
allowed = {  # what each step may choose from || 每一步可以从哪些配置里挑选
    "widths": lambda c: c.BM == 128 and not c.swapped and c.cluster == 1,
    "rows": lambda c: c.cluster == 1,
    "multicast": lambda c: c.splits == 1,
    "splits": lambda c: True,
}


def time_shapes():
    shares = {}
    for m, n, k in shapes:
        A, B = operands(m, k)[0], operands(n, k)[1]
        a, b, c = cuda.to_device(A), cuda.to_device(B), cuda.device_array((m, n), float16)
        with prepared(a, b, c, 1.0, 0.0, None, None, 0) as (problem, _):
            ranked = list(wgmma_configs(problem))
        configs = {name: next(filter(test, ranked)) for name, test in allowed.items()}
        contenders = {"cuBLAS": lambda stream, a=a, b=b, c=c: bench.cublas_gemm(a, b, c, stream)}
        for name, config in {"fixed": WgmmaConfig(128, 256), **configs}.items():

            def launch(stream, a=a, b=b, c=c, config=config):
                with prepared(a, b, c, 1.0, 0.0, None, None, stream) as (problem, _):
                    run_wgmma(problem, config)

            c.copy_to_device(np.full((m, n), np.nan, float16))
            launch(0)
            assert np.allclose(c.copy_to_host()[-1], A[-1].astype(float32) @ B, atol=0.3)
            contenders[name] = launch
        seconds = bench.beside(contenders)
        shares |= {f"{name} {m}": seconds["cuBLAS"] / each for name, each in seconds.items()}
    return shares


shares = bench.experiment("13_shapes", time_shapes, needs="hopper")
labels = {
    "fixed": "128 × 256",
    "widths": tr("+ any width", "+ 任意宽度"),
    "rows": tr("+ 64 rows, or swapped", "+ 64 行或交换操作数"),
    "multicast": tr("+ multicast", "+ 多播"),
    "splits": "+ split-K",
}
table = [
    [label, *(round(100 * shares[f"{name} {m}"]) for m, _, _ in shapes)]
    for name, label in labels.items()
]
show.table([tr("% of cuBLAS", "占 cuBLAS（%）"), *map(shape_name, shapes)], table, shares.origin)

# %% [markdown] tags=["en"]
# On the recorded run, the kernel that matched cuBLAS on cubes gets a sixth to three quarters of cuBLAS's speed here, and the choice of width wins most of that back. Split-K matters only for the smallest $C$. Some rows are slower than the one above: with more to choose from, the cost model can also choose worse, as when it swaps the operands at $M = 200$. `minfer.tune` times its best candidates instead, and keeps the fastest.
#
# ## What limits it now
#
# Four shapes that we picked prove little. So `minfer bench` draws its own from a seed: the layers of five models with prompts of any length, and sizes that are wholly random. The cost model was fitted to other shapes. These maps show `kernel="auto"` in the recorded run, and `minfer bench --seed 7` draws new ones for your GPU. Ratios are averaged by their *geometric mean*, in which 200% and 50% make 100%.

# %% [markdown] tags=["zh"] twin="416b68f6"
# 在实测记录里，那个在方阵上追平了 cuBLAS 的核函数，到这里速度只有 cuBLAS 的六分之一到四分之三；光是挑选宽度，就追回了大部分差距。split-K 只对最小的那个 $C$ 有用。表中有的行比上一行还慢：选项多了，代价模型也可能选得更差，比如 $M = 200$ 时它选择交换操作数，反而慢了。`minfer.tune` 则会实测代价模型最看好的那些配置，留下最快的。
#
# ## 现在的瓶颈
#
# 自己挑的四个形状说明不了多少问题，所以 `minfer bench` 用随机种子来抽取形状：一类是五个模型的各层配上任意长度的提示词，另一类的尺寸完全随机。代价模型是用别的形状拟合的。下面两幅图是实测记录里 `kernel="auto"` 的成绩；运行 `minfer bench --seed 7`，可以在你的 GPU 上另抽一批。比例的平均值用**几何平均**来算，200% 和 50% 的几何平均是 100%。

# %%
plots.share_map(bench.load(), dtype="bfloat16", transposed=True)

# %%
plots.share_map(bench.load(), dtype="float16", shapes=random_shapes())

# %% [markdown] tags=["en"]
# We are ahead on small products, where starting and ending a kernel is much of the time, and about level on large layers. We are behind on some large random shapes. There the cost model has picked the wrong tile: on the two worst, `minfer.tune` wins back nearly all of the gap.
#
# On large products the limit seems to be energy, for us and for cuBLAS alike. So each multiplication has to cost less, and that means fewer bits. [Chapter 14](14_int8.ipynb) runs this same pipeline on 8-bit integers.
#
# ## Exercises
#
# | Exercise | What you do | |
# |:--|:--|:--|
# | [Bug hunt: a pipeline that hangs](../../exercises/13_hanging_pipeline.ipynb) | Mend four mistakes in a producer and its consumer | [answer](../../solutions/13_hanging_pipeline.ipynb) |
# | [TMA's 128-byte swizzle](../../exercises/13_swizzle.ipynb) | Write the pattern for rows and columns, and transpose through it without conflicts | [answer](../../solutions/13_swizzle.ipynb) |
# | [The order of a persistent grid's tiles](../../exercises/13_tile_order.ipynb) | Deal out the tiles so that each wave reads few strips | [answer](../../solutions/13_tile_order.ipynb) |
#
# And one on paper: a phase is only one bit. If a barrier flipped twice while a slow consumer wasn't looking, the consumer would take it for unchanged, and wait for ever. Why can't that happen?
#
# <details>
# <summary>Answer</summary>
#
# For `full` to flip a second time, the producer must refill the slot. Before that it waits at `empty`, which needs an arrival from every consumer, the slow one too. And that one arrives only after it has seen the first flip. The same holds the other way round, so neither side can get more than one lap ahead of the other.
#
# </details>
#
# ## Take your GEMM up a level
#
# **Levels 4 to 6** of [your own FP16 GEMM](../../exercises/my_hgemm.ipynb) are this chapter's: TMA and `wgmma`, then a producer and consumers, then a persistent grid. You need no GPU, and a pipeline that would hang gets a report that says why.
#
# Stuck, or joining late? `minfer reset my_hgemm --level 5` starts you from level 4's answer, and keeps your work in `set-aside/`.

# %% [markdown] tags=["zh"] twin="f0e3ef3a"
# 乘法规模小的时候，核函数的启动和结束占了不少时间，这时我们领先；在较大的网络层上，双方大致持平。落后的是一些较大的随机形状，原因是代价模型选错了分块：在最差的两个形状上，`minfer.tune` 能追回几乎全部的差距。
#
# 对大矩阵来说，瓶颈看来是能耗，我们和 cuBLAS 都一样。想再快，就得让每次乘法更省电，也就是用更少的位。[第 14 章](14_int8.ipynb)会让这同一条流水线去算 8 位整数。
#
# ## 练习
#
# | 练习 | 内容 | |
# |:--|:--|:--|
# | [找错：卡死的流水线](../../exercises/13_hanging_pipeline.ipynb) | 改正生产者和消费者里的四个错误 | [答案](../../solutions/13_hanging_pipeline.ipynb) |
# | [TMA 的 128 字节 swizzle](../../exercises/13_swizzle.ipynb) | 用行号和列号写出重排的规律，再借助它做无冲突的转置 | [答案](../../solutions/13_swizzle.ipynb) |
# | [持久化核函数的分块顺序](../../exercises/13_tile_order.ipynb) | 分配分块，让每个波次读的条带尽量少 | [答案](../../solutions/13_tile_order.ipynb) |
#
# 再来一道笔算题：相位只有一位。假如某个消费者动作慢，屏障趁它不注意翻转了两次，它就会以为相位没变，永远等下去。为什么不会发生这种事？
#
# <details>
# <summary>答案</summary>
#
# `full` 要第二次翻转，生产者就得重新填这个槽位；而在此之前它要在 `empty` 上等待，`empty` 又需要每个消费者都到达，包括那个慢的。慢的消费者只有看到了第一次翻转才会到达。反过来也是同样的道理，所以任何一方都不可能领先对方超过一圈。
#
# </details>
#
# ## 把你的 GEMM 升一级
#
# [你自己的 FP16 GEMM](../../exercises/my_hgemm.ipynb) 的**第 4 到第 6 级**属于本章：先用上 TMA 和 `wgmma`，再分出生产者和消费者，最后写成持久化核函数。你不需要 GPU；流水线如果会卡死，报告会告诉你原因。
#
# 卡住了，或者中途才加入？`minfer reset my_hgemm --level 5` 会以第 4 级的答案为起点，你原来的内容保存在 `set-aside/` 里。
