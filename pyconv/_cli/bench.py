"""Time each layer and pass, beside the FMA peak and, if it is installed, PyTorch."""

import functools
import importlib.metadata
import importlib.util
from argparse import ArgumentParser, Namespace
from typing import Any

from .._core.arguments import PASSES
from .._cpu.machine import thread_count
from .._tune.timing import fma_loop, medians
from .._tune.workload import Workload
from . import options
from .bench_report import PEAK, PEER, isa_table, layer_table, legend, verdict
from .comparison import Comparison, Measured, Times, conditions, heading
from .output import show, show_json
from .suite import Row


def add_options(parser: ArgumentParser) -> None:
    options.add_rows(parser, "resnet50")
    options.add_machine(parser, "or 'all' for each usable one in turn")
    options.add_algorithm(parser)
    options.add_budget(parser, 0.6, "layer and pass")
    parser.add_argument("--memory", choices=options.MEMORY_ORDERS, default="channels_last")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")


def _has_peer(args: Namespace) -> bool:
    return not args.no_torch and importlib.util.find_spec("torch") is not None


def _measure(args: Namespace, how: dict[str, Any], row: Row) -> Measured:
    workload = Workload.random(row.problem)
    if args.memory == "channels_last":
        workload = workload.to_channels_last()
    peak = fma_loop(how["isa"], workload.x.dtype, how["threads"])
    for pass_ in PASSES:
        calls: list[Any] = [workload.function(pass_, **how), peak]
        if _has_peer(args):
            from .pytorch import PyTorchPass

            calls.append(PyTorchPass(workload, pass_, how["threads"]).run)
        ours, loop, *peer = medians(calls, args.budget, warm_up=True)
        columns = {PEAK: Times(ours, loop * row.flops / peak())}
        if peer:
            columns[PEER] = Times(ours, peer[0])
        yield pass_, columns


def run(args: Namespace) -> int:
    suites, threads = options.chosen_suites(args), thread_count(args.threads)
    peer = {PEER: importlib.metadata.version("torch")} if _has_peer(args) else {}
    runs: dict[str, list[Comparison]] = {}
    reports = []
    for isa in options.chosen_isas(args):
        how = {"isa": isa, "threads": threads, "algorithm": args.algorithm}
        facts, runs[isa] = conditions(args, isa, threads) | peer, []
        for suite, rows in suites.items():
            comparison = Comparison.measured(suite, rows, functools.partial(_measure, args, how))
            runs[isa].append(comparison)
            if not args.json:
                show(f"{suite}: {heading(facts)}", layer_table(comparison))
                show(*legend(comparison), "", *verdict(comparison), "")
        reports.append({"machine": facts, "suites": [each.as_json() for each in runs[isa]]})
    if args.json:
        show_json({"runs": reports})
    elif len(runs) > 1:
        show(isa_table(runs))
    return 0
