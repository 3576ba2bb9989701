"""The fixed cost of a call: a 3x3 filter on a 1x1x4x4 input, with no options, beside PyTorch."""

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

CALLS = 200  # between two readings of the clock


def main(args: Namespace) -> int:
    x, w = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 3, 3), np.float32)
    ours = functools.partial(pyconv.conv, x, w)
    theirs = functools.partial(torch.nn.functional.conv2d, torch.from_numpy(x), torch.from_numpy(w))
    repeated = [functools.partial(timeit.Timer(call).timeit, CALLS) for call in (ours, theirs)]
    times = harness.versus(repeated[0], repeated[1], args.budget)
    seconds = {"pyconv.conv": times.ours / CALLS, "torch conv2d": times.theirs / CALLS}
    show(heading(args.facts), *(f"{name}: {each * 1e6:.2f} us" for name, each in seconds.items()))
    if args.json:
        args.json.write_text(json.dumps({"machine": args.facts, "seconds": seconds}, indent=1))
    return 0


if __name__ == "__main__":
    harness.run(harness.new_parser(__doc__, budget=1.0), main)
