"""Check every pass, in both memory orders, against float64 NumPy. Exit status 1 if one is wrong."""

import dataclasses
import itertools
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._core.arguments import PASSES
from .._cpu.machine import thread_count
from .._tune.progress import progress
from .._tune.reference import TOLERANCE, cancellation, exact, relative_error
from .._tune.workload import Workload
from . import options
from .output import blamed_on, new_table, show, show_json
from .suite import Row

_LARGE_FLOPS, _LARGE_BYTES = 1e9, 32 << 20


@dataclass(frozen=True)
class Check:
    name: str
    pass_: str
    memory: str
    isa: str
    error: float
    tolerance: float

    @property
    def wrong(self) -> bool:
        return self.error > self.tolerance

    def as_json(self) -> dict[str, Any]:
        fields = {name.rstrip("_"): value for name, value in vars(self).items()}
        return fields | {"error": self.error if math.isfinite(self.error) else None}


def add_options(parser: ArgumentParser) -> None:
    options.add_rows(parser)
    options.add_machine(parser, "or 'all' for each usable one")
    options.add_algorithm(parser)
    parser.add_argument(
        "--quick", action="store_true", help="run rows over 1 GFLOP or 32 MiB at batch 1"
    )


def _checks(row: Row, args: Namespace, isas: list[str]) -> Iterator[Check]:
    if args.quick and (row.flops > _LARGE_FLOPS or row.bytes > _LARGE_BYTES):
        row = dataclasses.replace(row, n=min(row.n, 1))
    first = Workload.random(row.problem)
    workloads = dict(zip(options.MEMORY_ORDERS, (first, first.to_channels_last()), strict=True))
    tolerance = TOLERANCE[first.x.dtype]
    for pass_ in PASSES:
        wanted = exact(first, pass_)
        for (memory, workload), isa in itertools.product(workloads.items(), isas):
            how = {"isa": isa, "threads": args.threads, "algorithm": args.algorithm}
            run = workload.function(pass_, out=workload.blank(pass_), **how)
            error = relative_error(run(), wanted)
            if error > tolerance:
                error /= cancellation(first, pass_, wanted)
            yield Check(row.name, pass_, memory, isa, error, tolerance)
        del wanted, run  # before the next pass makes its own: they may be gigabytes


def _summary(suite: str, rows: list[Row], checks: list[Check]) -> dict[str, Any]:
    return {
        "suite": suite,
        "rows": len(rows),
        "checks": len(checks),
        "worst": max(checks, key=lambda check: check.error / check.tolerance).as_json(),
        "wrong": [check.as_json() for check in checks if check.wrong],
    }


def _error(check: dict[str, Any]) -> tuple[str, str]:
    error = "not finite" if check["error"] is None else f"{check['error']:.1e}"
    return error, f"{check['tolerance']:.0e}"


def _show(summaries: list[dict[str, Any]]) -> None:
    table = new_table(["suite"], ["rows", "checks", "wrong", "worst error", "allowed"])
    wrong = new_table(["suite", "layer", "pass", "memory", "ISA"], ["error", "allowed"])
    for each in summaries:
        counts = each["rows"], each["checks"], len(each["wrong"])
        table.add_row(each["suite"], *map(str, counts), *_error(each["worst"]))
        for check in each["wrong"]:
            where = (check[field] for field in ("name", "pass", "memory", "isa"))
            wrong.add_row(each["suite"], *where, *_error(check))
    show(table, "", *(("Wrong results:", wrong) if wrong.rows else ("All results are right.",)))


def run(args: Namespace) -> int:
    suites, isas = options.chosen_suites(args), options.chosen_isas(args)
    args.threads = thread_count(args.threads)
    summaries = []
    for suite, rows in suites.items():
        checks: list[Check] = []
        for row in progress(rows, Path(suite).name):
            with blamed_on(row):
                checks += _checks(row, args, isas)
        summaries.append(_summary(suite, rows, checks))
    if args.json:
        show_json({"suites": summaries})
    else:
        _show(summaries)
    return 1 if any(summary["wrong"] for summary in summaries) else 0
