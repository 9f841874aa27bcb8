"""Repeats a call's launches without its checking and planning, which take far longer."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from minfer import backend
from minfer.backend import streams

_PLAIN = frozenset({str, float, int, np.float64, type(None)})
_MOST_RESULTS = 1024
_results: dict[Hashable, tuple[tuple[int, ...], np.dtype]] = {}  # of calls without `out`


def cached_call(
    run: Callable[[Any], Any], settings: tuple[Any, ...], inputs: Sequence[Any], out: Any,
    stream: Any,
) -> Any:  # fmt: skip
    """`run(out)`, whose launches depend only on the settings and on where the arrays lie."""
    device = backend.active()
    known = _PLAIN.issuperset(map(type, settings)) and device.identify((out, *inputs))
    if not known:
        return run(out)
    key: Hashable = settings, known[0]
    handle, others = streams.choose(stream, known[1])

    if out is None:
        if (kind := _results.get(key)) is None or device.is_capturing(handle):
            result = run(None)
            if len(_results) >= _MOST_RESULTS:
                _results.clear()
            if result.size:
                _results[key] = result.shape, result.dtype
            return result
        out = device.device_array(*kind, device.stream_object(handle, stream))
        key = key, out.device_ctypes_pointer.value

    if (launches := device.cached_launches(key)) is None:
        with device.caching_launches(key):
            return run(out)
    if others.count(handle) == len(others):
        launches.replay(handle)
    else:
        with streams.ordered(device, handle, others):
            launches.replay(handle)
    return out
