"""A whole jitted training step of a Flax ResNet, on pyconv.jax against jax.lax.

The step has batch norm and SGD with momentum, in float32. Times are medians of alternating steps.
"""

import json
import math
from argparse import Namespace

import harness

from pyconv._cli.comparison import heading
from pyconv._cli.options import positive_int
from pyconv._cli.output import show


def main(args: Namespace) -> int:
    args.facts |= {"JAX": harness.load_jax(args), "size": args.size}
    from flax_resnet import Training
    from jax import lax

    import pyconv.jax

    ours, theirs = (
        Training(convolve, args.depth, args.batch, args.size)
        for convolve in (pyconv.jax.conv_general_dilated, lax.conv_general_dilated)
    )
    agree = math.isclose(ours.step(), theirs.step(), rel_tol=1e-3)
    times = harness.versus(ours.step, theirs.step, args.budget)
    show(
        heading(args.facts),
        f"ResNet-{args.depth}: pyconv.jax {times.ours * 1e3:.0f} ms, "
        f"jax.lax {times.theirs * 1e3:.0f} ms, {times.ratio:.2f}x",
        *([] if agree else ["the first losses differ"]),
    )
    if args.json:
        seconds = {"pyconv.jax": times.ours, "jax.lax": times.theirs}
        args.json.write_text(json.dumps({"machine": args.facts, "seconds": seconds}, indent=1))
    return 0 if agree else 1


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, budget=10)
    parser.add_argument("--depth", type=int, choices=(10, 18, 50), default=50)
    parser.add_argument("--batch", type=positive_int, default=8)
    parser.add_argument("--size", type=positive_int, default=224, help="of the square images")
    harness.run(parser, main)
