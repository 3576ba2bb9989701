"""The options that several commands, and the scripts in bench/, have in common."""

import dataclasses
import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from .._core.arguments import ALGORITHMS
from .._core.dtypes import SUPPORTED
from .._cpu.machine import available_isas, isa_name
from .suite import Row, read_suite, suite_names

DTYPES = [dtype.name for dtype in SUPPORTED]
MEMORY_ORDERS = ("channels_first", "channels_last")


def positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"must be a whole number, 1 or more, got {text!r}")
    return int(text)


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ArgumentTypeError(f"must be a number of seconds, 0 or more, got {text!r}")
    return float(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def add_rows(parser: ArgumentParser, *default: str) -> None:
    parser.add_argument(
        "suites",
        nargs="*" if default else "+",
        default=list(default),
        metavar="SUITE | FILE.tsv",
        help=f"a file, or one of {', '.join(suite_names())}",
    )
    parser.add_argument(
        "--rows", type=_pattern, default="", metavar="REGEX", help="only rows with such a name"
    )
    parser.add_argument("--dtype", choices=DTYPES, help="instead of each row's own")
    parser.add_argument("--batch", type=positive_int, help="instead of each row's own")


def add_machine(parser: ArgumentParser, isa_help: str) -> None:
    parser.add_argument("--isa", metavar="NAME", help=f"{isa_help}; by default the best")
    parser.add_argument("--threads", type=positive_int, help="by default all cores")


def add_algorithm(parser: ArgumentParser, default: str = "auto") -> None:
    parser.add_argument("--algorithm", choices=ALGORITHMS, default=default)


def add_budget(parser: ArgumentParser, default: float, what: str) -> None:
    parser.add_argument(
        "--budget",
        type=seconds,
        default=default,
        metavar="SECONDS",
        help=f"for each {what} (default %(default)s)",
    )


def chosen_suites(args: Namespace) -> dict[str, list[Row]]:
    """Every file is read before any row runs, so that a mistake shows at once."""
    suites = {
        name: [
            dataclasses.replace(row, n=args.batch or row.n, dtype=args.dtype or row.dtype)
            for row in read_suite(name)
            if args.rows.search(row.name)
        ]
        for name in args.suites
    }
    if not any(suites.values()):
        raise ValueError(f"no row has a name that matches {args.rows.pattern!r}")
    return {name: rows for name, rows in suites.items() if rows}


def chosen_isas(args: Namespace) -> list[str]:
    return available_isas() if args.isa == "all" else [isa_name(args.isa)]
