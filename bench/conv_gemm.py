"""Two pyconv calls' time over conv_gemm's, on MobileNetV2's 112x112 and 56x56 blocks.

Each is a depthwise 3x3 with bias and ReLU6, and then a pointwise projection. The GFLOP/s count
the depthwise part alone.
"""

import functools
from argparse import Namespace

import harness

import pyconv
from pyconv._cli.comparison import Comparison, Measured, Times
from pyconv._cli.options import positive_int
from pyconv._cli.suite import Row
from pyconv._core.dtypes import Array
from pyconv._tune.reference import TOLERANCE, relative_error
from pyconv._tune.workload import Workload, random_array

# Channels, image size, stride, and channels after the projection.
BLOCKS = ((32, 112, 1, 16), (96, 112, 2, 24), (144, 56, 1, 24), (144, 56, 2, 32))


def fused_and_apart(args: Namespace, workload: Workload, outputs: int) -> Times:
    channels, dtype = len(workload.w), workload.w.dtype
    bias = random_array((channels,), dtype, seed=3)
    matrix = random_array((channels, outputs), dtype, seed=4)
    pointwise = matrix.T.reshape(outputs, channels, 1, 1).copy()
    first = {"bias": bias, "activation": "relu6", **args.how}
    depthwise = workload.function("forward", **first)
    fused = functools.partial(
        pyconv.conv_gemm, workload.x, workload.w, matrix, **first, **workload.options
    )

    def apart() -> Array:
        return pyconv.conv(depthwise(), pointwise, **args.how)

    if relative_error(fused(), apart()) > TOLERANCE[dtype]:
        raise ValueError("conv_gemm's result differs from that of the two calls")
    return harness.versus(fused, apart, args.budget)


def main(args: Namespace) -> int:
    ones, projections = (1, 1), {}
    for c, size, stride, outputs in BLOCKS:
        name = f"{c}to{outputs}at{size}s{stride}"
        per_axis = (size, size), (3, 3), (stride, stride)
        projections[Row(name, 1, args.batch, c, c, c, *per_axis, ones, ones, ones)] = outputs

    def measure(row: Row) -> Measured:
        columns = {
            f"two calls {order}": fused_and_apart(args, workload, projections[row])
            for order, workload in harness.both_orders(row).items()
        }
        yield "forward", columns

    comparison = Comparison.measured("mobilenetv2", list(projections), measure)
    harness.save(args, [harness.report(args, comparison)])
    return 0


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, budget=0.5)
    parser.add_argument("--batch", type=positive_int, default=8)
    harness.run(parser, main)
