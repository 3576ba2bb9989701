"""The three passes in float64 NumPy, and how far a result may be from them.

With x as (group, c, *space, n), w as (group, k, c, *taps) and y as (group, k, *space, n), one tap
at all outputs is a matrix product for each group, y += w @ x. So is one output under all taps.
The loop runs over whichever are fewer, and the backward passes transpose that product.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.arguments import Pass
from .._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array
from .._core.problem import Problem
from .workload import Workload

TOLERANCE = {FLOAT32: 2e-5, FLOAT64: 1e-12, FLOAT16: 1e-3, BFLOAT16: 8e-3}

_Index = tuple[Any, ...]
_ALL = slice(None)


def _every(start: int, step: int, count: int) -> slice:
    return slice(start, start + step * (count - 1) + 1, step)


def _products(problem: Problem) -> Iterator[tuple[_Index, _Index, _Index]]:
    """The parts of padded x, of w and of y that meet in each matrix product."""
    kernel, output = problem.weight_shape[2:], problem.output_shape[2:]
    if math.prod(kernel) <= math.prod(output):
        for tap in np.ndindex(kernel):
            window = map(_every, np.multiply(tap, problem.dilation), problem.stride, output)
            yield (..., *window, _ALL), (..., *tap), (...,)
    else:
        for at in np.ndindex(output):
            window = map(_every, np.multiply(at, problem.stride), problem.dilation, kernel)
            yield (..., *window, _ALL), (...,), (..., *at, _ALL)


def _grouped(array: Array, groups: int) -> Array:
    return array.reshape(groups, len(array) // groups, *array.shape[1:])


def exact(workload: Workload, pass_: Pass) -> Array:
    """The result of a pass in float64."""
    problem, groups = workload.problem, workload.problem.groups
    n, c, *sizes = problem.input_shape
    axes = list(zip(sizes, problem.padding, strict=True))
    inside = [slice(before, before + size) for size, (before, _) in axes]
    padded = np.zeros((c, *(size + sum(pads) for size, pads in axes), n))
    plain_x = np.moveaxis(padded[:, *inside], -1, 0)
    plain_w = np.zeros(problem.weight_shape)
    plain_y = np.moveaxis(np.zeros((*problem.output_shape[1:], n)), -1, 0)
    result = {"forward": plain_y, "backward_data": plain_x, "backward_weight": plain_w}[pass_]
    for array, values in ((plain_x, workload.x), (plain_w, workload.w), (plain_y, workload.dy)):
        if array is not result:
            array[...] = values

    x, w, y = (_grouped(a, groups) for a in (padded, plain_w, np.moveaxis(plain_y, 0, -1)))
    for in_x, in_w, in_y in _products(problem):
        xs, ws, ys = x[in_x], w[in_w], y[in_y]
        k, depth = ws.shape[1], math.prod(ws.shape[2:])
        if pass_ == "forward":
            ys += (ws.reshape(groups, k, -1) @ xs.reshape(groups, depth, -1)).reshape(ys.shape)
        elif pass_ == "backward_data":
            xs += (ws.reshape(groups, k, -1).mT @ ys.reshape(groups, k, -1)).reshape(xs.shape)
        else:
            ws += (ys.reshape(groups, k, -1) @ xs.reshape(groups, depth, -1).mT).reshape(ws.shape)
    return result


def relative_error(got: Array, wanted: Array) -> float:
    """norm(got - wanted) / norm(wanted); infinite where that is not a number."""
    if got.shape != wanted.shape:
        return math.inf
    apart = together = 0.0
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for a, b in np.nditer([got, wanted], flags, op_dtypes=[FLOAT64, FLOAT64]):
        apart += float(np.square(a - b).sum())
        together += float(np.square(b).sum())
    if apart == 0:
        return 0.0
    return math.sqrt(apart / together) if together and math.isfinite(apart) else math.inf


def cancellation(workload: Workload, pass_: Pass, wanted: Array) -> float:
    """How many times smaller `wanted` is than sums of its terms with random signs; at least 1.

    A result of few elements may be near zero by chance, and its relative error then says nothing.
    """
    x, w, dy = (np.square(a, dtype=FLOAT64) for a in (workload.x, workload.w, workload.dy))
    typical = math.sqrt(exact(Workload(workload.problem, x, w, dy), pass_).sum())
    actual = float(np.linalg.norm(wanted.astype(FLOAT64).ravel()))
    return max(typical / actual, 1.0) if actual else 1.0
