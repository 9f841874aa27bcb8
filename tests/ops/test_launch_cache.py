"""A call that has been made before replays its launches. That must never change a result."""

from contextlib import nullcontext

import numpy as np
import pytest
from gemm_cases import Foreign, address_of, assert_close, normal, reference
from typed_cases import BF16, F16, I8, assert_rounded, needs

from minfer import Quantized, cuda, gemm, quantize
from minfer.backend import active
from minfer.ops.transfers import transposed, upload

pytestmark = pytest.mark.gpu
random = np.random.default_rng(13)
A, B = normal(random, 64, 2048), normal(random, 2048, 64)  # a shape that `auto` splits


@pytest.fixture
def arrays():
    from minfer.backend.gpu.recycling import recycler

    recycler.cache_clear()
    active().forget_launches()
    return [cuda.to_device(x) for x in (A, B, np.zeros((64, 64), np.float32))]


@pytest.mark.parametrize("kernel", ["tiled", "fused", "auto"])
def test_a_repeat_skips_the_planning_and_reads_the_new_values(kernel, arrays, monkeypatch):
    a, b, out = arrays
    gemm(a, b, out=out, kernel=kernel)
    monkeypatch.setattr(active(), "launch", pytest.fail)
    a.copy_to_device(-A)
    gemm(a, b, out=out, kernel=kernel, stream=cuda.stream())
    assert_close(out.copy_to_host(), reference(-A, B), 2048)


def test_a_repeat_follows_its_scratch_memory(arrays, monkeypatch):
    from minfer.backend.gpu import scratch

    a, b, out = arrays
    gemm(a, b, out=out)
    (cached,) = active()._cached.values()
    ((_, size),) = cached.borrowed
    elsewhere = cuda.to_device(np.full(size // 4, np.nan, np.float32))
    monkeypatch.setattr(scratch, "borrowed", lambda *_: nullcontext(address_of(elsewhere)))
    a.copy_to_device(-A)
    gemm(a, b, out=out)
    assert not np.isnan(elsewhere.copy_to_host()).any()
    assert_close(out.copy_to_host(), reference(-A, B), 2048)


def test_other_settings_or_strides_are_another_call(arrays):
    a, b, out = arrays
    bias = normal(random, 64)
    for settings in {}, {"alpha": 0.5}, {"activation": "relu"}, {"bias": bias}:
        on_device = {**settings, "bias": cuda.to_device(bias)} if "bias" in settings else settings
        gemm(a, b, out=out, **on_device)
        assert_close(out.copy_to_host(), reference(A, B, **settings), 2048)
    gemm(a, b, out=Foreign(address_of(out), (64, 64), (4, 256)))
    assert_close(out.copy_to_host().T, reference(A, B), 2048)


def test_the_cache_keeps_no_array_alive(arrays):
    from minfer.backend.gpu.launch_cache import SCRATCH

    gemm(*arrays[:2], out=arrays[2])
    (cached,) = active()._cached.values()
    owners = {id(getattr(a, "owner", None)) for step in cached.steps for a in step.launch.args}
    assert owners == {id(None), id(SCRATCH)}


def test_other_scales_are_another_call_and_a_repeat_reads_their_new_values(arrays):
    needs("auto", I8)
    out, a, w = arrays[2], quantize(A, "row"), quantize(B.T.copy(), "row")
    x, b, expected = a.to_device(), w.to_device().T, reference(a.dequantize(), w.T.dequantize())
    gemm(x, b, out=out)
    gemm(Quantized(x.values, cuda.to_device(2 * a.scale)), b, out=out)
    assert_rounded(out.copy_to_host(), 2 * expected, 4096)
    x.scale.copy_to_device(-a.scale)
    gemm(x, b, out=out)
    assert_rounded(out.copy_to_host(), -expected, 2048)
    assert len(active()._cached) == 2


def test_the_same_memory_as_another_dtype_is_another_call(arrays):
    needs("auto", BF16)
    x, out = A.astype(BF16), arrays[2]
    on_device = upload(x)
    for dtype in BF16, F16:
        a = on_device.view(dtype)
        gemm(a, transposed(a), out=out)
        assert_rounded(out.copy_to_host(), reference(x.view(dtype), x.view(dtype).T), 2048, 64)


def test_a_repeat_without_out_gives_a_new_result(arrays, monkeypatch):
    a, b, _ = arrays
    for _ in range(40):
        gemm(a, b)
    monkeypatch.setattr(active(), "launch", pytest.fail)
    first = gemm(a, b)
    monkeypatch.undo()
    rows = first[3:5]
    del first
    a.copy_to_device(-A)
    later = [gemm(a, b) for _ in range(40)]
    assert len(set(map(address_of, later))) == 40
    assert_close(later[-1].copy_to_host(), reference(-A, B), 2048)
    assert_close(rows.copy_to_host(), reference(A[3:5], B), 2048)  # a view keeps its memory


@cuda.jit
def copy_late(target, source):
    for _ in range(200):
        cuda.nanosleep(500_000)
    target[cuda.blockIdx.x, cuda.threadIdx.x] = source[cuda.blockIdx.x, cuda.threadIdx.x]


@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_a_dropped_result_is_not_overwritten_while_another_stream_reads_it(arrays):
    a, b, out = arrays
    opposite, other = cuda.to_device(-A), active().independent_stream()
    for _ in range(40):
        gemm(opposite, b)
    copy_late[64, 64, other](out, out)  # compiles it
    result = gemm(a, b)
    cuda.synchronize()
    copy_late[64, 64, other](out, result)
    address = address_of(result)
    del result
    assert address in [address_of(gemm(opposite, b)) for _ in range(40)]
    cuda.synchronize()
    assert_close(out.copy_to_host(), reference(A, B), 2048)


def test_dropped_results_hold_a_limited_amount_of_memory():
    from minfer.backend.gpu import recycling

    kept = recycling.recycler(active().context())
    results = [active().device_array((i + 1, 1 << 20), np.dtype("f4"), 0) for i in range(16)]
    assert sum(result.nbytes for result in results) > 2 * recycling.MOST_KEPT
    del results
    blocks = [x for shelf in kept._shelves.values() for x in shelf.dropped + shelf.ready]
    assert sum(block.size for block in blocks) <= recycling.MOST_KEPT


def test_a_repeat_on_pytorchs_tensors_sees_what_has_changed():
    torch = pytest.importorskip("torch")
    a, b, out = (torch.tensor(x, device="cuda") for x in (A, B, np.zeros((64, 64), np.float32)))
    for _ in range(2):
        gemm(a, b, out=out)
    with pytest.raises(TypeError, match="sign"):
        gemm(torch._neg_view(a), b, out=out)
    with pytest.raises(TypeError, match="requires a gradient"):
        gemm(a, b.detach().requires_grad_(), out=out)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        a.neg_()
        gemm(a, b, out=out)
        assert_close(out.cpu().numpy(), reference(-A, B), 2048)
