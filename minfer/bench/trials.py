"""What a benchmark run is made of: the standard set, and which kernel can take which work."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from minfer.backend.detect import Gpu
from minfer.bench.shapes import SEED, layer_shapes, random_shapes
from minfer.bench.shapes import Shape as Shape
from minfer.language import tr
from minfer.ops.dtypes import DTYPES, label_of
from minfer.ops.stages import FP32_STAGES, STAGES, dtypes_of, lacking

Note = Callable[[str], object]  # is told of whatever is left out


def shape_name(shape: Shape) -> str:
    return f"{shape[0]}³" if len(set(shape)) == 1 else "×".join(map(str, shape))


def kind_name(dtype: str, transposed: bool) -> str:
    """Such as "FP16, B transposed". In FP32, row-major goes without saying."""
    return label_of(dtype) + layout_name(dtype, transposed)


def layout_name(dtype: str, transposed: bool) -> str:
    if transposed:
        return tr(", B transposed", "，B 转置")
    return "" if dtype == "float32" else tr(", B row-major", "，B 行主序")


class Work(NamedTuple):
    """One product. The kernels that compute it are timed beside each other."""

    shape: Shape
    dtype: str = "float32"
    transposed: bool = False  # B lies in memory as N × K, like a linear layer's weight
    epilogue: str = ""

    def __str__(self) -> str:
        plain = self.dtype == "float32" and not self.transposed
        kind = "" if plain else f" ({kind_name(self.dtype, self.transposed)})"
        return f"{shape_name(self.shape)} {self.epilogue}".strip() + kind


class Trial(NamedTuple):
    work: Work
    kernels: tuple[str, ...]


def _trials(
    kernels: Iterable[str], shapes: Iterable[int | Shape], dtype: str = "float32",
    layouts: Sequence[bool] = (False,), epilogue: str = "",
) -> list[Trial]:  # fmt: skip
    return [
        Trial(Work((s, s, s) if isinstance(s, int) else s, dtype, layout, epilogue), (*kernels,))
        for s in shapes
        for layout in layouts
    ]


_BOTH, _LARGE = (False, True), (2048, 4096, 8192)
_TENSOR = "tensor_core", "hopper", "auto"
# Sizes that leave part-filled tiles. In FP32 and FP16, all but the last have aligned rows.
RAGGED = (1000, 1000, 1000), (416, 1360, 5880), (3000, 5000, 2008), (4097, 4095, 4093)
# A 1B and an 8B Llama's products, for prompts of a few dozen to a few thousand tokens.
LAYERS = (
    *((48, 2048, 8192), (200, 3072, 2048), (640, 16384, 2048)),
    *((96, 28672, 4096), (512, 4096, 14336), (1500, 6144, 4096)),
)


def drawn(seed: int) -> list[Trial]:
    return [
        *_trials(["auto"], layer_shapes(seed), "bfloat16", [True]),
        *_trials(["auto"], random_shapes(seed), "float16"),
        *_trials(["auto"], random_shapes(seed)),
    ]


STANDARD = (
    *_trials((*FP32_STAGES, "auto"), (256, 512, 1024, 2048, 4096)),
    *_trials(("double_buffered", "fused", "auto"), [8192]),
    *_trials(["auto"], RAGGED),
    *_trials(["auto"], LAYERS, layouts=[True]),
    *_trials(
        ("double_buffered", "split_k", "auto"),
        ((1, 4096, 4096), (16, 4096, 4096), (256, 256, 16384)),
    ),
    *_trials(("double_buffered", "fused"), [(4096, 4096, 512)], epilogue="bias+relu"),
    *_trials(_TENSOR, (512, 1024), "float16"),
    *_trials(_TENSOR, _LARGE, "float16", _BOTH),
    *_trials(["auto"], [*RAGGED, (256, 256, 16384)], "float16"),
    *_trials(["auto"], LAYERS, "float16", [True]),
    *_trials(["auto"], [(m, n, n) for n in (4096, 8192) for m in (1, 16)], "float16", _BOTH),
    *_trials(["auto"], [(4096, 4096, 512)], "float16", [True], "bias+relu"),
    *_trials(["hopper"], _LARGE, "bfloat16", _BOTH),
    *_trials(["int8"], (1024, 2048), "int8", [True]),
    *_trials(("tensor_core", "int8"), [4096], "int8", _BOTH),
    *_trials(["int8"], [8192, *RAGGED[:3], *LAYERS], "int8", [True]),
    *drawn(SEED),
)


def check_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise ValueError(
            tr(
                f"unknown dtype {dtype!r}: choose {', '.join(DTYPES)}",
                f"未知的 dtype {dtype!r}：请选择 {'、'.join(DTYPES)}",
            )
        )


def takes(kernel: str, dtype: str) -> bool:
    return dtype in dtypes_of(kernel)


def check_takes(kernel: str, dtypes: Sequence[str]) -> None:
    if not any(takes(kernel, dtype) for dtype in dtypes):
        raise ValueError(
            tr(
                f"{kernel} takes {', '.join(dtypes_of(kernel))}, not {' or '.join(dtypes)}",
                f"{kernel} 只接受 {'、'.join(dtypes_of(kernel))}，不接受 {' 或 '.join(dtypes)}",
            )
        )


def usual_dtypes(kernels: Iterable[str]) -> list[str]:
    """The types that these kernels are timed in, if none is asked for."""
    usual = [dtypes_of(kernel)[0] for kernel in kernels if kernel != "auto"]
    return list(dict.fromkeys(usual)) or ["float32"]


class Request(NamedTuple):
    """What someone asked to see. An empty field puts no limit on it."""

    kernels: Sequence[str] = ()
    shapes: Sequence[Shape] = ()
    dtypes: Sequence[str] = ()
    layouts: Sequence[bool] = ()  # values of Work.transposed
    seed: int | None = None  # for the shapes that it draws, in place of the standard set

    def admits(self, work: Work) -> bool:
        limits = self.shapes, self.dtypes, self.layouts
        return all(not limit or x in limit for x, limit in zip(work[:3], limits, strict=True))

    def trials(self) -> list[Trial]:
        """The trials for the named shapes, or else those of the standard set that fit."""
        named = tuple(dict.fromkeys(self.kernels))
        whole = STANDARD if self.seed is None else drawn(self.seed)
        offered = [trial for trial in whole if self.admits(trial.work)]
        if self.shapes:
            offered = [
                trial
                for dtype in self.dtypes
                for trial in _trials((*STAGES, "auto"), self.shapes, dtype, self.layouts)
            ]
        trials = [
            Trial(work, tuple(k for k in named or kernels if takes(k, work.dtype)))
            for work, kernels in offered
        ]
        return [trial for trial in dict.fromkeys(trials) if trial.kernels]

    def trials_on(self, gpu: Gpu, note: Note) -> list[Trial]:
        """`trials` without what the GPU lacks. If that was asked for by name, it is an error."""
        if reason := lacking(gpu, *self.kernels, *self.dtypes):
            raise ValueError(reason)
        trials = []
        reasons: list[str] = []
        for work, kernels in self.trials():
            lacks = {kernel: lacking(gpu, work.dtype, kernel) for kernel in kernels}
            reasons += filter(None, lacks.values())
            if kept := tuple(kernel for kernel in kernels if not lacks[kernel]):
                trials.append(Trial(work, kept))
        for reason in dict.fromkeys(reasons):
            note(tr(f"Left out: {reason}", f"已略过：{reason}"))
        if not trials:
            raise ValueError(
                tr(
                    "the standard set has nothing of that kind for this GPU: name a shape",
                    "标准测试集中没有适合这块 GPU 的此类项目：请指定形状",
                )
            )
        return trials
