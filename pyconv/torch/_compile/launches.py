"""The kernels as blocks call them: on tensors, with no derivatives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _native
from ..._core.arguments import ACTIVATIONS, BACKWARD_BIAS, BACKWARD_DATA, BACKWARD_WEIGHT
from ..._core.layout import dense_strides
from .._aten import Settings
from .._memory import DTYPES, Allocate, allocator, readable
from .._plans import Given, execute, plan_forward, planned
from .arena import arena_allocator

_NORM_INPUTS = ("x", "dy", "y", "residual", "scale", "shift", "mean", "variance")


class Placement(NamedTuple):
    """Where a kernel's results go."""

    order: tuple[int, ...] | None  # of y's axes, outermost first; None for that of x
    hidden: bool  # whether y may lie in the arena,
    hidden_dx: bool  # and the gradients
    hidden_dresidual: bool = False

    def __call__(
        self, pass_: int, shape: tuple[int, ...], given: Given, settings: Settings
    ) -> tuple[Sequence[int], Allocate]:
        x = given["input"]
        if pass_ == BACKWARD_BIAS:
            return _result(shape, (1,), x.dtype, False)
        if pass_ == BACKWARD_WEIGHT:
            return like(given["weight"], False)
        return like(x, self.hidden_dx) if pass_ == BACKWARD_DATA else self.output(shape, x)

    def output(self, shape: Sequence[int], x: Tensor) -> tuple[Sequence[int], Allocate]:
        if self.order is None:
            return like(x, self.hidden)
        return _result(shape, dense_strides(shape, 1, self.order), x.dtype, self.hidden)


def _result(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, hidden: bool = False
) -> tuple[Sequence[int], Allocate]:
    return strides, (arena_allocator if hidden else allocator)(shape, strides, dtype)


def like(tensor: Tensor, hidden: bool) -> tuple[Sequence[int], Allocate]:
    strides = torch.empty_like(tensor, device="meta").stride()
    return _result(tensor.shape, strides, tensor.dtype, hidden)


def _readable(tensors: Sequence[Tensor | None]) -> tuple[Sequence[Tensor | None], list[int]]:
    addresses = [tensor.data_ptr() for tensor in tensors if tensor is not None]
    if 0 in addresses or math.gcd(*addresses) % torch.float64.itemsize:  # rare: look closer
        tensors = [tensor if tensor is None else readable(tensor) for tensor in tensors]
        addresses = [tensor.data_ptr() for tensor in tensors if tensor is not None]
    return tensors, addresses


def convolve(
    place: Placement,
    tensors: Sequence[Tensor | None],
    settings: Sequence[Any],
    activation: Sequence[Any],
    packed: _native.PackedWeights | None = None,
) -> Tensor:
    """`tensors` are x, w, bias and residual."""
    tensors, addresses = _readable(tensors)
    plan = planned(plan_forward, place, tensors, settings, *activation[:2])
    return execute(plan, *addresses, packed=packed)


def sum_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _plan_norm(
    place: Placement, tensors: Sequence[Any], wanted: Sequence[str], *options: Any
) -> tuple[list[Allocate], _native.NormLaunch]:
    groups, statistics, eps, activation, slope = options
    x, dy, *_ = tensors
    norm = _native.Norm(
        DTYPES[x.dtype],
        x.shape,
        backward=dy is not None,
        groups=groups,
        statistics=statistics,
        eps=eps,
        activation=ACTIVATIONS.index(activation),
        negative_slope=slope,
        threads=torch.get_num_threads(),
    )
    for name, tensor in zip(_NORM_INPUTS, tensors, strict=True):
        shapes = [x.shape] if name in _NORM_INPUTS[:4] else [x.shape[1:2]]
        if name in ("mean", "variance") and groups:
            shapes = [(len(x), groups)]
        if tensor is not None and tensor.shape not in shapes:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, but needs {tuple(shapes[0])}"
            )
    by_channel = _result(x.shape[1:2], (1,), sum_type(x.dtype))
    by_group = _result((len(x), groups), (groups, 1), sum_type(x.dtype)) if groups else by_channel
    results = {
        "y": place.output(x.shape, x),
        "mean": by_group,
        "variance": by_group,
        "dx": like(x, place.hidden_dx),
        "dresidual": like(x, place.hidden_dresidual),
        "dscale": by_channel,
        "dshift": by_channel,
    }
    given = zip(_NORM_INPUTS, tensors, strict=True)
    strides = {name: tensor.stride() for name, tensor in given if tensor is not None}
    strides |= {name: results[name][0] for name in wanted}
    return [results[name][1] for name in wanted], _native.NormLaunch(norm, strides)


def normalize(
    place: Placement, tensors: Sequence[Tensor | None], wanted: Sequence[str], *options: Any
) -> list[Tensor]:
    """Either pass. `tensors` are those of _NORM_INPUTS, and `wanted` names the results."""
    tensors, addresses = _readable(tensors)
    allocators, launch = planned(_plan_norm, place, tensors, wanted, *options)
    results = [allocate() for allocate in allocators]
    launch(*addresses, *map(Tensor.data_ptr, results))
    return results
