"""The fixed cost of a call: a 3x3 filter on a 1x1x4x4 input, with no options, beside PyTorch.

It also times a call with `out`, beside a handle that binds three tensors and executes.
"""

import functools
import json
import timeit
from argparse import Namespace

import harness
import numpy as np
import torch

import pyconv
from pyconv._cli.comparison import heading
from pyconv._cli.output import show
from pyconv._tune.timing import medians

CALLS = 200  # between two readings of the clock


def main(args: Namespace) -> int:
    x, w = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 3, 3), np.float32)
    y, tensors = pyconv.conv(x, w), (torch.from_numpy(x), torch.from_numpy(w))
    handle = pyconv.Handle(pyconv.Problem(x.shape, w.shape))
    calls = {
        "pyconv.conv": lambda: pyconv.conv(x, w),
        "torch conv2d": lambda: torch.nn.functional.conv2d(*tensors),
        "pyconv.conv with out": lambda: pyconv.conv(x, w, out=y),
        "bind and execute": lambda: (
            handle.bind(input=x, weight=w, output=y) or handle.execute("forward")
        ),
    }
    repeated = [functools.partial(timeit.Timer(call).timeit, CALLS) for call in calls.values()]
    times = medians(repeated, args.budget, warm_up=True)
    seconds = {name: each / CALLS for name, each in zip(calls, times, strict=True)}
    show(heading(args.facts), *(f"{name}: {each * 1e6:.2f} us" for name, each in seconds.items()))
    if args.json:
        args.json.write_text(json.dumps({"machine": args.facts, "seconds": seconds}, indent=1))
    return 0


if __name__ == "__main__":
    harness.run(harness.new_parser(__doc__, budget=1.0), main)
