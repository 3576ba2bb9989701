"""The tuned plan's time over the default plan's: functions on NHWC. Nothing is stored.

The winner of each search is timed anew, so that luck in the search does not count.
"""

import dataclasses
from argparse import Namespace

import harness

from pyconv._cli.comparison import Measured
from pyconv._cli.options import seconds
from pyconv._cli.output import show
from pyconv._cli.suite import Row
from pyconv._core.arguments import PASSES
from pyconv._tune.search import Search
from pyconv._tune.workload import Workload


def measure(args: Namespace, row: Row) -> Measured:
    workload = Workload.random(row.problem).to_channels_last()
    for pass_ in PASSES:
        found = Search(row.problem, pass_, channels_last=True, **args.how).run(args.search)
        untuned, tuned = (
            workload.function(pass_, config=config, **args.how)
            for config in (found.default, found.config)
        )
        times = harness.versus(untuned, tuned, args.budget)
        if args.verbose:
            show(f"{row.name} {pass_}: {times.ratio:.2f} {found.default} -> {found.config}")
        yield pass_, {"tuned": dataclasses.replace(times, note=found.config)}


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, "resnet50", "vgg16", "volume_audio")
    parser.add_argument(
        "--search", type=seconds, default=2.0, metavar="SECONDS", help="for each row and pass"
    )
    parser.add_argument("--verbose", action="store_true", help="print both configs")
    harness.run_on_suites(parser, measure)
