"""The cost model that chooses `hopper`'s tiles, and the tuning of the tensor-core types."""

import json
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.wgmma_timings import RESIDENT, timed
from typed_cases import BF16, F16, needs

import minfer
from minfer import backend
from minfer.backend.detect import Gpu
from minfer.bench.shapes import layer_shapes, random_shapes
from minfer.ops import tensor, tuning, tuning_cache
from minfer.ops.tensor_plans import hopper_pays
from minfer.ops.wgmma_config import Product, form_of, is_runnable, sizes_of
from minfer.ops.wgmma_plans import nanoseconds, ranked_configs

H200 = Gpu("H200", (9, 0), 132)


def choice(m, n, k, transposed=True):
    return next(ranked_configs(Product(m, n, k, b_transposed=transposed), RESIDENT))


def test_its_choice_is_near_the_fastest_that_was_timed():
    losses = [t[nanoseconds(p, x, RESIDENT).argmin()] / t.min() for p, x, t in timed()]
    assert statistics.geometric_mean(losses) < 1.03 and max(losses) < 1.3


def test_the_benchmarks_shapes_are_not_those_that_it_was_fitted_to():
    fitted = {product[:3] for product, _, _ in timed()}
    assert len(fitted & {*layer_shapes(), *random_shapes()}) <= 2  # a short prompt may recur


def test_choices_follow_the_shape():
    for size in 2048, 4096, 8192:
        assert choice(size, size, size)[:2] == (128, 256)
    assert choice(256, 256, 16384, False).splits > 4
    assert choice(48, 2048, 8192).splits > 1
    assert choice(780, 4096, 4096).swapped  # 780 rows would leave a tile of 12


def test_all_shapes_share_two_kernels():
    products = [Product(*shape, b_transposed=True) for shape in layer_shapes()]
    assert len({form_of(p, choice(*p[:3])) for p in products}) == 2


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 2**17), st.integers(1, 2**17), st.integers(1, 2**15), st.booleans(),
    st.sampled_from([(2, 2), (2, 4), (1, 4)]), st.sampled_from([RESIDENT, (0, 2, 1, *[0] * 6)]),
)  # fmt: skip
def test_any_product_has_a_config_that_fits(m, n, k, transposed, sizes, resident):
    product = Product(m, 8 * n, k, *sizes, transposed or sizes[0] == 1)
    config = next(ranked_configs(product, resident))
    found = sizes_of(product, config)[0]
    assert is_runnable(product, config) and found.slots >= 4 and resident[config.cluster]
    assert config.splits == 1 or found.rows * found.cols <= resident[config.cluster]


def test_tiny_products_and_batches_of_small_ones_are_not_for_hopper():
    assert hopper_pays(1, 1, 4096, 4096, H200) and hopper_pays(1, 128, 576, 576, H200)
    assert not hopper_pays(1, 1, 512, 784, H200)
    assert not hopper_pays(500, 128, 128, 128, H200) and hopper_pays(4, 2048, 2048, 64, H200)


@pytest.fixture
def plan_used(monkeypatch):
    used = []
    monkeypatch.setattr(tensor, "run_plan", lambda p, plan: used.append(plan))

    def run(a, b):
        minfer.gemm(a, b, out=minfer.cuda.device_array((len(a), b.shape[1]), a.dtype))
        return str(used[-1])

    return run


@pytest.mark.skipif(backend.on_gpu(), reason="plans for a GPU that is not there")
@pytest.mark.parametrize("gpu", [H200, Gpu("A100", (8, 0), 108)], ids=lambda gpu: gpu.name)
def test_auto_takes_the_plan_that_tuning_found(gpu, cache, plan_used, monkeypatch):
    def race(contenders, stream, rounds, span):
        return {name: [40 if i == 3 else 45] * rounds for i, name in enumerate(contenders)}

    a, b = np.ones((200, 512), F16), np.ones((512, 256), F16)
    monkeypatch.setattr(tuning, "on_gpu", lambda: True)
    monkeypatch.setattr("minfer.ops.gemm.download", lambda *_: None)
    with backend.simulating(gpu):
        monkeypatch.setattr(backend.active(), "race", race)
        built_in, fastest = plan_used(a, b), next(iter(minfer.tune(a, b)))
        assert plan_used(a, b) == fastest != built_in
        assert plan_used(a.astype(BF16), b.astype(BF16)) == built_in
        assert json.loads(cache.read_text())["plans"] == {
            "float16 1x200x256x512 NN wide": {"name": fastest}
        }
        for name in "wgmma 64x12", "wgmma 64x64, K in 99", 7, None:  # as an editor might leave it
            cache.write_text(cache.read_text().replace(json.dumps(fastest), json.dumps(name)))
            tuning_cache._plans.cache_clear()
            assert plan_used(a, b) == built_in
            fastest = name


@pytest.mark.gpu
def test_tuning_on_a_gpu(cache):
    needs("auto", F16)
    a, b = np.random.default_rng(0).integers(-1, 2, (2, 200, 1024)).astype(F16)
    seconds = minfer.tune(a, b.T.copy())
    assert list(seconds.values()) == sorted(seconds.values()) and len(seconds) > 3
    assert list(json.loads(cache.read_text())["plans"]) == ["float16 1x200x200x1024 NN wide"]
    np.testing.assert_array_equal(minfer.gemm(a, b.T.copy()), a.astype("f4") @ b.T.astype("f4"))
