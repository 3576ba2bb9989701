"""Find the fastest plan for each layer and pass, and store it in the tuning file."""

import dataclasses
import itertools
from argparse import ArgumentParser, Namespace
from typing import Any

from .._core.arguments import PASSES
from .._cpu import tuning_file
from .._cpu.machine import thread_count
from .._tune.progress import progress
from .._tune.tuning import DEFAULT_BUDGET, tune_pass
from . import options
from .output import blamed_on, new_table, show, show_json


def add_options(parser: ArgumentParser) -> None:
    options.add_rows(parser)
    options.add_machine(parser, "or 'all' for each usable one")
    options.add_budget(parser, DEFAULT_BUDGET, "layer, pass and memory order")
    parser.add_argument("--memory", choices=options.MEMORY_ORDERS, help="by default both")
    parser.add_argument(
        "--pass", dest="passes", choices=PASSES, action="append", help="by default all three"
    )
    parser.add_argument("--frozen", action="store_true", help="time with frozen weights")


def _show(results: list[dict[str, Any]]) -> None:
    table = new_table(["layer", "pass", "memory", "ISA", "solver"], ["tried", "ms", "gain"])
    for each in results:
        table.add_row(
            *(each[field] for field in ("name", "pass", "memory", "isa")),
            each["config"].partition(":")[0],
            str(each["tried"]),
            f"{each['seconds'] * 1e3:.3f}",
            f"{each['default_seconds'] / each['seconds']:.2f}x",
        )
    stored, file = sum(each["stored"] for each in results), tuning_file.path() or "no file"
    show(table, "", f"{stored} of {len(results)} plans stored in {file}")


def run(args: Namespace) -> int:
    rows = {row.problem: row for rows in options.chosen_suites(args).values() for row in rows}
    memories = [args.memory] if args.memory else options.MEMORY_ORDERS
    jobs = itertools.product(
        rows.values(), args.passes or PASSES, memories, options.chosen_isas(args)
    )
    how = {"threads": thread_count(args.threads), "frozen": args.frozen}
    results = []
    for row, pass_, memory, isa in progress(list(jobs), "tuning"):
        last = memory == "channels_last"
        with blamed_on(row):
            outcome, stored = tune_pass(
                row.problem, pass_, args.budget, isa=isa, channels_last=last, **how
            )
        what = {"name": row.name, "pass": pass_, "memory": memory, "isa": isa}
        results.append(what | dataclasses.asdict(outcome) | {"stored": stored})
    if args.json:
        file = tuning_file.path()
        show_json({"tuning_file": file and str(file), "results": results})
    else:
        _show(results)
    return 0
