"""The two kernels with their derivatives.

Each saves for the backward pass no tensor of x's size that eager PyTorch would not, so whatever
a model may change in place there, it may change here.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional as F

from .._autograd import Function, convolution_backward, needed_gradients
from .._eager import is_direct
from .._plans import gradients
from .launches import Placement, convolve, normalize, sum_type


class Activation(NamedTuple):
    name: str | None
    slope: Any
    from_result: bool  # whether eager PyTorch, too, takes the derivative from the result


class Norm(NamedTuple):
    scale: Any
    shift: Any
    running_mean: Any
    running_var: Any
    groups: Any  # 0 for batch norm, and None for instance norm
    measures: bool  # or else it uses the running statistics
    momentum: Any
    eps: Any


IDENTITY = Activation(None, 0.0, False)
NO_NORM = Norm(None, None, None, None, 0, False, 0.0, 0.0)


def is_plain(dy: Tensor) -> bool:
    """False where a backward pass is itself differentiated, mapped or traced."""
    return not (torch.is_grad_enabled() or is_dynamo_compiling()) and is_direct(dy)


def _through_result(dy: Tensor, y: Tensor, activation: Activation) -> Tensor:
    return torch.where(y <= 0, dy * activation.slope if activation.slope else 0, dy)


def _outline(tensor: Tensor) -> Tensor:
    """Stands in for an operand whose values no gradient needs."""
    return torch.empty_like(tensor, device="meta")


class Convolve(Function):
    """activation(conv(x, w) + bias + residual), for an activation that is `from_result`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Any, residual: Any, how: Any) -> Tensor:
        ctx.how = place, settings, activation = how
        y = convolve(place, (x, w, bias, residual), settings, activation)
        need_dx, need_dw = ctx.needs_input_grad[:2]
        ctx.outlines = None if need_dw else _outline(x), None if need_dx else _outline(w)
        ctx.save_for_backward(
            x if need_dw else None, w if need_dx else None, y if activation.name else None
        )
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        place, settings, activation = ctx.how
        x, w, y = ctx.saved_tensors
        x, w = ctx.outlines[0] if x is None else x, ctx.outlines[1] if w is None else w
        *needs, need_dresidual, _ = needed_gradients(ctx)
        if not is_plain(dy):
            dy = dy if y is None else _through_result(dy, y, activation)
            x, w = (torch.empty_like(t, device="cpu") if t.is_meta else t for t in (x, w))
            found = convolution_backward(dy, x, w, needs, *settings) if any(needs) else [None] * 3
            return *found, dy if need_dresidual else None, None
        if y is not None:
            inner = Placement(None, False, place.hidden_dresidual or not need_dresidual)
            tensors = y, dy, *[None] * 6
            (dy,) = normalize(inner, tensors, ("dx",), 0, None, 0.0, *activation[:2])
        return *gradients(place, dy, x, w, needs, settings), dy if need_dresidual else None, None


def _options(x: Tensor, norm: Norm, activation: Activation) -> tuple[Any, ...]:
    statistics = "measured" if norm.measures else None if norm.running_mean is None else "given"
    groups = x.shape[1] if norm.groups is None else norm.groups
    return groups, statistics, norm.eps, *activation[:2]


def _track(norm: Norm, x: Tensor, mean: Tensor, variance: Tensor) -> None:
    """Through `data`, as PyTorch's own update leaves the versions alone too."""
    unbiasing = norm.momentum / (x.numel() // mean.numel() - 1)
    if norm.groups is None:
        mean, variance = mean.mean(0), variance.mean(0)
    stored = norm.running_mean.data, norm.running_var.data
    wide = as_type(stored[0], mean.dtype), as_type(stored[1], mean.dtype)
    wide[0].lerp_(mean, norm.momentum)
    wide[1].lerp_(variance, norm.momentum).add_(variance, alpha=unbiasing)
    for running, new in zip(stored, wide, strict=True):
        if new is not running:
            running.copy_(new)


def as_type(tensor: Any, dtype: torch.dtype) -> Any:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def norm_forward(
    x: Tensor, scale: Any, shift: Any, residual: Any, how: tuple[Placement, Norm, Activation]
) -> Sequence[Any]:
    """y, and the statistics that it was made with."""
    place, norm, activation = how
    tensors, options = (x, None, None, residual, scale, shift), _options(x, norm, activation)
    if not norm.measures:
        given = [as_type(each, sum_type(x.dtype)) for each in norm[2:4]]
        return *normalize(place, (*tensors, *given), ("y",), *options), *given
    results = normalize(place, (*tensors, None, None), ("y", "mean", "variance"), *options)
    if norm.running_mean is not None:
        _track(norm, x, *results[1:])
    return results


def _norm_on_pytorch(x: Tensor, scale: Any, shift: Any, statistics: Any, options: Any) -> Tensor:
    groups, kind, eps, activation, slope = options
    z = x.to(sum_type(x.dtype))
    if groups:
        z = F.group_norm(z.contiguous(), groups, scale, shift, eps)
    elif kind:
        mean, variance = statistics if kind == "given" else (None, None)
        z = torch.batch_norm(z, scale, shift, mean, variance, kind == "measured", 0.0, eps, False)
    if activation:
        z = F.leaky_relu(z, slope) if activation == "leaky_relu" else getattr(F, activation)(z)
    return z.to(x.dtype)


def _norm_gradients_on_pytorch(ctx: Any, dy: Tensor, needs: Sequence[bool]) -> list[Any]:
    _, activation, options = ctx.how
    y, *inputs, mean, variance = ctx.saved_tensors
    if y is not None:
        dy, options = _through_result(dy, y, activation), (*options[:3], None, 0.0)
    found: Iterator[Tensor] = iter(())
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Views, or a scale that x itself depends on would get that part of its gradient twice.
        x, scale, shift = inputs = [each if each is None else each.view_as(each) for each in inputs]
        if wanted := [each for each, need in zip(inputs, needs, strict=False) if need]:
            z = _norm_on_pytorch(x, scale, shift, (mean, variance), options)
            found = iter(torch.autograd.grad(z, wanted, dy, create_graph=differentiable))
    return [*(next(found) if need else None for need in needs[:3]), dy if needs[3] else None]


class Normalize(Function):
    """activation(norm(x) + residual). With a residual, an activation must be `from_result`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Any, shift: Any, residual: Any, how: Any) -> Any:
        place, norm, activation = how
        y, *statistics = norm_forward(x, scale, shift, residual, how)
        ctx.how = place, activation, _options(x, norm, activation)
        needs_y = residual is not None and activation.name
        inputs = (x, scale, shift, *statistics) if any(ctx.needs_input_grad[:3]) else [None] * 5
        ctx.save_for_backward(y if needs_y else None, *inputs)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        place, _, options = ctx.how
        needs = ctx.needs_input_grad
        if not (is_plain(dy) and any(needs[:3])):
            return *_norm_gradients_on_pytorch(ctx, dy, needs), None
        y, x, *rest = ctx.saved_tensors
        names = "dx", "dscale", "dshift", "dresidual"
        wanted = [
            name for name, need in zip(names[: 3 + (y is not None)], needs, strict=False) if need
        ]
        results = normalize(place, (x, dy, y, None, *rest), wanted, *options)
        found = {"dresidual": dy if needs[3] else None, **dict(zip(wanted, results, strict=True))}
        return *map(found.get, names), None
