"""The shapes that are drawn from a seed, and the map of their shares."""

import numpy as np
import pytest

from minfer import bench, plots
from minfer.backend import on_gpu
from minfer.bench.shapes import layer_shapes, random_shapes
from minfer.bench.trials import Request
from minfer.cli import main


@pytest.mark.parametrize("seed", range(20))
def test_shapes_are_within_their_limits_and_follow_from_the_seed(seed):
    assert all(1 <= m <= 2048 and n % 256 == k % 256 == 0 for m, n, k in layer_shapes(seed))
    sizes = np.array(random_shapes(seed))
    assert (sizes >= (32, 128, 128)).all() and sizes.max() <= 8192 and not (sizes % 8).any()
    assert random_shapes(seed) == random_shapes(seed) != random_shapes(seed + 1)


def test_a_seed_asks_for_its_own_shapes_alone():
    trials = Request(dtypes=["bfloat16"], seed=7).trials()
    assert tuple(trial.work.shape for trial in trials) == layer_shapes(7)
    assert all(trial.work.transposed and trial.kernels == ("auto",) for trial in trials)


@pytest.mark.parametrize(
    ("more", "said"),
    [(["--shape", "64"], "its own shapes"), *[([], "needs a GPU")] * (not on_gpu())],
)
def test_the_command_says_why_a_seed_is_refused(more, said, tmp_path, capsys):
    assert main(["bench", "--seed", "7", "--out", str(tmp_path), *more]) == 2
    assert said in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_the_map_has_a_dot_for_each_shape():
    record = bench.load()
    dots = plots.share_map(record, dtype=np.float16, shapes=random_shapes()).axes[0].collections[0]
    results = [record.find("auto", shape, dtype="float16") for shape in random_shapes()]
    assert dots.get_offsets()[:, 0].tolist() == [m for m, _, _ in random_shapes()]
    assert dots.get_array().tolist() == list(map(record.share, results))
    with pytest.raises(ValueError, match="dtype='bfloat16', transposed=True"):
        plots.share_map(record, dtype="bfloat16")
