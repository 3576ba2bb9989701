"""Time each layer and pass, beside the FMA peak and, if it is installed, PyTorch."""

import functools
import importlib.util
from argparse import ArgumentParser, Namespace
from typing import Any

from .._core.arguments import PASSES
from .._cpu.machine import thread_count
from .._tune.timing import fma_loop, medians
from .._tune.workload import Workload
from . import options
from .comparison import Comparison, Measured, Times, conditions, heading
from .output import show, show_json
from .suite import Row

_LEGEND = (
    "GFLOP/s count the work of a direct convolution, so Winograd can pass the peak.",
    "A ratio is the other's time over pyconv's.",
)


def add_options(parser: ArgumentParser) -> None:
    options.add_rows(parser, "resnet50")
    options.add_machine(parser, "or 'all' for each usable one in turn")
    options.add_algorithm(parser)
    options.add_budget(parser, 0.6, "layer and pass")
    parser.add_argument("--memory", choices=options.MEMORY_ORDERS, default="channels_last")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")


def _measure(args: Namespace, how: dict[str, Any], row: Row) -> Measured:
    workload = Workload.random(row.problem)
    if args.memory == "channels_last":
        workload = workload.to_channels_last()
    peak = fma_loop(how["isa"], workload.x.dtype, how["threads"])
    for pass_ in PASSES:
        calls: list[Any] = [workload.function(pass_, **how), peak]
        if not args.no_torch and importlib.util.find_spec("torch"):
            from .pytorch import PyTorchPass

            calls.append(PyTorchPass(workload, pass_, how["threads"]).run)
        ours, loop, *peer = medians(calls, args.budget, warm_up=True)
        columns = {"of peak": Times(ours, loop * row.flops / peak())}
        if peer:
            columns["PyTorch"] = Times(ours, peer[0])
        yield pass_, columns


def run(args: Namespace) -> int:
    suites, threads, runs = options.chosen_suites(args), thread_count(args.threads), []
    for isa in options.chosen_isas(args):
        how = {"isa": isa, "threads": threads, "algorithm": args.algorithm}
        facts = conditions(args, isa, threads)
        results = []
        for suite, rows in suites.items():
            comparison = Comparison.measured(suite, rows, functools.partial(_measure, args, how))
            results.append(comparison.as_json())
            if not args.json:
                show(f"{suite}: {heading(facts)}", comparison.table(), "")
        runs.append({"machine": facts, "suites": results})
    if args.json:
        show_json({"runs": runs})
    else:
        show(*_LEGEND)
    return 0
