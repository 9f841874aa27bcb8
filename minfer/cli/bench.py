"""`minfer bench`."""

import argparse
import datetime
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minfer.language import tr
from minfer.ops.stages import FP32_STAGES, check_stage

if TYPE_CHECKING:
    from minfer.bench import Record
    from minfer.bench.trials import Request

_LADDER = FP32_STAGES[: FP32_STAGES.index("split_k") + 1]


def add_commands(commands: Any) -> None:
    summary = "check the kernels and time them beside cuBLAS"
    parser = commands.add_parser(
        "bench", help=summary, description=f"{summary}; without a GPU, show a recorded run"
    )
    parser.add_argument(
        "files", nargs="*", metavar="FILE",
        help="a notebook or Python file with your own launch, such as exercises/my_gemm.ipynb",
    )  # fmt: skip
    parser.add_argument(
        "--kernel", nargs="+", metavar="NAME",
        help="stages, auto, or files of your own (default: all the stages)",
    )  # fmt: skip
    parser.add_argument(
        "--shape", nargs="+", type=_shape, metavar="MxNxK",
        help="such as 16x4096x4096, or 1024 for a square (default: the standard set)",
    )  # fmt: skip
    parser.add_argument(
        "--seed", type=int, help="time only models' layers and random shapes, drawn from this seed"
    )
    parser.add_argument(
        "--dtype", nargs="+", metavar="TYPE",
        help="float32, float16, bfloat16 or int8 (default: all, or with --shape the stage's own)",
    )  # fmt: skip
    parser.add_argument(
        "--transposed", action="store_true", help="store B as N × K, like a linear layer's weight"
    )
    parser.add_argument("--tune", action="store_true", help="run the autotuner on each shape first")
    parser.add_argument("--record", type=Path, metavar="FILE", help="show this record instead")
    parser.add_argument(
        "--out", type=Path, default=Path("bench-results"), metavar="DIR",
        help="each run gets a new folder in here (default: %(default)s)",
    )  # fmt: skip
    parser.set_defaults(run=run)


def _shape(text: str) -> tuple[int, int, int]:
    if not re.fullmatch(r"[1-9]\d*([xX×][1-9]\d*[xX×][1-9]\d*)?", text):
        raise argparse.ArgumentTypeError(
            tr(
                f"{text!r} is neither a positive size nor MxNxK",
                f"{text!r} 既不是正整数，也不是 MxNxK 的形式",
            )
        )
    m, n, k = (list(map(int, re.findall(r"\d+", text))) * 3)[:3]
    return m, n, k


def _request(options: argparse.Namespace) -> "Request":
    from minfer.bench.trials import Request, check_dtype, check_takes, takes, usual_dtypes

    kernels, shapes, dtypes = (x or [] for x in (options.kernel, options.shape, options.dtype))
    for dtype in dtypes:
        check_dtype(dtype)
    for name in kernels:
        check_stage(name)
        if dtypes:
            check_takes(name, dtypes)
    for dtype in dtypes:
        if kernels and not any(takes(name, dtype) for name in kernels):
            check_takes(kernels[0], [dtype])
    if shapes:
        return Request(kernels, shapes, dtypes or usual_dtypes(kernels), [options.transposed])
    return Request(kernels, shapes, dtypes, [True] if options.transposed else [], options.seed)


def _own_files(options: argparse.Namespace) -> list[Path]:
    """Takes them out of `--kernel`. Their rivals are then the FP32 stages, at 4096³."""
    named = options.kernel or []
    files = [*options.files, *(name for name in named if "." in name)]
    if files and (options.record or options.transposed or {*(options.dtype or ())} - {"float32"}):
        raise ValueError(
            tr(
                "your own launch is timed in float32, without --transposed or --record",
                "你自己的 launch 只按 float32 计时，不能与 --transposed 或 --record 同时使用",
            )
        )
    if files:
        options.kernel = [name for name in named if name not in files] or _LADDER
        options.shape, options.dtype = options.shape or [(4096, 4096, 4096)], ["float32"]
    return list(dict.fromkeys(map(Path, files)))


def _own_launches(files: list[Path]) -> dict[str, Any]:
    from minfer.backend import on_gpu
    from minfer.course import catalogue
    from minfer.course.judge import feedback
    from minfer.course.running import answers

    launches = {}
    for path in files:
        label = path.name if sum(x.name == path.name for x in files) == 1 else str(path)
        launches[label], verdict = answers.own_gemm(path)
        print(f"{path}{tr(': ', '：')}{feedback.standing(verdict)}", flush=True)
        if not on_gpu():
            stage = catalogue.find(verdict.exercise).levels[verdict.level - 1].stages[-1]
            print(
                tr(
                    f"It takes a GPU to time it. The stage of the same level is {stage}.",
                    f"给它计时需要 GPU。与它同级的阶段是 {stage}。",
                )
            )
    return launches


def run(options: argparse.Namespace) -> int:
    from minfer.backend import on_gpu
    from minfer.bench import load
    from minfer.bench.record import current_sources
    from minfer.bench.selection import select
    from minfer.plots.speed import all_figures

    files = _own_files(options)
    request = _request(options)
    if options.tune and (options.record or not on_gpu()):
        raise ValueError(
            tr(
                "--tune times kernels, so it needs a GPU and no --record",
                "--tune 要给核函数计时，所以需要 GPU，且不能与 --record 同时使用",
            )
        )
    if options.seed is not None:
        _check_seed(options)
    options.out.mkdir(parents=True, exist_ok=True)  # fail now, not after the measuring
    own = _own_launches(files) if files else {}

    if options.record:
        record = select(load(options.record), request, print)
    elif on_gpu():
        record = _measure(request, options.tune, own)
    else:
        print(
            tr(
                "No GPU is in use, so this is a recorded run.",
                "没有可用的 GPU，下面是随课程提供的实测记录。",
            )
        )
        record = select(load(), request, print)
        if record.sources != current_sources():
            print(tr("The kernels have been edited since.", "此后核函数的源码有过改动。"))

    folder = _new_folder(options.out)
    record.save(folder / "record.json")
    for kind in dict.fromkeys((result.dtype, result.transposed) for result in record.results):
        _print_table(record, *kind)
    for name, figure in all_figures(record).items():
        figure.savefig(folder / f"{name}.png")
    print(tr(f"The record and the plots are in {folder}", f"记录和图表已写入 {folder}"))
    return 0


def _check_seed(options: argparse.Namespace) -> None:
    from minfer.backend import on_gpu

    if options.shape or options.record:
        raise ValueError(
            tr(
                "--seed draws its own shapes, so it can't go with --shape, --record or a FILE",
                "--seed 会自己抽取形状，不能与 --shape、--record 或你自己的文件同时使用",
            )
        )
    if not on_gpu():
        raise ValueError(
            tr(
                "--seed draws new shapes to time, so it needs a GPU. Without it, you get the "
                "recorded run's",
                "--seed 会抽取新的形状来计时，所以需要 GPU。去掉它，显示的就是实测记录里的形状",
            )
        )


def _new_folder(parent: Path) -> Path:
    stamp = f"{datetime.datetime.now():%Y-%m-%d-%H%M%S}"
    folder, copies = parent / stamp, 1
    while folder.exists():
        copies += 1
        folder = parent / f"{stamp}-{copies}"
    folder.mkdir()
    return folder


def _measure(request: "Request", tuning: bool, own: dict[str, Any]) -> "Record":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from minfer import tune
    from minfer.backend import current_gpu
    from minfer.bench import runner
    from minfer.bench.inputs import Inputs
    from minfer.bench.trials import Trial

    trials, inputs = request.trials_on(current_gpu(), print), Inputs()
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task("", total=len(trials))

        def starting(trial: Trial) -> None:
            done, work = trials.index(trial), trial.work
            progress.update(task, completed=done, description=str(work))
            if not console.is_terminal:
                console.print(f"[{done + 1}/{len(trials)}] {work}")
            if tuning:
                tune(*inputs.of(work)[0][:2])

        return runner.run(trials, starting, own)


def _print_table(record: "Record", dtype: str, transposed: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from minfer.bench.record import CUBLAS
    from minfer.bench.trials import kind_name, shape_name

    results = [r for r in record.results if (r.dtype, r.transposed) == (dtype, transposed)]
    table = Table(
        title=kind_name(dtype, transposed), caption=record.origin,
        box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True,
    )  # fmt: skip
    unit = "GOP/s" if dtype == "int8" else "GFLOP/s"
    table.add_column("M×N×K", no_wrap=True)
    table.add_column(tr("kernel", "核函数"), no_wrap=True)
    for title in "µs", tr("spread", "波动"), unit, "cuBLAS", tr("error", "误差"):
        table.add_column(title, justify="right", no_wrap=True)
    for work in dict.fromkeys(result.work for result in results):
        titles = [shape_name(work.shape), work.epilogue]
        fused = "cuBLAS + pass" if dtype == "float32" else "cuBLASLt"
        yardstick = fused if work.epilogue else "cuBLAS"
        for result in results:
            if result.work == work:
                table.add_row(
                    titles.pop(0) if titles else "",
                    yardstick if result.kernel == CUBLAS else result.kernel,
                    f"{result.seconds * 1e6:,.1f}",
                    f"{result.spread:.1%}",
                    f"{result.gflops:,.0f}",
                    f"{record.share(result):.1%}",
                    f"{result.error:.0e}" if result.error else "0",
                )
        table.add_section()
    Console(markup=False, emoji=False).print(table)  # names such as "RTX 3060 [laptop]" are text
