"""The time with algorithm="direct" over that with "auto": functions, in both memory orders."""

from argparse import Namespace

import harness

from pyconv._arguments import PASSES
from pyconv._cli._comparison import Measured
from pyconv._suite import Row


def measure(args: Namespace, row: Row) -> Measured:
    workloads = harness.both_orders(row)
    for pass_ in PASSES:
        columns = {
            f"direct {order}": harness.versus(
                workload.function(pass_, **args.how),
                workload.function(pass_, **args.how | {"algorithm": "direct"}),
                args.budget,
            )
            for order, workload in workloads.items()
        }
        yield pass_, columns


if __name__ == "__main__":
    harness.run_on_suites(harness.new_parser(__doc__, "resnet50", "vgg16", "volume_audio"), measure)
