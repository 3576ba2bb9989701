"""Timing calls against each other, and the machine's limits."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .. import _native
from .._core.dtypes import DType

Timed = Callable[[], object]

_FMA_ROUNDS = 500_000  # about a millisecond
_COPY_BYTES = 512 << 20  # past any last-level cache


def seconds_of(call: Timed) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(
    calls: Sequence[Timed], budget: float, least_rounds: int = 3, *, warm_up: bool = False
) -> list[float]:
    """The median seconds of each call, over about `budget` seconds in all.

    The calls alternate, so that a change of clock rate or a noisy neighbour meets them alike.
    To warm up is to call each once beforehand, which plans, packs and touches memory.
    """
    for call in calls if warm_up else ():
        call()
    deadline = time.perf_counter() + budget
    rounds: list[list[float]] = []
    while len(rounds) < least_rounds or time.perf_counter() < deadline:
        rounds.append([seconds_of(call) for call in calls])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def best_calls(calls: Sequence[Timed], turns: int = 8, in_a_turn: int = 5) -> list[float]:
    """The seconds of each call's fastest run, which is near what a quiet machine would show.

    The calls take turns, and each turn starts with a run that warms the caches.
    """
    rounds = [
        [min([seconds_of(call) for _ in range(1 + in_a_turn)][1:]) for call in calls]
        for _ in range(turns)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def fma_loop(isa: str, dtype: DType, threads: int) -> Callable[[], float]:
    """A bare multiply-add loop that returns its FLOPs: in float32, unless `dtype` is float64."""
    return functools.partial(_native.peak_fma, isa, dtype, threads, _FMA_ROUNDS)


def copy_bandwidth(threads: int) -> float:
    """The bytes a second, read plus written, of a large copy on that many threads."""
    sources = np.array_split(np.ones(_COPY_BYTES, np.uint8), threads)
    targets = [source.copy() for source in sources]
    with ThreadPoolExecutor(threads) as pool:
        (seconds,) = medians([lambda: list(pool.map(np.copyto, targets, sources))], 0.3)
    return 2 * _COPY_BYTES / seconds
