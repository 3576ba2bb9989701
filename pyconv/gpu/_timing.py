"""Timing on the device, by events."""

import statistics
from collections.abc import Callable, Sequence

import torch

Calls = Sequence[Callable[[], object]]

_CALLS = 12
_ROUNDS = 5


def event_seconds(work: Callable[[], object]) -> float:
    start, end = torch.Event("cuda", enable_timing=True), torch.Event("cuda", enable_timing=True)
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def _replay_of(calls: Calls) -> Callable[[], object]:
    for call in calls:
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(_CALLS):
            calls[turn % len(calls)]()
    graph.replay()
    return graph.replay


def alternating_seconds(works: Calls) -> list[float]:
    """The median of each. They take turns, since a busy card's clock drifts."""
    rounds = [[event_seconds(work) for work in works] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def device_seconds(*sides: Calls) -> list[float]:
    """Of one call of each side. Its calls take turns in a graph, so the host's time is left out."""
    replays = [_replay_of(calls) for calls in sides]
    return [seconds / _CALLS for seconds in alternating_seconds(replays)]
