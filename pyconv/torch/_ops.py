"""The two operators, and the shapes and memory formats of their results.

They take the arguments of aten's convolution and convolution_backward. Kernels are registered
on the library directly: the wrappers of torch.library.custom_op cost more than a small layer.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


class Settings(NamedTuple):
    """The arguments that follow the tensors in both operators."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


_SETTINGS = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
    "SymInt[] output_padding, SymInt groups"
)
_SCHEMAS = (
    f"convolution(Tensor x, Tensor w, Tensor? bias, {_SETTINGS}) -> Tensor",
    f"convolution_backward(Tensor dy, Tensor x, Tensor w, bool[3] needs, {_SETTINGS})"
    " -> (Tensor, Tensor, Tensor)",
)

library: Any = torch.library.Library("pyconv", "DEF")  # type: ignore[no-untyped-call]
for _schema in _SCHEMAS:
    library.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))
convolution = torch.ops.pyconv.convolution.default
convolution_backward = torch.ops.pyconv.convolution_backward.default


def memory_format(x: Tensor, w: Tensor) -> torch.memory_format:
    """Of y, dx and dw: channels last if x or w is, except where PyTorch has no such kernel."""
    if x.dim() == 5 and x.dtype == torch.float64:
        return torch.contiguous_format
    own = suggest_memory_format(x)
    return suggest_memory_format(w) if own == torch.contiguous_format else own


def _output_shape(x: Tensor, w: Tensor, settings: Settings) -> list[int]:
    """For symbolic sizes. It checks nothing: the kernels do, when the sizes are known."""
    stride, padding, dilation, transposed, output_padding, groups = settings
    shape = [x.shape[0], w.shape[1] * groups if transposed else w.shape[0]]
    for axis, (size, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=False)):
        shrink = dilation[axis] * (taps - 1) - 2 * padding[axis]
        if transposed:
            shape.append((size - 1) * stride[axis] + 1 + shrink + output_padding[axis])
        else:
            shape.append((size - 1 - shrink) // stride[axis] + 1)
    return shape


def empty(shape: Sequence[int], like: Tensor, order: torch.memory_format) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


def _fake_forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    return empty(_output_shape(x, w, Settings(*settings)), x, memory_format(x, w))


def _fake_backward(
    dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any
) -> Gradients:
    order = memory_format(x, w)
    return (
        empty(x.shape, x, order) if needs[0] else None,
        empty(w.shape, w, order) if needs[1] else None,
        dy.new_empty(dy.shape[1]) if needs[2] else None,
    )


torch.library.register_fake(convolution, _fake_forward, lib=library)
torch.library.register_fake(convolution_backward, _fake_backward, lib=library)
