# %% [markdown] tags=["en"]
# # 14 · INT8 and quantisation
#
# On large cubes, [chapter 13](13_hopper.ipynb) caught up with cuBLAS, and better loads can't gain much more there. What is left is to make the numbers shorter once again. An 8-bit integer takes half the bytes of a float16, and the tensor cores of a T4, an A100 or an H100 multiply twice as many of them in a clock.
#
# The kernel for that is nearly written already. The hard part is that an int8 has only 256 values, so for the first time in this course the answer will be visibly wrong. In this chapter you learn how to fit real numbers into 8 bits, how to predict the error, and how to tell whether a model can bear it.

# %% [markdown] tags=["zh"] twin="df42bb6f"
# # 14 · INT8 与量化
#
# 在大方阵上，[第 13 章](13_hopper.ipynb)已经追平了 cuBLAS，再怎么改进加载，也快不了多少了。剩下的办法是把位数再减一半：8 位整数只占 float16 一半的字节，而 T4、A100 或 H100 的 Tensor Core 每个时钟周期能做的乘法多一倍。
#
# 所需的核函数差不多是现成的。难处在于 int8 只有 256 个取值，所以本课程的计算结果将第一次出现看得见的误差。本章要学的是：怎样把实数装进 8 位，怎样预测误差，以及怎样判断一个模型是否承受得起。

# %%
import math

import ml_dtypes
import numpy as np
from numpy import float16, float32, int8, int32

import minfer
from minfer import bench, calibrate, cuda, plots, quantize, sim
from minfer.bench.trials import LAYERS, RAGGED, shape_name
from minfer.course import show
from minfer.kernels import int8 as int8_stage
from minfer.kernels import tensor_core
from minfer.kernels.tensor import config, epilogue
from minfer.kernels.tensor.config import Access, EpilogueConfig
from minfer.models import mnist
from minfer.models.mnist import digits
from minfer.ops.tensor_plans import LARGE
from minfer.plots.diagrams import quantization
from minfer.runtime.weights import read_weights

minfer.set_language(tr("en", "zh"))
random = np.random.default_rng(0)

# %% [markdown] tags=["en"]
# ## Two limits, one remedy
#
# Here is FP16 on the two kinds of product that inference is made of: a large one, and a single row times a large matrix of weights.

# %% [markdown] tags=["zh"] twin="b92630d5"
# ## 两种瓶颈，一个对策
#
# 推理中的矩阵乘法无非两类：一类是大矩阵相乘，另一类是单独一行乘以一个很大的权重矩阵。先看 FP16 在这两类上的表现。

# %%
large, thin = (4096, 4096, 4096), (1, 8192, 8192)
fp16 = bench.measure(["auto"], [large, thin], "float16", transposed=True)
rows = []
for m, n, k in large, thin:
    result = fp16.find("auto", (m, n, k), dtype="float16", transposed=True)
    moved = 2 * (m * k + k * n + m * n)
    rows.append([f"{m} × {n} × {k}", result.gflops / 1000, moved / result.seconds / 1e9])
show.table(
    [
        "M × N × K",
        "TFLOP/s",
        tr(f"GB/s, of {fp16.bandwidth:,.0f}", f"GB/s（带宽为 {fp16.bandwidth:,.0f}）"),
    ],
    rows,
    fp16.origin,
)

# %% [markdown] tags=["en"]
# The first is limited by the tensor cores, and the second by the bandwidth of global memory. Half the bits would lift both limits by a factor of two, and would halve the memory that a model takes as well.
#
# ## Real numbers as multiples of a step
#
# A float carries its own exponent. An integer has none, so a whole matrix shares one float, its **scale** $s$, and each element only says how many steps of that size it is from zero:
#
# $$q = \text{clip}\big(\text{round}(x / s),\ {-127},\ 127\big) \qquad\qquad x \approx s \cdot q$$
#
# The first formula is **quantisation** and the second **dequantisation**. This kind is called *symmetric*: zero stays exactly zero, and −128 goes unused so that both signs have the same range. The picture has 3 in place of 127.

# %% [markdown] tags=["zh"] twin="6f5d3cb9"
# 前者受限于 Tensor Core，后者受限于全局内存的带宽。位数减半，这两个上限都会提高一倍，模型占用的内存也少一半。
#
# ## 把实数表示成间隔的倍数
#
# 浮点数各带各的指数，整数却没有。于是让整个矩阵共用一个浮点数，叫作**缩放因子**（scale），记作 $s$。它就是量化的间隔，每个元素只记下自己离零有几个间隔：
#
# $$q = \text{clip}\big(\text{round}(x / s),\ {-127},\ 127\big) \qquad\qquad x \approx s \cdot q$$
#
# 第一个式子叫**量化**（quantisation），第二个叫**反量化**（dequantisation）。这种量化是**对称**的：零仍然精确地是零；−128 弃而不用，正负两侧的范围因此相同。下图用 3 代替了 127。

# %%
quantization.staircase()

# %% [markdown] tags=["en"]
# There are two kinds of error. **Rounding** moves every value by at most half a step, however small the value is. **Clipping** hits only the values beyond $127s$, but has no bound. The smallest scale that clips nothing is $s = \max|x| / 127$, and that is what `minfer.quantize` takes unless you give it another.

# %% [markdown] tags=["zh"] twin="da2a69c9"
# 误差有两种。**舍入**影响每一个值，误差至多半个间隔，而且不会因为值小就跟着变小。**截断**（clipping）只影响超出 $127s$ 的值，误差却没有上限。不截断任何值的最小缩放因子是 $s = \max|x| / 127$；如果不另行指定，`minfer.quantize` 用的就是它。

# %%
show.source(quantize, "with np.errstate", "return")

# %%
q = quantize(np.array([[2.54, -1.0, 0.333, 0.029, 0.009, 0.0]]))
print(q.scale, q.values, q.dequantize(), sep="\n")

# %% [markdown] tags=["en"]
# Large values keep two digits or more, 0.029 keeps barely one, and 0.009 is gone. In a kernel the same takes `round`, `min` and `max`. Neither the rounding nor the clipping may be left to the store: converting to int8 cuts off the fraction, which pulls every value towards zero, and an integer 130 wraps round to −126.
#
# ## Multiply the integers, scale the sum
#
# If $A \approx s \cdot Q_A$ and $B \approx t \cdot Q_B$, then $AB \approx st \cdot Q_A Q_B$. So the main loop sees only integers, and the scales wait for the epilogue of [chapter 11](11_fusion_and_batches.ipynb).
#
# That works with more scales too. An element of $C$ is a sum over one row of $A$ and one column of $B$, so each row $i$ may have its own $s_i$, and each column $j$ its own $t_j$:
#
# $$C_{ij} \approx \sum_k (s_i \, a_{ik})(t_j \, b_{kj}) = s_i \, t_j \sum_k a_{ik} \, b_{kj}$$
#
# One scale in all is called **per-tensor**, and one for each row or column **per-channel**. The second argument of `quantize`, `per`, chooses: `"tensor"`, `"row"` or `"column"`.
#
# But a scale **can't vary along K**. It would be different in each term, so it couldn't be taken out of the sum, and a tensor core adds up its terms before we see any of them. (Schemes with a scale for each *group* along K have to scale each group's sum separately, in the main loop.)

# %% [markdown] tags=["zh"] twin="7d3c84c8"
# 大的值保住了至少两位有效数字，0.029 勉强剩下一位，0.009 则完全没了。在核函数里做同样的事，要用 `round`、`min` 和 `max`。舍入和截断都不能指望写入时的类型转换代劳：转成 int8 会直接丢掉小数部分，把每个值都往零的方向拉；整数 130 则会回绕成 −126。
#
# ## 先乘整数，再缩放总和
#
# 如果 $A \approx s \cdot Q_A$，$B \approx t \cdot Q_B$，那么 $AB \approx st \cdot Q_A Q_B$。所以主循环只和整数打交道，缩放因子留给[第 11 章](11_fusion_and_batches.ipynb)讲过的收尾运算。
#
# 缩放因子再多一些也行。$C$ 的一个元素只用到 $A$ 的一行和 $B$ 的一列，所以每一行 $i$ 可以有自己的 $s_i$，每一列 $j$ 可以有自己的 $t_j$：
#
# $$C_{ij} \approx \sum_k (s_i \, a_{ik})(t_j \, b_{kj}) = s_i \, t_j \sum_k a_{ik} \, b_{kj}$$
#
# 总共只用一个缩放因子，叫**逐张量**（per-tensor）量化；每行或每列一个，叫**逐通道**（per-channel）量化。这里的“通道”指一行或一列。用哪一种，由 `quantize` 的第二个参数 `per` 指定：`"tensor"`、`"row"` 或 `"column"`。
#
# 但缩放因子**不能沿 K 变化**：那样每一项的因子都不同，没法提到求和号外面；而 Tensor Core 直接把各项加在一起，我们根本见不到单独的项。（有些方案沿 K **分组**，每组一个缩放因子，那就得在主循环里分别缩放每一组的和。）

# %%
quantization.where_scales_go()

# %% [markdown] tags=["en"]
# A product of two int8 values is at most $2^{14}$, so an int32 can take 131,071 of them without overflow, and `minfer.gemm` refuses a larger $K$. Up to there the sum is **exact**. A float32 sum would not be: it has 24 bits, and beyond $2^{24}$ it skips odd numbers. Exact sums also don't depend on their order, so every tile size and every GPU gives the same bits.
#
# Here is a toy, with one thread for each output. Numba widens two int8 values before it multiplies them, where NumPy would overflow. The columns of its $B$ are of very different sizes.

# %% [markdown] tags=["zh"] twin="f64d08d9"
# 两个 int8 的乘积最大是 $2^{14}$，所以 int32 能累加 131071 项而不溢出；$K$ 再大，`minfer.gemm` 就会拒绝。在此范围内，求和是**精确**的。换成 float32 就不然了：它只有 24 个二进制有效位，超过 $2^{24}$ 就表示不了奇数。精确的和还与相加的顺序无关，所以不论分块多大、用哪块 GPU，结果都逐位相同。
#
# 下面是一个示例核函数，每个线程算一个输出。两个 int8 相乘在 NumPy 里会溢出，Numba 则会先把它们扩展成更宽的整数。我们让 $B$ 各列的量级相差悬殊。


# %%
@cuda.jit
def toy(A, a_scales, B, b_scales, C):
    col, row = cuda.grid(2)
    if row < C.shape[0] and col < C.shape[1]:
        total = int32(0)
        for k in range(A.shape[1]):
            total = int32(total + A[row, k] * B[k, col])
        C[row, col] = a_scales[row, 0] * b_scales[0, col] * float32(total)


def rms(x, axis=None):
    return np.sqrt(np.mean(np.square(x, dtype=float), axis))


M, N, K = 32, 4, 64
sizes = np.array([1, 0.1, 0.01, 0.001], float32)
A, B = random.standard_normal((M, K), float32), random.standard_normal((K, N), float32) * sizes
rows = []
for per in "tensor", "column":
    a, b = quantize(A, "row"), quantize(B, per)
    scales = np.broadcast_to(a.scale, (M, 1)), np.broadcast_to(b.scale, (1, N))
    C = np.full((M, N), np.nan, float32)
    assert not sim.run(toy, (1, 1), (N, M), a.values, scales[0], b.values, scales[1], C).findings
    rows.append([f"`{per}`", tr("largest integer", "最大的整数"), *np.abs(b.values).max(axis=0)])
    rows.append(
        ["", tr("error of C, %", "C 的误差（%）"), *100 * rms(C - A @ B, 0) / rms(A @ B, 0)]
    )
show.table(
    ["`per`", tr("size of B's column:", "B 中该列的量级："), *(f"{size:g}" for size in sizes)],
    rows,
    tr("Computed on the simulator", "由模拟器算出"),
)

# %% [markdown] tags=["en"]
# Errors in this chapter are root mean squares (RMS), as a share of the RMS of the true values. With one scale, the largest column decides the step for all, and the smallest is rounded to nothing but zeros. With a scale for each, every column uses the whole range. That costs $N$ floats, and one more load in the epilogue.
#
# **Try it.** Say what will happen first.
#
# 1. Make the sum an `int8`, in both places.
# 2. Let the sizes vary along K instead: make `sizes` all ones, and multiply the first column of `A` by 100 and the first row of `B` by 0.01. The true product stays much the same. Does `"column"` still help?
# 3. Then try to cure that with `minfer.gemm(quantize(A, "column"), quantize(B, "row"))`.
#
# <details>
# <summary>What happens</summary>
#
# 1. The errors are about 100%. Even one product seldom fits in 8 bits, so the sum wraps round again and again.
# 2. No: all the errors are now 20% or so. Every row of $A$ has one huge value, which makes its step coarse for the other 63, and no scale for rows can mend that.
# 3. It raises an error that says that the scale varies along K. The exercise on paper, at the end, finds a way round.
#
# </details>
#
# ## Predict the error
#
# A rounding error is equally likely to be anything from $-s/2$ to $s/2$, which makes its RMS $s/\sqrt{12}$. With $s = \max|x| / 127$, the error as a share of the values is
#
# $$e = \frac{1}{127 \sqrt{12}} \cdot \frac{\max|x|}{\text{RMS}(x)} \approx 0.23\% \cdot \frac{\max|x|}{\text{RMS}(x)}$$
#
# So all that matters is how far the largest value stands out. Among a few thousand normally distributed values it is about 4 times the RMS, which gives 0.9%.
#
# Each term of a sum has an error from $A$ and one from $B$. They are independent, so their squares add. And $K$ drops out: the errors of $K$ terms add up to $\sqrt{K}$ times one of them, but so do the terms themselves, if their signs are random. That leaves
#
# $$e_C = \sqrt{e_A^2 + e_B^2}$$
#
# or about 1.3%. Since the kernel's sums are exact, NumPy can tell us what it would compute, at sizes that are too large for the simulator.

# %% [markdown] tags=["zh"] twin="135ca8a7"
# 本章所说的误差都是均方根（RMS）误差，以它占真值均方根的比例来表示。只用一个缩放因子时，最大的那一列决定了所有列的间隔，最小的那一列被舍入得只剩下零。每列各用一个，各列就都能用满整个范围。代价只是多存 $N$ 个浮点数，收尾运算多加载一次。
#
# **动手试试**：先说出你预计的结果。
#
# 1. 把总和的类型改成 `int8`（有两处）。
# 2. 改为让量级沿 K 变化：把 `sizes` 全设为 1，再把 `A` 的第一列乘以 100，`B` 的第一行乘以 0.01。真正的乘积和原来差不多。`"column"` 还有用吗？
# 3. 接着试试用 `minfer.gemm(quantize(A, "column"), quantize(B, "row"))` 来补救。
#
# <details>
# <summary>会发生什么</summary>
#
# 1. 误差都在 100% 左右。8 位连一个乘积都难得装下，总和于是一再回绕。
# 2. 没有用，误差全都到了 20% 上下。$A$ 的每一行都有一个特别大的值，害得其余 63 个值只能用很粗的间隔，按行设缩放因子对此无能为力。
# 3. 它会报错，说缩放因子沿 K 变化。章末的笔算题会找到一个绕过去的办法。
#
# </details>
#
# ## 预测误差
#
# 舍入误差均匀分布在 $-s/2$ 到 $s/2$ 之间，所以它的均方根是 $s/\sqrt{12}$。取 $s = \max|x| / 127$，相对误差就是
#
# $$e = \frac{1}{127 \sqrt{12}} \cdot \frac{\max|x|}{\text{RMS}(x)} \approx 0.23\% \cdot \frac{\max|x|}{\text{RMS}(x)}$$
#
# 可见误差只取决于最大值有多突出。几千个服从正态分布的数里，最大值约为均方根的 4 倍，误差就是 0.9%。
#
# 和式的每一项都带着来自 $A$ 和 $B$ 的两份误差。两者相互独立，所以按平方相加。$K$ 则不起作用：$K$ 项的误差加起来是单项的 $\sqrt{K}$ 倍，而只要各项的正负号是随机的，它们的和同样是单项的 $\sqrt{K}$ 倍。于是
#
# $$e_C = \sqrt{e_A^2 + e_B^2}$$
#
# 约为 1.3%。既然核函数的求和是精确的，遇到模拟器跑不动的尺寸，就可以让 NumPy 代它算出结果。


# %%
def error(result, exact):
    return 100 * rms(result - exact) / rms(exact)


def rounding_error(x, q):
    return 100 * rms(q.scale) / math.sqrt(12) / rms(x)


def errors_of(A, B):
    a, b, exact = quantize(A, "row"), quantize(B, "column"), A @ B
    predicted = math.hypot(rounding_error(A, a), rounding_error(B, b))
    short = [
        A.astype(dtype).astype(float32) @ B.astype(dtype).astype(float32)
        for dtype in (ml_dtypes.bfloat16, float16)
    ]
    return [predicted, *(error(C, exact) for C in (a.dequantize() @ b.dequantize(), *short))]


def normal(*shape):
    return random.standard_normal(shape, float32)


spiky = normal(128, 4096)
spiky[:, 0] *= 50
inputs = {
    tr("normal, K = 64", "正态分布，K = 64"): normal(128, 64),
    tr("normal, K = 4096", "正态分布，K = 4096"): normal(128, 4096),
    tr("one column 50 times as large", "其中一列放大 50 倍"): spiky,
}
show.table(
    ["A", tr("INT8, predicted", "INT8（预测）"), "INT8", "BF16", "FP16"],
    [[name, *errors_of(A, normal(A.shape[1], 128))] for name, A in inputs.items()],
    tr(
        "Error of C in %, from rounding A and B. Computed here",
        "A、B 的舍入给 C 带来的误差（%），由本机算出",
    ),
)

# %% [markdown] tags=["en"]
# The prediction holds. A long sum is a little worse only because a longer row has a larger maximum. INT8 leaves two correct digits where FP16 leaves three and a half. And look at the last row: a float doesn't care how large its neighbours are, but in INT8 one column in 4096 makes the error several times worse. Such values are called **outliers**, and the activations of large language models are known for them.
#
# ## Calibration
#
# Weights are known beforehand, so they are quantised once. A layer's input is not. Its scale can be found at each call, which takes a reduction over the input first, and is what our engine will do. Or it can be fixed in advance from sample inputs, which is called **calibration**, and lets each layer's output be quantised as soon as it is computed.
#
# Either way, the maximum need not be the best end for the range. A smaller one makes every step finer, and pays with a few clipped values. We can predict both parts. Here they are for values with a long tail.

# %% [markdown] tags=["zh"] twin="eba75347"
# 预测是准的。$K$ 大时误差稍大，只是因为一行越长，其中的最大值也越大。INT8 留下两位有效数字，FP16 则留下三位半。再看最后一行：浮点数不在乎旁边的数有多大，而在 INT8 里，4096 列中只要有一列偏大，误差就涨到原来的好几倍。这样的值叫作**离群值**（outlier），在大语言模型的激活值里尤其常见。
#
# ## 校准
#
# 权重事先已知，量化一次就够了；各层的输入却要到运行时才知道。输入的缩放因子可以每次调用时现算，这得先对输入做一次归约，后面的推理引擎用的就是这种做法。也可以根据一些样本预先定下来，这叫作**校准**（calibration），好处是每一层的输出一算出来就能量化。
#
# 不论哪种做法，量化范围都未必要到最大值为止。范围小一些，所有间隔都会变细，代价是少数值被截断。这两部分误差都可以预测。下面以一组带长尾的数为例。

# %%
x = random.laplace(size=(256, 1024)).astype(float32)
limits = np.linspace(5, np.abs(x).max(), 25)
rounding = limits / 127 / math.sqrt(12)
clipped = np.array([rms(np.maximum(np.abs(x) - limit, 0)) for limit in limits])
measured = np.array([rms(quantize(x, scale=limit / 127).dequantize() - x) for limit in limits])
quantization.clipping(x, limits, rounding, clipped, measured)

# %% [markdown] tags=["en"]
# The curve is lopsided. Too wide a range costs a little, and too narrow a one a lot. `minfer.calibrate` ends the range at a percentile of the samples' magnitudes. We judge it on data that it has not seen, as it will be used.

# %% [markdown] tags=["zh"] twin="6d61c32f"
# 这条曲线很不对称：范围取宽了，损失不大；取窄了，损失惨重。`minfer.calibrate` 让范围止于样本绝对值的某个百分位数。我们按实际的用法，拿它没见过的数据来检验。

# %%
unseen = random.laplace(size=x.shape).astype(float32)
rows = []
for percentile in 100, 99.99, 99.9, 99:
    scale = calibrate(x, percentile=percentile)
    restored = quantize(unseen, scale=scale).dequantize()
    rows.append([f"{percentile}", 127 * scale.item(), error(restored, unseen)])
show.table(
    [tr("Percentile", "百分位"), tr("the range ends at", "范围止于"), tr("error, %", "误差（%）")],
    rows,
    tr("Computed here", "由本机算出"),
)

# %% [markdown] tags=["en"]
# At 8 bits, clipping pays only if it is very rare: 99% sounds like nearly everything, and is several times worse than no clipping at all. Its best use is against a freak value among the samples, which would otherwise set the scale for good. It is no cure for outliers that carry meaning.
#
# ## What it costs a real model
#
# Is 1% a lot? That depends on what is done with the result. minfer ships a network of three layers that reads handwritten digits, which [chapter 15](15_inference_engine.ipynb) is about. We round its weights, and the input of each layer, to fewer and fewer bits. The inputs' scales are calibrated on training digits, and the test is on 1,000 others.

# %% [markdown] tags=["zh"] twin="c5789a97"
# 在 8 位下，截断只有在极少发生时才划算：99% 听起来几乎是全部，误差却是完全不截断时的好几倍。它最大的用处是对付样本里偶然出现的异常值，否则缩放因子就永远由这一个值说了算。至于本身带有信息的离群值，截断解决不了问题。
#
# ## 真实模型会损失多少精度
#
# 1% 算不算多？这要看结果拿来做什么。minfer 自带一个识别手写数字的三层网络，[第 15 章](15_inference_engine.ipynb)会专门讲它。我们把它的权重和每一层的输入舍入到越来越少的位数。输入的缩放因子用训练集里的样本校准，测试则用另外 1000 个样本。

# %%
weights, test = read_weights(mnist.WEIGHTS).arrays, digits.held_out()
layers = [(weights[f"fc{i}.weight"].T, weights[f"fc{i}.bias"]) for i in (1, 2, 3)]

input_scales, x = [], digits.training().inputs[:500]
for W, bias in layers:
    input_scales.append(calibrate(x))
    x = np.maximum(x @ W + bias, 0)


def rounded(x, scale, bits):
    largest = 2 ** (bits - 1) - 1
    step = scale * 127 / largest
    return step * np.clip(np.rint(x / step), -largest, largest)


def outputs(x, bits=None, per="column"):
    for (W, bias), scale in zip(layers, input_scales, strict=True):
        if bits:
            x, W = rounded(x, scale, bits), rounded(W, calibrate(W, per), bits)
        y = x @ W + bias
        x = np.maximum(y, 0)
    return y


def accuracy(y):
    return 100 * np.mean(y.argmax(axis=1) == test.labels)


exact, widths = outputs(test.inputs), [8, 7, 6, 5, 4, 3, 2]
ways = {tr("weights per tensor", "权重逐张量"): "tensor", tr("per channel", "权重逐通道"): "column"}
results = {name: [outputs(test.inputs, bits, per) for bits in widths] for name, per in ways.items()}
quantization.by_bits(
    widths,
    {name: [error(y, exact) for y in ys] for name, ys in results.items()},
    {name: [accuracy(y) for y in ys] for name, ys in results.items()},
    accuracy(exact),
)

# %%
y = outputs(test.inputs, 8)
second, first = np.sort(exact, axis=1)[:, -2:].T
show.table(
    [tr("On 1,000 held-out digits", "1000 个留出的测试样本"), ""],
    [
        [tr("correct in FP32, %", "FP32 的正确率（%）"), accuracy(exact)],
        [tr("correct in INT8, %", "INT8 的正确率（%）"), accuracy(y)],
        [
            tr("answers that change", "答案改变的个数"),
            np.sum(y.argmax(axis=1) != exact.argmax(axis=1)),
        ],
        [tr("RMS error of an output", "输出的均方根误差"), rms(y - exact)],
        [
            tr("median lead of the largest output", "最大与次大输出之差的中位数"),
            np.median(first - second),
        ],
    ],
    tr("Computed here", "由本机算出"),
)

# %% [markdown] tags=["en"]
# Each bit less doubles the error, as the formula says. But the *answer* is only which of ten outputs is the largest, and that one usually leads by a hundred times INT8's error. So accuracy stays flat down to about 4 bits, and then collapses. (A near tie can tip either way, so a digit gained or lost means nothing.) Scales per channel gain little at 8 bits here, because this network's columns are all much alike.
#
# Don't carry that verdict over to other models. A language model chooses among tens of thousands of outputs with near ties, after dozens of layers with outliers. Measure the task itself, on data that calibration never saw.
#
# ## The real kernel
#
# `mma_s8` multiplies 16 × 32 by 32 × 8, where `mma_f16` of [chapter 12](12_tensor_cores.ipynb) takes 16 × 16 by 16 × 8. Counted in bytes, they are the same: 32 along K. Each lane holds the same words, and a word has four values in it instead of two. Here is who holds row 0 of $A$.

# %% [markdown] tags=["zh"] twin="c56f9aaa"
# 正如公式所说，每少一位，误差就翻一倍。但网络的**答案**只看十个输出里哪个最大，而最大者的领先幅度通常是 INT8 误差的上百倍。所以直到 4 位左右，正确率都几乎不变，再往下才崩溃。（前两名不相上下时，倒向哪边都有可能，所以多对或少对一个数字说明不了什么。）在 8 位下逐通道量化收益不大，因为这个网络各列权重的量级都差不多。
#
# 不要把这个结论照搬到别的模型上。语言模型要在几万个输出里做选择，前几名常常不相上下，而且在此之前，数据还要经过几十个带离群值的层。应当直接测量任务本身的效果，并且用校准时没见过的数据。
#
# ## 正式的核函数
#
# `mma_s8` 算的是 16 × 32 乘 32 × 8，而[第 12 章](12_tensor_cores.ipynb)的 `mma_f16` 是 16 × 16 乘 16 × 8。按字节算，两者完全一样：沿 K 都是 32 字节。每个 lane 持有的还是那几个字，只是每个字里装了四个值，而不是两个。下图标出了 $A$ 的第 0 行由谁持有。

# %%
quantization.same_bytes()

# %% [markdown] tags=["en"]
# A word's lowest byte has the lowest $k$. To pack one yourself, mask each value with `& 0xFF` before you shift it, or a negative one's leading ones will spill over its neighbours. The sums are int32, and lie exactly where the float32 sums did.
#
# Copies, swizzles, `ldmatrix` and TMA only move bytes. So both pipelines give their tiles' depth in bytes, and a few lines are all that they know about types:

# %% [markdown] tags=["zh"] twin="5e2bc270"
# 一个字里，最低的字节对应最小的 $k$。自己拼字时，要先用 `& 0xFF` 取出低 8 位再移位，否则负数高位的那串 1 会盖住旁边的值。累加器是 int32，位置与原来的 float32 完全相同。
#
# 复制、swizzle、`ldmatrix` 和 TMA 都只管搬字节。所以两条流水线都以字节来规定分块的深度，与数据类型有关的只有下面这几行：

# %%
show.source(config, "class Element", "BF16 =")

# %%
show.source(int8_stage, "S8 =")

# %% [markdown] tags=["en"]
# The stage `int8` therefore has no main loop of its own. It runs `hopper`'s where that is possible and pays, and `tensor_core`'s elsewhere. Two things are new: the scales, and the two functions that `S8` hands to the pipeline for a row-major $B$.
#
# ### Dequantising in the epilogue

# %% [markdown] tags=["zh"] twin="e73cb1f2"
# 因此 `int8` 这个阶段没有自己的主循环：只要 `hopper` 的主循环能用而且划算，就用它，否则用 `tensor_core` 的。新东西只有两样：一是缩放因子，二是 `S8` 交给流水线的那两个函数，用于行主序的 $B$。
#
# ### 在收尾运算里反量化

# %%
show.source(epilogue.dequantize)

# %%
show.source(epilogue.make_epilogue, "scales = (", "activate(")

# %% [markdown] tags=["en"]
# A lane's sums lie in two rows of $C$, eight apart, and `held[1, down]` has those rows' scales. (`swapped` is for when `hopper` computes the transpose of $C$.)
#
# - **The sum is converted first**, because Numba would multiply an int32 by a float32 in float64. Only here can a large sum lose its last bits, and only once.
# - **One scale in all** is an array with a stride of 0, so per-tensor and per-channel are the same kernel.
# - **The bias and the activation come afterwards**, in float32, and need no quantising. The int32 sums never reach memory, and the result can leave as float16, in half their bytes.
#
# ### A row-major B
#
# A word of $B$'s fragment is four neighbours along K. If $B$ is stored transposed, as a layer's weights are, they are neighbours in memory too. If it is row-major, FP16 had `ldmatrix_trans` to turn the tile round. But that instruction moves 16 bits at a time, which is now a *pair* of columns. So each lane gets two columns interleaved, and `pick_bytes` sorts them out: each hexadecimal digit of its last argument chooses one of the eight bytes of the other two.

# %% [markdown] tags=["zh"] twin="6a27dc0d"
# 每个线程算出的和分属 $C$ 的两行，行号相差 8，`held[1, down]` 就是这两行的缩放因子。（`swapped` 对应 `hopper` 计算 $C$ 的转置的情形。）
#
# - **先转换总和**，因为在 Numba 里，int32 乘以 float32 是按 float64 算的。很大的和只有在这里才可能丢掉末尾几位，而且只丢这一次。
# - **只有一个缩放因子**时，传入的是步长为 0 的数组，所以逐张量和逐通道用的是同一个核函数。
# - **偏置和激活函数排在后面**，用 float32 计算，不需要量化。int32 的和从不写入内存；结果可以存成 float16，字节数只有 int32 的一半。
#
# ### 行主序的 B
#
# $B$ 的片段里，一个字是沿 K 相邻的四个值。如果 $B$ 像神经网络的权重那样转置存放，这四个值在内存里也相邻。如果是行主序，FP16 可以靠 `ldmatrix_trans` 把分块转过来；可这条指令以 16 位为单位搬运，而 16 位现在是**两列**。于是每个 lane 拿到的是交错排列的两列，要用 `pick_bytes` 把它们分开：前两个参数共有八个字节，最后一个参数的每个十六进制位从中挑出一个。

# %%
show.source(int8_stage.make_read_interleaved, "def read_interleaved", "b[j, 1]")

# %% [markdown] tags=["en"]
# One `mma` then has the even columns and the next the odd ones, which `deinterleave` puts right with a few shuffles after the main loop. `wgmma` has no such way out: it reads $B$ straight from shared memory, and can transpose only 16-bit types. So a row-major $B$ runs on `tensor_core`'s pipeline even on Hopper. **Store INT8 weights transposed.**
#
# <details>
# <summary>The same ideas in CUDA C++</summary>
#
# ```cpp
# __device__ int8_t quantize(float x, float scale) {
#     return max(-127, min(127, __float2int_rn(x / scale)));  // rn: to the nearest, ties to even
# }
#
# __device__ void mma_s8(int (&acc)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#     asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
#                  "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#                  : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3])
#                  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
# }
# ```
#
# `pick_bytes` is `__byte_perm`. A T4 has only the shape m8n8k16, so there `mma_s8` is four instructions. In cuBLAS, INT8 is `cublasGemmEx` with `CUDA_R_8I` and `CUBLAS_COMPUTE_32I`.
#
# </details>
#
# ## Check, count, measure
#
# For once the check needs no tolerance. After it comes a whole quantised layer, with its weights stored as outputs × inputs.

# %% [markdown] tags=["zh"] twin="e7293fb2"
# 这样一来，一条 `mma` 算的是偶数列，下一条算的是奇数列，主循环结束后，再由 `deinterleave` 用几次 shuffle 把它们换回原位。`wgmma` 却没有这条退路：它直接从共享内存读 $B$，而且只能转置 16 位的类型。所以即使在 Hopper 上，行主序的 $B$ 也只能走 `tensor_core` 的流水线。**INT8 的权重请转置存放**。
#
# <details>
# <summary>同样的思路，用 CUDA C++ 来写</summary>
#
# ```cpp
# __device__ int8_t quantize(float x, float scale) {
#     return max(-127, min(127, __float2int_rn(x / scale)));  // rn：就近舍入，居中时取偶数
# }
#
# __device__ void mma_s8(int (&acc)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#     asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
#                  "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#                  : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3])
#                  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
# }
# ```
#
# `pick_bytes` 就是 `__byte_perm`。T4 只支持 m8n8k16 这一种形状，所以 `mma_s8` 在那里是四条指令。在 cuBLAS 里，INT8 要调用 `cublasGemmEx`，并指定 `CUDA_R_8I` 和 `CUBLAS_COMPUTE_32I`。
#
# </details>
#
# ## 检查、计数、测速
#
# 这一回的检查不需要任何容差。随后再算一个完整的量化层，它的权重按“输出 × 输入”存放。

# %%
A, B = random.integers(-128, 128, (37, 80), int8), random.integers(-128, 128, (80, 48), int8)
assert np.array_equal(minfer.gemm(A, B, kernel="int8"), A.astype(int32) @ B)

x, W, bias = normal(37, 80), normal(48, 80), normal(48)
a, w = quantize(x, "row"), quantize(W, "row")
y = minfer.gemm(a, w.T, bias=bias, activation="relu", kernel="int8")
of_kernel = error(y, np.maximum(a.dequantize().astype(float) @ w.dequantize().T + bias, 0))
in_all = error(y, np.maximum(x @ W.T + bias, 0))
assert of_kernel < 1e-4
print(tr(f"error from the kernel: {of_kernel:.6f}%", f"核函数带来的误差：{of_kernel:.6f}%"))
print(tr(f"error in all:          {in_all:.6f}%", f"总误差：{in_all:.6f}%"))

# %% [markdown] tags=["en"]
# So the error is all made before the kernel starts, and NumPy was a fair stand-in. Now one block of `tensor_core`, on the same shape in both types.

# %% [markdown] tags=["zh"] twin="9f4f8b7e"
# 可见误差在核函数启动之前就已经全部产生了，前面用 NumPy 代算是合理的。再取 `tensor_core` 的一个线程块，分别用两种类型计算同样形状的乘法。

# %%
unused, rows = np.zeros((1, 0), float32), []
for name, element in ("FP16", config.F16), ("INT8", int8_stage.S8):
    A, W = random.integers(-4, 5, (2, 1, 128, 1024)).astype(element.stored)
    C = np.zeros((1, 128, 128), element.sums)
    kernel = tensor_core.make_tensor_core(
        element, LARGE, Access(b_transposed=True), EpilogueConfig()
    )
    kernel = minfer.extended(kernel)  # allow more than 48 KB || 允许超过 48 KB
    arguments = A, W.mT, C, unused, unused, unused, float32(1), float32(0)
    report = sim.run(
        kernel, 1, LARGE.threads, *arguments, shared_bytes=LARGE.shared_bytes, compile_check=False
    )
    assert not report.findings and np.array_equal(C, A.astype(float) @ W.mT)
    counts = report.traffic
    rows.append(
        [name, counts.mma_instructions, counts.ldmatrix_instructions, counts.global_load_sectors]
    )
show.table(
    ["128 × 128 × 1024", "mma", "ldmatrix", tr("sectors loaded", "读取的扇区")],
    rows,
    tr("Counted by the simulator", "由模拟器统计"),
)

# %% [markdown] tags=["en"]
# **Predict.** The main loop does half of everything, so it should take half the time: an INT8 product with $K = 4096$ *is* an FP16 product with $K = 2048$, byte for byte. But what comes after the loop doesn't shrink. There are as many sums to finish, and as int32 they take twice the bytes of FP16's result. So expect somewhat less than twice the speed. Integer operations aren't FLOPs, so the unit is TOP/s, $10^{12}$ operations a second.

# %% [markdown] tags=["zh"] twin="d1fe48d0"
# **预测**：主循环里每样工作都少了一半，耗时也应该减半。按字节来看，$K = 4096$ 的 INT8 乘法**就是** $K = 2048$ 的 FP16 乘法。但循环之后的工作并没有变少：要收尾的和还是那么多，存成 int32 时，字节数反而是 FP16 结果的两倍。所以加速比应该略低于 2。整数运算不能叫 FLOP，因此单位是 TOP/s，即每秒 $10^{12}$ 次运算。

# %%
record = bench.measure(["tensor_core", "int8"], [large], "int8", transposed=True)
plots.bars(record)

# %% [markdown] tags=["en"]
# `tensor_core` is chapter 12's pipeline on INT8, and on Hopper `int8` is chapter 13's. Both write int32 here, as cuBLAS does. Next we race INT8 against our own FP16, on both shapes from the start of the chapter, and with the epilogue that a layer would use.

# %% [markdown] tags=["zh"] twin="ef5d4aed"
# `tensor_core` 是用第 12 章的流水线算 INT8；在 Hopper 上，`int8` 用的则是第 13 章的流水线。两者在这里都和 cuBLAS 一样写出 int32。接下来，在本章开头的两种形状上，让 INT8 与我们自己的 FP16 比一比，并且带上真实的网络层会用的收尾运算。


# %%
def times_of(m, n, k):
    x, W = normal(m, k), normal(n, k)
    a, w = quantize(x, "row"), quantize(W, "row")
    left, right = a.to_device(), w.to_device().T
    row_major = cuda.to_device(w.values.T.copy())
    halves = cuda.to_device(x.astype(float16)), cuda.to_device(W.astype(float16).T)
    c16, c32 = cuda.device_array((m, n), float16), cuda.device_array((m, n), int32)

    some = slice(None, None, 61)  # a sample of the columns || 抽查一部分列
    real, sums = x @ W[some].T, a.values.astype(float) @ w.values[some].T
    ways = {
        "fp16": (*halves, c16, real, 0.1),
        "int32": (left.values, right.values, c32, sums, 0),
        "dequantised": (left, right, c16, real, 2),
        "row-major": (left.values, row_major, c32, sums, 0),
    }
    contenders = {}
    for name, (A, B, C, expected, tolerance) in ways.items():
        C.copy_to_device(np.zeros((m, n), C.dtype))
        minfer.gemm(A, B, out=C)
        assert error(C.copy_to_host()[:, some], expected) <= tolerance, name
        contenders[f"{name} {m}"] = lambda s, A=A, B=B, C=C: minfer.gemm(A, B, out=C, stream=s)
    return bench.beside(contenders)


times = bench.experiment("14_types", lambda: times_of(*large) | times_of(*thin), needs="int8")
names = {
    "fp16": "FP16 → float16",
    "int32": "INT8 → int32",
    "dequantised": tr("INT8 → float16, dequantised", "INT8 → float16，反量化"),
    "row-major": tr("INT8 → int32, B row-major", "INT8 → int32，B 行主序"),
}
rows = []
for key, name in names.items():
    rows.append([name])
    for m, _, _ in large, thin:
        rows[-1] += [1e6 * times[f"{key} {m}"], times[f"fp16 {m}"] / times[f"{key} {m}"]]
gain = tr("speed-up", "加速比")
show.table(["", "4096³, µs", gain, "1 × 8192 × 8192, µs", gain], rows, times.origin)

# %% [markdown] tags=["en"]
# ## Was the prediction right?
#
# On the recorded H200 run, yes: INT8 is somewhat less than twice as fast as FP16 on both shapes, and close to cuBLAS on the large one. The two shapes gain for different reasons, one from half the instructions and the other from half the bytes.
#
# Dequantising is about free: it adds a little arithmetic, and saves half of the stores. The layout is not. With a row-major $B$ the large product falls back from `wgmma` to `mma`, and has $B$'s bytes to sort out as well. The two together cost about half its speed, which leaves it both less accurate and slower than FP16.
#
# Rows must still be a multiple of 16 bytes long, and that now takes 16 values: $K = 1000$ was fine in FP16, and isn't in INT8. Here is the stage on some ragged sizes and on layers of Llama, from the recorded run.

# %% [markdown] tags=["zh"] twin="43ec1d37"
# ## 预测准吗
#
# 从 H200 的实测记录看，是准的：在两种形状上，INT8 的速度都略低于 FP16 的两倍；在大矩阵上与 cuBLAS 相差不多。两种形状受益的原因不同，一个是指令少了一半，另一个是字节少了一半。
#
# 反量化几乎不花时间：它多做了一点运算，却省下一半的写入。布局的影响却很大。$B$ 是行主序时，大矩阵乘法从 `wgmma` 退回到 `mma`，还得整理 $B$ 的字节。两者加在一起，速度掉了大约一半，结果比 FP16 还慢，精度和速度两头都吃亏。
#
# 每行的长度仍须是 16 字节的倍数，而 16 字节现在是 16 个值：$K = 1000$ 在 FP16 里没问题，在 INT8 里就不行了。下面是这个阶段在几个不整齐的尺寸和 Llama 各层上的表现，取自实测记录。

# %%
recorded, rows = bench.load(), []
for shape in (*RAGGED[:-1], *LAYERS):
    result = recorded.find("int8", shape, dtype="int8", transposed=True)
    share = round(100 * recorded.share(result))
    rows.append([shape_name(shape), shape[2] % 16, result.gflops / 1000, share])
head = ["INT8, M×N×K", "K % 16", "TOP/s", tr("% of cuBLAS", "占 cuBLAS（%）")]
show.table(head, rows, recorded.origin)

# %% [markdown] tags=["en"]
# Where $K$ is a multiple of 16, as in all the layers' shapes, we are ahead of cuBLAS. Where it isn't, neither TMA nor our 16-byte copies can move the rows, so we gather them byte by byte, and fall far behind. **Pad $K$ with zeros to a multiple of 16.**
#
# ## What limits it now
#
# As in FP16, the tensor cores limit a large product and the bandwidth a thin one, but both limits are twice as high. Hopper also has 8-bit floats, and its successor Blackwell 4-bit ones. Those need scales too.
#
# But our timings left something out: the inputs were already quantised. In a model, each layer's input has to be quantised on the way, which is one more pass over it unless the kernel before can do it. And a small layer takes only a few microseconds in any type, so its time goes into launches, allocations and copies. The product is no longer the only thing to make fast. [Chapter 15](15_inference_engine.ipynb) builds what goes around it.
#
# ## Exercises
#
# | Exercise | What you do | |
# |:--|:--|:--|
# | [A quantised GEMM with a scale for each channel](../../exercises/14_quantized_gemm.ipynb) | Find the scales, quantise, and multiply with `mma_s8`, all in kernels of your own | [answer](../../solutions/14_quantized_gemm.ipynb) |
#
# And one on paper: column $k$ of $A$ is always 50 times as large as the others, as in our table of errors. It can't have a scale of its own. Can you change $A$ and $B$ *before* quantising, so that the product stays the same and the outlier shrinks? Who pays?
#
# <details>
# <summary>Answer</summary>
#
# Divide column $k$ of $A$ by some $d$, and multiply row $k$ of $B$ by $d$. Every term of every sum is unchanged. $B$ pays, since it now has a large row. With $d = 50$ the trouble has only moved, but with $d = \sqrt{50}$ each has an outlier of about 7 instead. $B$ is changed once, beforehand, and the division can go into whatever computes $A$. This is the idea of SmoothQuant (Xiao and others, 2023). Try it with `errors_of`.
#
# </details>

# %% [markdown] tags=["zh"] twin="51fd186b"
# $K$ 是 16 的倍数时（网络层的那些形状都是），我们比 cuBLAS 还快。否则，TMA 和我们的 16 字节复制都搬不了这些行，只能逐字节读取，速度也就远远落后。**请给 $K$ 补零，凑成 16 的倍数**。
#
# ## 现在的瓶颈
#
# 和 FP16 一样，大矩阵受限于 Tensor Core，单行的乘法受限于带宽，只是两个上限都高了一倍。Hopper 还支持 8 位浮点数，下一代的 Blackwell 又加入了 4 位浮点数，它们同样需要缩放因子。
#
# 不过我们的计时漏掉了一件事：输入是事先量化好的。在模型里，每一层的输入都得现场量化，除非前一个核函数能顺手做掉，否则就要多读写一遍。另外，小的网络层不论用什么类型都只要几微秒，时间其实花在启动、分配内存和复制上。需要加速的已经不只是乘法本身了。[第 15 章](15_inference_engine.ipynb)就来搭建它周围的部分。
#
# ## 练习
#
# | 练习 | 内容 | |
# |:--|:--|:--|
# | [逐通道量化的 GEMM](../../exercises/14_quantized_gemm.ipynb) | 用自己的核函数求缩放因子、量化，再用 `mma_s8` 相乘 | [答案](../../solutions/14_quantized_gemm.ipynb) |
#
# 再来一道笔算题：像前面的误差表那样，$A$ 的第 $k$ 列总是其他列的 50 倍，而它又不能有自己的缩放因子。能不能在量化**之前**改动 $A$ 和 $B$，使乘积不变，离群值却变小？代价由谁承担？
#
# <details>
# <summary>答案</summary>
#
# 把 $A$ 的第 $k$ 列除以某个数 $d$，再把 $B$ 的第 $k$ 行乘以 $d$，每个和式的每一项都不变。代价由 $B$ 承担，因为它多了一个很大的行。取 $d = 50$ 只是把麻烦挪了个地方；取 $d = \sqrt{50}$，两边的离群值就都只有 7 倍左右。$B$ 事先改一次就行，除法则可以并入算出 $A$ 的那一步。这就是 SmoothQuant（Xiao 等，2023）的思路。可以用 `errors_of` 试一试。
#
# </details>
