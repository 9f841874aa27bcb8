"""Copies the shipped record's figures into the manual and the READMEs, and draws their plots.

Run it after replacing minfer/bench/record.json. It rewrites what stands between
`<!-- figures: NAME -->` and `<!-- end -->`, and nothing else.
"""

import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import twins
from chapters import LANGUAGES, ROOT

import minfer
from minfer import bench, plots
from minfer.bench import attention as attention_race
from minfer.bench import decoding as decoding_race
from minfer.bench.experiments import recording
from minfer.bench.mlp import table as mlp_table
from minfer.bench.record import CUBLAS
from minfer.bench.shapes import layer_shapes, random_shapes
from minfer.bench.trials import LAYERS, RAGGED, Shape, Work, kind_name, shape_name
from minfer.estimator import timings
from minfer.language import tr
from minfer.ops.dtypes import label_of
from minfer.ops.stages import FP32_STAGES

HEADLINE = 4096, 4096, 4096
SQUARES = [(n, n, n) for n in (1024, 2048, 4096, 8192)]
MANUAL = "gemm_path.md", "engine.md", "language_model.md", "estimate.md", "attention.md"
PAGES = {
    language: [ROOT / readme, *(ROOT / "book" / language / page for page in MANUAL)]
    for language, readme in (("en", "README.md"), ("zh", "README.zh-CN.md"))
}


def _table(head: list[str], rows: list[list[str]]) -> str:
    align = ["---", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, align, *rows])


def _share(record: bench.Record, results: list[bench.Result], shapes: Sequence[Shape]) -> str:
    shares = [record.share(result) for result in results if result.shape in shapes]
    return f"{statistics.geometric_mean(shares):.0%} ({min(shares):.0%})"


def headline(record: bench.Record) -> str:
    rows = []
    for name, kernel, dtypes, layers, others, cubes in (
        ("FP32", "auto", ["float32"], LAYERS, random_shapes(), SQUARES),
        ("FP16, BF16", "auto", ["float16", "bfloat16"], layer_shapes(), random_shapes(), SQUARES),
        # cuBLAS's INT8 is at its best only with B transposed, and from 4096³ on.
        (tr("INT8, B transposed", "INT8，B 转置"), "int8", ["int8"], LAYERS, RAGGED, SQUARES[2:]),
    ):
        transposed = kernel == "int8"
        results = [
            result
            for result in record.results
            if result.kernel == kernel
            and result.dtype in dtypes
            and result.transposed >= transposed
        ]
        speed = record.find(kernel, HEADLINE, dtype=dtypes[0], transposed=transposed).gflops / 1000
        unit = "TOP/s" if transposed else "TFLOP/s"
        shares = [_share(record, results, shapes) for shapes in (layers, others, cubes)]
        rows.append([name, *shares, f"{speed:,.{int(speed < 100)}f} {unit}"])
    head = [
        tr(f"`minfer.gemm` on an {record.gpu}", f"{record.gpu} 上的 `minfer.gemm`"),
        tr("Models' layers", "模型各层的形状"),
        tr("Random shapes", "随机形状"),
        tr("Power-of-two cubes", "边长为 2 的幂的方阵"),
        tr("At 4096³", "4096³ 下的速度"),
    ]
    m = recording(decoding_race.NAME)

    def span(works: Sequence[str]) -> str:
        keys = [f"{name} {work}" for name in decoding_race.MODELS for work in works]
        ratios = [m[f"{key} minfer"] / m[f"{key} PyTorch"] for key in keys]
        return tr("{:.2f} to {:.2f}", "{:.2f} 到 {:.2f}").format(min(ratios), max(ratios))

    works, ours = decoding_race.WORK, m[f"135M {decoding_race.WORK[0]} minfer"]
    short, long, prefill = span(works[:1]), span(works[1:2]), span(works[2:])
    return f"{_table(head, rows)}\n\n" + tr(
        "Percentages are of cuBLAS's speed: the geometric mean, with the worst shape in brackets. "
        "The layers are 40 products of 1B to 8B models in BF16, with prompts of 1 to 2,048 tokens, "
        "and six in the other types. The 30 random shapes go up to 8,192. INT8 has three ragged "
        "ones instead, whose K is no multiple of 16. The cubes run from 1024³ to 8192³, and for "
        "INT8 from 4096³."
        f"\n\nOn an {m.gpu}, a language model of 135M weights decodes {ours:,.0f} tokens a second "
        "after a short prompt. Beside compiled PyTorch under a CUDA graph, models of 135M to 8B "
        f"decode {short} times as fast there, and {long} times after 8,000 tokens. They read "
        f"prompts of 2,048 and 8,000 tokens {prefill} times as fast as its ordinary kernels do.",
        "百分比是相对 cuBLAS 的速度，取各形状的几何平均；括号里是其中的最低值。"
        "BF16 测了 1B 到 8B 模型各层的 40 个乘法，提示词长 1 到 2,048 个词元；其他类型各测 6 个。"
        "随机形状共 30 个，边长最大 8,192；INT8 测的则是 3 个不整齐的形状，K 不是 16 的倍数。"
        "方阵从 1024³ 到 8192³，INT8 从 4096³ 起。"
        f"\n\n在 {m.gpu} 上，提示词较短时，135M 参数的语言模型每秒可解码 {ours:,.0f} 个词元。"
        "与经过编译、使用 CUDA 图的 PyTorch 相比，135M 到 8B 的模型此时的解码速度是它的 "
        f"{short} 倍，已有 8,000 个词元时是 {long} 倍。读入 2,048 或 8,000 个词元的提示词，"
        f"速度是 PyTorch 常规核函数的 {prefill} 倍。",
    )


def machine(record: bench.Record) -> str:
    tools = ", ".join(f"{x} {record.versions[x]}" for x in ("numba-cuda", "nvjitlink", "cublas"))
    return tr(
        f"{record.origin}, by `minfer bench`. Driver {record.driver}; {tools}.",
        f"{record.origin}，由 `minfer bench` 测得。驱动 {record.driver}；{tools}。",
    )


def drawn(record: bench.Record) -> str:
    rows = []
    for name, shapes, dtype, transposed in (
        (tr("Models' layers", "模型的各层"), layer_shapes(), "bfloat16", True),
        (tr("Random", "随机"), random_shapes(), "float16", False),
        (tr("Random", "随机"), random_shapes(), "float32", False),
    ):
        results = [record.find("auto", x, dtype=dtype, transposed=transposed) for x in shapes]
        mean = statistics.geometric_mean(map(record.share, results))
        ends = (pick(results, key=record.share) for pick in (min, max))
        cells = [f"{record.share(r):.0%} ({shape_name(r.shape)})" for r in ends]
        rows.append([name, kind_name(dtype, transposed), f"{mean:.0%}", *cells])
    head = tr(
        "Shapes|Type|Of cuBLAS, geometric mean|Worst|Best",
        "形状|类型|相对 cuBLAS（几何平均）|最低|最高",
    )
    return _table(head.split("|"), rows)


def stages(record: bench.Record) -> str:
    results = [record.find(name, HEADLINE) for name in (*FP32_STAGES, CUBLAS)]
    names = [*(f"`{stage}`" for stage in FP32_STAGES), "cuBLAS"]
    rows = [
        [name, f"{result.gflops:,.0f}", f"{record.share(result):.1%}"]
        for name, result in zip(names, results, strict=True)
    ]
    return _table([tr("Stage", "阶段"), "GFLOP/s", tr("Of cuBLAS", "相对 cuBLAS")], rows)


def _work_name(work: Work) -> str:
    return f"{shape_name(work.shape)} {work.epilogue}".strip()


def _layout(work: Work) -> str:
    return tr("transposed", "转置") if work.transposed else tr("row-major", "行主序")


def _times(record: bench.Record, results: list[bench.Result], layouts: bool) -> str:
    rows = []
    for result in results:
        times = [f"{1e6 * r.seconds:,.1f}" for r in (result, record.yardstick(result))]
        names = [_work_name(result.work), *[_layout(result.work)] * layouts]
        rows.append([*names, *times, f"{record.share(result):.1%}", f"{result.spread:.1%}"])
    head = ["M×N×K", *["B"] * layouts, "minfer (µs)", "cuBLAS (µs)", tr("Of cuBLAS", "相对 cuBLAS")]
    return _table([*head, tr("Spread", "波动")], rows)


def shapes(record: bench.Record) -> str:
    fp32 = [r for r in record.results if r.dtype == "float32" and r.shape not in random_shapes()]
    return _times(
        record, [r for r in fp32 if r.kernel == ("fused" if r.epilogue else "auto")], True
    )


def half_shapes(record: bench.Record) -> str:
    """`auto` in FP16, on what `tensor_stages` and `drawn` leave out."""
    chosen = [r for r in record.results if (r.kernel, r.dtype) == ("auto", "float16")]
    return _times(
        record, [r for r in chosen if r.shape not in (*SQUARES[1:], *random_shapes())], True
    )


def tensor_stages(record: bench.Record) -> str:
    rows: dict[Work, dict[str, str]] = {}
    for result in record.results:
        large = result.shape in SQUARES[1:] or result.dtype == "int8"
        if result.dtype != "float32" and result.kernel not in (CUBLAS, "auto") and large:
            cells = rows.setdefault(result.work, {})
            cells[CUBLAS] = f"{record.yardstick(result).gflops / 1000:,.0f}"
            cells[result.kernel] = f"{result.gflops / 1000:,.0f} ({record.share(result):.0%})"
    kernels = "tensor_core", "hopper", "int8"
    head = [tr("Type", "类型"), "M×N×K", "B", *(f"`{kernel}`" for kernel in kernels), "cuBLAS"]
    body = [
        [label_of(work.dtype), _work_name(work), _layout(work)]
        + [cells.get(kernel, "") for kernel in (*kernels, CUBLAS)]
        for work, cells in rows.items()
    ]
    return _table(head, body)


def mlp(_: bench.Record) -> str:
    times = recording("15_pytorch")
    note = tr(f"Microseconds per call. {times.origin}.", f"每次调用的微秒数。{times.origin}。")
    return f"{_table(*mlp_table(times))}\n\n{note}"


def decoding(_: bench.Record) -> str:
    m = recording(decoding_race.NAME)
    note = decoding_race.memory_note(m, "135M") + tr(f" {m.origin}.", f"{m.origin}。")
    return f"{_table(*decoding_race.table(m))}\n\n{note}"


def estimates(_: bench.Record) -> str:
    every, rows = [*timings.load(), *timings.on_tensor_cores()], []
    names = {
        "fitted": tr("Fitted", "用于拟合的"),
        "held out": tr("Held out", "留出的"),
        "designs": tr("`my_gemm`'s designs, held out too", "`my_gemm` 的各种写法（同样留出）"),
        "chapters": tr("FP16: chapters 12 and 13", "FP16：第 12、13 章的核函数"),
        "record": tr("FP16: the benchmark record", "FP16：基准测试记录里的核函数"),
    }
    for group, name in names.items():
        chosen = [each for each in every if each.set == group]
        *errors, ordered = timings.accuracy(chosen)
        counts = len({each.kernel for each in chosen}), len(chosen)
        rows.append([name, *map(str, counts), *(f"{x:.0%}" for x in errors), f"{ordered:.1%}"])
    head = tr(
        "Kernels|How many|Timings|Median error|Nine in ten within|Worst|Pairs in the right order",
        "核函数|个数|计时次数|误差的中位数|九成不超过|最大误差|排序正确的比例",
    )
    return f"{_table(head.split('|'), rows)}\n\n{timings.origin()}{tr('.', '。')}"


def attention(_: bench.Record) -> str:
    m = recording(attention_race.NAME)
    tables = attention_race.table(m), attention_race.decoding_table(m)
    return "\n\n".join([*(_table(*each) for each in tables), m.origin + tr(".", "。")])


BLOCKS: dict[str, Callable[[bench.Record], str]] = {
    block.__name__: block
    for block in (
        headline,
        machine,
        drawn,
        stages,
        shapes,
        tensor_stages,
        half_shapes,
        mlp,
        decoding,
        attention,
        estimates,
    )
}


def filled(page: Path, language: str) -> str:
    minfer.set_language(language)
    record = bench.load()
    return re.sub(
        r"(<!-- figures: (\w+) -->).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n\n{BLOCKS[found[2]](record)}\n\n{found[3]}",
        page.read_text(encoding="utf-8"),
        flags=re.S,
    )


def main() -> None:
    in_step = [page for page in PAGES["zh"] if not twins.behind(page)]
    for language in LANGUAGES:
        for page in PAGES[language]:
            page.write_text(filled(page, language), encoding="utf-8", newline="\n")
        plots.bars(bench.load(), HEADLINE).savefig(ROOT / "book" / language / "stages.png")
        shares = plots.share_map(bench.load(), dtype="bfloat16", transposed=True)
        shares.savefig(ROOT / "book" / language / "shares.png")
    for page in in_step:  # both editions changed alike
        page.write_text(twins.renewed(page), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
