import itertools

import numpy as np
import pytest
from hopper.editing import SIZES, edited, simulated
from hopper.mistakes import MISTAKES
from hopper.test_findings import report_on

from minfer import sim
from minfer.plots.kernel_pictures import pipeline_timeline


def run(slots, *edits):
    launch = edited("flat_gemm", (SIZES, f"= 128, 128, 64, {slots}, 1"), *edits).launch
    return simulated(launch, 128, 128, 512)


def rows(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_a_slot_is_loaded_and_read_in_turns():
    spans = run(2).timeline
    for slot in "full[0]", "full[1]":
        own = sorted((x for x in spans if x.slot == slot), key=lambda x: (x.start, x.kind))
        assert [x.kind for x in own] == (["load"] * 3 + ["multiply"] * 8) * 4
        turns = itertools.pairwise(own)
        assert all(one.end <= other.start for one, other in turns if one.kind != other.kind)


def test_more_slots_hide_more_of_the_loads():
    two, four = (max(span.end for span in run(slots).timeline) for slots in (2, 4))
    assert four < 0.8 * two


def test_the_picture_has_the_producer_the_consumers_and_the_slots(monkeypatch):
    report = run(2)
    assert rows(pipeline_timeline(report)) == [
        *("producer, warp 8", "consumer, warps 0–3", "consumer, warps 4–7"),
        *("slot of full[0]", "slot of full[1]", "output"),
    ]
    monkeypatch.setenv("MINFER_LANG", "zh")
    part = pipeline_timeline(report, clocks=2000)
    assert rows(part)[0] == "生产者，线程束 8" and part.axes[0].get_xlim() == (0, 2000)


def test_a_hang_is_drawn():
    figure = pipeline_timeline(run(2, *MISTAKES["threads are counted in place of warps"].edits))
    assert "waits for ever" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_those_at_a_named_barrier_wait_for_ever_too():
    report = report_on(MISTAKES["a warpgroup keeps a slot, and the other waits for its turn"])
    assert {warp for x in report.timeline if x.kind == "stuck" for warp in x.warps} == {*range(9)}


def test_an_ordinary_kernel_has_no_pipeline():
    @sim.lookalike.jit
    def plain(x):
        x[0] = 1

    with pytest.raises(ValueError, match="no pipeline to draw"):
        pipeline_timeline(sim.run(plain, 1, 1, np.zeros(1)))
