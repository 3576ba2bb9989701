"""Timing on the device, by events."""

import statistics
from collections.abc import Callable, Sequence

import torch

_CALLS = 12


def event_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median of several runs."""
    times = []
    for _ in range(repeats):
        start, end = (
            torch.Event("cuda", enable_timing=True),
            torch.Event("cuda", enable_timing=True),
        )
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times)


def device_seconds(calls: Sequence[Callable[[], object]]) -> float:
    """Of one call, when the calls take turns in a graph, so that the host's time does not count."""
    for call in calls:
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(_CALLS):
            calls[turn % len(calls)]()
    graph.replay()
    return event_seconds(graph.replay) / _CALLS
