"""`minfer.estimate` for kernels that use `mma`, TMA and `wgmma`."""

import math
import re

import numpy as np
import pytest
from course import attempts
from estimator import tensor_cases
from hopper import other_gemms

import minfer
from minfer.bench.experiments import recording
from minfer.course import catalogue, ladders
from minfer.course.hgemm import persistent, pipelined, shared_tiles, specialized, tma
from minfer.course.judge import checking
from minfer.estimator import prediction, timings
from minfer.estimator.gpus import GPUS
from minfer.estimator.launches import launches_of
from minfer.sim import launcher, lookalike
from minfer.sim.context import Context, Launched

CUBE, H200 = tensor_cases.CUBE, GPUS["H200"]
LEVELS = catalogue.find("my_hgemm").levels
compiler = pytest.mark.compiler


def estimate(launch, shape=CUBE, **options):
    return minfer.estimate(launch, *shape, dtype="float16", **options)


def with_bt(launch):
    return lambda A, B, C: launch(A, lookalike.to_device(np.ones(B.shape[::-1], B.dtype)), C)


@pytest.mark.parametrize("group", ["chapters", "record"])
def test_it_meets_its_target(group):
    found = timings.accuracy([each for each in timings.on_tensor_cores() if each.set == group])
    assert found.median < 0.25


def test_hoppers_rates_are_those_that_the_chapters_measure():
    measured = recording("12_mma_alone")["TFLOP/s"], recording("13_wgmma")["wgmma"]
    for fmas, tflops in zip((H200.mma_fmas, H200.sm.wgmma_fmas), measured, strict=True):
        assert 2 * fmas * H200.multiprocessors * H200.clock == pytest.approx(tflops * 1e12, 0.02)


@compiler
@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("level 1", "shared memory"),
        ("level 2", "latency"),
        ("level 4", "pauses"),
        ("specialized, two slots", "waiting for tiles"),
        ("level 5", "starting and storing"),
        ("level 6", "tensor cores"),
    ],
)
def test_it_names_the_limit_and_the_shipped_estimate_is_fresh(name, limit):
    (case,) = (each for each in tensor_cases.of_the_chapters() if each.name == name)
    (shipped,) = (each for each in timings.on_tensor_cores() if each.kernel == name)
    found = case.estimate()
    assert found.limit == limit and "FMA" not in str(found) and not found.warnings
    assert (case.seconds, found.seconds) == pytest.approx(shipped[-2:], 0.03)


@compiler
def test_a_slot_waits_for_the_bytes_of_both_its_producers():
    cases = {(each.name, each.shape[2]): each for each in tensor_cases.of_the_chapters()}
    two, four = cases["2 slots", 1024], cases["4 slots", 1024]
    assert two.seconds > 1.05 * four.seconds
    assert two.estimate().seconds > 1.05 * four.estimate().seconds


@compiler
@pytest.mark.parametrize(
    "launch",
    [
        pipelined.launch,
        specialized.launch,
        with_bt(other_gemms.launch_without_tma),
        with_bt(other_gemms.launch_without_wgmma),
        with_bt(other_gemms.launch_from_registers),
    ],
)
def test_the_machine_code_does_what_the_simulator_counts(launch):
    shape = 64, 64, 64 * 29  # one block, and enough laps of any ring for some to be skipped
    (launched,) = launches_of(launch, *shape, H200, np.float16)
    (part,) = prediction.parts_of([launched], H200, prediction.compiled)
    A, B, C = (
        lookalike.to_device(np.ones(x, np.float16)) for x in ((64, 1856), (1856, 64), (64, 64))
    )
    with Context() as context:
        launch(A, B, C)
    traffic, counts = context.of(Launched)[-1].report.traffic, part.demand.counts
    columns = {int(x.modifiers[0].split("x")[1]) for x in part.profile if x.opcode == "HGMMA"}
    assert counts["HMMA"] == traffic.mma_instructions * 16 * 8 * 16
    assert counts["HGMMA"] == traffic.wgmma_instructions * 64 * sum(columns) * 16
    assert counts["products"] >= math.prod(shape)
    if traffic.tma_load_bytes and not traffic.global_load_sectors:
        assert counts["bytes loaded"] == traffic.tma_load_bytes
    if not columns:
        by_threads = traffic.shared_load_wavefronts + traffic.shared_store_wavefronts
        assert counts["wavefronts"] == pytest.approx(
            by_threads + traffic.tma_load_bytes / 128, 0.05
        )


@compiler
def test_serialized_products_are_a_warning_whose_advice_mends_them():
    code = attempts.edited(
        ladders.answer(LEVELS[4]), "t = uint32(cuda.threadIdx.x)", "t = cuda.threadIdx.x"
    )
    slow = estimate(attempts.functions("my_hgemm", code)[0])
    (warning,) = slow.warnings
    assert "`if steps < 1: return`" in warning.advice and "warning" in slow.advice
    assert all(slow.loop.source.values())
    code = attempts.edited(code, "# the consumers", "\n        if steps < 1: return")
    mended = estimate(attempts.functions("my_hgemm", code)[0])
    assert not mended.warnings and mended.gflops > 1.1 * slow.gflops


@compiler
def test_auto_is_estimated_with_the_kernel_that_the_gpu_would_get():
    assert estimate("auto").loop.product == "HGMMA"


@compiler
def test_another_gpu_has_its_own_code_and_its_own_limits():
    found = estimate(shared_tiles.launch, gpu="T4")
    assert found.loop.product == "HMMA" and 0 < found.gflops < 65_000
    with pytest.raises(ValueError, match="only for the H100 and the H200, not the A100"):
        estimate(tma.launch, gpu="A100")


@pytest.mark.parametrize(
    ("answer", "limit"), [(shared_tiles, "shared memory"), (persistent, "tensor cores")]
)
def test_the_ceiling_is_above_the_measured_speed(answer, limit, monkeypatch):
    monkeypatch.setattr(prediction, "disassembler", lambda: None)
    monkeypatch.setattr(launcher, "_compile_check", None)
    measured = (
        recording("12_levels")["1"] if answer is shared_tiles else recording("13_levels")["6"]
    )
    found = estimate(answer.launch, gpu="H100")
    assert found.is_ceiling and found.limit == limit
    assert measured < found.gflops / 1000 < 3 * measured


def test_the_ladders_check_shows_each_gain(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checking, "on_gpu", lambda: False)
    for level in LEVELS[:2]:
        minfer.check("my_hgemm", *attempts.functions("my_hgemm", ladders.answer(level)))
    first, second = re.findall("Estimated for .*", capsys.readouterr().out)
    assert "4096×4096×4096" in first and "up from" in second


def test_the_mma_exercise_gets_an_estimate(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checking, "on_gpu", lambda: False)
    minfer.check("12_mma_tile", *attempts.functions("12_mma_tile", attempts.answer("12_mma_tile")))
    assert re.search(r"Estimated for an H200 at .* TFLOP/s", capsys.readouterr().out)
