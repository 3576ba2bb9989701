"""Another checkout's time over this one's: functions in both memory orders, in one process.

The other checkout must have its extension built in place.
"""

import importlib.util
import sys
from argparse import Namespace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import harness
import numpy as np

from pyconv._cli.comparison import Measured
from pyconv._cli.suite import Row
from pyconv._core.arguments import PASSES


@cache
def load(checkout: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(
        "baseline_pyconv", checkout / "pyconv/__init__.py"
    )
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def counterpart(checkout: Path, call: Any) -> Any:
    """The same call of a function, on the other checkout."""
    return partial(getattr(load(checkout), call.func.__name__), *call.args, **call.keywords)


def measure(args: Namespace, row: Row) -> Measured:
    workloads = harness.both_orders(row)
    for pass_ in PASSES:
        columns = {}
        for order, workload in workloads.items():
            ours = workload.function(pass_, **args.how)
            theirs = counterpart(args.checkout, ours)
            if args.same_bits and not np.array_equal(ours(), theirs()):
                raise ValueError(f"the bits of {pass_} differ in {order}")
            columns[f"baseline {order}"] = harness.versus(ours, theirs, args.budget)
        yield pass_, columns


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, "resnet50")
    parser.add_argument("--checkout", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--same-bits", action="store_true", help="stop where a result differs")
    harness.run_on_suites(parser, measure)
