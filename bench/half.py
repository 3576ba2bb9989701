"""pyconv's time in float32 over that in bfloat16 and in float16: functions on NHWC."""

import dataclasses
from argparse import Namespace

import harness

from pyconv._cli.comparison import Measured
from pyconv._cli.suite import Row
from pyconv._core.arguments import PASSES
from pyconv._tune.workload import Workload


def measure(args: Namespace, row: Row) -> Measured:
    single, *halves = (
        Workload.random(dataclasses.replace(row, dtype=dtype).problem).to_channels_last()
        for dtype in ("float32", "bfloat16", "float16")
    )
    for pass_ in PASSES:
        theirs = single.function(pass_, **args.how)
        ours = {half.x.dtype.name: half.function(pass_, **args.how) for half in halves}
        yield pass_, {name: harness.versus(run, theirs, args.budget) for name, run in ours.items()}


if __name__ == "__main__":
    harness.run_on_suites(harness.new_parser(__doc__, "resnet50", algorithm="direct"), measure)
