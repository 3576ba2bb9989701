"""The two kernels with their derivatives. Their operands are places on a tape, or 0 for none.

Each saves for the backward pass no tensor of x's size that eager PyTorch would not, so whatever
a model may change in place there, it may change here. Each has its gradients twice: for a program,
and by PyTorch's operators, for a backward pass that is itself differentiated, mapped or traced.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .._autograd import convolution_backward
from .launches import Layout, NormOptions, convolve, convolve_backward, normalize, sum_type
from .program import Draft

Values = list[Any]  # by place
Needs = Sequence[bool]  # by place: whether a gradient is wanted


def _through_result(dy: Tensor, y: Tensor, slope: float) -> Tensor:
    return torch.where(y <= 0, dy * slope if slope else 0, dy)


def _plan_through_result(draft: Draft, dy: Tensor, y: Tensor, name: Any, slope: float) -> Tensor:
    options = NormOptions(activation=name, slope=slope)
    return normalize(draft, options, ["dx"], spare=dy, x=y, dy=dy)["dx"]


class Convolve(NamedTuple):
    """activation(conv(x, w) + bias + residual). It has gradients if y shows the slope."""

    x: int
    w: int
    bias: int
    residual: int
    y: int
    layout: Layout
    settings: tuple[Any, ...]
    activation: str | None
    slope: float
    packed: int | None

    def forward(self, draft: Draft, values: Values) -> None:
        tensors, options = [values[i] for i in self[:4]], self[6:9]
        values[self.y] = convolve(draft, self.layout, tensors, self.packed, *options)

    def saves(self, needs: Needs) -> Sequence[int]:
        return self.x * needs[self.w], self.w * needs[self.x], self.y if self.activation else 0

    def backward(
        self, draft: Draft, values: Values, dy: Tensor, needs: Needs, onto: Tensor | None
    ) -> Sequence[Any]:
        if self.activation:
            dy = _plan_through_result(draft, dy, values[self.y], self.activation, self.slope)
        tensors, wanted = (values[self.x], values[self.w], dy), [needs[i] for i in self[:3]]
        return *convolve_backward(draft, tensors, self.settings, wanted, onto), dy

    def backward_on_pytorch(self, values: Values, dy: Tensor, needs: Needs) -> Sequence[Any]:
        dy = _through_result(dy, values[self.y], self.slope) if self.activation else dy
        x, w = values[self.x], values[self.w]
        x, w = (torch.empty_like(t, device="cpu") if t.is_meta else t for t in (x, w))
        wanted = [needs[i] for i in self[:3]]
        found = convolution_backward(dy, x, w, wanted, *self.settings) if any(wanted) else [0] * 3
        return *found, dy


def _norm_on_pytorch(inputs: Sequence[Any], statistics: Any, options: NormOptions) -> Tensor:
    (x, scale, shift), (_, kind, eps, activation, slope) = inputs, options
    z: Tensor = x.to(sum_type(x.dtype)).contiguous()
    if groups := options.groups_of(x):
        z = F.group_norm(z, groups, scale, shift, eps)
    elif kind:
        mean, variance = statistics if kind == "given" else (None, None)
        z = torch.batch_norm(z, scale, shift, mean, variance, kind == "measured", 0.0, eps, False)
    elif scale is not None:
        z = z * scale.view(-1, *[1] * (z.dim() - 2))
    if activation:
        z = F.leaky_relu(z, slope) if activation == "leaky_relu" else getattr(F, activation)(z)
    return z.to(x.dtype)


class Normalize(NamedTuple):
    """activation(norm(x) + residual). With a residual, it has gradients if y shows the slope."""

    x: int
    scale: int
    shift: int
    residual: int
    y: int
    mean: int
    variance: int
    layout: Layout
    options: NormOptions

    def _named(self, values: Values, *names: str) -> dict[str, Any]:
        return {name: values[getattr(self, name)] for name in ("x", "scale", "shift", *names)}

    @property
    def _shown(self) -> int:
        """y, if the slope is to be read from it."""
        return self.y if self.residual and self.options.activation else 0

    def forward(self, draft: Draft, values: Values) -> None:
        given = self._named(values, "residual", "mean", "variance")
        wanted = ["y", "mean", "variance"] if self.options.statistics == "measured" else ["y"]
        for name, result in normalize(draft, self.options, wanted, self.layout, **given).items():
            values[getattr(self, name)] = result

    def saves(self, needs: Needs) -> Sequence[int]:
        inputs = (*self[:3], self.mean, self.variance) if any(needs[i] for i in self[:3]) else ()
        return self._shown, *inputs

    def backward(
        self, draft: Draft, values: Values, dy: Tensor, needs: Needs, onto: Tensor | None
    ) -> Sequence[Any]:
        names, y = ("dx", "dscale", "dshift", "dresidual"), values[self._shown]
        wanted = [name for name, i in zip(names, self[:3], strict=False) if needs[i]]
        hands_on = needs[self.residual] and y is None
        if wanted:
            wanted += names[3:] if needs[self.residual] and not hands_on else ()
            given, spare = self._named(values, "mean", "variance"), needs[self.x] and not hands_on
            found = normalize(
                draft, self.options, wanted, spare=dy if spare else None, y=y, dy=dy, **given
            )
            return *map(found.get, names[:3]), found.get("dresidual", dy)
        if y is not None:
            dy = _plan_through_result(draft, dy, y, self.options.activation, self.options.slope)
        return None, None, None, dy

    def backward_on_pytorch(self, values: Values, dy: Tensor, needs: Needs) -> Sequence[Any]:
        # PyTorch's norms misread some channels-last tensors of one sample.
        options, dy = self.options, dy.contiguous()
        if self._shown:
            dy = _through_result(dy, values[self.y], options.slope).contiguous()
            options = options._replace(activation=None)
        found: Iterator[Tensor] = iter(())
        differentiable = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            # Views, or a scale that x itself depends on would get that part of its gradient twice.
            inputs: list[Any] = [values[i].view_as(values[i]) if i else None for i in self[:3]]
            if wanted := [each for each, i in zip(inputs, self[:3], strict=True) if needs[i]]:
                statistics = values[self.mean], values[self.variance]
                z = _norm_on_pytorch(inputs, statistics, options)
                found = iter(torch.autograd.grad(z, wanted, dy, create_graph=differentiable))
        return *(next(found) if needs[i] else None for i in self[:3]), dy


# The first four fields of each are the operands that have gradients.
Kernel = Convolve | Normalize
