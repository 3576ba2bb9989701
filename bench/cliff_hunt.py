"""Looks for slow shapes: random plausible problems, every pass, both memory orders.

They are ranked by their share of the limit, which is the longer of FLOPs over peak and bytes over
bandwidth, and by PyTorch's time over ours. Exit status 1 if PyTorch's result differs.
"""

import csv
import dataclasses
import itertools
import statistics
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import harness
from peers import Peers
from random_rows import random_rows, spelled

from pyconv._cli.comparison import Comparison, Measured, format_ratio, heading
from pyconv._cli.options import DTYPES, positive_int
from pyconv._cli.output import show
from pyconv._cli.suite import Row
from pyconv._core.arguments import PASSES


def write_suite(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
        writer.writerow(field.name for field in dataclasses.fields(Row))
        writer.writerows(map(spelled, dataclasses.astuple(row)) for row in rows)


def problem_ratios(comparison: Comparison, column: str) -> Iterator[float]:
    for _, records in itertools.groupby(comparison.records, lambda record: record.row):
        times = [record.times[column] for record in records]
        yield sum(each.theirs for each in times) / sum(each.ours for each in times)


def show_ranking(comparison: Comparison, column: str, length: int) -> None:
    ranked = comparison.ranked(column)
    ratios = [record.times[column].ratio for record in ranked]
    summary = f"{column}: median {format_ratio(column, statistics.median(ratios))}"
    if column.startswith("PyTorch"):
        summary += f", {sum(ratio < 0.9 for ratio in ratios)} of {len(ratios)} under 0.9x"
        whole = sorted(problem_ratios(comparison, column))
        summary += f". All three passes together: {sum(ratio < 0.9 for ratio in whole)} of"
        summary += f" {len(whole)} under 0.9x, and {whole[0]:.2f}x at least"
    show("", f"{summary}. The lowest:", comparison.table_of(ranked[:length]))


def main(args: Namespace) -> int:
    peers = Peers(args, ["torch-nhwc", "torch-nchw", "limit"])
    found = random_rows(args.seed, args.dtype, args.mflop * 1e6)
    rows = list(itertools.islice(found, args.problems))
    if args.tsv:
        write_suite(args.tsv, rows)

    def measure(row: Row) -> Measured:
        workloads = harness.both_orders(row)
        for pass_ in PASSES:
            columns = {}
            for order, workload in workloads.items():
                columns |= peers.pytorch(row, workload, pass_)
                columns[f"of limit {order}"] = peers.limit(row, workload, pass_)["of limit"]
            yield pass_, columns

    comparison = Comparison.measured(f"seed {args.seed}", rows, measure)
    show(f"{len(rows)} problems from seed {args.seed}: {heading(args.facts)}")
    for column in sorted(comparison.columns):
        show_ranking(comparison, column, args.top)
    harness.save(args, [comparison])
    return 1 if peers.disagreements else 0


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, budget=0.01)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=positive_int, default=300)
    parser.add_argument("--dtype", choices=DTYPES, default="float32")
    parser.add_argument("--mflop", type=positive_int, default=500, help="the largest problem")
    parser.add_argument("--top", type=positive_int, default=15, help="lines in each ranking")
    parser.add_argument("--tsv", type=Path, metavar="FILE", help="write the problems as a suite")
    harness.run(parser, main)
