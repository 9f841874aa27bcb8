"""The autotuner's results: one JSON file for each model of GPU.

    {"format": "minfer-tuning", "version": 1, "gpu": "NVIDIA H100 80GB HBM3",
     "plans": {"float32 1x256x256x16384 NN wide": {"tile": "64x128x16/8x8", "splits": 33},
               "float16 1x48x2048x8192 NT wide": {"name": "wgmma 64x112, K in 3"}}}

A key is the type, batch × M × N × K, and the layout. `null` means that the built-in choice won.
"""

import functools
import json
import re
import warnings
from pathlib import Path
from typing import Any

from minfer.backend.detect import Gpu
from minfer.kernels.fp32.config import Layout
from minfer.language import tr
from minfer.ops.plans import TILES, Plan, most_splits
from minfer.storage import cache_directory, write_whole

FORMAT, VERSION = "minfer-tuning", 1
Shape = tuple[int, int, int, int]


class NewerCacheError(RuntimeError):
    """The file is from a later minfer, and is left as it is."""


def path_for(gpu: Gpu) -> Path:
    model = re.sub(r"\W+", "-", gpu.name).strip("-").lower()
    return cache_directory() / "tuning" / f"{model}-{gpu.multiprocessors}sm.json"


def _key(shape: Shape, layout: Layout, dtype: str = "float32") -> str:
    order = "NT"[layout.a_transposed] + "NT"[layout.b_transposed]
    return f"{dtype} {'x'.join(map(str, shape))} {order} {'wide' if layout.wide else 'narrow'}"


def _read(path: Path) -> dict[str, Any]:
    """The file's plans. Raises ValueError if it is damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(tr("it is not a tuning cache", "它不是调优缓存文件"))
    if isinstance(content.get("version"), int) and content["version"] > VERSION:
        raise NewerCacheError(
            tr(
                f"{path} was written by a later minfer: upgrade to use it",
                f"{path} 是更新版本的 minfer 写入的：请升级后再使用",
            )
        )
    if content.get("version") != VERSION or not isinstance(content.get("plans"), dict):
        raise ValueError(tr("its version or its plans are missing", "缺少版本号或方案"))
    return dict(content["plans"])


def _update(gpu: Gpu, new_plans: dict[str, Any]) -> None:
    """Add to the file. A damaged one is kept under another name, and a new one is begun."""
    from filelock import FileLock

    path = path_for(gpu)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            plans = _read(path)
        except ValueError as error:
            plans, kept = {}, path.replace(path.with_suffix(".damaged"))
            message = tr(
                f"The tuning cache was damaged ({error}), so a new one was begun. "
                f"The old one is now {kept}",
                f"调优缓存已损坏（{error}），因此新建了一份。原文件已改名为 {kept}",
            )
            warnings.warn(message, stacklevel=1)
        content = {
            "format": FORMAT,
            "version": VERSION,
            "gpu": gpu.name,
            "plans": plans | new_plans,
        }
        write_whole(path, json.dumps(content, indent=1).encode())


@functools.cache
def _plans(gpu: Gpu) -> dict[str, Any]:
    try:
        try:
            return _read(path_for(gpu))
        except ValueError:
            _update(gpu, {})
    except (NewerCacheError, OSError) as error:
        warnings.warn(
            tr(f"Can't use the tuning cache: {error}", f"无法使用调优缓存：{error}"), stacklevel=1
        )
    return {}


def look_up(gpu: Gpu, shape: Shape, layout: Layout) -> Plan | None:
    """The tuned plan, if there is one and it is safe to run."""
    entry = _plans(gpu).get(_key(shape, layout))
    if not isinstance(entry, dict):
        return None
    tile = next((tile for tile in TILES if str(tile) == entry.get("tile")), None)
    splits = entry.get("splits")
    if tile is None or type(splits) is not int or not 1 <= splits <= most_splits(*shape):
        return None
    return Plan(tile, splits)


def look_up_name(gpu: Gpu, shape: Shape, layout: Layout, dtype: str) -> object:
    """What the tuned plan of a tensor-core type is called, if there is one."""
    entry = _plans(gpu).get(_key(shape, layout, dtype))
    return entry.get("name") if isinstance(entry, dict) else None


def store(gpu: Gpu, shape: Shape, layout: Layout, plan: object, dtype: str = "float32") -> None:
    entry: object = plan and {"name": str(plan)}
    if isinstance(plan, Plan):
        entry = {"tile": str(plan.tile), "splits": plan.splits}
    _update(gpu, {_key(shape, layout, dtype): entry})
    _plans.cache_clear()
