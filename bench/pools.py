"""The library's own pool against OpenMP's, and 64 threads against the usual count on each.

A process has one pool, so each pool has a process. They take turns, and a turn calls the functions
once for each row and pass, in NHWC, as a network would.
"""

import ctypes
import multiprocessing
import time
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import harness
import numpy as np

from pyconv._cli import options
from pyconv._cli.comparison import heading
from pyconv._cli.output import show
from pyconv._cli.suite import Row
from pyconv._core.arguments import PASSES
from pyconv._tune.timing import seconds_of
from pyconv._tune.workload import Workload

MANY = 64
SETTLING_SECONDS = 0.06  # for idle threads to stop spinning
workloads: list[Workload] = []


def prepare(rows: Sequence[Row], runtime: str | None) -> None:
    if runtime:
        ctypes.CDLL(runtime, ctypes.RTLD_GLOBAL)
    workloads.extend(Workload.random(row.problem).to_channels_last() for row in rows)


def take_turn(how: dict[str, Any]) -> list[float]:
    calls = [workload.function(pass_, **how) for workload in workloads for pass_ in PASSES]
    time.sleep(SETTLING_SECONDS)
    return [seconds_of(call) for call in calls]


def compare(args: Namespace, rows: Sequence[Row]) -> tuple[str, str]:
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, prepare, (rows, None)) as own,
        ProcessPoolExecutor(1, spawn, prepare, (rows, args.runtime)) as openmp,
    ):
        counts = args.how, args.how | {"threads": MANY}
        sides = [(pool, how) for how in counts for pool in (own, openmp)]
        turns = [
            [pool.submit(take_turn, how).result() for pool, how in sides]
            for _ in range(1 + args.turns)
        ]
    weights = np.repeat([row.count for row in rows], len(PASSES))
    ours, theirs, our_many, their_many = np.median(turns[1:], axis=0) @ weights
    return (
        f"the own pool: {1e3 * ours:.0f} ms, {theirs / ours:.2f}x the speed of OpenMP's",
        f"{MANY} threads: {ours / our_many:.2f}x the speed of {args.how['threads']} on the own"
        f" pool, and {theirs / their_many:.2f}x on OpenMP's",
    )


def script(args: Namespace) -> int:
    for suite, rows in options.chosen_suites(args).items():
        show(f"{suite}: {heading(args.facts)}", *compare(args, rows))
    return 0


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, "resnet50")
    parser.add_argument("--runtime", default="libgomp.so.1", help="the OpenMP library to load")
    parser.add_argument("--turns", type=int, default=9, help="for each side, after one to warm up")
    harness.run(parser, script)
