"""CUDA graphs: for replaying work without the Python that queues it, and so for timing it."""

import contextlib
import gc
import math
import threading
from collections.abc import Callable, Mapping

from cuda.bindings import driver as cu

from minfer.backend.gpu.context import release_with
from minfer.backend.gpu.driver import checked
from minfer.backend.interface import Name

MOST_CALLS = 100  # in one graph
recordings: set["Graph"] = set()  # that are under way, on any thread
recordings_lock = threading.Lock()  # none starts while this is held


class Graph:
    """Whatever `work` queues on `stream`, recorded once to be replayed on any stream."""

    def __init__(self, work: Callable[[], object], stream: int) -> None:
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        with recordings_lock:
            checked(cu.cuStreamBeginCapture(stream, mode))
            recordings.add(self)
        collecting = gc.isenabled()
        gc.disable()  # freeing some dead array's memory now would spoil the recording
        try:
            work()
        finally:
            if collecting:
                gc.enable()
            ended = cu.cuStreamEndCapture(stream)
            recordings.remove(self)
        graph = checked(ended)
        try:
            self._executable = checked(cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)
        # The driver lets a replay that is under way finish.
        self.close = release_with(self, cu.cuGraphExecDestroy, self._executable)

    def replay(self, stream: int) -> None:
        checked(cu.cuGraphLaunch(self._executable, stream))


def _seconds(graph: Graph, stream: int) -> float:
    """How long one replay takes, by the GPU's own clock."""
    start, end = (checked(cu.cuEventCreate(0)) for _ in range(2))
    try:
        checked(cu.cuEventRecord(start, stream))
        graph.replay(stream)
        checked(cu.cuEventRecord(end, stream))
        checked(cu.cuEventSynchronize(end))
        return float(checked(cu.cuEventElapsedTime(start, end))) / 1000
    finally:
        cu.cuEventDestroy(start)
        cu.cuEventDestroy(end)


def race(
    contenders: Mapping[Name, Callable[[], object]], stream: int, rounds: int, span: float
) -> dict[Name, list[float]]:
    """Seconds per call for each contender, once a round. Each must queue its work on `stream`.

    After a warm-up, enough calls to last about `span` seconds are recorded in a CUDA graph. The
    contenders then take turns, so that a change of clock speed or temperature hits them all.
    """
    with contextlib.ExitStack() as cleanup:

        def record(work: Callable[[], object], calls: int) -> Graph:
            graph = Graph(lambda: [work() for _ in range(calls)], stream)
            cleanup.callback(graph.close)
            return graph

        graphs = {}
        for name, work in contenders.items():
            work()  # compiles, loads and allocates: none of that can happen while recording
            graph = record(work, 1)
            calls = min(math.ceil(span / max(_seconds(graph, stream), 1e-6)), MOST_CALLS)
            if calls > 1:
                graph = record(work, calls)
                graph.replay(stream)  # the first replay also uploads the graph
            graphs[name] = graph, calls

        times: dict[Name, list[float]] = {name: [] for name in graphs}
        for _ in range(rounds):
            for name, (graph, calls) in graphs.items():
                times[name].append(_seconds(graph, stream) / calls)
        return times
