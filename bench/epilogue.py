"""The bare convolution's time over that with bias, residual and ReLU fused: 0.95x is 5% more."""

from argparse import Namespace

import harness

from pyconv._cli.comparison import Measured
from pyconv._cli.suite import Row
from pyconv._tune.workload import random_array


def measure(args: Namespace, row: Row) -> Measured:
    columns = {}
    for order, workload in harness.both_orders(row).items():
        bias = random_array((row.k,), workload.x.dtype, seed=0)
        fused = workload.function(
            "forward", bias=bias, residual=workload.dy, activation="relu", **args.how
        )
        bare = workload.function("forward", **args.how)
        columns[f"bare {order}"] = harness.versus(fused, bare, args.budget)
    yield "forward", columns


if __name__ == "__main__":
    harness.run_on_suites(harness.new_parser(__doc__, "resnet50", budget=0.5), measure)
