"""x times a factor for each sample and channel, as in squeeze-and-excitation.

To the norm kernel a sample's factors are a scale, so it gives both gradients in one pass over
memory, where PyTorch takes three.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _native
from .._autograd import Function
from .._memory import DTYPES, Allocate, readable
from .._plans import planned
from .arena import allocator_like
from .launches import like, sum_type
from .tape import Placement, as_type, is_plain


class Gate(NamedTuple):
    factors: Any


def _plan_forward(place: Placement, tensors: Sequence[Tensor]) -> Allocate:
    return allocator_like(place.layout.output(tensors[0].shape, tensors[0]), place.hidden)


def _plan_backward(place: Placement, tensors: Sequence[Tensor]) -> Any:
    x, dy, scales = tensors
    dx = like(x)
    how: Any = {"backward": True, "statistics": None, "threads": torch.get_num_threads()}
    norm = _native.Norm(DTYPES[x.dtype], (1, *x.shape[1:]), **how)
    named = {"x": x.stride(), "dy": dy.stride(), "scale": scales.stride()[1:2]}
    launch = _native.NormLaunch(norm, named | {"dx": dx.stride(), "dscale": (1,)})
    return allocator_like(dx, place.hidden_dx), launch


class Multiply(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factors: Tensor, place: Placement) -> Tensor:
        ctx.place = place
        ctx.save_for_backward(x, factors)
        return torch.mul(x, factors, out=planned(_plan_forward, place, (x,))())

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        x, factors = ctx.saved_tensors
        if not is_plain(dy):
            return dy * factors, (dy * x).sum_to_size(factors.shape), None
        inputs = [readable(each) for each in (x, dy, as_type(factors, sum_type(x.dtype)))]
        allocate, launch = planned(_plan_backward, ctx.place, inputs)
        dx, dfactors = allocate(), inputs[2].new_empty(factors.shape)
        samples = [(t.data_ptr(), t.stride(0) * t.itemsize) for t in (*inputs, dx, dfactors)]
        for i in range(len(x)):
            launch(*[start + i * step for start, step in samples])
        return dx, as_type(dfactors, x.dtype), None
