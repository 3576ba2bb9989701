"""Run an unchanged PyTorch program, and its workers, with their convolutions on pyconv."""

import collections
import importlib.util
import os
import shutil
import sys
import sysconfig
import tempfile
import time
from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from .._core.dtypes import Array
from .._core.tally import ALGORITHM_VARIABLE, FOLDER_VARIABLE, read_tallies
from . import process
from .options import add_algorithm
from .output import new_table, show

_STARTUP = Path(__file__).with_name("startup")
_LAYERS_SHOWN = 20


def add_options(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT.py | -m MODULE | COMMAND) [ARGS]"
    parser.add_argument("--report", action="store_true", help="end with the time of each layer")
    add_algorithm(parser)
    parser.add_argument("-m", dest="module", nargs=REMAINDER, help="a module, as for python")
    parser.add_argument("program", nargs=REMAINDER, help="a script or a command, and its arguments")


def _command(args: Namespace) -> list[str]:
    words = args.program[args.program[:1] == ["--"] :]
    if args.module:
        return [sys.executable, "-m", *args.module, *args.program]
    if not words:
        raise ValueError("name a script, a command, or a module after -m")
    name, *arguments = words
    # Beside this Python first, as its environment need not be active.
    found = shutil.which(
        name, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    )
    if found and not (name.endswith(".py") and os.path.exists(name)):
        return [found, *arguments]
    if not os.path.exists(name):
        raise ValueError(f"there is no script or command named {name!r}")
    return [sys.executable, *words]


def _report(tallies: list[Array], seconds: float) -> None:
    totals: dict[tuple[str, str], Array] = collections.defaultdict(lambda: np.zeros(3))
    for tally in tallies:
        for *figures, layer, reason in tally.tolist():
            totals[layer, reason] += figures
    if not totals:
        return show(f"pyconv: no convolution reached the switch in {seconds:.2f} s", stderr=True)
    table = new_table(["layer", "ran on"], ["calls", "forward s", "backward s"])
    by_time = sorted(totals.items(), key=lambda item: -item[1][1:].sum())
    for place, ((layer, reason), (calls, *times)) in enumerate(by_time):
        if place < _LAYERS_SHOWN or reason:
            who = f"PyTorch, fell back: {reason}" if reason else "pyconv"
            table.add_row(layer, who, f"{calls:.0f}", *(f"{each:.4f}" for each in times))
    left_out = len(totals) - table.row_count
    fell_back = sum(figures[0] for (_, reason), figures in by_time if reason)
    most = max(tally["forward"].sum() + tally["backward"].sum() for tally in tallies)
    where = f" in the busiest of {len(tallies)} processes" * (len(tallies) > 1)
    show(
        table,
        *[f"and {left_out} quicker layers on pyconv"] * (left_out > 0),
        f"Calls that fell back to PyTorch: {fell_back:.0f}",
        f"Convolution took {most:.2f} s{where}: {most / seconds:.1%} of the run's {seconds:.2f} s",
        stderr=True,
    )


def run(args: Namespace) -> int:
    command = _command(args)
    if importlib.util.find_spec("torch") is None:
        raise ImportError("this needs PyTorch: pip install torch")
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, ALGORITHM_VARIABLE: args.algorithm}
    if not args.report:
        return process.become(command, environment)
    with tempfile.TemporaryDirectory(prefix="pyconv-", ignore_cleanup_errors=True) as folder:
        start = time.perf_counter()
        status = process.wait_for(command, environment | {FOLDER_VARIABLE: folder})
        _report(read_tallies(folder), time.perf_counter() - start)
    return process.end_like(status)
