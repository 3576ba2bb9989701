"""A pass in JAX, jitted, on NHWC and HWIO as in Flax: by pyconv.jax or by jax.lax."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from pyconv._core.arguments import Pass
from pyconv._core.dtypes import Array
from pyconv._tune.workload import Workload


def transposed(linear: Callable[..., jax.Array], like: Array, dy: jax.Array) -> jax.Array:
    return jax.linear_transpose(linear, like)(dy)[0]


class JaxPass:
    """A backward pass is what `jax.grad` would run: the transpose of the forward one."""

    def __init__(self, convolve: Callable[..., jax.Array], workload: Workload, pass_: Pass) -> None:
        problem, space = workload.problem, "DHW"[5 - workload.x.ndim :]
        conv = functools.partial(
            convolve,
            window_strides=problem.stride,
            padding=problem.padding,
            rhs_dilation=problem.dilation,
            dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
            feature_group_count=problem.groups,
        )
        x, dy = (np.moveaxis(each, 1, -1) for each in (workload.x, workload.dy))
        w = np.moveaxis(workload.w, (0, 1), (-1, -2))
        function, *operands = {
            "forward": (conv, x, w),
            "backward_data": (lambda dy, w: transposed(lambda x: conv(x, w), x, dy), dy, w),
            "backward_weight": (lambda x, dy: transposed(lambda w: conv(x, w), w, dy), x, dy),
        }[pass_]
        self.call = functools.partial(jax.jit(function), *map(jax.numpy.array, operands))

    def run(self) -> jax.Array:
        return self.call().block_until_ready()

    def result(self) -> Array:
        return np.asarray(self.run())
