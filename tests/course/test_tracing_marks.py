"""Of the many lines behind an index of an `mma` kernel, the one with the slip stands out."""

import linecache

import pytest
from course import attempts, slips

from minfer.course import catalogue, ladders
from minfer.course.judge.tracing import explain, host, ranking
from minfer.course.judge.tracing.cells import Cell
from minfer.course.judge.tracing.marks import Mark
from minfer.course.judge.verdict import Line

pytestmark = pytest.mark.usefixtures("without_numba")

LEVELS = dict(enumerate(map(ladders.answer, catalogue.find("my_hgemm").levels), 1))


def examined(name: str, answer: str, old: str, new: str) -> tuple[int, list[Cell]]:
    """The number of the edited line, and the wrong cells."""
    slip = slips.Slip(answer[: answer.index(old)].count("\n") + 1, answer.replace(old, new, 1))
    return slip.line, explain.examine(slips.failure_of(name, slip))


def marked(cells: list[Cell], mark: Mark) -> set[int]:
    return {line.number for cell in cells for each, line in cell.clues.marks if each is mark}


@pytest.mark.parametrize(
    ("level", "old", "new", "mark"),
    [
        (2, "unroll(sums.shape[0])", "unroll(sums.shape[1])", Mark.STOPPING),
        (1, "unroll(0, 4, 2)", "unroll(0, 4, 4)", Mark.STOPPING),
        (1, "while k0 < A", "while k0 > A", Mark.UNENTERED),
        (3, "threadIdx.x) % 32", "blockIdx.x) % 32", Mark.MERGING),
        (2, "lane % 16,", "lane % 8,", Mark.MERGING),
        (1, "m0 + wm + 16 * i", "m0 + wm", Mark.CLOBBERING),
        (4, "4 * i + lane // 4,", "i // 2 + lane // 4 * 2,", Mark.MISPLACING),
        (2, "BM, BN, BK = 128,", "BM, BN, BK = 136,", Mark.SIZING),
        (1, "B, k0, n0,", "B, k0, wn,", Mark.CALLING),
        (4, "b_map, m0, n0, k0, full):", "b_map, m0, k0, n0, full):", Mark.CROSSED),
        (2, "row % 8 * 8", "row % 7 * 8", Mark.UNEVEN),
    ],
)
def test_a_slip_is_marked_and_named(level: int, old: str, new: str, mark: Mark) -> None:
    edited, cells = examined("my_hgemm", LEVELS[level], old, new)
    assert edited in marked(cells, mark)
    assert edited in [line.number for line in ranking.rank([cell.clues for cell in cells])]


def test_a_tile_that_is_taller_than_its_warps_marks_the_stride() -> None:
    _, cells = examined("my_hgemm", LEVELS[2], "BM, BN, BK = 128,", "BM, BN, BK = 136,")
    (leaping,) = marked(cells, Mark.LEAPING)
    assert "blockIdx.y * BM" in LEVELS[2].splitlines()[leaping - 1]


def test_of_nested_loops_only_the_one_that_turned_threads_away_is_marked() -> None:
    edited, cells = examined("my_hgemm", LEVELS[2], "while k0 < A", "while k0 > A")
    assert marked(cells, Mark.UNENTERED) == {edited}


def test_the_zeros_past_an_edge_are_not_blamed_for_terms_that_reached_shared_memory() -> None:
    _, cells = examined("my_hgemm", LEVELS[2], "unroll(0, BK, 16)", "unroll(0, BK, 32)")
    roles = {role for cell in cells for each in cell.clues.roles.values() for role in each}
    assert roles
    assert not any(role.startswith("nothing") for role in roles)


def test_a_kernel_without_tensor_cores_has_no_marks() -> None:
    name = "03_tiled_matmul"
    _, cells = examined(name, attempts.answer(name), "b_tile[k, tx]", "b_tile[k % 3, tx]")
    assert cells
    assert not any(cell.clues.marks for cell in cells)


@pytest.mark.parametrize(
    ("text", "is_uneven"),
    [
        ("lane = t % 31", True),
        ("BM, BN = 129, 128", True),
        ("turns = range(7)", True),
        ("lane, warp = t & 31, t >> 5", False),
        ("blocks = (n + 255) // 256", False),
        ("SLOTS, WIDTH = 3, 72", False),
    ],
)
def test_the_odd_numbers_of_right_code_are_not_uneven(
    text: str, is_uneven: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(linecache.cache, "<sizes>", (len(text), None, [text], "<sizes>"))
    assert host.is_uneven(Line("<sizes>", 1)) == is_uneven
