"""`conv_gemm` in two steps: the convolution into a temporary, and then a pointwise one.

The single kernel of `_gemm` spares that round trip through memory, but has only its own way to
convolve, and repeats the convolution for each block of outputs.
"""

import dataclasses
from collections.abc import Callable

import torch

from ._choice import default_config
from ._config import Config
from ._launch import Chip, Part, Plan
from ._nest import Axis, Epilogue, Nest, Operand, ceil_div
from ._planner import plan_of

_MIDDLE_BYTES = 192 << 20  # a larger batch is taken in parts
_WORKSPACE_BYTES = 248 << 20  # for that, and for the copies that a step may make


def _middle_type(nest: Nest) -> torch.dtype:
    return torch.float32 if nest.float32_matrix else nest.dtype


def _image_size(nest: Nest) -> int:
    return nest.pixels // nest.n * nest.groups * nest.k


def _images_at_once(nest: Nest) -> int:
    return _MIDDLE_BYTES // (_image_size(nest) * _middle_type(nest).itemsize)


def is_chained(nest: Nest) -> bool:
    """Whether the single kernel is to run."""
    return _images_at_once(nest) == 0


def _middle(nest: Nest, n: int) -> Operand:
    k, (_, height, width) = nest.groups * nest.k, (axis.target for axis in nest.axes)
    pixel, channel = (k, 1) if nest.source.channels_last else (1, nest.pixels // nest.n)
    steps = zip(nest.axes, (height * width, width, 1), strict=True)
    strides = tuple(step * pixel * (axis.target > 1) for axis, step in steps)
    return Operand(((n, _image_size(nest)),), ((k, channel),), strides)


def _images(operand: Operand, first: int, n: int) -> tuple[Operand, int]:
    """So many images, and the element at which they start."""
    ((_, stride),) = operand.outer
    aligned = operand.aligned and first * stride % 8 == 0
    return dataclasses.replace(operand, outer=((n, stride),), aligned=aligned), first * stride


def _two_steps(
    nest: Nest, first: int, n: int, chip: Chip, choose: Callable[[Nest], Config]
) -> Plan:
    assert nest.matrix
    middle, dtype = _middle(nest, n), _middle_type(nest)
    source, source_start = _images(nest.source, first, n)
    target, target_start = _images(nest.target, first, n)
    residual, residual_start = _images(nest.residual, first, n) if nest.residual else (None, 0)
    part = dataclasses.replace(nest, n=n, matrix=None, float32_matrix=False)
    epilogue = dataclasses.replace(nest.epilogue, accumulate=False)
    convolution = dataclasses.replace(
        part, result_dtype=dtype, source=source, target=middle, residual=residual, epilogue=epilogue
    )
    product = dataclasses.replace(
        part,
        dtype=dtype,
        groups=1,
        c=nest.groups * nest.k,
        k=nest.matrix.channels[0][0],
        axes=tuple(Axis(axis.target, axis.target) for axis in nest.axes),
        transposed=True,  # the matrix has the source's channels first
        source=middle,
        weight=nest.matrix,
        target=target,
        epilogue=Epilogue(accumulate=nest.epilogue.accumulate),
        bias=None,
        residual=None,
    )
    inputs = {"source": source_start, "weight": 0, "bias": 0, "residual": residual_start}
    into_middle = {name: (name, start) for name, start in inputs.items()} | {
        "target": ("middle", 0)
    }
    onward = {"source": ("middle", 0), "weight": ("matrix", 0), "target": ("target", target_start)}
    return Plan(
        [
            Part(plan_of(convolution, choose(convolution), chip), into_middle),
            Part(plan_of(product, default_config(product, chip), chip), onward),
        ]
    )


def plan_two_steps(nest: Nest, chip: Chip, choose: Callable[[Nest], Config]) -> Plan:
    """`choose` gives the convolution's config."""
    n = ceil_div(nest.n, ceil_div(nest.n, _images_at_once(nest)))
    size, dtype = n * _image_size(nest), _middle_type(nest)
    plan = Plan(temporaries={"middle": (size, dtype)})
    nest = dataclasses.replace(nest, room=min(nest.room, _WORKSPACE_BYTES - size * dtype.itemsize))
    for first in range(0, nest.n, n):
        plan += _two_steps(nest, first, min(n, nest.n - first), chip, choose)
    return plan
