"""Chooses the next token on the GPU, so that the next step needn't wait for the host.

Adding Gumbel noise times T to each logit, and taking the largest, draws from softmax(logits / T).
So sampling needs no sum and no sort, and T = 0 is greedy decoding.
"""

import math

from numpy import float32, int32, uint32

from minfer import cuda
from minfer.intrinsics import load_or_zero, unroll, wait_for_previous_kernel
from minfer.kernels.edges import device_function
from minfer.kernels.inference.pieces import Array
from minfer.kernels.warps import ALL_LANES

THREADS = 32 * 32
AHEAD = 16  # loads that a thread starts before it uses the first
STEP = float32(2**-23)  # between the uniform numbers, which are never 0 or 1


@device_function
def scramble(x: int) -> uint32:
    """MurmurHash3's finaliser: each bit of the result depends on every bit of x."""
    h = uint32(x)
    h = uint32((h ^ h >> 16) * 0x85EBCA6B)
    h = uint32((h ^ h >> 13) * 0xC2B2AE35)
    return uint32(h ^ h >> 16)


@device_function
def gumbel(counter: int) -> float32:
    """Noise that depends on `counter` alone, so that there is no generator's state to keep."""
    uniform = (float32(scramble(counter) >> 9) + float32(0.5)) * STEP
    return float32(-math.log(-math.log(uniform)))


@device_function
def best_of_warp(best: float32, choice: int32) -> tuple[float32, int32]:
    """The highest score and its token. The lower token wins a tie, as in NumPy."""
    for step in unroll(5):
        score = cuda.shfl_xor_sync(ALL_LANES, best, 1 << step)
        token = cuda.shfl_xor_sync(ALL_LANES, choice, 1 << step)
        if (score > best) | ((score == best) & (token < choice)):
            best, choice = score, token
    return best, choice


@cuda.jit(launch_bounds=THREADS)
def sample(logits: Array, temperature: Array, seed: Array, cursor: Array, tokens: Array) -> None:
    """One block. Append a token, or -1 if the logits are not all numbers, and move the cursor."""
    bests, choices = cuda.shared.array(32, float32), cuda.shared.array(32, int32)
    scores = cuda.local.array(AHEAD, float32)
    t, position, heat = cuda.threadIdx.x, cursor[0] + 1, temperature[0]
    key, size = scramble(seed[0] + position), logits.shape[1]
    wait_for_previous_kernel()

    best, choice, first = float32(-math.inf), int32(-1), t
    while first < size:
        for i in unroll(AHEAD):
            scores[i] = load_or_zero(logits, 0, first + i * THREADS, first + i * THREADS < size)
        for i in unroll(AHEAD):
            score, token = scores[i], int32(first + i * THREADS)
            if token < size:
                if not math.isfinite(score):
                    best, choice = float32(math.inf), int32(-1)
                if heat > 0:
                    score += heat * gumbel(key + token)
                if score > best:
                    best, choice = score, token
        first += AHEAD * THREADS

    best, choice = best_of_warp(best, choice)
    if t % 32 == 0:
        bests[t // 32], choices[t // 32] = best, choice
    cuda.syncthreads()
    best, choice = best_of_warp(bests[t % 32], choices[t % 32])
    if t == 0:
        tokens[position], cursor[0] = choice, position
