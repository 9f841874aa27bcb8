# %% [markdown] tags=["en"]
# # 12 · Tensor cores
#
# [Chapter 11](11_fusion_and_batches.ipynb) ended with a kernel that is limited by the FP32 units themselves. To go faster we need other units. NVIDIA's data-centre GPUs since the V100, and its RTX cards, have **tensor cores**, which multiply small matrices of 16-bit numbers in one instruction.
#
# | FMAs in each clock, on one SM | T4 | A100 | H100, H200 |
# |:--|--:|--:|--:|
# | FP32 units | 64 | 64 | 128 |
# | tensor cores, FP16 | 512 | 1,024 | 2,048 |
#
# These are NVIDIA's figures. The arithmetic is 8 or 16 times as fast, and memory is no faster than before, so most of this chapter is about keeping the tensor cores fed. It takes three new instructions: `mma` multiplies, `ldmatrix` brings its operands from shared memory, and `cp.async` fills shared memory. The simulator runs all three.
#
# We add them one at a time to one flat kernel. Its three versions are the answers to levels 1 to 3 of [your own FP16 GEMM](../../exercises/my_hgemm.ipynb), so you may like to try each level before you read its listing.

# %% [markdown] tags=["zh"] twin="5c773ef2"
# # 12 · Tensor Core
#
# [第 11 章](11_fusion_and_batches.ipynb)结束时，核函数的瓶颈已经是 FP32 运算单元本身。想再快，就得换一种运算单元。NVIDIA 自 V100 以来的数据中心 GPU，以及 RTX 系列显卡，都配备了 **Tensor Core**（张量核心），一条指令就能把两个由 16 位数组成的小矩阵相乘。
#
# | 一个 SM 每周期完成的 FMA | T4 | A100 | H100、H200 |
# |:--|--:|--:|--:|
# | FP32 单元 | 64 | 64 | 128 |
# | Tensor Core，FP16 | 512 | 1024 | 2048 |
#
# 以上是 NVIDIA 公布的数字。运算快到了原来的 8 倍或 16 倍，内存却还是原来的速度，所以本章的大部分篇幅都在讲怎样及时给 Tensor Core 供数。为此要用到三条新指令：`mma` 做乘法，`ldmatrix` 从共享内存取来操作数，`cp.async` 负责填充共享内存。这三条指令都能在模拟器上运行。
#
# 我们把它们逐条加进同一个核函数。得到的三个版本，正是[你自己的 FP16 GEMM](../../exercises/my_hgemm.ipynb) 第 1 到第 3 级的答案，所以不妨每一级都先自己试试，再看代码。

# %%
import numpy as np
from ml_dtypes import bfloat16, finfo
from numpy import float16, float32, uint32

import minfer
from minfer import bench, cuda, plots, sim
from minfer.bench.experiments import recording
from minfer.course import show
from minfer.course.hgemm import pipelined, shared_tiles, swizzled_tiles
from minfer.course.hgemm.timing import race, so_far
from minfer.intrinsics import (
    commit_copies,
    copy_async,
    ldmatrix,
    ldmatrix_trans,
    load_words,
    mma_f16,
    pack_f16,
    store_rounded,
    store_words,
    unroll,
    wait_copies,
)
from minfer.kernels import tensor_core
from minfer.kernels.edges import device_function
from minfer.kernels.registers import clear
from minfer.kernels.tensor.config import F16, Access, EpilogueConfig
from minfer.ops.gemm import prepared
from minfer.ops.tensor import run_mma
from minfer.ops.tensor_plans import LARGE, SMALL
from minfer.plots import interactive
from minfer.plots.diagrams import tensor_cores

minfer.set_language(tr("en", "zh"))
random = np.random.default_rng(0)

# %% [markdown] tags=["en"]
# ## Sixteen bits
#
# A floating-point number spends some of its bits on the exponent, which sets its range, and the rest on the fraction, which sets its precision. There are two usual ways to make do with sixteen. **FP16** gives up some of each. **BF16** is the upper half of an FP32: all of the range, and little precision.

# %% [markdown] tags=["zh"] twin="dbb301b8"
# ## 16 位浮点数
#
# 浮点数的位分成两部分：指数决定能表示的范围，尾数决定精度。只用 16 位时，常见的分法有两种。**FP16** 在两方面各让一步；**BF16** 则直接取 FP32 的高 16 位，范围一点不少，精度所剩不多。

# %%
tensor_cores.formats()

# %% [markdown] tags=["en"]
# What does that do to a product? There are three places to round: the inputs, the running sums, and the result. NumPy can try each of them, with BF16 from the `ml_dtypes` package.

# %% [markdown] tags=["zh"] twin="518ca0e9"
# 这对矩阵乘法有多大影响？可能发生舍入的地方有三处：输入、累加过程中的部分和，以及最终结果。我们用 NumPy 逐一试验，其中 BF16 由 `ml_dtypes` 包提供。

# %%
A, B = random.standard_normal((16, 4096)), random.standard_normal((4096, 16))


def error(inputs, sums, result):
    total = np.zeros((16, 16), sums)
    for a, b in zip(A.T.astype(inputs), B.astype(inputs), strict=True):
        total = (total + np.outer(a.astype(float32), b.astype(float32))).astype(sums)
    return f"{np.linalg.norm(total.astype(result) - A @ B) / np.linalg.norm(A @ B):.1e}"


show.table(
    [
        "K = 4096",
        tr("largest number", "最大值"),
        tr("error: inputs rounded", "误差：只舍入输入"),
        tr("and the result", "再舍入结果"),
        tr("and the sums", "再舍入部分和"),
    ],
    [
        [
            name,
            f"{float(finfo(x).max):.5g}",
            error(x, float32, float32),
            error(x, float32, x),
            error(x, x, x),
        ]
        for name, x in {"FP32": float32, "FP16": float16, "BF16": bfloat16}.items()
    ],
    tr("Relative errors against float64, computed here", "以 float64 为准的相对误差，由本机算出"),
)

# %% [markdown] tags=["en"]
# Rounding the inputs leaves between three and four good digits in FP16, and one fewer in BF16. Rounding the result once more adds little. But keeping the *sums* in 16 bits is tens of times worse, because each of the $K$ additions rounds again. So our kernels take **16-bit inputs and keep FP32 sums**, as tensor cores are built to do.
#
# FP16 has a trap of its own: anything much above 65,504 becomes infinity. That is why neural networks, which tolerate noise far better than overflow, are mostly trained in BF16. Tensor cores run both at the same speed, though a T4 has only FP16. The choice is yours to make: `minfer.gemm` never rounds float32 inputs behind your back.
#
# A register has 32 bits, so it holds two such numbers side by side. We call that a **word**. `minfer.intrinsics` has what we need to handle words:
#
# - `pack_f16(low, high)` rounds two floats into one word.
# - `load_words(X, (i, j), n)` loads 1, 2 or 4 words just as they lie in memory, and `store_words(X, (i, j), words)` stores them.
# - `load_or_zero(X, i, j, inside)` widens one 16-bit element to a float32, and `store_rounded(X, (i, j), floats)` rounds floats to the type of the array.
#
# ## One mma
#
# So far, each thread has done its own arithmetic. `mma`, for *matrix multiply-accumulate*, is done by **a whole warp together**:
#
# $$C_{16 \times 8} \mathrel{+}= A_{16 \times 16} \, B_{16 \times 8}$$
#
# That is 2,048 FMAs in one instruction, where a warp's ordinary FMA does 32. The three matrices are in registers, spread over the lanes. A lane's share is its *fragment*: four words of $A$, two words of $B$, and four FP32 sums. The hardware decides who holds what. Step through the lanes, and watch the fragment move along a row and then down. Then pick an element of $C$, to see which lanes hold the row and the column that it is made from.

# %% [markdown] tags=["zh"] twin="444456fe"
# 只舍入输入时，FP16 还剩三到四位有效数字，BF16 再少一位。结果再舍入一次，误差增加得不多。但如果连**部分和**也用 16 位保存，误差就会大上几十倍，因为 $K$ 次加法每一次都要舍入。所以我们的核函数采用 **16 位输入、FP32 累加**，Tensor Core 也正是为此设计的。
#
# FP16 还有一个陷阱：比 65504 再大一些的数就成了无穷大。神经网络不太怕噪声，却很怕上溢，所以训练时大多用 BF16。两种格式在 Tensor Core 上一样快，不过 T4 只支持 FP16。用哪一种由你决定：`minfer.gemm` 绝不会悄悄把 float32 输入舍入成 16 位。
#
# 一个寄存器有 32 位，正好并排放下两个这样的数，我们称之为一个**字**（word）。处理字所需的函数都在 `minfer.intrinsics` 里：
#
# - `pack_f16(low, high)` 把两个浮点数舍入后打包成一个字。
# - `load_words(X, (i, j), n)` 按内存里的原样读取 1、2 或 4 个字，`store_words(X, (i, j), words)` 把它们原样写入。
# - `load_or_zero(X, i, j, inside)` 把单个 16 位元素扩展成 float32，`store_rounded(X, (i, j), floats)` 则把浮点数舍入成数组的类型再写入。
#
# ## 一条 mma 指令
#
# 到目前为止，每个线程都是各算各的。`mma`（matrix multiply-accumulate，矩阵乘累加）却要由**整个线程束合作**完成：
#
# $$C_{16 \times 8} \mathrel{+}= A_{16 \times 16} \, B_{16 \times 8}$$
#
# 一条指令就是 2048 次 FMA，而线程束执行一条普通的 FMA 指令只有 32 次。三个矩阵都放在寄存器里，分散在各个 lane 手中。一个 lane 分到的那一份就是它的**片段**（fragment）：$A$ 的四个字、$B$ 的两个字，以及四个 FP32 累加器。谁拿哪些元素，是硬件规定好的。请逐个切换 lane，看片段怎样先沿着一行移动、再换到下一行。然后点选 $C$ 的一个元素，看看算它所需的那一行和那一列都在哪些 lane 手里。

# %%
interactive.fragments(lane=5)

# %% [markdown] tags=["en"]
# There is only one pattern here. Every matrix is made of 8 × 8 **patches**. In a patch, each *group* of four lanes has one row, and each lane two neighbours in that row. For $B$, read "column" for "row", so that the two numbers in a word are neighbours along $K$ in both inputs. With `g = lane // 4` and `t = lane % 4`:
#
# | Register | Holds | Register | Holds |
# |:--|:--|:--|:--|
# | `a[0]` | `A[g, 2t]`, `A[g, 2t+1]` | `b[0]` | `B[2t, g]`, `B[2t+1, g]` |
# | `a[1]` | the same, 8 rows down | `b[1]` | the same, 8 further along $K$ |
# | `a[2]` | `a[0]`'s, 8 further along $K$ | `acc[0]`, `acc[1]` | `C[g, 2t]`, `C[g, 2t+1]` |
# | `a[3]` | 8 down and 8 further | `acc[2]`, `acc[3]` | the same, 8 rows down |
#
# Here is the smallest kernel that uses it. It is given $B$ transposed, so that every word can be loaded as it is.

# %% [markdown] tags=["zh"] twin="6067c75d"
# 图里其实只有一种规律。每个矩阵都由 8 × 8 的**小块**（patch）拼成；在一个小块里，每四个 lane 为一**组**，一组管一行，每个 lane 拿这一行里相邻的两个元素。对 $B$ 则要把“行”换成“列”，这样在两个输入里，同一个字中的两个数都是沿 $K$ 相邻的。记 `g = lane // 4`、`t = lane % 4`：
#
# | 寄存器 | 内容 | 寄存器 | 内容 |
# |:--|:--|:--|:--|
# | `a[0]` | `A[g, 2t]`、`A[g, 2t+1]` | `b[0]` | `B[2t, g]`、`B[2t+1, g]` |
# | `a[1]` | 同上，下移 8 行 | `b[1]` | 同上，沿 $K$ 前进 8 个元素 |
# | `a[2]` | 同 `a[0]`，沿 $K$ 前进 8 个元素 | `acc[0]`、`acc[1]` | `C[g, 2t]`、`C[g, 2t+1]` |
# | `a[3]` | 下移 8 行，再前进 8 个元素 | `acc[2]`、`acc[3]` | 同上，下移 8 行 |
#
# 下面是用到这条指令的最简单的核函数。传给它的是 $B$ 的转置，所以每个字都可以原样读入。


# %%
@device_function
def word(X, row, col):
    return load_words(X, (row, col), 1)[0]


@cuda.jit
def one_mma(A, Bt, C):
    lane = cuda.threadIdx.x
    g, k = lane // 4, lane % 4 * 2
    a = word(A, g, k), word(A, g + 8, k), word(A, g, k + 8), word(A, g + 8, k + 8)
    b = word(Bt, g, k), word(Bt, g, k + 8)
    acc = cuda.local.array(4, float32)
    for i in unroll(4):
        acc[i] = 0
    mma_f16(acc, a, b)
    for i in unroll(4):
        C[g + i // 2 * 8, lane % 4 * 2 + i % 2] = acc[i]


A, B = (random.standard_normal(shape).astype(float16) for shape in [(16, 16), (16, 8)])
C = np.full((16, 8), np.nan, float32)
print(sim.run(one_mma, 1, 32, A, B.T.copy(), C))
right = np.allclose(C, A.astype(float32) @ B.astype(float32), atol=1e-5)
print(tr("equal to NumPy's product:", "与 NumPy 的结果一致："), right)

# %% [markdown] tags=["en"]
# Lane 5 ends up with `C[1, 2]`, though it held only a quarter of row 1 of $A$, and nothing of column 2 of $B$. The tensor core reads the registers of all 32 lanes. So **every lane must reach the `mma`**, even one whose outputs lie past an edge. Guard the loads and the stores, give zeros for what isn't there, and never guard the `mma`.
#
# **Try it.** Say what will happen, and then make each change.
#
# 1. Put the `mma_f16` under `if g < 5:`.
# 2. Swap the second and third words of `a`.
# 3. Swap the two halves of $K$ in both inputs: `a[0]` with `a[2]`, `a[1]` with `a[3]`, and `b[0]` with `b[1]`.
#
# <details>
# <summary>What happens</summary>
#
# 1. The simulator reports that only 20 of the warp's lanes reach the `mma`. On a GPU the outcome is undefined.
# 2. No finding, and a wrong product. To the hardware, any four words are a fragment. Only a test can catch this, and not if its $A$ is all ones, or the identity.
# 3. The product is still right. A sum doesn't care about the order of its terms, as long as $A$ and $B$ agree on it.
#
# </details>
#
# ## Level 1: mma from shared tiles
#
# Now a whole GEMM, on the plan of chapter 05. A block of four warps computes 128 × 128 outputs, from tiles that are 64 deep. A warp has 64 × 64 of them, which is 4 × 8 `mma` tiles, so a lane has 128 sums.
#
# The tiles are copied in **chunks** of 16 bytes, or 8 elements: `load16_or_zero` loads one as four words, or gives zeros if it isn't `inside`. They go to *dynamic* shared memory. `cuda.shared.array(0, ...)` is one flat array, the same in every function that asks for it, and the launch's fourth item gives its size. `place` says where in a tile an element is kept, which for now is where you would expect.

# %% [markdown] tags=["zh"] twin="17a8c753"
# 5 号 lane 最后得到了 `C[1, 2]`，可它手里只有 $A$ 第 1 行的四分之一，$B$ 的第 2 列更是一个数也没有。Tensor Core 读的是全部 32 个 lane 的寄存器，所以**每个 lane 都必须执行到 `mma`**，哪怕它负责的输出已经在边界之外。边界判断只加在读写上，不存在的元素用零代替，千万不要给 `mma` 加条件。
#
# **动手试试**：先说说会发生什么，再依次做下面的改动。
#
# 1. 把 `mma_f16` 放到 `if g < 5:` 里面。
# 2. 交换 `a` 的第二个字和第三个字。
# 3. 在两个输入里都把 $K$ 的前后两半对调：`a[0]` 换 `a[2]`，`a[1]` 换 `a[3]`，`b[0]` 换 `b[1]`。
#
# <details>
# <summary>会发生什么</summary>
#
# 1. 模拟器报告：线程束里只有 20 个 lane 执行到 `mma`。在 GPU 上，这种行为是未定义的。
# 2. 模拟器没有发现问题，乘积却是错的。在硬件看来，随便四个字都是一个片段。这种错误只能靠测试发现，而且测试用的 $A$ 不能是全 1 矩阵或单位矩阵。
# 3. 乘积仍然正确。求和不在乎各项的先后，只要 $A$ 和 $B$ 用的是同一种顺序。
#
# </details>
#
# ## 第 1 级：用共享内存分块做 mma
#
# 现在按第 05 章的思路写一个完整的 GEMM。一个线程块有四个线程束，计算 128 × 128 个输出，分块的深度是 64。每个线程束负责其中的 64 × 64 个，即 4 × 8 个 `mma` 分块，所以一个 lane 有 128 个累加器。
#
# 分块以**段**（chunk）为单位复制，一段是 16 字节，即 8 个元素：`load16_or_zero` 把一段读成四个字，`inside` 为假时则给出零。分块存放在**动态**共享内存里：`cuda.shared.array(0, ...)` 是一个一维数组，不管在哪个函数里声明，得到的都是同一个，大小由启动配置的第四项给出。`place` 给出一个元素在分块里的存放位置，眼下就是最平常的那个位置。

# %%
show.source(shared_tiles, "BM, BN, BK =", "store_words(shared")

# %% [markdown] tags=["en"]
# A warp builds its fragments by the table above. A word of $A$ lies in memory just as `mma` wants it. A word of a row-major $B$ takes two loads, from two rows. At the end, `write_strip` rounds each pair of sums and stores it.

# %% [markdown] tags=["zh"] twin="635d98f4"
# 线程束按前面的表格拼出片段。$A$ 的一个字在内存里的样子正是 `mma` 需要的；行主序的 $B$ 则要从两行里各读一个元素，才能拼成一个字。最后，`write_strip` 把累加结果两个一组地舍入并写回。

# %%
show.source(shared_tiles, "def multiply_tiles", "write_strip(C, acc[i]")

# %% [markdown] tags=["en"]
# Chunks need rows that are multiples of 16 bytes. For any others, `launch` falls back on `any_rows`, a kernel like chapter 01's. **For tensor cores, keep each row a multiple of 8 of these numbers.** `race` checks each level's result, and then times it beside cuBLAS.

# %% [markdown] tags=["zh"] twin="c765c489"
# 按段复制，要求每行都是 16 字节的整数倍；否则 `launch` 就改用 `any_rows`，那是一个和第 01 章差不多的核函数。**使用 Tensor Core 时，请让每行的元素个数是 8 的倍数**。`race` 先检查每一级的结果，再把它和 cuBLAS 放在一起计时。

# %%
show.source(shared_tiles.launch)

# %%
answers = {"1": shared_tiles.launch, "2": swizzled_tiles.launch, "3": pipelined.launch}
# The GPUs with BF16 are those with cp.async. || 支持 BF16 的 GPU 也就是支持 cp.async 的 GPU。
levels = bench.experiment("12_levels", lambda: race(answers), needs="bfloat16")
so_far(levels, 1)

# %% [markdown] tags=["en"]
# ## Loading fragments: ldmatrix
#
# Level 1 spends its time on the fragments. For the 32 `mma`s of one step of 16 along $K$, a warp makes 16 loads for $A$ and 32 for $B$, and every one of them has bank conflicts.
#
# `ldmatrix` loads four patches in one instruction. A row of a patch is one chunk, so four patches have 32 chunks: one for each lane to point at. Lanes 0 to 7 give the addresses of the first patch's rows, lanes 8 to 15 those of the second, and so on. Each lane then receives one word of each patch, in just the pattern that `mma` wants. **What a lane points at is not what it gets.**

# %% [markdown] tags=["zh"] twin="2abe2737"
# ## 加载片段：ldmatrix
#
# 第 1 级的时间都花在了片段上。沿 $K$ 每前进 16 算作一步，一步有 32 条 `mma`。为此，一个线程束要为 $A$ 读 16 次，为 $B$ 读 32 次，而且次次都有 bank 冲突。
#
# `ldmatrix` 一条指令就能加载四个小块。小块的一行恰好是一段，四个小块共有 32 段，正好每个 lane 指定一段：0 到 7 号 lane 给出第一个小块各行的地址，8 到 15 号 lane 给出第二个小块的，依此类推。随后，每个 lane 从每个小块里各收到一个字，排列方式恰好就是 `mma` 需要的。**lane 指定的数据，并不是它收到的数据**。

# %%
tensor_cores.rows_and_words(lane=5)

# %% [markdown] tags=["en"]
# `ldmatrix_trans` transposes each patch on the way, at no cost: lane `4g + t` gets elements `2t` and `2t+1` of *column* `g`. Pointed at a 16 × 16 square of a row-major $B$ in the same way, it gives `b[0]` and `b[1]` for the left eight columns, and then for the right eight.
#
# This kernel stages a tile of 16 × 64, and reads the fragments of its first 16 columns. Element `[i, j]` has the value `100 * i + j`, so we can see where each came from. `place` again says where an element is kept.

# %% [markdown] tags=["zh"] twin="811f76a6"
# `ldmatrix_trans` 会在途中把每个小块转置，而且没有额外开销：`4g + t` 号 lane 收到的是第 `g` **列**的第 `2t`、`2t+1` 个元素。用同样的办法让它指向行主序的 $B$ 中一个 16 × 16 的方块，得到的四个字依次是左边八列的 `b[0]`、`b[1]` 和右边八列的 `b[0]`、`b[1]`。
#
# 下面的核函数把一个 16 × 64 的分块放进共享内存，再读出前 16 列的片段。元素 `[i, j]` 的值是 `100 * i + j`，一看就知道它来自哪里。`place` 仍然给出元素存放的位置。


# %%
@device_function
def plain(row, col):
    return row, col


def read_square(place, pitch=64):
    @cuda.jit
    def reader(A, received):
        tile = cuda.shared.array((16, pitch), float16, alignment=128)
        lane = cuda.threadIdx.x
        for row in range(lane // 8, 16, 4):
            col = lane % 8 * 8
            store_words(tile, place(row, col), load_words(A, (row, col), 4))
        cuda.syncwarp()
        store_words(received, (lane, 0), ldmatrix(tile, place(lane % 16, lane // 16 * 8)))

    A = np.add.outer(100 * np.arange(16), np.arange(64)).astype(float16)
    received = np.zeros((32, 8), float16)
    return sim.run(reader, 1, 32, A, received, compile_check=False), received.astype(int)


report, received = read_square(plain)
print(report)
print(tr("lane 5 received", "5 号 lane 收到"), received[5].reshape(4, 2).tolist())

# %% [markdown] tags=["en"]
# The fragment is right, but look at the shared load: **32 wavefronts**, where four patches of 128 bytes should take four.
#
# ## Swizzling
#
# A patch can be served in one wavefront if its eight chunks cover all 32 banks. But our tile's rows are 128 bytes long, exactly once across the banks, so the same chunk of every row lies in the same four. That is an eight-way conflict.
#
# [Chapter 06](06_wide_accesses.ipynb) cured this with padding, and an extra chunk in each row works here too. The other cure costs no memory: **keep each row's chunks in a different order**. Store chunk $c$ of row $r$ in position $c \oplus (r \bmod 8)$, where $\oplus$ is exclusive or. This is called a **swizzle**.

# %% [markdown] tags=["zh"] twin="e27735ff"
# 片段是对的，可是看看读共享内存的那一行：**32 个 wavefront**。四个小块各 128 字节，本来 4 个 wavefront 就够了。
#
# ## swizzle：重排地址
#
# 一个小块的八段如果恰好覆盖全部 32 个 bank，一个 wavefront 就能读完。可我们的分块每行 128 字节，正好把所有 bank 走一遍，于是各行的同一段都落在同样的四个 bank 上，形成八路冲突。
#
# [第 06 章](06_wide_accesses.ipynb)的对策是填充，在这里给每行多加一段也同样有效。另一种对策则不多占内存：**让每一行按不同的顺序存放各段**。把第 $r$ 行的第 $c$ 段放到位置 $c \oplus (r \bmod 8)$ 上，其中 $\oplus$ 是异或。这种做法叫作 **swizzle**（地址重排）。


# %%
@device_function
def swizzled(row, col):
    return row, col ^ (row % 8 * 8)  # a chunk is 8 elements || 一段是 8 个元素


tensor_cores.banks(plain=plain.py_func, swizzled=swizzled.py_func)

# %% [markdown] tags=["en"]
# Each box is a chunk, and the dark ones are one patch. With $r$ fixed, the XOR shuffles a row's eight chunks among themselves, so storing a row still uses every bank once. With $c$ fixed, eight rows give eight different positions, so reading a patch does too. Whoever writes the tile and whoever reads it just have to use the same `place`.
#
# Now try it on the whole `ldmatrix`. XOR with `r % 2`, `r % 4` and `r % 8` in turn: each further bit of the row halves the wavefronts. Then get down to four with padding alone, and compare the bytes. The table after the figure checks both cures on our kernel.

# %% [markdown] tags=["zh"] twin="40148ea3"
# 图中每格是一段，深色的八格是一个小块。固定 $r$，异或只是把一行的八段互换位置，所以写入一行时，每个 bank 仍然恰好用到一次。固定 $c$，八行得到八个不同的位置，所以读取一个小块时也是如此。写分块的一方和读分块的一方，只要用同一个 `place` 就行。
#
# 下面对整条 `ldmatrix` 试一试。依次与 `r % 2`、`r % 4`、`r % 8` 异或：行号每多用一位，wavefront 数就减半。再只靠填充把它降到 4，比较一下两种办法占用的字节数。图后的表格用我们的核函数验证了这两种办法。

# %%
interactive.swizzle()

# %%
layouts = {
    "plain": (plain, 64),
    tr("plain, padded to 72", "plain，每行填充到 72"): (plain, 72),
    "swizzled": (swizzled, 64),
}
rows = []
for name, layout in layouts.items():
    report, got = read_square(*layout)
    assert not report.findings and np.array_equal(got, received)
    counts = report.traffic.shared_load_wavefronts, report.traffic.shared_store_conflicts
    rows.append([name, *counts, report.shared_bytes])
show.table(
    [
        tr("layout", "布局"),
        tr("wavefronts of the ldmatrix", "ldmatrix 的 wavefront"),
        tr("conflicts of the stores", "写入时的冲突"),
        tr("shared memory, bytes", "共享内存（字节）"),
    ],
    rows,
    tr("Counted by the simulator", "由模拟器统计"),
)

# %% [markdown] tags=["en"]
# We take the swizzle. Shared memory is about to become scarce, and the hardware of the next chapter expects this very layout.
#
# ## Level 2: ldmatrix and a swizzle
#
# One XOR in `place`, and 8 loads for a step in place of 48. The pattern repeats every 8 rows, so whole squares of 16 rows can be added outside `place`, where they cost nothing: they become the instruction's constant offset.

# %% [markdown] tags=["zh"] twin="8e08a770"
# 我们选用 swizzle：共享内存马上就要不够用了，而且下一章的硬件要求的正是这种布局。
#
# ## 第 2 级：ldmatrix 与 swizzle
#
# 在 `place` 里加一次异或，每一步的读取也从 48 次减到 8 次。重排的规律每 8 行重复一次，所以行的偏移只要是 16 的倍数，就可以加在 `place` 外面，这样毫无开销：它成了指令里的常数偏移量。

# %%
show.changes(shared_tiles, swizzled_tiles)

# %%
so_far(levels, 2)

# %% [markdown] tags=["en"]
# ## A pipeline of copies
#
# In [chapter 08](08_double_buffering.ipynb), one round of arithmetic was long enough to hide a load from global memory. An H200's tensor cores finish a round sooner even with tiles eight times as deep, and the load takes as long as ever. We need several tiles on their way at once, and have no registers to keep them in.
#
# From the A100 on, `cp.async` copies a chunk from global to shared memory **without passing through registers**, and the thread doesn't wait for it. With no register to stall on, the waiting is ours to spell out:
#
# - `copy_async(tile, index, X, row, col, inside)` starts a copy of 16 bytes. If not `inside`, it writes zeros.
# - `commit_copies()` makes a *group* of the copies that this thread has started since the last one.
# - `wait_copies(n)` waits until at most the newest `n` of **this thread's** groups are unfinished.
#
# Shared memory becomes a ring of **slots**, each with room for a tile of $A$ and one of $B$. While one slot is multiplied, the others are being filled. That is a **pipeline**.

# %% [markdown] tags=["zh"] twin="41aaf352"
# ## 异步复制与流水线
#
# 在[第 08 章](08_double_buffering.ipynb)里，一轮运算的时间足以掩盖一次全局内存读取。换成 H200 的 Tensor Core，即使分块的深度是原来的八倍，一轮的时间也比原来短，读取的延迟却没变。我们需要让好几个分块同时在路上，又腾不出寄存器来暂存它们。
#
# 从 A100 起，`cp.async` 可以**不经过寄存器**，把一段数据从全局内存直接复制到共享内存，线程也不必等它完成，这叫**异步复制**（asynchronous copy）。以前线程用到尚未就绪的寄存器时会自动停顿，现在数据不经过寄存器，何时等待就得由我们自己写明：
#
# - `copy_async(tile, index, X, row, col, inside)` 发起一次 16 字节的复制；`inside` 为假时写入零。
# - `commit_copies()` 把这个线程自上次提交以来发起的复制编成一**组**（group）。
# - `wait_copies(n)` 等待**本线程**提交的各组复制完成，只有最新的 `n` 组可以不等。
#
# 共享内存于是成了一圈轮流使用的**槽位**（slot），每个槽位放得下 $A$、$B$ 各一个分块。一个槽位在参与运算时，其余的都在填充，这就是**流水线**（pipeline）。

# %%
tensor_cores.pipeline(slots=3)

# %% [markdown] tags=["en"]
# At the start of round $n$, the groups for tiles $n$ and $n + 1$ are under way, so `wait_copies(1)` waits for the older one. Then comes a barrier with two jobs, as in chapter 08. It tells each thread that *everyone's* chunks of tile $n$ have arrived, and that everyone has finished with tile $n - 1$, whose slot can now be refilled. Near the end of $K$ we go on committing groups, of zeros, so that the count stays right.
#
# The ring has to be filled before round 0, with one tile fewer than it has slots: that is the **prologue**. Here is all of it in a toy, for you to take apart. A block computes 64 × 64 outputs, and each of its four warps 32 × 32: two by four `mma` tiles. It takes only sizes that are multiples of 64.

# %% [markdown] tags=["zh"] twin="5deeacf3"
# 第 $n$ 轮开始时，分块 $n$ 和 $n + 1$ 的两组复制都在途中，`wait_copies(1)` 等的就是较早的那一组。接下来的屏障和第 08 章一样身兼两职：它让每个线程知道，分块 $n$ 里**所有线程**负责的段都已到齐，而且分块 $n - 1$ 大家都用完了，那个槽位可以重新填充。到了 $K$ 的末尾，我们仍然照常提交，只不过复制的全是零，这样组数才不会乱。
#
# 第 0 轮开始之前，得先往槽位里填入分块，个数比槽位数少一，这叫**预加载**（prologue）。下面的示例 `toy` 包含了全部这些步骤，可以随你改动。它的一个线程块计算 64 × 64 个输出，四个线程束各算 32 × 32，即 2 × 4 个 `mma` 分块。矩阵的尺寸必须是 64 的倍数。

# %%
SLOTS = 3


def make_toy(place):
    @device_function
    def start_copies(A, B, tiles, n):
        t, k0 = uint32(cuda.threadIdx.x), 64 * n
        a_tile, b_tile, inside = tiles[n % SLOTS, 0], tiles[n % SLOTS, 1], k0 < A.shape[1]
        for turn in unroll(4):
            row, col = 16 * turn + t // 8, t % 8 * 8
            copy_async(a_tile, place(row, col), A, 64 * cuda.blockIdx.y + row, k0 + col, inside)
            copy_async(b_tile, place(row, col), B, k0 + row, 64 * cuda.blockIdx.x + col, inside)
        commit_copies()

    @cuda.jit
    def toy(A, B, C):
        tiles = cuda.shared.array((SLOTS, 2, 64, 64), float16, alignment=128)
        acc = cuda.local.array((2, 4, 4), float32)
        clear(acc[0])
        clear(acc[1])
        t = uint32(cuda.threadIdx.x)
        wm, wn, lane = t // 64 * 32, t // 32 % 2 * 32, t % 32
        down, across = lane % 16, lane // 16 * 8  # for ldmatrix || 供 ldmatrix 使用

        for n in unroll(SLOTS - 1):
            start_copies(A, B, tiles, n)
        n = 0
        while 64 * n < A.shape[1]:
            wait_copies(SLOTS - 2)
            cuda.syncthreads()
            start_copies(A, B, tiles, n + SLOTS - 1)
            a_tile, b_tile = tiles[n % SLOTS, 0], tiles[n % SLOTS, 1]
            for k in unroll(0, 64, 16):
                upper = ldmatrix(a_tile, place(wm + down, k + across))
                lower = ldmatrix(a_tile, place(wm + 16 + down, k + across))
                for j in unroll(0, 4, 2):
                    b = ldmatrix_trans(b_tile, place(k + down, wn + 8 * j + across))
                    mma_f16(acc[0, j], upper, b[:2])
                    mma_f16(acc[1, j], lower, b[:2])
                    mma_f16(acc[0, j + 1], upper, b[2:])
                    mma_f16(acc[1, j + 1], lower, b[2:])
            n += 1
        wait_copies(0)

        top, left = 64 * cuda.blockIdx.y + wm + lane // 4, 64 * cuda.blockIdx.x + wn + lane % 4 * 2
        for i in unroll(2):
            for j in unroll(4):
                sums, row, col = acc[i, j], top + 16 * i, left + 8 * j
                store_rounded(C, (row, col), (sums[0], sums[1]))
                store_rounded(C, (row + 8, col), (sums[2], sums[3]))

    return toy


toy = make_toy(swizzled)
A, B = (random.standard_normal(shape).astype(float16) for shape in [(64, 320), (320, 64)])
C = np.full((64, 64), np.nan, float16)
print(sim.run(toy, 1, 128, A, B, C))
right = np.allclose(C, A.astype(float32) @ B.astype(float32), rtol=1e-3, atol=1e-3)
print(tr("equal to NumPy's product:", "与 NumPy 的结果一致："), right)

# %% [markdown] tags=["en"]
# **Try it.** Each of these mistakes can pass a test on a GPU, whenever the copies happen to be quick. Say what the simulator will report.
#
# 1. Wait for too little: `wait_copies(SLOTS - 1)`.
# 2. Put the barrier before the wait.
# 3. Start the copies earlier, at the very top of the loop, and change the wait to `wait_copies(SLOTS - 1)` to match.
#
# <details>
# <summary>What happens</summary>
#
# 1. A tile is used while a copy to it is under way. In round 0 there are only two groups, so the wait does nothing.
# 2. A race. Each thread waits for its own chunks, but `ldmatrix` reads chunks that other threads copy.
# 3. A race the other way round. The count is right, but a fast thread refills the slot that a slow one is still reading.
#
# </details>
#
# ## Level 3: a cp.async pipeline
#
# The same ring goes into level 2. Three slots take 96 KB. A block gets more than 48 KB only if the host has asked the driver for it, which Numba's own launch does not. [`@extended`](../../book/en/hopper.md), from `minfer`, has minfer launch the kernel and ask, on a GPU and on the simulator alike.
#
# With the ring alone, the tensor cores still pause after every barrier. Two more changes shorten that pause.
#
# - **The fragments are read one step ahead**, into two sets that take turns, as in chapter 08. The barrier can then come *before* a tile's last step, whose 32 `mma`s cover the wait for the next tile's first fragments. The copies go in between the steps.
# - **A thread works out its place in a tile only once.** In $A$'s tile, thread 37 starts at row 4, column 40. Its other chunks are 16, 32, … rows further down, where the swizzle is the same. `mine` is the matrix from that first chunk on, and `height` is how many of its rows exist (none past the right edge). So each chunk takes one addition, `at + down * width`, and one comparison. `opaque(x)` is just `x`, but keeps the compiler from taking those two apart again.

# %% [markdown] tags=["zh"] twin="a84fb657"
# **动手试试**：下面每一种错误，只要复制碰巧够快，都能在 GPU 上通过测试。先说说模拟器会报告什么。
#
# 1. 等得不够：改成 `wait_copies(SLOTS - 1)`。
# 2. 把屏障放到等待之前。
# 3. 提早发起复制：把它挪到循环的最开头，并相应地把等待改成 `wait_copies(SLOTS - 1)`。
#
# <details>
# <summary>会发生什么</summary>
#
# 1. 分块还在复制途中就被使用。第 0 轮总共只有两组，这次等待等于没等。
# 2. 数据竞争。每个线程只等了自己的那几段，而 `ldmatrix` 还要读别的线程复制的段。
# 3. 方向相反的数据竞争。组数是对的，但跑得快的线程开始重新填充槽位时，慢的线程还在读它。
#
# </details>
#
# ## 第 3 级：cp.async 流水线
#
# 把同样的一圈槽位加进第 2 级。三个槽位共 96 KB。线程块要用超过 48 KB 的共享内存，主机必须事先向驱动程序申请，而 Numba 启动核函数时并不申请。`minfer` 里的 [`@extended`](../../book/zh/hopper.md) 让 minfer 来启动核函数并提出申请，在 GPU 和模拟器上都有效。
#
# 如果只加这圈槽位，每过一次屏障，Tensor Core 仍要停顿一下。再做两处改动，可以缩短这段停顿。
#
# - **片段提前一步读取**，像第 08 章那样用两组寄存器轮换。这样屏障就能放在一个分块的最后一步**之前**，这一步的 32 条 `mma` 正好掩盖读取下一个分块第一批片段的延迟。复制则穿插在各步之间。
# - **每个线程在分块里的位置只算一次**。在 $A$ 的分块里，37 号线程从第 4 行、第 40 列开始；它负责的其余各段分别在下方 16 行、32 行……处，这些行的 swizzle 都一样。`mine` 是矩阵里从第一段开始的那部分，`height` 是它实际存在的行数（越过右边缘时为 0）。于是每一段只需一次加法 `at + down * width` 和一次比较。`opaque(x)` 的值就是 `x`，只是不让编译器把这两步重新拆开。

# %%
show.changes(swizzled_tiles, pipelined, context=4)

# %%
so_far(levels, 3)

# %% [markdown] tags=["en"]
# On the recorded H200 run, level 2 is almost three times as fast as level 1, and the pipeline adds more than half as much again. That is still under two thirds of cuBLAS. Is something wrong with our kernel, or is this near the most that these instructions can do?
#
# ## A prediction
#
# There are two ceilings to compare. The first is the speed of `mma` itself, which we can measure with a kernel that does nothing else and touches no memory.

# %% [markdown] tags=["zh"] twin="7e6b73bd"
# 在 H200 的实测记录里，第 2 级的速度接近第 1 级的三倍，流水线又让它快了五成以上，可仍然不到 cuBLAS 的三分之二。是我们的核函数有毛病，还是这几条指令本来就只能做到这样？
#
# ## 做个预测
#
# 有两个上限要比较。第一个是 `mma` 本身的速度。写一个只执行 `mma`、不读内存的核函数，就能把它测出来。


# %%
@cuda.jit
def only_mma(out, x, rounds):
    acc = cuda.local.array((8, 4), float32)  # eight independent tiles || 八个互不依赖的分块
    for i in unroll(32):
        acc[i // 4, i % 4] = i
    pair = pack_f16(x, x)
    while rounds > 0:
        for i in unroll(32):
            mma_f16(acc[i % 8], (pair, pair, pair, pair), (pair, pair))
        rounds -= 1
    total = float32(0)
    for i in unroll(8):
        total += acc[i, 0] - float32(4 * i)
    out[cuda.grid(1)] = total


def time_mma(blocks=16384, rounds=64):
    out, count = cuda.device_array(blocks * 128, float32), 32 * rounds  # a warp || 每个线程束
    only_mma[blocks, 128](out, 1.0, rounds)
    assert (out.copy_to_host() == 16 * count).all()
    seconds = bench.beside({"mma": lambda s: only_mma[blocks, 128, s](out, 1.0, rounds)})
    return {"TFLOP/s": blocks * 4 * count * 4096 / seconds["mma"] / 1e12}


mma_alone = bench.experiment("12_mma_alone", time_mma, needs="tensor_core")
show.table(["", "TFLOP/s"], [[tr("mma alone", "只有 mma"), mma_alone["TFLOP/s"]]], mma_alone.origin)

# %% [markdown] tags=["en"]
# The second is shared memory, which on an A100 or an H200 serves one wavefront in each clock. (On a T4 a wavefront takes twice as long, but an `mma` four times as long as on an H200, so there this ceiling matters less.) For a step of 16 along $K$, a warp with $W_M \times W_N$ outputs makes $W_M/16 + W_N/16$ calls of `ldmatrix`, at four wavefronts each, for $W_M/16 \times W_N/8$ calls of `mma`. The copies that fill the tiles take one wavefront for every 128 bytes, too.
#
# An `mma` is 4,096 FLOPs. So with $w$ wavefronts for each, an H200's SM can do at most $4096 / w$ FLOPs in a clock. Here is that limit for the toy, and for tiles twice as tall and twice as wide. Those are level 3's, and also those of minfer's own stage, `tensor_core`.

# %% [markdown] tags=["zh"] twin="e5b6db00"
# 第二个上限来自共享内存，在 A100 和 H200 上，它每周期完成一个 wavefront。（在 T4 上，一个 wavefront 的耗时是 H200 的两倍，一条 `mma` 的耗时却是四倍，所以这个上限对 T4 没那么要紧。）沿 $K$ 每前进 16，一个负责 $W_M \times W_N$ 个输出的线程束要执行 $W_M/16 + W_N/16$ 条 `ldmatrix`，每条四个 wavefront，供 $W_M/16 \times W_N/8$ 条 `mma` 使用。填充分块的复制也要占用 wavefront，每 128 字节一个。
#
# 一条 `mma` 是 4096 次浮点运算。如果每条 `mma` 要摊上 $w$ 个 wavefront，H200 的一个 SM 每周期就最多完成 $4096 / w$ 次浮点运算。下面算出示例的这个上限，再把分块的高和宽都加倍算一次。加倍后的正是第 3 级的分块，minfer 自带的 `tensor_core` 阶段用的也是它。


# %%
def wavefronts_per_mma(BM, BN, WM, WN, ways=1):
    loads = ways * 4 * (WM / 16 + WN / 16) / (WM / 16 * WN / 8)
    copies = (BM + BN) * 32 / 128 / (BM / 16 * BN / 8)
    return loads + copies


costs = {
    "toy, plain": wavefronts_per_mma(64, 64, 32, 32, ways=8),
    "toy, swizzled": wavefronts_per_mma(64, 64, 32, 32),
    "tensor_core": wavefronts_per_mma(LARGE.BM, LARGE.BN, LARGE.WM, LARGE.WN),
}
titles = {
    "toy, plain": tr("the toy, plain", "示例，不做 swizzle"),
    "toy, swizzled": tr("the toy, swizzled", "示例，加上 swizzle"),
}
recorded = bench.load()
# 128 lanes do 2 FLOPs in a clock || 128 个 FP32 单元每周期各做 2 次浮点运算
clocks = recorded.peak_gflops * 1e9 / (128 * 2)
show.table(
    [
        "",
        tr("wavefronts for each mma", "每条 mma 的 wavefront"),
        tr("shared memory's limit, TFLOP/s", "共享内存决定的上限（TFLOP/s）"),
    ],
    [[titles.get(name, name), w, clocks * 4096 / w / 1e12] for name, w in costs.items()],
    tr(
        f"Predicted for the SMs and top clock of {recorded.gpu}",
        f"按 {recorded.gpu} 的 SM 数量和最高时钟频率预测",
    ),
)

# %% [markdown] tags=["en"]
# So on the H200, the swizzle should make the toy more than five times as fast. And only with the larger tiles can shared memory keep up with `mma`. It is [chapter 05](05_register_blocking.ipynb)'s lesson again: a larger tile in registers means fewer loads for the same arithmetic.
#
# ## The stage: tensor_core
#
# `tensor_core` is level 3 made general, by a factory as in chapter 11. Its sizes come in an `MmaConfig`, and smaller products get smaller ones than these. The depth of a tile is given in bytes, since the same code also serves BF16, and INT8 in [chapter 14](14_int8.ipynb).

# %% [markdown] tags=["zh"] twin="e26a5b28"
# 可见在 H200 上，swizzle 应该能让示例快到原来的五倍以上；而只有用上更大的分块，共享内存才跟得上 `mma`。这又是[第 05 章](05_register_blocking.ipynb)的道理：寄存器里的分块越大，同样多的运算需要的读取就越少。
#
# ## tensor_core 阶段
#
# `tensor_core` 是第 3 级的通用版本，像第 11 章那样由工厂函数生成。它的尺寸由 `MmaConfig` 给出，较小的矩阵会用比下面更小的分块。分块的深度以字节为单位，因为同一份代码还要用于 BF16，以及[第 14 章](14_int8.ipynb)的 INT8。

# %%
print(repr(LARGE))
print(LARGE.threads, tr("threads,", "个线程，"), LARGE.shared_bytes // 1024, "KB")

# %% [markdown] tags=["en"]
# It adds these to level 3. The files are in `minfer/kernels/tensor/`.
#
# | For | It does this | In |
# |:--|:--|:--|
# | A transposed $B$, such as a layer's weights | Reads it with a plain `ldmatrix`. Tiles keep their layout, since `cp.async` can't transpose | `fragments.py` |
# | Rows that are shorter or longer than 128 bytes | Changes the swizzle to match | `swizzle.py` |
# | A T4, which has no `cp.async` | Fetches and stashes as in chapter 08, with two slots, and tiles half as deep | `copier.py` |
# | Rows that are not whole chunks | Builds each chunk from single elements, which is much slower | `copier.py` |
#
# The epilogue is chapter 11's, applied to the FP32 sums while they are still in registers. Only the final store rounds them to 16 bits.
#
# <details>
# <summary>The same instructions in CUDA C++</summary>
#
# CUDA C++ has a portable interface, `nvcuda::wmma`, but it hides the layout of the fragments, and can't read a swizzled tile. Fast kernels write the instructions in PTX, NVIDIA's assembly language, as minfer's intrinsics do.
#
# ```cpp
# unsigned to = __cvta_generic_to_shared(&tile[place(row, col)]);
# asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(inside ? 16 : 0));
# asm volatile("cp.async.commit_group;");
# asm volatile("cp.async.wait_group 1;" ::: "memory");
# __syncthreads();
#
# asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
#              : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(my_row) : "memory");
# asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
#              "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#              : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
#              : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
# ```
#
# A T4 has only `m16n8k8`, half as deep. There `mma_f16` becomes two of those, on the same fragments.
#
# </details>
#
# ## Check, count, measure
#
# `minfer.gemm` takes float16 arrays as they are. We ask for a float32 result, so that only the sums' own rounding is left, and try sizes that fit no tile, with $B$ in both layouts.

# %% [markdown] tags=["zh"] twin="9a805f3c"
# 它比第 3 级多了下面这些。文件都在 `minfer/kernels/tensor/` 里。
#
# | 针对 | 做法 | 文件 |
# |:--|:--|:--|
# | 转置存放的 $B$，比如网络层的权重 | 用普通的 `ldmatrix` 读取。`cp.async` 不会转置，所以分块保持原来的布局 | `fragments.py` |
# | 短于或长于 128 字节的行 | 相应地调整 swizzle | `swizzle.py` |
# | 没有 `cp.async` 的 T4 | 像第 08 章那样先取数、再存数，只用两个槽位，分块的深度减半 | `copier.py` |
# | 长度不是整数段的行 | 逐个元素地拼出每一段，速度慢得多 | `copier.py` |
#
# 收尾运算与第 11 章相同，趁 FP32 累加结果还在寄存器里就做完，直到最后写回时才舍入成 16 位。
#
# <details>
# <summary>同样几条指令的 CUDA C++ 写法</summary>
#
# CUDA C++ 提供了可移植的接口 `nvcuda::wmma`，但它隐藏了片段的布局，也读不了做过 swizzle 的分块。追求速度的核函数都直接写 PTX（NVIDIA 的汇编语言），`minfer.intrinsics` 也是这样做的。
#
# ```cpp
# unsigned to = __cvta_generic_to_shared(&tile[place(row, col)]);
# asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(inside ? 16 : 0));
# asm volatile("cp.async.commit_group;");
# asm volatile("cp.async.wait_group 1;" ::: "memory");
# __syncthreads();
#
# asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
#              : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(my_row) : "memory");
# asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
#              "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#              : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
#              : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
# ```
#
# T4 只有深度减半的 `m16n8k8`。在 T4 上，`mma_f16` 会变成两条这样的指令，片段不变。
#
# </details>
#
# ## 检查、计数、测速
#
# `minfer.gemm` 可以直接接收 float16 数组。我们让它输出 float32，这样剩下的就只有累加本身的舍入误差；尺寸特意选得凑不成整块，$B$ 的两种布局也都试一遍。

# %%
for k, order in (8, "C"), (200, "F"), (77, "C"):
    A = random.standard_normal((70, k)).astype(float16)
    B = random.standard_normal((k, 72)).astype(float16, order=order)
    C = minfer.gemm(A, B, out=np.empty((70, 72), float32), kernel="tensor_core")
    largest = np.abs(C - A.astype(np.float64) @ B.astype(np.float64)).max()
    assert largest < 1e-3
    print(f"K = {k:3}", tr(f"largest error: {largest:.1e}", f"最大误差：{largest:.1e}"))

# %% [markdown] tags=["en"]
# Now the counts, for 128 × 128 outputs. The kernel's other arguments belong to the epilogue, which we don't use here.

# %% [markdown] tags=["zh"] twin="dcea65e1"
# 接着看计数，输出的大小是 128 × 128。核函数其余的参数属于收尾运算，这里用不到。

# %%
A, B = (random.standard_normal(shape).astype(float16) for shape in [(128, 1024), (1024, 128)])
C, unused = np.zeros((128, 128), float16), np.zeros((1, 0), float32)
toys = {"toy, plain": make_toy(plain), "toy, swizzled": toy}
reports = {name: sim.run(x, (2, 2), 128, A, B, C, compile_check=False) for name, x in toys.items()}

kernel = tensor_core.make_tensor_core(F16, LARGE, Access(), EpilogueConfig())
kernel = minfer.extended(kernel)  # allow more than 48 KB || 允许超过 48 KB
arguments = A[None], B[None], C[None], unused, unused, unused, float32(1), float32(0)
reports["tensor_core"] = sim.run(
    kernel, 1, LARGE.threads, *arguments, shared_bytes=LARGE.shared_bytes, compile_check=False
)

rows = []
for name, report in reports.items():
    assert not report.findings, report
    traffic = report.traffic
    wavefronts = traffic.shared_load_wavefronts + traffic.shared_store_wavefronts
    per_mma = costs[name], wavefronts / traffic.mma_instructions
    title = titles.get(name, name)
    rows.append([title, traffic.mma_instructions, *per_mma, traffic.global_load_sectors])
show.table(
    [
        "128 × 128 × 1024",
        "mma",
        tr("wavefronts for each, predicted", "每条 mma 的 wavefront：预测"),
        tr("counted", "计数"),
        tr("sectors loaded", "读取的扇区"),
    ],
    rows,
    tr("Counted by the simulator", "由模拟器统计"),
)

# %% [markdown] tags=["en"]
# The small excess is the tiles of zeros at the end of the pipeline. Note the last column too: the larger block tile halves the traffic from global memory.
#
# Now the clock, with one change from each bar to the next: the swizzle, then the stage's loop with the toy's tiles (`SMALL`), and then its own tiles. To choose those, we call the two halves of `minfer.gemm` ourselves: `prepared` checks the arguments, and `run_mma` launches.

# %% [markdown] tags=["zh"] twin="24eb1ff8"
# 计数比预测略多一点，多出来的是流水线末尾那几个全零的分块。也请留意最后一列：线程块分块加大之后，全局内存的流量减少了一半。
#
# 下面来计时，图中每一条只比上一条多改一处：先加上 swizzle；再换成 `tensor_core` 的循环，但沿用示例的分块（`SMALL`）；最后换上它自己的分块。为了指定分块，我们分别调用 `minfer.gemm` 的前后两半：`prepared` 检查参数，`run_mma` 负责启动。


# %%
def time_toys(n=4096):
    A, B = random.standard_normal((2, n, n), float32).astype(float16)
    a, b, grid = cuda.to_device(A), cuda.to_device(B), (n // 64, n // 64)
    c, expected = cuda.device_array((n, n), float16), A[::61].astype(float32) @ B.astype(float32)
    contenders = {name: lambda s, x=x: x[grid, 128, s](a, b, c) for name, x in toys.items()}
    for name, sizes in {"tensor_core, 64 × 64": SMALL, "tensor_core": LARGE}.items():

        def real(stream, sizes=sizes):
            with prepared(a, b, c, 1.0, 0.0, None, None, stream) as (problem, _):
                run_mma(problem, sizes)

        contenders[name] = real
    contenders["cuBLAS"] = lambda s: bench.cublas_gemm(a, b, c, s)
    for launch in contenders.values():
        c.copy_to_device(np.full((n, n), np.nan, float16))
        launch(cuda.default_stream())
        assert np.allclose(c.copy_to_host()[::61], expected, rtol=2e-3, atol=0.02)
    return {name: 2 * n**3 / seconds / 1e12 for name, seconds in bench.beside(contenders).items()}


speeds = bench.experiment("12_steps", time_toys, needs="bfloat16")
plots.compare(
    speeds.relabelled({titles.get(name, name): speeds[name] for name in speeds}),
    tr("FP16 matrix product, 4096³", "FP16 矩阵乘法，4096³"),
    "TFLOP/s",
)

# %% [markdown] tags=["en"]
# ## Was the prediction right?
#
# We put each speed beside the lower of its two ceilings. The last column is a third thing that could limit it: how fast the tiles must have come from the L2 cache, going by the sectors that we counted.

# %% [markdown] tags=["zh"] twin="db2705f9"
# ## 预测准吗
#
# 把每个核函数的速度与两个上限中较低的那个放在一起看。最后一列是第三种可能的瓶颈：按前面数出的扇区来算，L2 缓存实际上在以多快的速度供应分块。

# %%
if speeds.live:  # the ceilings must be those of the same GPU || 上限必须取自同一块 GPU
    gpu = cuda.get_current_device()
    clocks = gpu.MULTIPROCESSOR_COUNT * gpu.CLOCK_RATE * 1e3
else:
    mma_alone = recording("12_mma_alone")

rows = []
for name, report in reports.items():
    ceiling = min(clocks * 4096 / costs[name] / 1e12, mma_alone["TFLOP/s"])
    bytes_per_flop = report.traffic.global_load_sectors * 32 / (2 * 128 * 128 * 1024)
    title, speed = titles.get(name, name), speeds[name]
    rows.append([title, ceiling, speed, round(100 * speed / ceiling), speed * bytes_per_flop])
show.table(
    [
        "4096³",
        tr("ceiling, TFLOP/s", "上限（TFLOP/s）"),
        tr("measured", "实测"),
        tr("share, %", "比例（%）"),
        tr("tiles loaded, TB/s", "读取分块（TB/s）"),
    ],
    rows,
    speeds.origin,
)

# %% [markdown] tags=["en"]
# On the recorded H200 run, the prediction for the toy holds. Both versions come close to what shared memory allows, and so the swizzle, one XOR, makes it about five times as fast. They fall a little short partly because the limit assumes the top clock, and a wavefront in every single clock. The last column is a warning, though. The swizzled toy already loads its tiles faster than global memory could deliver them, so it leans hard on the L2 cache, which has a limit too.
#
# The stage's loop, on the toy's tiles, gains only a few percent: it has the same wavefronts and the same traffic. The larger tiles halve both, and make it about one and a half times as fast. (This experiment can't say which of the two halvings matters more.) The stage stays further below its ceiling than the toys do. Its ceiling is the speed of `only_mma`, which has no copies, no barriers, no prologue and no tile of $C$ to store. That test also multiplied only ones, which flatters a GPU, as the next chapter will show.
#
# Even so, it is some seven or eight times as fast as our best FP32 kernel on this cube. Here are other cubes. (Compare speeds only within one chart. A GPU at its power limit lowers its clock, so they depend on what else took turns in the same run.)

# %% [markdown] tags=["zh"] twin="9e06f537"
# 在 H200 的实测记录里，对示例的预测是准的。两个版本都接近共享内存允许的上限，所以 swizzle 只凭一个异或，就让速度变成了原来的五倍左右。它们离上限还差一点，部分原因是这个上限假定 GPU 始终处于最高时钟频率，而且每个周期都完成一个 wavefront。不过最后一列值得警惕：加上 swizzle 之后，示例读取分块的速度，已经超过了全局内存的带宽，全靠 L2 缓存撑着，而 L2 的带宽也是有限的。
#
# 换成 `tensor_core` 的循环而分块不变，只快了百分之几，因为 wavefront 和流量都没有变。换上大分块，两者都减少一半，速度又快了大约五成。（这个实验分不清哪一项减半的功劳更大。）与示例相比，`tensor_core` 离自己的上限更远。它的上限是 `only_mma` 的速度，而 `only_mma` 没有复制、屏障和预加载，也不用写回 $C$ 的分块。何况单独测 `mma` 时乘的全是 1，下一章会看到，这样测出的速度偏高。
#
# 即便如此，在这个方阵上，它的速度也已经是我们最快的 FP32 核函数的七八倍。再看看其他尺寸的方阵。（速度只宜在同一张图里比较：GPU 到了功耗上限就会降频，所以结果还取决于同一次测量中轮流运行的其他核函数。）

# %%
record = bench.measure(["tensor_core"], [512, 1024, 2048, 4096], dtype="float16")
plots.by_size(record)

# %% [markdown] tags=["en"]
# ## What limits it now
#
# On the recorded run, cuBLAS is far ahead. In the bar chart it is even **faster than `mma` alone**, so no tuning of this kernel can catch up. The table at the top promised one `mma`'s worth of FMAs in every clock, and on an H100 or H200 this instruction reaches less than two thirds of that. (On a T4 or an A100 it is the fastest that there is, and cuBLAS uses it too.)
#
# And if `mma` did run at the full rate, shared memory would stop us: it would have to serve one and a half wavefronts in a clock, and there are no registers left for a larger warp tile. [Chapter 13](13_hopper.ipynb) uses the instructions that Hopper has for both problems.
#
# ## Exercises
#
# | Exercise | What you do | |
# |:--|:--|:--|
# | [A GEMM on one mma tile for each warp](../../exercises/12_mma_tile.ipynb) | Build the fragments yourself with `load_or_zero` and `pack_f16`, for matrices of any size | [answer](../../solutions/12_mma_tile.ipynb) |
#
# And one on paper: a tile's rows are only 64 bytes long, four chunks. How many wavefronts does a patch take without a swizzle? Why doesn't $c \oplus (r \bmod 4)$ cure it, and what does?
#
# <details>
# <summary>Answer</summary>
#
# Two rows go once across the banks, so the even rows of a patch share four banks, and the odd rows another four: four wavefronts. With $r \bmod 4$, rows $r$ and $r + 4$ still collide, which leaves two. Each *pair* of rows needs its own order: $c \oplus (\lfloor r/2 \rfloor \bmod 4)$. The stage's `swizzle.py` does that.
#
# </details>
#
# ## Take your GEMM up a level
#
# **Levels 1 to 3** of [your own FP16 GEMM](../../exercises/my_hgemm.ipynb) are this chapter's: `mma` from shared tiles, then `ldmatrix` and a swizzle, then a `cp.async` pipeline. The check counts your loads, conflicts and copies on the simulator, so it needs no GPU.
#
# Stuck, or joining late? `minfer reset my_hgemm --level 3` starts you from level 2's answer, and keeps your work in `set-aside/`.

# %% [markdown] tags=["zh"] twin="42667092"
# ## 现在的瓶颈
#
# 在实测记录里，cuBLAS 遥遥领先。在前面的柱状图里，它甚至**比只执行 `mma` 还快**，所以这个核函数再怎么调优也追不上。按本章开头的表格，H100 和 H200 的一个 SM 每周期能做 2048 次 FMA，正好是一条 `mma`，可这条指令实际上还达不到这个速度的三分之二。（在 T4 和 A100 上，它就是最快的指令，cuBLAS 用的也是它。）
#
# 就算 `mma` 能跑满，共享内存也会拦住我们：它得每周期完成 1.5 个 wavefront，而寄存器已经容不下更大的线程束分块了。针对这两个问题，Hopper 都提供了新的指令，[第 13 章](13_hopper.ipynb)就来使用它们。
#
# ## 练习
#
# | 练习 | 内容 | |
# |:--|:--|:--|
# | [每个线程束算一个 mma 分块](../../exercises/12_mma_tile.ipynb) | 用 `load_or_zero` 和 `pack_f16` 自己拼出片段，支持任意尺寸的矩阵 | [答案](../../solutions/12_mma_tile.ipynb) |
#
# 再来一道笔算题：假设分块的每行只有 64 字节，即四段。不做 swizzle 时，读一个小块要几个 wavefront？为什么 $c \oplus (r \bmod 4)$ 解决不了问题？该怎么改？
#
# <details>
# <summary>答案</summary>
#
# 两行才把所有 bank 走一遍，所以小块的偶数行共用四个 bank，奇数行共用另外四个，一共要四个 wavefront。按 $r \bmod 4$ 重排后，第 $r$ 行和第 $r + 4$ 行仍然冲突，还要两个。应当让每**两行**用一种顺序：$c \oplus (\lfloor r/2 \rfloor \bmod 4)$。`tensor_core` 的 `swizzle.py` 正是这样做的。
#
# </details>
#
# ## 把你的 GEMM 升一级
#
# [你自己的 FP16 GEMM](../../exercises/my_hgemm.ipynb) 的**第 1 到第 3 级**属于本章：先用共享内存分块做 `mma`，再用上 `ldmatrix` 和 swizzle，最后是 `cp.async` 流水线。检查在模拟器上统计你的读取、冲突和复制，不需要 GPU。
#
# 卡住了，或者中途才加入？`minfer reset my_hgemm --level 3` 会以第 2 级的答案为起点，你原来的内容保存在 `set-aside/` 里。
