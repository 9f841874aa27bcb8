# %% [markdown] tags=["en"]
# # 16 · A language model on your kernels
#
# The MLP of [chapter 15](15_inference_engine.ipynb) had three products and under a megabyte of weights. SmolLM2-135M, a small chat model with the architecture of Llama, has 121 products and 269 MB, and goes through all of them for every word that it writes.
#
# In this chapter it runs with no operation but ours. You have most of the parts: GEMM, reductions, fusion and graphs. What is new is attention, a way to draw random words in parallel, and a way to start a kernel before its input exists.

# %% [markdown] tags=["zh"] twin="ff5db156"
# # 16 · 用你的核函数运行语言模型
#
# [第 15 章](15_inference_engine.ipynb)的 MLP 只有三次矩阵乘法，权重不到 1 MB。SmolLM2-135M 是一个采用 Llama 架构的小型对话模型，它有 121 次矩阵乘法、269 MB 权重，而且每生成一个词都要从头到尾算一遍。
#
# 本章让它完全靠我们自己的核函数跑起来。大部分零件已经有了：GEMM、归约、融合和 CUDA 图。新东西有三样：注意力，并行地随机选词，以及在输入还没算出来时就启动核函数。

# %%
import math
import time
import timeit

import numpy as np
from numpy import float32

import minfer
from minfer import Tensor, bench, cuda, plots, sim
from minfer.bench import decoding
from minfer.bench.experiments import recording
from minfer.course import show
from minfer.kernels.inference import attention, decode, sampling
from minfer.models.llama import reference, weights
from minfer.models.llama.config import Config
from minfer.models.llama.decoder import KernelDecoder, why_not
from minfer.plots.diagrams import language_model as diagrams

minfer.set_language(tr("en", "zh"))
random = np.random.default_rng(0)
config = Config()  # SmolLM2-135M's sizes || SmolLM2-135M 的各项尺寸

# %% [markdown] tags=["en"]
# ## The model
#
# A tokenizer cuts text into **tokens**, pieces of words from a vocabulary of 49,152. The model takes the tokens so far, and gives each entry of the vocabulary a score, its **logit**, as the next one. We choose one, append it, and go round again. That loop is called **decoding**.
#
# Inside, a token is a vector $x$ of 576 numbers, which starts as its row of a table, the *embedding*. Each of 30 layers reads $x$ twice and adds something to it twice, so $x$ is called the **residual stream** (no relation to CUDA's streams). It collects 60 such terms of very different sizes, and so we keep it in float32, though the weights have 16 bits. After the last layer, one more product turns $x$ into the logits.
#
# Here is one layer. The brackets on the right show where we are heading: its nine steps in five kernels.

# %% [markdown] tags=["zh"] twin="0ebdc8d7"
# ## 模型
#
# 分词器（tokenizer）把文本切成**词元**（token），即单词的片段，全部词元构成一张 49,152 项的词表。模型读入已有的词元，为词表里的每一项打一个分，表示它有多适合作为下一个词元，这个分数叫 **logit**。我们选出一个，接到末尾，再来一遍。这个循环叫作**解码**（decoding）。
#
# 在模型内部，一个词元就是由 576 个数组成的向量 $x$，初值是**嵌入表**（embedding）里属于它的那一行。模型有 30 层，每层读两次 $x$，也往 $x$ 上加两次结果，所以 $x$ 叫作**残差流**（residual stream，与 CUDA 的流无关）。它要累加 60 个大小悬殊的项，因此尽管权重只有 16 位，我们仍用 float32 保存它。最后一层之后，再做一次乘法，就从 $x$ 得到各个 logit。
#
# 下图是其中的一层。右边的括号标出了本章的目标：用五个核函数完成这九个步骤。

# %%
diagrams.layer(config)

# %% [markdown] tags=["en"]
# The orange steps are products with a matrix of weights, stored with a row for each output. The grey ones are:
#
# - **RMSNorm** brings $x$ to a standard size: $y_i = g_i \, x_i \big/ \sqrt{\text{mean}(x^2) + \varepsilon}$, with learned gains $g$. The small $\varepsilon$ saves a vector of zeros from a division by zero. Unlike the older LayerNorm it subtracts no mean, so one reduction is enough.
# - **Attention** is the only step in which tokens meet. Each has a *query*, a *key* and a *value*. A token scores every key up to its own by $q \cdot k / \sqrt{64}$, turns the scores into shares that add up to 1, and mixes the values in those shares. This happens in 9 separate *heads* of 64 numbers.
# - **RoPE** tells attention where the tokens are. It takes the numbers of a query or a key in pairs, and rotates each pair by an angle in proportion to the position, some pairs fast and some slowly. Then $q \cdot k$ depends on how far apart two tokens are.
# - **SwiGLU** is the activation. It joins the results of two products: $\text{up} \cdot \text{gate} / (1 + e^{-\text{gate}})$.
#
# **Attention in small numbers.** Let a head have 2 numbers, and leave out the scale. The third token's query is $(1, 1)$:
#
# | Token | Key | Score | Share | Value |
# |:--|:--|--:|--:|:--|
# | first | (1, 0) | 1 | 9% | (10, 0) |
# | second | (2, 0) | 2 | 24% | (0, 10) |
# | third | (1, 2) | 3 | 67% | (10, 10) |
#
# The shares are in the ratio $e^1 : e^2 : e^3$, and the values mixed in them give $(7.6, 9.1)$. So a query says what a token looks for, a key what a token offers, and a value what it then hands over.
#
# **RoPE in small numbers.** Nothing in that table depends on the tokens' order. Now take a pair that turns by 30° a position, and let both the query and the key start as $(1, 0)$. The key at position 2 is turned by 60°, and the query at position 4 by 120°. They are 60° apart, so their product is $\cos 60° = 0.5$. At positions 102 and 104 it is the same: only the distance counts. This pair comes full circle every 12 positions, which is why others turn more slowly.
#
# Here is all of it in NumPy, where `linear(x, W)` is `x @ W.T`. This is what `minfer generate` runs without a GPU, and what our kernels have to match. `linear`, `rms_norm` and `attend` come from the argument `steps`, so that your kernels from the exercises can take their place.

# %% [markdown] tags=["zh"] twin="d56a9c23"
# 橙色的步骤是与权重矩阵相乘，矩阵的每一行对应一个输出。灰色的步骤如下：
#
# - **RMSNorm** 把 $x$ 缩放到标准大小：$y_i = g_i \, x_i \big/ \sqrt{\text{mean}(x^2) + \varepsilon}$，其中增益 $g$ 是训练得到的。很小的 $\varepsilon$ 用来避免在向量全为零时除以零。RMSNorm 不像更早的 LayerNorm 那样先减去均值，所以一次归约就够了。
# - **注意力**（attention）是唯一让词元之间交换信息的步骤。每个词元有一个**查询**（query）、一个**键**（key）和一个**值**（value）。词元用 $q \cdot k / \sqrt{64}$ 给自己和之前各词元的键逐一打分，把分数换成总和为 1 的份额，再按份额对各个值加权求和。这套计算在 9 个**头**（head）里各做一遍，每个头 64 个数。
# - **RoPE**（旋转位置编码）让注意力知道词元的位置。它把查询或键里的数两两配对，每一对旋转一个与位置成正比的角度，有的转得快，有的转得慢。这样 $q \cdot k$ 就与两个词元相隔多远有关了。
# - **SwiGLU** 是激活函数，它把两次乘法的结果合在一起：$\text{up} \cdot \text{gate} / (1 + e^{-\text{gate}})$。
#
# **举例算一遍注意力**。设一个头只有 2 个数，并略去缩放因子。第三个词元的查询是 $(1, 1)$：
#
# | 词元 | 键 | 分数 | 份额 | 值 |
# |:--|:--|--:|--:|:--|
# | 第一个 | (1, 0) | 1 | 9% | (10, 0) |
# | 第二个 | (2, 0) | 2 | 24% | (0, 10) |
# | 第三个 | (1, 2) | 3 | 67% | (10, 10) |
#
# 三个份额之比是 $e^1 : e^2 : e^3$，按它们对值加权求和，得到 $(7.6, 9.1)$。可以这样理解：查询表示一个词元想找什么，键表示一个词元能提供什么，值则是它实际交出的内容。
#
# **举例算一遍 RoPE**。上表的计算与词元的先后顺序毫无关系。现在取一对数，每往后一个位置就多转 30°，并设查询和键起初都是 $(1, 0)$。位置 2 的键转了 60°，位置 4 的查询转了 120°，两者相差 60°，所以点积是 $\cos 60° = 0.5$。换成位置 102 和 104，结果一样：起作用的只有距离。这一对数每过 12 个位置就转回原处，所以还需要转得更慢的数对。
#
# 下面是整个模型的 NumPy 写法，其中 `linear(x, W)` 就是 `x @ W.T`。没有 GPU 时，`minfer generate` 运行的就是它；我们的核函数也要以它为准。`linear`、`rms_norm` 和 `attend` 都由参数 `steps` 传入，做完练习后就能换成你的核函数。

# %%
show.source(reference.NumpyDecoder.forward)

# %% [markdown] tags=["en"]
# ### The KV cache
#
# No token looks at a later one: those scores are *masked* with $-\infty$, which gets a share of 0. So a token's key and value never change once they are computed. The **KV cache** keeps them, and a new token then costs one row of work instead of the whole text again. To keep the cache small, every three heads share their keys and values: that is **grouped-query attention**, and it is why Q, K and V have only (9 + 3 + 3) × 64 = 960 rows.

# %% [markdown] tags=["zh"] twin="b14d2945"
# ### KV 缓存
#
# 词元不会看排在它后面的词元：那些分数被**屏蔽**（mask）成 $-\infty$，分到的份额是 0。所以一个词元的键和值一旦算出就不再改变。把它们存进 **KV 缓存**（KV cache），新词元就只需算自己这一行，不必把全文重算一遍。为了让缓存小一些，每三个头共用一套键和值，这叫**分组查询注意力**（grouped-query attention）。正因为如此，Q、K、V 的权重矩阵一共只有 (9 + 3 + 3) × 64 = 960 行。

# %%
diagrams.cache()

# %% [markdown] tags=["en"]
# So there are two kinds of work. The **prompt** is known in advance: its tokens go through together, and the products are GEMMs for the tensor cores of [chapter 12](12_tensor_cores.ipynb). In decoding each token needs the one before, so $M = 1$ and every product is a GEMV. With a short prompt nearly all the time goes there, and that is what we will make fast.
#
# ## How fast can it be?
#
# A GEMV uses each weight once: 2 FLOPs for 2 bytes, an intensity of 1. No tile can raise that, and the weights are several times larger than the L2 cache. So one limit on a token's time is the time to read them.
#
# There is a second. The kernels of a token form a chain, each waiting for the one before. Let's time a link of such a chain that does next to nothing, replayed from a graph.

# %% [markdown] tags=["zh"] twin="c2f212c4"
# 于是有两类工作。**提示词**（prompt）是事先知道的，它的词元可以一起算，其中的乘法是 GEMM，交给[第 12 章](12_tensor_cores.ipynb)的 Tensor Core。解码时，每个词元都要等前一个，所以 $M = 1$，所有乘法都是 GEMV。提示词不长时，时间几乎都花在解码上，本章要加速的也正是它。
#
# ## 最快能有多快
#
# GEMV 里每个权重只用一次：2 字节对应 2 次运算，计算强度为 1，怎么分块都无法提高，而权重又比 L2 缓存大好几倍。所以一个词元的耗时有第一个下限：把权重读一遍的时间。
#
# 还有第二个下限。一个词元的各个核函数连成一条链，每个都要等前一个。我们来测一测，用 CUDA 图重放时，链上几乎什么都不做的一环要花多久。


# %%
@cuda.jit
def nudge(x):
    x[cuda.grid(1)] += float32(1)


# %%
def link_time():
    x = cuda.to_device(np.zeros(144 * 128, float32))
    return bench.beside({"link": lambda stream: nudge[144, 128, stream](x)})


link = bench.experiment("16_link", link_time)
record = bench.measure(["auto"], [256])
shapes = {
    "Q, K, V": ((config.heads + 2 * config.kv_heads) * config.head_size, config.width),
    "output": (config.width, config.heads * config.head_size),
    "gate, up": (2 * config.hidden, config.width),
    "down": (config.width, config.hidden),
    "logits": (config.vocabulary, config.width),
}
*in_a_layer, last = (2 * N * K for N, K in shapes.values())
size = config.layers * sum(in_a_layer) + last
limits = {
    tr(f"reading {size / 1e6:.0f} MB", f"读取 {size / 1e6:.0f} MB"): size / 1e9 / record.bandwidth
}
for per_layer in (9, 5):
    count = per_layer * config.layers + 3  # embedding, logits, choice || 嵌入、logit、选词
    limits[tr(f"a chain of {count} kernels", f"{count} 个核函数连成的链")] = count * link["link"]
show.table(
    [
        tr("Limit", "限制"),
        tr("µs a token, at least", "每个词元至少（µs）"),
        tr("tokens/s, at most", "每秒至多（词元）"),
    ],
    [[name, 1e6 * seconds, 1 / seconds] for name, seconds in limits.items()],
    link.origin,
)

# %% [markdown] tags=["en"]
# On the recorded H200 run the chain is the tighter limit, a few times over. A layer's matrices are so small that starting and ending a kernel takes longer than reading one. (On a T4, reading the weights takes about a millisecond, and the bytes matter more.)
#
# **Predict.** On the H200 the time will follow the number of kernels, and not the bytes. So going from nine kernels a layer to five should gain up to 9/5.
#
# ## Fusing the step before
#
# [Chapter 11](11_fusion_and_batches.ipynb) fused what comes *after* a product, and that serves for RoPE, SwiGLU and the addition to $x$. RMSNorm comes *before* one, and needs a reduction over all of $x$. But the result of that reduction is a single factor, which can be taken out of the sum:
#
# $$\sum_k W_{nk} \, \frac{g_k x_k}{\text{rms}(x)} = \frac{1}{\text{rms}(x)} \sum_k W_{nk} \, g_k x_k$$
#
# A warp that computes one output reads all of $x$ anyway. It can add up the squares on the way, and divide at the end. Every warp repeats that work, which is far cheaper than a kernel to do it once.

# %% [markdown] tags=["zh"] twin="1b3b2e54"
# 在 H200 的实测记录里，链给出的下限是读权重所需时间的好几倍，它才是主要的限制。一层里的矩阵太小了，读完一个矩阵的时间，还不及一个核函数启动和结束的时间。（在 T4 上，光读权重就要一毫秒左右，字节数的影响更大。）
#
# **预测**：在 H200 上，耗时取决于核函数的个数，而不是字节数。因此把每层的九个核函数减到五个，速度至多提高到 9/5 倍。
#
# ## 把前一步也融合进来
#
# [第 11 章](11_fusion_and_batches.ipynb)融合的是乘法**之后**的运算，RoPE、SwiGLU 以及把结果加回 $x$ 这几步都可以照此处理。RMSNorm 却在乘法**之前**，还要对整个 $x$ 做归约。不过归约的结果只是一个系数，可以提到求和号外面：
#
# $$\sum_k W_{nk} \, \frac{g_k x_k}{\text{rms}(x)} = \frac{1}{\text{rms}(x)} \sum_k W_{nk} \, g_k x_k$$
#
# 负责一个输出的线程束反正要把整个 $x$ 读一遍，可以顺路累加平方和，最后再除。虽然每个线程束都要重复算一遍，开销仍比专门为此启动一个核函数小得多。


# %%
@cuda.jit(device=True)
def warp_sum(value):
    for step in range(5):
        value += cuda.shfl_xor_sync(0xFFFFFFFF, value, 1 << step)
    return value


@cuda.jit
def normed_product(W, gain, x, y):
    row, lane = cuda.blockIdx.x, cuda.threadIdx.x
    total = squares = float32(0)
    for i in range(x.size // 32):
        k = 32 * i + lane
        squares += x[k] * x[k]
        total += W[row, k] * gain[k] * x[k]
    total, squares = warp_sum(total), warp_sum(squares)
    if lane == 0:
        y[row] = total / math.sqrt(squares / float32(x.size) + float32(1e-5))


W = random.standard_normal((6, 256), float32)
gain, x = random.standard_normal((2, 256), float32)
y = np.full(6, np.nan, float32)
report = sim.run(normed_product, 6, 32, W, gain, x, y)
print(tr("right:", "结果正确："), np.allclose(y, W @ reference.rms_norm(x, gain, 1e-5), atol=1e-4))
print(report)

# %% [markdown] tags=["en"]
# With `shfl_xor_sync`, lanes *exchange* their sums, so after five steps all 32 have the total. Here only lane 0 uses it. In an RMSNorm kernel of its own, such as the prompt needs, every thread does.
#
# **Try it.** Say what will happen first.
#
# 1. Give each lane its own stretch of the row: `k = lane * (x.size // 32) + i`.
# 2. Leave `squares` out of the reduction.
#
# <details>
# <summary>What happens</summary>
#
# 1. The result is still right, but the loads touch eight times as many sectors: neighbouring lanes are now 32 bytes apart. A GEMV does little but load `W`, so its lanes must go side by side along a row.
# 2. Lane 0 divides by the root of its own share of the squares, about a 32nd of them. Every output is several times too large, and all by the same factor, so the largest is still the largest. That is why we compare logits, and not only the words that they lead to.
#
# </details>
#
# ## Softmax in one pass
#
# Attention turns scores $s_i$ into shares by **softmax**: $e^{s_i} / \sum_j e^{s_j}$. In float32, $e^{89}$ is already infinite. Subtracting the top score $m$ from all of them changes no share, and leaves no power above 1.
#
# That seems to need one pass for $m$ and another for the sum. But a sum that was taken with the wrong $m$ can be repaired: multiply it by $e^{m_\text{old} - m_\text{new}}$. This is the **online softmax** (Milakov and Gimelshein, 2018), the idea on which FlashAttention is built.
#
# So three numbers can stand for any part of the scores: its top $m$, its total $\sum e^{s_i - m}$, and its mix of the values, $\sum e^{s_i - m} v_i$. For a single score they are $(s, 1, v)$. Two parts can be merged, and at the end the mix divided by the total is attention's result. Here are four scores, merged in two different orders:

# %% [markdown] tags=["zh"] twin="0158f9dc"
# `shfl_xor_sync` 让各 lane **互换**手里的和，五步之后，32 个 lane 都拿到了总和。这里只有 lane 0 用到它；而在单独的 RMSNorm 核函数里（处理提示词时就需要一个），每个线程都要用。
#
# **动手试试**：先说说会发生什么。
#
# 1. 让每个 lane 负责一行里连续的一段：`k = lane * (x.size // 32) + i`。
# 2. 不对 `squares` 做归约。
#
# <details>
# <summary>会发生什么</summary>
#
# 1. 结果仍然正确，但读取涉及的扇区变成八倍，因为相邻 lane 现在相隔 32 字节。GEMV 除了读 `W` 几乎不做别的，所以相邻的 lane 必须读一行里相邻的元素。
# 2. lane 0 只用自己那一份平方和来开方，大约只占全部的 1/32。每个输出都大了好几倍，而且倍数相同，所以最大的那个仍然最大。正因为如此，我们要比较 logit，而不只是比较最后选出的词。
#
# </details>
#
# ## 只读一遍的 softmax
#
# 注意力用 **softmax** 把分数 $s_i$ 换成份额：$e^{s_i} / \sum_j e^{s_j}$。在 float32 里，$e^{89}$ 就已经是无穷大了。把所有分数都减去最高分 $m$，份额不变，各个幂却都不会超过 1。
#
# 这样看来得读两遍：一遍找 $m$，一遍求和。其实，即使求和时用的 $m$ 不对，事后也能补救，乘上 $e^{m_\text{old} - m_\text{new}}$ 即可。这就是**在线 softmax**（online softmax，Milakov 和 Gimelshein，2018），FlashAttention 正是建立在它之上。
#
# 所以，任取一组分数，都可以用三个数来概括：最高分 $m$、总和 $\sum e^{s_i - m}$，以及各个值的加权和 $\sum e^{s_i - m} v_i$。只有一个分数时，它们就是 $(s, 1, v)$。两组可以合并成一组，最后用加权和除以总和，就是注意力的结果。下面按两种不同的顺序合并四个分数：


# %%
def merge(left, right):
    (top1, total1, mixed1), (top2, total2, mixed2) = left, right
    top = max(top1, top2)
    a, b = math.exp(top1 - top), math.exp(top2 - top)
    return top, a * total1 + b * total2, a * mixed1 + b * mixed2


scores, values = 1000 + random.standard_normal(4), random.standard_normal(4)
p, q, r, s = ((score, 1, value) for score, value in zip(scores, values, strict=True))
shares = np.exp(scores - scores.max())
chain = merge(merge(merge(p, q), r), s)
tree = merge(merge(s, p), merge(r, q))
for _, total, mixed in (chain, tree):
    assert math.isclose(mixed / total, shares @ values / shares.sum())
    print(mixed / total)

# %% [markdown] tags=["en"]
# The order doesn't matter, so `merge` is a reduction like those of [chapter 09](09_split_k.ipynb): each thread runs along its share, and a tree joins the threads. There is one trap. A masked score is $-\infty$, and so is the natural top of an empty part. Merge two of those, and $-\infty - (-\infty)$ is NaN.
#
# ## The real kernels
#
# In decoding, all four products of a layer and the one for the logits are the device function `dots`. It is `normed_product` with 16-byte loads: `read8` takes eight weights in one access and unpacks them, so a warp covers a `SPAN` of 256. `add_lanes` is our `warp_sum`. `K` is a constant of the factory, so for this model the outer loop has a single round, and all of a lane's loads are under way at once. We come to the two calls around the first `fetch` shortly.

# %% [markdown] tags=["zh"] twin="fa3f46dc"
# 合并的顺序无关紧要，所以 `merge` 和[第 09 章](09_split_k.ipynb)里的运算一样，可以用来归约：每个线程先处理自己那一份，再用树形归约汇总各线程的结果。有一个陷阱：被屏蔽的分数是 $-\infty$，而一组分数为空时，最高分自然也取 $-\infty$。这样的两组一合并，$-\infty - (-\infty)$ 就成了 NaN。
#
# ## 真正的核函数
#
# 解码时，一层里的四次乘法以及求 logit 的那一次，用的都是设备函数 `dots`。它就是换上了 16 字节读取的 `normed_product`：`read8` 一次取八个权重并解包，所以一个线程束一次覆盖 256 个，即 `SPAN`。`add_lanes` 相当于前面的 `warp_sum`。`K` 是由工厂函数给定的常量，对这个模型来说，外层循环只有一轮，一个 lane 的所有读取同时在途。第一个 `fetch` 前后的那两个调用，稍后再讲。

# %%
show.source(decode.make_dots)

# %% [markdown] tags=["en"]
# What can be fused behind it depends on which outputs meet in one warp, and we are free to choose: a warp can take two rows, any `gap` apart. SwiGLU needs the same row of `gate` and of `up`, so a warp takes those two. RoPE needs elements $i$ and $i + 32$ of a head, so in `qkv` a warp takes those. (`lto=False` turns off link-time optimisation, which would reorder these kernels' instructions for the worse.)

# %% [markdown] tags=["zh"] twin="bf92a9d5"
# 乘法之后能融合什么，取决于哪些输出落在同一个线程束里，而这由我们决定：一个线程束可以算两行，两行的间隔 `gap` 任选。SwiGLU 需要 `gate` 和 `up` 的同一行，那就让一个线程束算这两行。RoPE 需要一个头的第 $i$ 个和第 $i + 32$ 个元素，所以在 `qkv` 里，就让一个线程束算对应的两行。（`lto=False` 用来关掉链接时优化，这种优化会重排这些核函数的指令，反而使它们变慢。）

# %%
show.source(decode.make_gate_up, "@cuda.jit", "store_rounded")

# %% [markdown] tags=["en"]
# ### Starting early
#
# Five kernels a layer is as far as we fuse, since each block needs results from many blocks of the kernel before. But look at *what* it needs: one short vector. Nearly all of its bytes are weights, or older keys and values, and those have been there all along.
#
# From compute capability 9.0, a kernel can be launched **early**; CUDA calls it *programmatic dependent launch*. It may start as soon as every block of the kernel before has called `let_next_kernel_start()`. It fetches its weights into registers, and stops at `wait_for_previous_kernel()` until that kernel has finished and its stores can be seen. This is the prefetch of [chapter 08](08_double_buffering.ipynb), across kernels. On older GPUs both calls do nothing.

# %% [markdown] tags=["zh"] twin="03a31f30"
# ### 提前启动
#
# 融合到每层五个核函数，我们就停下了，因为每个线程块都要用到前一个核函数许多线程块的结果。不过细看就会发现，它依赖的只是一个很短的向量。其余要读的数据占了绝大部分，不是权重，就是早先的键和值，这些早就准备好了。
#
# 从计算能力 9.0 起，核函数可以**提前启动**（early launch），CUDA 称之为 programmatic dependent launch。只要前一个核函数的每个线程块都调用过 `let_next_kernel_start()`，后一个就可以开始运行：先把权重取到寄存器里，然后停在 `wait_for_previous_kernel()`，直到前一个核函数结束、写入的数据都已可见。这就是[第 08 章](08_double_buffering.ipynb)的预取，只不过跨越了核函数。在更早的 GPU 上，这两个调用什么也不做。

# %%
diagrams.early_launches()

# %% [markdown] tags=["en"]
# The price is a new kind of race. Before the wait, a kernel must not read what a running kernel writes, nor write anything. The simulator runs kernels one at a time and can't see this mistake, so a GPU test checks that early launches change no bit of the result.
#
# ### Attention
#
# A block serves one head of one token. A key is 64 numbers, or 16 bytes for each of 8 lanes, so the block's 512 threads form 64 teams that share out the positions. Each team keeps its running `top`, `total` and mix, here called `acc`, so the scores never go to memory. This kernel's own `merge` then joins the teams, and divides. Grouping the heads costs one division: `head // group`.

# %% [markdown] tags=["zh"] twin="de24750f"
# 代价是多了一种数据竞争。等待结束之前，提前启动的核函数不能写任何数据，也不能读其他尚未结束的核函数要写的数据。模拟器一次只运行一个核函数，发现不了这种错误，所以有一项 GPU 测试专门检查：提前启动之后，结果的每一位都不变。
#
# ### 注意力
#
# 一个线程块负责一个词元的一个头。一个键有 64 个数，正好是 8 个 lane 各取 16 字节，于是线程块的 512 个线程分成 64 个小组，分担各个位置。每个小组维护自己的 `top`、`total` 和加权和 `acc`，所以分数从不写入内存。最后由这个核函数自己的 `merge` 合并各小组的结果，再除以总和。至于分组查询，只需多做一次整除：`head // group`。

# %%
show.source(attention.make_attention, "@cuda.jit(launch", "merge(top")

# %% [markdown] tags=["en"]
# ### Choosing the token
#
# *Greedy* decoding takes the largest logit. With a **temperature** $T$, we draw from $\text{softmax}(\text{logits} / T)$ instead. The obvious way needs a running sum over the vocabulary. But there is one that needs only a maximum: give each logit its own noise $-T \log(-\log u)$, with $u$ uniform between 0 and 1, and take the largest. This *Gumbel noise* gives exactly the same distribution. (The options `--top-k` and `--top-p` first drop the unlikely tokens, in a kernel of their own.)

# %% [markdown] tags=["zh"] twin="a225c146"
# ### 选出词元
#
# **贪心**（greedy）解码总是取最大的 logit。给定**温度**（temperature）$T$ 时，则按 $\text{softmax}(\text{logits} / T)$ 随机抽取。最直接的做法要在整个词表上求前缀和。但还有一种做法只需求最大值：给每个 logit 各加一份噪声 $-T \log(-\log u)$，其中 $u$ 在 0 和 1 之间均匀分布，再取最大的那个。加上这种 **Gumbel 噪声**，得到的分布完全相同。（选项 `--top-k` 和 `--top-p` 会先用另一个核函数排除概率小的词元。）

# %%
logits, T = np.array([2, 1, 0, -1], float32), 2.0
drawn = [reference.sample(logits, T, seed=0, position=i) for i in range(3000)]
print(tr("drawn:  ", "抽到的频率："), (np.bincount(drawn) / len(drawn)).round(2))
print(tr("softmax:", "softmax："), (np.exp(logits / T) / np.exp(logits / T).sum()).round(2))
show.source(sampling.sample, "best, choice, first", "first += ")

# %% [markdown] tags=["en"]
# Here `heat` is $T$, and a logit that isn't a finite number makes the choice −1, so that the host can report it. Each $u$ is a hash of the seed, the position and the token, so threads share no generator, and a seed gives the same text again.
#
# This kernel ends by appending its choice to `tokens`, and adding 1 to `cursor`, both in device memory. That is what makes a graph possible. A graph freezes its kernels' arguments, so the position can't be one of them: every kernel reads it from `cursor`. And since no step needs anything from the host, the host queues 16 replays at a time, and prints the previous 16 tokens while they run.
#
# <details>
# <summary>Early launches in CUDA C++</summary>
#
# ```cpp
# __global__ void linear(const uint4 *W, const uint4 *x, float *y) {
#     cudaTriggerProgrammaticLaunchCompletion();  // let_next_kernel_start
#     uint4 w = W[blockIdx.x * blockDim.x + threadIdx.x];
#     cudaGridDependencySynchronize();            // wait_for_previous_kernel
#     // read x, sum, store
# }
#
# cudaLaunchAttribute early{};
# early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
# early.val.programmaticStreamSerializationAllowed = 1;
# cudaLaunchConfig_t launch{grid, block, 0, stream, &early, 1};
# cudaLaunchKernelEx(&launch, linear, W, x, y);
# ```
#
# </details>
#
# ## Check, then measure
#
# The kernels take their sizes from the config, so a tiny model with random weights runs the same code, even on the simulator. It reads a prompt and draws three tokens. NumPy then reads the same text in float32, and must arrive at the same logits, but for our rounding to 16 bits.

# %% [markdown] tags=["zh"] twin="6a5189b9"
# 代码里的 `heat` 就是 $T$；只要有一个 logit 是无穷大或 NaN，选出的就是 −1，好让主机报错。每个 $u$ 都是由种子、位置和词元算出的散列值，所以线程之间不必共用随机数生成器，同一个种子也总能得到同样的文本。
#
# 这个核函数最后把选中的词元接到 `tokens` 末尾，再给 `cursor` 加 1，两者都在显存里。有了这一点，才用得上 CUDA 图：图会把核函数的参数固定下来，所以位置不能作为参数，各个核函数都从 `cursor` 读取它。又因为每一步都不需要主机提供任何东西，主机可以一次排入 16 次重放，趁它们运行时打印上一批的 16 个词元。
#
# <details>
# <summary>CUDA C++ 里的提前启动</summary>
#
# ```cpp
# __global__ void linear(const uint4 *W, const uint4 *x, float *y) {
#     cudaTriggerProgrammaticLaunchCompletion();  // let_next_kernel_start
#     uint4 w = W[blockIdx.x * blockDim.x + threadIdx.x];
#     cudaGridDependencySynchronize();            // wait_for_previous_kernel
#     // 读 x、求和、写出
# }
#
# cudaLaunchAttribute early{};
# early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
# early.val.programmaticStreamSerializationAllowed = 1;
# cudaLaunchConfig_t launch{grid, block, 0, stream, &early, 1};
# cudaLaunchKernelEx(&launch, linear, W, x, y);
# ```
#
# </details>
#
# ## 先检查，再测速
#
# 核函数的各项尺寸都来自配置，所以一个权重随机的迷你模型运行的也是同样的代码，在模拟器上也跑得动。它先读入提示词，再抽取三个词元。随后 NumPy 用 float32 读入同样的文本，除去我们舍入到 16 位的误差，两边的 logit 必须一致。

# %%
tiny = Config(layers=1, width=64, hidden=96, heads=4, kv_heads=2, head_size=16, vocabulary=100)
if reason := why_not(tiny):  # a GPU without tensor cores || 没有 Tensor Core 的 GPU
    print(reason)
else:
    arrays = weights.stack(tiny, weights.random_arrays(tiny, dtype=np.float16))
    ours, numpy_model = KernelDecoder(tiny, arrays), reference.NumpyDecoder(tiny, arrays)
    prompt = [3, 14, 15, 92, 65]
    new = list(ours.generate(prompt, count=3, temperature=1, seed=0))
    list(numpy_model.generate(prompt + new[:-1], count=1, temperature=0, seed=0))
    error = np.abs(ours.logits() - numpy_model.logits()).max()
    assert error < 0.01
    print(prompt, "→", new, tr(f"largest error: {error:.1e}", f"最大误差：{error:.1e}"))

# %% [markdown] tags=["en"]
# Decoding does the same work whatever the weights are, so we can time the full architecture without a download. The decoder has a switch for each idea. Unfused, it runs the same GEMV and attention, with RMSNorm, RoPE and SwiGLU as kernels of their own.

# %% [markdown] tags=["zh"] twin="79941118"
# 不论权重取什么值，解码要做的事都一样，所以不用下载模型也能给完整的架构测速。每项优化在解码器里都有一个开关。关掉融合时，GEMV 和注意力不变，RMSNorm、RoPE 和 SwiGLU 各自成为单独的核函数。

# %%
ways = {  # fused, graph, early || 融合、CUDA 图、提前启动
    tr("unfused, from Python", "不融合，从 Python 启动"): (False, False, False),
    tr("fused, from Python", "融合，从 Python 启动"): (True, False, False),
    tr("unfused, graph", "不融合，CUDA 图"): (False, True, False),
    tr("fused, graph", "融合，CUDA 图"): (True, True, False),
    tr("fused, graph, early", "融合，CUDA 图，提前启动"): (True, True, True),
}
contexts = (128, 512, 2048, 8000)


def decoding_times():
    model = KernelDecoder(config, weights.stack(config, weights.random_arrays(config)))
    model.split_from = config.context  # only this chapter's attention || 只用本章的注意力
    times = {}
    for way in ways.values():
        model.fused, model.graph, model.early = way
        count = 128 if model.graph else 16

        def run(count=count):
            return list(model.generate([1], count, 0, 0))

        run()
        times[str(way)] = min(timeit.repeat(run, number=1, repeat=3)) / count
    # Each length runs twice, first to warm up. || 每种长度各跑两遍，第一遍用来预热。
    for length in sorted(2 * contexts):
        tokens = model.generate([1] * length, model.burst + 64, 0, 0)
        next(tokens)  # the prompt and the first burst are done || 提示词和第一批重放已经完成
        start = time.perf_counter()
        list(tokens)
        times[f"after {length}"] = (time.perf_counter() - start) / 64
    return times


times = bench.experiment("16_steps", decoding_times, needs="tensor_core")
plots.compare(
    times.relabelled({name: 1 / times[str(way)] for name, way in ways.items()}),
    tr("Decoding with SmolLM2-135M's architecture", "SmolLM2-135M 架构的解码速度"),
    tr("Tokens a second", "词元/秒"),
)

# %% [markdown] tags=["en"]
# On the recorded H200 run the graph gains the most by far: without it the GPU mostly waits for Python. Fusion gains less than 9/5: it removes four launches a layer, but their work still has to be done. Fused or not, a token still takes much longer than our empty chain, since a real link also waits for memory, and has work to do. Early launches take the wait for the weights out of the chain. They cost only two lines in each kernel.
#
# Here are the model's own products beside cuBLAS: our GEMV for one token, without early launches, and `minfer.gemm` for a prompt of 128 tokens, which needs no logits. Each matrix is used again and again here, so a layer's matrices come from the L2 cache, for both contenders.

# %% [markdown] tags=["zh"] twin="b9ded6e7"
# 在 H200 的实测记录里，CUDA 图的收益远超其他各项：没有它，GPU 多半时间都在等 Python。融合带来的加速比不到 9/5：每层少了四次启动，但那几步的工作仍然要做。不论是否融合，一个词元的耗时仍比那条空链长得多，因为真实的一环还要等待内存，也有实际的运算要做。有了提前启动，等待权重的时间就不再算在链上。为此，每个核函数只需多写两行。
#
# 下面就模型实际用到的各个乘法，与 cuBLAS 做个对比：单个词元用我们的 GEMV，不提前启动；128 个词元的提示词用 `minfer.gemm`，不需要算 logit。这里每个矩阵都被反复使用，所以一层里的那几个矩阵，双方都是从 L2 缓存里读的。


# %%
def product_times(M, N, K):
    X, W = (random.standard_normal(shape, float32).astype(np.float16) for shape in ((M, K), (N, K)))
    x, w, y = cuda.to_device(X), cuda.to_device(W), cuda.device_array((M, N), float32)
    linear, b = decode.make_linear("float16", K, add=False), Tensor(w).T

    def ours(stream):
        if M == 1:
            linear[N // decode.WARPS, decode.THREADS, stream](x, w, y)
        else:
            minfer.gemm(x, b, out=y, stream=stream)

    contenders = {"minfer": ours, "cuBLAS": lambda stream: bench.cublas_gemm(x, b, y, stream)}
    for launch in contenders.values():
        y.copy_to_device(np.full((M, N), np.nan, float32))
        launch(cuda.default_stream())
        assert np.allclose(y.copy_to_host(), X.astype(float32) @ W.T.astype(float32), atol=1e-2)
    return bench.beside(contenders)


def all_products():
    return {
        f"{M} {name} {who}": seconds
        for M in (1, 128)
        for name, (N, K) in shapes.items()
        if M == 1 or name != "logits"
        for who, seconds in product_times(M, N, K).items()
    }


products = bench.experiment("16_products", all_products, needs="tensor_core")
diagrams.beside_cublas(products, shapes, [1, 128])

# %% [markdown] tags=["en"]
# On the recorded H200 run a layer's products take a few microseconds each, almost whatever their size. For one token our GEMV, compiled for its one K, is well ahead. For 128 tokens our GEMM is a little ahead too, and it takes far less time for 128 tokens than 128 GEMVs would: that is why the prompt goes through together. Only the product for the logits is large enough to be bound by bandwidth, and there the two are level.
#
# ### Beside PyTorch
#
# A library that returns to Python after every token is easy to beat, and beating it would only show again what a graph is worth. So the yardstick for the whole model is PyTorch set up for speed: the same layers and weights, compiled by `torch.compile`, with a whole step replayed as one CUDA graph. For a prompt it runs its ordinary kernels, also from a graph.
#
# We race at our model's sizes, and at those of Llama 3.2 1B and Llama 3.1 8B. That needs PyTorch, a large GPU and time to compile, so this cell always shows the recorded run. `python -m minfer.bench.decoding` repeats it on your GPU. The text has 32 tokens to begin with, and a ratio above 1 means that we are faster.

# %% [markdown] tags=["zh"] twin="de6d1fae"
# 在 H200 的实测记录里，一层中的各个乘法都只要几微秒，与大小关系不大。我们的 GEMV 是针对具体的 K 编译的，在只有一个词元时明显领先；有 128 个词元时，我们的 GEMM 也略快一些，而且用它算 128 个词元比做 128 次 GEMV 快得多，所以提示词要合在一起算。只有求 logit 的那次乘法大到会受带宽限制，这一项双方持平。
#
# ### 与 PyTorch 对比
#
# 有的库每生成一个词元都要回到 Python，要胜过它们很容易，但那也不过是再次说明 CUDA 图有多大用处。所以整个模型的比较基准，是为速度专门配置过的 PyTorch：同样的层和权重，经 `torch.compile` 编译，每一步作为一张 CUDA 图重放。处理提示词时，它用的是常规的核函数，同样通过 CUDA 图启动。
#
# 参加比较的有三种尺寸：本章的模型、Llama 3.2 1B 和 Llama 3.1 8B。这需要 PyTorch、一块显存很大的 GPU，还要花时间编译，所以这个单元格总是显示实测记录。想在自己的 GPU 上重测，请运行 `python -m minfer.bench.decoding`。文本起初有 32 个词元，比值大于 1 表示我们更快。

# %%
race = recording("16_decoding")
head, rows = decoding.table(race)
show.table(head[:2], [row[:2] for row in rows], race.origin)

# %% [markdown] tags=["en"]
# We are ahead, most of all on the smallest model. There the chain of kernels counts, and this chapter has been all about that chain. The lead shrinks as the model grows, since both sides spend more and more of their time waiting for the same bytes of weights.
#
# ## Talk to it
#
# In a terminal, this downloads the real model (about 270 MB) once, and streams its answer. Without a GPU it runs the NumPy version, which is slower but quite usable.
#
# ```sh
# minfer generate "Explain what a GPU is, in two sentences."
# minfer generate "Once upon a time" --raw --temperature 0.8 --seed 1
# minfer chat
# ```
#
# A model this small is fluent, and often wrong. [The language model](../../book/en/language_model.md) in the manual says how to run larger ones, such as Qwen, how to call it from Python, and what was verified where.
#
# ## What limits it now
#
# With a short text on the H200, still the chain: 153 kernels, each of which waits for its input to pass through the L2 cache. With a long one, something else takes over.

# %% [markdown] tags=["zh"] twin="6232c631"
# 我们更快，在最小的模型上优势最大：那里要紧的是核函数连成的链，而本章的功夫全下在这条链上。模型越大，优势越小，因为读权重的时间所占的比例越来越高，而双方要读的权重一样多。
#
# ## 和它聊聊
#
# 在终端里运行下面的命令，会先下载真正的模型（约 270 MB，只需一次），再流式输出回答。没有 GPU 时运行的是 NumPy 版本，慢一些，但完全可用。这个模型主要用英文训练，请用英文提问。
#
# ```sh
# minfer generate "Explain what a GPU is, in two sentences."
# minfer generate "Once upon a time" --raw --temperature 0.8 --seed 1
# minfer chat
# ```
#
# 这么小的模型说话流利，却常常说错。怎样运行更大的模型（比如会说中文的 Qwen），怎样从 Python 调用，以及哪些内容在哪里验证过，见手册里的[语言模型](../../book/zh/language_model.md)。
#
# ## 现在的瓶颈
#
# 在 H200 上，文本短的时候，瓶颈仍是那条链：153 个核函数，每个都要等输入经 L2 缓存传过来。文本一长，瓶颈就换了地方。

# %%
per_token = 2 * config.layers * 2 * config.kv_heads * config.head_size  # bytes || 字节
show.table(
    [
        tr("Tokens so far", "已有词元数"),
        tr("KV cache, MB", "KV 缓存（MB）"),
        tr("µs a token", "每个词元（µs）"),
    ],
    [[n, n * per_token / 1e6, 1e6 * times[f"after {n}"]] for n in contexts],
    times.origin,
)

# %% [markdown] tags=["en"]
# Even at 8,000 tokens the cache is smaller than the weights, so reading it should add less than the weights' time in this chapter's first table. On the recorded H200 run a token gets slower by many times that, so bandwidth is not the cause. Attention has a block for each head, which makes 9 blocks for the whole GPU. You have seen this before, and you know the cure: it is split-K, with `merge` in place of the sum. [Chapter 17](17_flash_attention.ipynb) builds it, and an attention for long prompts too.
#
# ## Exercises
#
# | Exercise | What you do | |
# |:--|:--|:--|
# | [A GEMV for decoding](../../exercises/16_decode_gemv.ipynb) | Read 16-bit weights once, 16 bytes at a time | [answer](../../solutions/16_decode_gemv.ipynb) |
# | [RMSNorm](../../exercises/16_rmsnorm.ipynb) | A reduction whose result every thread needs | [answer](../../solutions/16_rmsnorm.ipynb) |
# | [A stable softmax](../../exercises/16_softmax.ipynb) | Huge scores and masks, in two passes | [answer](../../solutions/16_softmax.ipynb) |
#
# Those three do all the products with weights, all the norms and all the softmaxes of a step. As soon as one of them passes, the real model can decode with it, and NumPy fills in for the rest. In the folder that holds `exercises`, run:
#
# ```sh
# minfer generate "The capital of France is" --raw --max-tokens 2 --answers exercises
# ```
#
# This needs no GPU either. The simulator then runs your GEMV over all 135 million weights for each token, checking every access, so give it a minute.
#
# And one on paper: a model with 8 billion 16-bit weights has 32 layers. With 4 TB/s and 2 µs a kernel, what limits it, and what would you do about that?
#
# <details>
# <summary>Answer</summary>
#
# Reading 16 GB takes 4 ms, and a chain of 163 kernels 0.3 ms. So bandwidth is the limit, at 250 tokens a second. Either read fewer bytes, with the 8-bit weights of [chapter 14](14_int8.ipynb), or use each byte more often, by decoding many people's texts as one batch. That turns the GEMV back into a GEMM.
#
# </details>

# %% [markdown] tags=["zh"] twin="a58d3308"
# 即使有 8,000 个词元，KV 缓存也比权重小，读它多花的时间本该少于本章第一张表里读权重的时间。可在 H200 的实测记录里，多出来的时间是后者的许多倍，可见原因不在带宽。注意力的每个头只有一个线程块，整个 GPU 上总共才 9 个。这种情形你见过，也知道怎么办：就是 split-K，只是把求和换成 `merge`。[第 17 章](17_flash_attention.ipynb)会实现它，还会写出适合长提示词的注意力。
#
# ## 练习
#
# | 练习 | 内容 | |
# |:--|:--|:--|
# | [解码用的 GEMV](../../exercises/16_decode_gemv.ipynb) | 16 位权重只读一遍，每次 16 字节 | [答案](../../solutions/16_decode_gemv.ipynb) |
# | [RMSNorm](../../exercises/16_rmsnorm.ipynb) | 每个线程都要用到结果的归约 | [答案](../../solutions/16_rmsnorm.ipynb) |
# | [数值稳定的 softmax](../../exercises/16_softmax.ipynb) | 应对极大的分数和屏蔽，只读两遍 | [答案](../../solutions/16_softmax.ipynb) |
#
# 解码一步所需的权重乘法、归一化和 softmax，这三个核函数全都包了。只要有一道练习通过，真正的模型就能用你写的核函数来解码，其余步骤由 NumPy 补上。请在 `exercises` 的上一级文件夹里运行：
#
# ```sh
# minfer generate "The capital of France is" --raw --max-tokens 2 --answers exercises
# ```
#
# 这同样不需要 GPU。只是每生成一个词元，模拟器都要让你的 GEMV 走完 1.35 亿个权重，并检查每一次访存，请耐心等上一分钟。
#
# 再来一道笔算题：某个模型有 80 亿个 16 位权重，共 32 层。设带宽为 4 TB/s，每个核函数 2 µs，它的瓶颈在哪里？你会怎么办？
#
# <details>
# <summary>答案</summary>
#
# 读 16 GB 要 4 ms，163 个核函数连成的链只要 0.3 ms。所以瓶颈是带宽，每秒至多 250 个词元。要么少读一些字节，改用[第 14 章](14_int8.ipynb)的 8 位权重；要么让每个字节多用几次，把许多人的文本合成一批来解码。这样一来，GEMV 又变回了 GEMM。
#
# </details>
