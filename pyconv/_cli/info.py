"""Show the CPU, its threads and instruction sets, and the tuning file."""

from argparse import ArgumentParser, Namespace

from .. import __version__, _native
from .._core.dtypes import BFLOAT16
from .._cpu import tuning_file
from .._cpu.machine import get_num_threads, isa_name
from .output import new_table, show, show_json


def add_options(parser: ArgumentParser) -> None:
    """It has none of its own."""


def run(args: Namespace) -> int:
    default = isa_name(None, BFLOAT16)  # first, so that a refusal of AMX is among the obstacles
    cpu, obstacles = _native.describe_cpu(), _native.isa_obstacles()
    threads, file, status = get_num_threads(), tuning_file.path(), tuning_file.status()
    path = file and str(file)
    if args.json:
        isas = {name: {"usable": not why, "reason": why} for name, why in obstacles.items()}
        facts = {"pyconv": __version__, "cpu": cpu, "threads": threads, "isa": default}
        show_json(facts | {"isas": isas, "tuning_file": {"path": path, "status": status}})
        return 0

    table = new_table(["pyconv", __version__], [])
    table.add_row("CPU", tuning_file.cpu_model())
    table.add_row("blocks fit", f"L1 {cpu['l1_bytes'] >> 10} KiB, L2 {cpu['l2_bytes'] >> 10} KiB")
    table.add_row("threads", str(threads))
    table.add_row("tuning file", f"{path or 'none'} ({status})", end_section=True)
    for name, obstacle in obstacles.items():
        usable = "usable, the default" if name == default else "usable"
        table.add_row(name, f"unusable: {obstacle}" if obstacle else usable)
    show(table)
    return 0
