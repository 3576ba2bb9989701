"""The `pyconv` command. Each subcommand is a module with `add_options` and `run`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from .._core.text import printable
from . import bench, info, run, tune, verify
from .output import exit_status

_COMMANDS = {"info": info, "bench": bench, "verify": verify, "tune": tune, "run": run}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="pyconv", description="Convolution for deep learning on CPUs.")
    parser.add_argument("--version", action="version", version=f"pyconv {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_options(command)
        if module is not run:  # whose output is another program's
            command.add_argument("--json", action="store_true", help="print JSON, not a table")
    args = parser.parse_args(argv)
    return exit_status(f"pyconv {args.command}", lambda: _COMMANDS[args.command].run(args))
