"""The built-in choice of a plan, the autotuner and its cache."""

import json

import numpy as np
import pytest
from gemm_cases import assert_close, normal, reference
from hypothesis import given, settings
from hypothesis import strategies as st

import minfer
from minfer import backend
from minfer.backend import current_gpu
from minfer.backend.detect import on_gpu
from minfer.kernels.fp32.config import Layout
from minfer.ops import fp32, tuning, tuning_cache
from minfer.ops.gemm import prepared
from minfer.ops.plans import (
    LARGEST_TILE,
    TILES,
    WIDE_ONLY,
    Plan,
    ceil_div,
    ranked_plans,
    slice_depth,
)

A, B = (normal(np.random.default_rng(3), *shape) for shape in ((20, 128), (128, 24)))
SHAPE, LAYOUT = (1, 20, 24, 128), Layout(wide=True)
UNUSUAL = Plan(list(TILES)[1], 4)
VERSION_1 = """{"format": "minfer-tuning", "version": 1, "gpu": "any", "plans": {
  "float32 1x20x24x128 NN wide": {"tile": "64x128x16/8x8", "splits": 4}}}"""


@pytest.fixture
def plan_used(monkeypatch):
    """Runs `auto`, checks its result, and returns the plan that it took."""
    used, real = [], fp32.run_plan
    monkeypatch.setattr(fp32, "run_plan", lambda p, plan: (used.append(plan), real(p, plan)))

    def run():
        assert_close(minfer.gemm(A, B), reference(A, B), 128)
        return used[-1]

    return run


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(*[st.integers(1, 2**n) for n in (17, 17, 24)], st.integers(1, 200))
def test_no_plan_needs_over_64_megabytes(m, n, k, multiprocessors):
    for plan in ranked_plans(1, m, n, k, multiprocessors):
        assert ceil_div(k, slice_depth(k, plan)) == plan.splits
        assert plan.splits == 1 or 4 * m * n * plan.splits <= 64e6


def test_built_in_choices_follow_the_shape():
    def choice(m, n, k):
        return ranked_plans(1, m, n, k, 132)[0]

    assert choice(4096, 4096, 4096) == Plan(LARGEST_TILE)
    assert choice(16, 4096, 4096).tile.BM == 16
    assert choice(4096, 32, 4096).tile.BN == 32
    assert choice(256, 256, 16384).splits > 8


def test_the_tile_that_would_spill_is_kept_from_narrow_rows():
    for k, expected in (128, True), (127, False):
        with prepared(A[:, :k], B[:k], None, 1.0, 0.0, None, None, None) as (problem, _):
            assert (WIDE_ONLY in {plan.tile for plan in fp32.plans_for(problem)}) == expected


def test_auto_follows_a_version_1_cache(cache, plan_used):
    cache.write_text(VERSION_1)
    assert plan_used() == UNUSUAL


def test_storing_keeps_the_other_entries(cache):
    cache.write_text(VERSION_1)
    tuning_cache.store(current_gpu(), (1, 8, 8, 8), LAYOUT, Plan(LARGEST_TILE))
    assert tuning_cache.look_up(current_gpu(), SHAPE, LAYOUT) == UNUSUAL
    assert tuning_cache.look_up(current_gpu(), (1, 8, 8, 8), LAYOUT) == Plan(LARGEST_TILE)


def test_each_model_of_gpu_has_its_own_file():
    gpu = current_gpu()
    assert tuning_cache.path_for(gpu) != tuning_cache.path_for(gpu._replace(name="Tesla T4"))


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", VERSION_1[:60].encode()])
def test_a_damaged_cache_is_set_aside_and_rebuilt(content, cache, plan_used):
    cache.write_bytes(content)
    with pytest.warns(UserWarning, match="damaged"):
        assert plan_used() != UNUSUAL
    assert cache.with_suffix(".damaged").read_bytes() == content
    tuning_cache.store(current_gpu(), SHAPE, LAYOUT, UNUSUAL)
    assert plan_used() == UNUSUAL


@pytest.mark.parametrize("edit", [(": 4}", ": 99999}"), (": 4}", ': "4"}'), ("64x128", "1x1")])
def test_an_entry_that_cannot_be_run_is_passed_over(edit, cache, plan_used):
    cache.write_text(VERSION_1.replace(*edit))
    assert plan_used() == ranked_plans(*SHAPE, current_gpu().multiprocessors)[0]


def test_a_cache_from_a_later_release_is_left_alone(cache, plan_used):
    later = VERSION_1.replace('"version": 1', '"version": 2')
    cache.write_text(later)
    with pytest.warns(UserWarning, match="later minfer"):
        assert plan_used() != UNUSUAL
    with pytest.raises(RuntimeError, match="later minfer"):
        tuning_cache.store(current_gpu(), SHAPE, LAYOUT, UNUSUAL)
    assert cache.read_text() == later


def steady(micros):
    return [micros * 1e-6] * 9


def scattered(micros, by):
    return [(micros + by * step) * 1e-6 for step in np.linspace(-1, 1, 9)]


@pytest.mark.parametrize(
    ("built_in", "rival", "adopted"),
    [
        ([steady(45), steady(45)], steady(44), True),
        ([steady(45), steady(45)], steady(44.7), False),  # under 1%
        ([steady(45), steady(45)], steady(50), False),
        ([steady(47), steady(45)], steady(44), False),  # the same work differs by more
        ([steady(45), steady(45), steady(47)], steady(43.1), False),
        ([steady(47), steady(45)], steady(42), True),
        ([scattered(45, by=3), steady(45)], steady(43), False),
        ([steady(45), steady(45)], scattered(43, by=3), False),
        ([scattered(45, by=3), steady(45)], scattered(40, by=3), True),
        ([[*steady(45)[1:], 1.0], steady(45)], [*steady(43)[1:], 1.0], True),  # one disturbed round
    ],
)
def test_a_win_must_be_larger_than_the_noise(built_in, rival, adopted):
    assert tuning.clear_winner(built_in, {UNUSUAL: rival}) == (UNUSUAL if adopted else None)


def test_a_lucky_rival_does_not_hide_a_clear_one():
    lucky, slower = Plan(LARGEST_TILE), Plan(LARGEST_TILE, 2)
    rivals = {lucky: scattered(40, by=9), slower: steady(43), UNUSUAL: steady(41)}
    assert tuning.clear_winner([steady(45), steady(45)], rivals) == UNUSUAL


@pytest.mark.parametrize("gemv", [False, True])
@pytest.mark.parametrize(("rival", "adopted"), [(44, False), (42, True)])
@pytest.mark.parametrize("slow_entry", [0, -1])
def test_tuning_measures_its_own_noise(gemv, rival, adopted, slow_entry, cache, monkeypatch):
    second = ranked_plans(*SHAPE, current_gpu().multiprocessors)[1]

    def race(contenders, stream, rounds, span):
        times = {name: steady(45) for name in contenders}
        return times | {second: steady(rival), list(contenders)[slow_entry]: steady(47)}

    monkeypatch.setattr(tuning, "on_gpu", lambda: True)
    monkeypatch.setattr(fp32, "suits_gemv", lambda p: gemv)
    monkeypatch.setattr(backend.active(), "race", race)
    seconds = minfer.tune(A, B)
    assert next(iter(seconds)) == str(second) and "built-in" in seconds and "again" not in seconds
    assert tuning_cache.look_up(current_gpu(), SHAPE, LAYOUT) == (second if adopted else None)


@pytest.mark.gpu
def test_tuning_stores_the_plan_that_auto_then_takes(cache, plan_used):
    seconds = minfer.tune(A, B)
    assert list(seconds.values()) == sorted(seconds.values()) and len(seconds) > 2
    (entry,) = json.loads(cache.read_text())["plans"].values()
    if entry is None:
        assert plan_used() == ranked_plans(*SHAPE, current_gpu().multiprocessors)[0]
    else:
        assert seconds[str(plan_used())] < 0.99 * seconds["built-in"]


@pytest.mark.skipif(on_gpu(), reason="is about machines without a GPU")
def test_tuning_says_that_it_needs_a_gpu():
    with pytest.raises(RuntimeError, match="needs a GPU"):
        minfer.tune(A, B)
