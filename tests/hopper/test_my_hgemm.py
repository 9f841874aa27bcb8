"""`my_hgemm`: its answers, other designs, and what counts as right."""

import re

import numpy as np
import pytest
from course import attempts
from hopper import from_the_text
from hopper.designs import source_of
from hopper.editing import SIZES, check_product, edited, needs_hopper

import minfer
from minfer.backend import has_compiler
from minfer.course import catalogue, ladders, notebook, paths
from minfer.course.judge import checking, feedback

HGEMM = catalogue.find("my_hgemm")
ANSWERS = dict(enumerate(map(ladders.answer, HGEMM.levels), 1))
pytestmark = pytest.mark.usefixtures("without_numba")


def test_the_solution_is_made_from_the_answers_as_they_are_now():
    saved = notebook.read(paths.solution("my_hgemm"))
    assert saved == ladders.refreshed(saved, HGEMM), "python -m minfer.course.stubs"


@pytest.mark.parametrize("level", range(1, 6))  # test_exercises.py has the top one
def test_each_answer_reaches_its_level_and_no_other(level):
    verdict = attempts.grade("my_hgemm", ANSWERS[level])
    text = feedback.report(verdict)
    assert (verdict.status, verdict.level, verdict.points) == ("climbing", level, 10 * level), text
    assert len(verdict.mistakes) == 1 and not re.search("✗|fail|!", text)


@pytest.mark.skipif(not has_compiler(), reason="the compiler is not installed")
@pytest.mark.parametrize(("level", "oldest"), [(1, (7, 5)), (2, (7, 5)), (3, (8, 0))])
def test_the_lower_levels_compile_for_older_gpus(level, oldest):
    from minfer.backend.compiler.build import compile_kernel

    names, matrices = attempts.define(ANSWERS[level]), [np.zeros((8, 8), np.float16)] * 3
    assert not compile_kernel(names["hgemm"], matrices, oldest).local_bytes
    assert level > 1 or compile_kernel(names["any_rows"], matrices, oldest).cubin


@pytest.mark.parametrize(
    ("design", "level", "lacks"),
    [
        ("ldmatrix alone", 1, "conflicts"),
        ("pipelined, waiting at once", 2, "overlap"),
        ("pipelined wide", 3, "tma"),
        ("tma, one slot", 2, "overlap"),
        ("specialized, two slots", 4, "ahead"),
        ("specialized, three slots", 5, "persistent"),
    ],
)
def test_a_variant_is_told_what_it_lacks(design, level, lacks):
    verdict = attempts.grade("my_hgemm", source_of(design))
    found = verdict.level, attempts.kinds(verdict)
    assert found == (level, [f"budget:{lacks}"]), feedback.report(verdict)


def test_another_design_with_clusters_reaches_the_top():
    launch = edited("flat_gemm", (SIZES, "= 128, 256, 64, 3, 2")).launch
    verdict = checking.grade(HGEMM, [lambda A, B, C, stream=0: launch(A, B, C, stream, 66)])
    assert verdict.level == 6, feedback.report(verdict)


def test_one_written_from_the_text_alone_reaches_the_top():
    assert checking.grade(HGEMM, [from_the_text.launch]).level == 6


def changed(level, *edits):
    return attempts.edited(ANSWERS[level], *edits)


LAUNCH = "def launch(A, B, C, stream=0):\n"
LONG_RING = "128, 256, 64", "128, 128, 64", "SLOTS = 4", "SLOTS = 7", "(32, 4)", "(16, 4)"
FOR_SMALL = f"""{attempts.PLAIN_KERNEL}
{LAUNCH}    if len(C) >= 2048:
        return large(A, B, C, stream)
    plain[(C.shape[1] // 16 + 1, len(C) // 16 + 1), (16, 16), stream](A, B, C)
"""


def only_if_large(code):
    return attempts.edited(code, LAUNCH, "def large(A, B, C, stream):\n") + FOR_SMALL


@pytest.mark.parametrize("has_two_kernels", [False, True])
def test_a_long_ring_that_is_right_has_its_level(has_two_kernels):
    code = changed(5, *LONG_RING)
    verdict = attempts.grade("my_hgemm", only_if_large(code) if has_two_kernels else code)
    assert verdict.level == 5, feedback.report(verdict)


NEVER_RELEASED = changed(5, *LONG_RING, "n > 0 and t % 128 == 0", "False")
WRONG = {
    "odd rows before TMA": ("exception", changed(2, "any_rows[", "1 / 0; any_rows[")),
    "odd rows in chunks": ("out-of-bounds", changed(2, "K % 8 or N % 8", "False")),
    "another stream": ("wrong-stream", changed(4, "THREADS, stream,", "THREADS, 0,")),
    "no prologue's commit": (
        "missing-wait",
        changed(3, "BN)\n        commit_copies()\n    wait", "BN)\n    wait"),
    ),
    "a tile's last slot is kept": ("hang", changed(6, "if t % 128 == 0:  #", "if False:  #")),
    "no proxy fence": ("missing-fence", changed(6, "sm90.show_to_tma()", "pass")),
    "a third lap's parity": ("hang", changed(5, "slot, lap % 2)", "slot, min(lap, 1))")),
    "a lap for its parity": ("hang", changed(5, "slot, lap % 2)", "slot, lap)")),
    "a long ring is never released": ("hang", NEVER_RELEASED),
    "the same, in a kernel for large products only": ("hang", only_if_large(NEVER_RELEASED)),
    "half of a large K": (
        "wrong-values",
        changed(4, "C, (K + BK", "C, (K // (1 + M // 4000) + BK"),
    ),
    "half of a large C": ("capped-grid", changed(4, "(M + BM - 1) // BM", "min(M // BM + 1, 16)")),
    "minfer's own": (
        "borrowed-kernel",
        f"import minfer\n{LAUNCH}    minfer.gemm(A, B, out=C, stream=stream)",
    ),
}


@pytest.mark.parametrize("story", WRONG)
def test_a_wrong_answer_has_no_level(story):
    kind, code = WRONG[story]
    verdict = attempts.grade("my_hgemm", code)
    found = verdict.status, verdict.points, attempts.kinds(verdict)[:1]
    assert found == ("failed", 0, [kind]), feedback.report(verdict)


@pytest.mark.parametrize(
    ("level", "mistake", "said", "blamed"),
    [
        (5, ("n > 0 and t % 128 == 0", "t % 128 == 0"), "skip the first step", "sm90.arrive("),
        (
            6,
            ("buffer\n        cuda.syncwarp()", "buffer"),
            "cuda.syncwarp(), since",
            "store_rounded(",
        ),
        (1, ("float32(A[row, k]) * float32(B[k, col])", "A[row, k] * B[k, col]"), "Widen", ""),
        (5, ("launch_bounds=(THREADS, 1)", ""), "launch_bounds=THREADS", ""),
    ],
)
def test_the_advice_names_the_real_mend(level, mistake, said, blamed):
    text = feedback.report(attempts.grade("my_hgemm", changed(level, *mistake)))
    assert said in text and blamed in text.splitlines()[1], text


def test_the_hunts_mistakes_come_one_after_another():
    code, kinds = attempts.stub("hanging"), []
    mends = {
        "(empty + 8 * slot, lap % 2)": "(empty + 8 * slot, 1 - lap % 2)",
        "slot, 2 * TILE * TILE": "slot, 2 * TILE_BYTES",
        "8 * t, 128": "8 * t, 1",
        "wait_for_products(1)": "wait_for_products(0)",
    }
    for old, new in mends.items():
        kinds += attempts.kinds(attempts.grade_until_named("hanging", code))[:1]
        code = attempts.edited(code, old, new)
    assert kinds == ["hang", "hang", "hang", "race"]
    assert attempts.grade("hanging", code).status == "passed"


def test_more_slots_do_not_end_the_hunt():
    mends = "(empty + 8 * slot, lap % 2)", "(empty + 8 * slot, 1 - lap % 2)"
    mends += "slot, 2 * TILE * TILE", "slot, 2 * TILE_BYTES", "TILE = 3, 64", "TILE = 14, 64"
    verdict = attempts.grade("hanging", attempts.edited(attempts.stub("hanging"), *mends))
    assert (verdict.status, attempts.kinds(verdict)) == ("failed", ["hang"])


@pytest.mark.gpu
@pytest.mark.parametrize("level", ANSWERS)
def test_an_answer_is_right_on_the_gpu(level):
    needs_hopper()
    (launch,) = attempts.functions("my_hgemm", ANSWERS[level])
    for shape in (1, 8, 8), (2200, 2568, 136), *[(33, 17, 21)] * (level < 4):
        check_product(launch, *shape)


@pytest.mark.gpu
def test_one_written_from_the_text_alone_is_right_on_the_gpu():
    needs_hopper()
    check_product(from_the_text.launch, 2200, 2568, 136)


@pytest.mark.gpu
def test_the_check_times_it_beside_its_levels_answer(capsys):
    minfer.check("my_hgemm", *attempts.functions("my_hgemm", ANSWERS[2]))
    text = capsys.readouterr().out
    assert re.findall(r"GFLOP/s +(\w.*)", text) == ["yours", "the answer", "cuBLAS"], text
