"""The time with algorithm="direct" over that with "auto": functions, in both memory orders."""

from argparse import Namespace

import harness

from pyconv._cli.comparison import Measured
from pyconv._cli.suite import Row
from pyconv._core.arguments import PASSES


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
