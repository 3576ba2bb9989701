"""What all threads gain over one, beside what a bare FMA loop gains: handles on NHWC."""

from argparse import Namespace

import harness

from pyconv._cli.comparison import Measured, Times
from pyconv._cli.suite import Row
from pyconv._core.arguments import PASSES
from pyconv._tune.timing import fma_loop, medians
from pyconv._tune.workload import Workload


def measure(args: Namespace, row: Row) -> Measured:
    workload, threads = Workload.random(row.problem).to_channels_last(), args.how["threads"]
    loops = [fma_loop(args.how["isa"], workload.x.dtype, count) for count in (threads, 1)]
    for pass_ in PASSES:
        runs = [workload.handle(pass_, **args.how | {"threads": count}) for count in (threads, 1)]
        together, loop_together, alone, loop_alone = medians(
            [runs[0], loops[0], runs[1], loops[1]], args.budget, warm_up=True
        )
        loop = Times(loop_together, loop_alone * threads)  # each thread does the whole loop
        columns = {
            "our gain": Times(together, alone),
            "loop's gain": loop,
            "of loop's gain": Times(together, alone / loop.ratio),
        }
        yield pass_, columns


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, "resnet50", budget=0.2, algorithm="direct")
    harness.run_on_suites(parser, measure)
