"""The 16-bit kernels that the course has timings of. No constant is fitted to them.

PYTHONPATH=tests python -m estimator.tensor_cases writes them and their estimates to timings.json.
"""

import functools
import json
import math
from typing import NamedTuple

from course import attempts
from hopper import designs

import minfer
from minfer import bench
from minfer.bench.experiments import recording
from minfer.course import catalogue, ladders
from minfer.estimator import timings
from minfer.estimator.gpus import GPUS
from minfer.ops.gemm import prepared
from minfer.ops.wgmma import run_wgmma
from minfer.ops.wgmma_config import WgmmaConfig
from minfer.sim import lookalike
from minfer.storage import write_whole

CUBE = 4096, 4096, 4096
IDEAS = {  # chapter 13's
    "2 slots": WgmmaConfig(128, 256, slots=2, band=128, persistent=False),
    "4 slots": WgmmaConfig(128, 256, band=128, persistent=False),
    "persistent": WgmmaConfig(128, 256, band=128),
    "bands": WgmmaConfig(128, 256, band=16 * 128),
    "clusters": WgmmaConfig(128, 256, down=2, band=16 * 128),
}


class Case(NamedTuple):
    name: str
    set: str
    gpu: str
    shape: tuple[int, int, int]
    tflops: float
    launch: object

    @property
    def seconds(self):
        return 2 * math.prod(self.shape) / self.tflops / 1e12

    def estimate(self):
        return minfer.estimate(self.launch(), *self.shape, dtype="float16", gpu=self.gpu)


def _card(name):
    return next(each for each in GPUS if each in name.split())


def _from_source(code):
    return lambda: attempts.functions("my_hgemm", code)[0]


def _transposed(B):
    return lookalike.device_array(B.shape, B.dtype, order="F")


def _idea(name, A, B, C):
    with prepared(A, _transposed(B), C, 1.0, 0.0, None, None, 0) as (problem, _):
        run_wgmma(problem, IDEAS[name])


def _stage(result, A, B, C):
    minfer.gemm(A, _transposed(B) if result.transposed else B, out=C, kernel=result.kernel)


def _bound(function, first):
    return lambda: functools.partial(function, first)


def of_the_chapters():
    """These were in view while the model was written."""
    case = functools.partial(Case, set="chapters")
    levels = catalogue.find("my_hgemm").levels
    for chapter in "12", "13":
        run = recording(f"{chapter}_levels")
        timed = functools.partial(case, gpu=_card(run.gpu), shape=CUBE)
        for number, level in enumerate(levels, 1):
            if level.chapter == chapter:
                launch = _from_source(ladders.answer(level))
                yield timed(f"level {number}", tflops=run[str(number)], launch=launch)
        answers = {level.stages[0] for level in levels if level.chapter == chapter}
        for name, (percent, answer, *_) in designs.DESIGNS.items():
            if answer in answers:
                launch = _from_source(designs.source_of(name))
                yield timed(name, tflops=run["cuBLAS"] * percent / 100, launch=launch)
    run = recording("13_ideas")
    for name in IDEAS:
        for k in 1024, 8192:
            tflops, launch = run[f"{name}, K = {k}"], _bound(_idea, name)
            yield case(
                name, gpu=_card(run.gpu), shape=(8192, 8192, k), tflops=tflops, launch=launch
            )


def of_the_record():
    """`auto` is left out where a stage is timed too, and for the few rows that it gives to GEMV."""
    record = bench.load()
    plain = [x for x in record.results if x.dtype == "float16" and not x.epilogue]
    staged = {x.shape for x in plain if x.kernel == "hopper"}
    for x in plain:
        is_repeat = x.kernel == "auto" and (x.shape in staged or x.shape[0] <= 16)
        if x.kernel != "cublas" and not is_repeat:
            name, gpu = x.kernel + ", B transposed" * x.transposed, _card(record.gpu)
            yield Case(name, "record", gpu, x.shape, x.gflops / 1000, _bound(_stage, x))


def write():
    rows = []
    for case in *of_the_chapters(), *of_the_record():
        found = case.estimate()
        assert not found.is_ceiling, found
        print(
            case.name, case.shape, f"{case.tflops:.0f}", found.headline(), found.limit, flush=True
        )
        times = (float(f"{each:.4g}") for each in (case.seconds, found.seconds))
        rows.append([case.name, case.set, case.gpu, case.shape, *times])
    write_whole(timings.SHIPPED, json.dumps(timings.stored() | {"tensor cores": rows}).encode())


if __name__ == "__main__":
    write()
