"""Which dtypes, scales and stages `gemm` accepts, and the problem that it makes of them."""

import itertools

import numpy as np
import pytest
from typed_cases import BF16, F16, F32, I8, I32, LINEAR, check_typed, needs

from minfer import Quantized, cuda, gemm
from minfer.backend import active, on_gpu
from minfer.ops.gemm import prepared
from minfer.ops.problem import is_wide
from minfer.ops.transfers import transposed
from minfer.sim.device_array import contents


def pair(dtype, other=None, k=5):
    return {"a": np.ones((6, k), dtype), "b": np.ones((k, 7), other or dtype)}


def scaled(a_shape=(6, 1), b_shape=(1, 7), batch=()):
    a, b = np.ones((*batch, 6, 5), I8), np.ones((5, 7), I8)
    return {"a": Quantized(a, np.ones(a_shape, F32)), "b": Quantized(b, np.ones(b_shape, F32))}


def out(dtype):
    return {"out": np.zeros((6, 7), dtype)}


def bias(dtype):
    return {"bias": np.zeros(7, dtype)}


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        (pair(F16), F16),
        (pair(BF16) | bias(BF16), BF16),
        (pair(F16) | bias(F32), F16),
        (pair(BF16) | out(F32), F32),
        (pair(I8), I32),
        (pair(I8) | {"alpha": 2}, F32),
        (pair(I8) | {"activation": "relu"}, F32),
        (pair(I8) | bias(F32), F32),
        (pair(I8) | out(F32), F32),
        (scaled(), F32),
        (scaled((), (7,)) | out(F16) | bias(F16), F16),
        (scaled((1, 1, 1), (1,), batch=(2,)), F32),
    ],
)
def test_the_results_dtype(arguments, dtype):
    defaults = dict.fromkeys(["out", "bias", "activation", "stream"]) | {"alpha": 1, "beta": 0}
    with prepared(**defaults | arguments) as (problem, result):
        assert problem.c.dtype == result.dtype == dtype
        assert problem.is_plain or dtype != I32


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (pair(F16, BF16), TypeError, r"a is float16, b is bfloat16.*astype\(np.float32\)"),
        (pair(F16, F32), TypeError, r"astype\(np.float32\)"),
        (pair(BF16, "f8"), TypeError, r"astype\(ml_dtypes.bfloat16\)"),
        (pair("u1"), TypeError, "float32, float16, bfloat16 or int8, but a is uint8"),
        (pair("V2"), TypeError, r"a is \|V2"),
        (scaled() | {"a": np.ones((6, 5), F32)}, TypeError, "the other through minfer.quantize"),
        (scaled() | {"a": np.ones((6, 5), I8)}, TypeError, r"a has none.*Quantized\(a, 1\)"),
        (
            pair(F32) | out(F16),
            TypeError,
            "out is float16, but for float32 input it must be float32",
        ),
        (pair(F16) | out(BF16), TypeError, "it must be float16 or float32"),
        (pair(I8) | out(I8), TypeError, "it must be int32, float32, float16 or bfloat16"),
        (scaled() | out(I32), TypeError, "out is int32, but for int8 input with scales"),
        (pair(I8) | out(I32) | {"beta": 1}, TypeError, "with scales or an epilogue"),
        (pair(F32) | bias(F16), TypeError, "bias is float16, but here it must be float32"),
        (pair(F16) | bias(BF16), TypeError, "it must be float32 or float16"),
        (pair(I8) | bias(I32), TypeError, "bias is int32"),
        (pair(F32) | {"kernel": "hopper"}, TypeError, "'hopper' takes float16 or .* are float32"),
        (pair(F16) | {"kernel": "tiled"}, TypeError, "choose from auto, tensor_core, hopper$"),
        (pair(F16) | {"kernel": "int8"}, TypeError, "takes int8.*use minfer.quantize"),
        (pair(I8, k=131_072), ValueError, "K = 131,072 .* at most 131,071"),
        (scaled(a_shape=(5,)), ValueError, "varies along K.* a per tensor or per row"),
        (scaled(b_shape=(5, 1)), ValueError, "varies along K.* b per tensor or per column"),
        (scaled(a_shape=(6,)), ValueError, r"a.scale has shape \(6,\), which does not broadcast"),
        (scaled(a_shape=(1, 6, 1)), ValueError, "does not broadcast"),
        (scaled(a_shape=(2, 6, 1), batch=(2,)), ValueError, "a batch must share their scales"),
        (
            scaled() | {"b": Quantized(np.ones((5, 7), I8), np.ones(7))},
            TypeError,
            "float32 scale, but b's are int8 and float64",
        ),
        ({name: Quantized(x, 1) for name, x in pair(F16).items()}, TypeError, "has int8 values"),
    ],
)
def test_a_bad_pairing_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        gemm(**arguments)


def test_out_may_not_overlap_a_scale():
    arguments, c = scaled(), cuda.device_array((6, 7), F32)
    with pytest.raises(ValueError, match=r"out overlaps b\.scale"):
        gemm(arguments["a"], Quantized(arguments["b"].values, c[:1]), out=c)


def in_pieces_by_numpy(a, b, out, bias):
    """What a stage does with a problem, but with NumPy in place of a kernel."""

    def values(x):
        return contents(active().as_device_array(x))

    with prepared(a, b, out, 1, 0, bias, None, None) as (problem, _):
        for p in problem.simplified().pieces(2, 4, 3):
            assert (p.a_scales.shape, p.b_scales.shape) == ((p.shape[1], 1), (1, p.shape[2]))
            sums = values(p.a).astype(np.int32) @ values(p.b)
            shift = values(p.bias) if p.bias.size else 0
            values(p.c)[...] = values(p.a_scales) * sums * values(p.b_scales) + shift


@pytest.mark.skipif(on_gpu(), reason="reads the simulator's memory directly")
@pytest.mark.parametrize("c_layout", ["packed", "transposed"])
@pytest.mark.parametrize("batches", [((), ()), ((3,), ()), ((3,), (3,))])
def test_scales_and_bias_follow_when_a_problem_is_stacked_turned_or_cut(c_layout, batches):
    random, layouts = np.random.default_rng(3), (*LINEAR[:2], c_layout)
    kinds = itertools.product([False, True], repeat=2)
    for scales, shift, m, n in itertools.product(kinds, [None, F32], [1, 9], [1, 7]):
        options = {"batches": batches, "scales": scales, "bias": shift}
        check_typed(in_pieces_by_numpy, random, I8, (m, n, 5), layouts, **options)


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_a_batch_of_single_rows_reads_a_shared_b_once(dtype):
    a, b = np.arange(24).reshape(3, 1, 8).astype(dtype), np.eye(8, dtype=dtype)[::-1]
    with prepared(a, b, None, 1, 0, None, None, None) as (problem, _):
        assert problem.simplified().shape == (1, 3, 8, 8)
    needs("auto", dtype)
    assert np.array_equal(gemm(a, b), a[..., ::-1])


def test_a_column_major_out_does_not_cost_tensor_cores_their_wide_loads():
    a, b = np.ones((16, 8), F16), np.ones((8, 24), F16)
    c = transposed(cuda.device_array((24, 16), F16))
    with prepared(a, b, c, 1, 0, None, None, None) as (problem, _):
        assert is_wide(problem.simplified().a)
    with prepared(a, np.asfortranarray(b), c, 1, 0, None, None, None) as (problem, _):
        assert problem.simplified().layout.wide  # turned round, it suits TMA too
