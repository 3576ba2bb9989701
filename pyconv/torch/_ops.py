"""The two operators, and the shapes of their results.

They take the arguments of aten's convolution and convolution_backward. Kernels are registered
on the library directly: the wrappers of torch.library.custom_op cost more than a small layer.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._aten import Gradients, Settings
from ._strides import empty, memory_format

_SETTINGS = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
    "SymInt[] output_padding, SymInt groups, str algorithm='auto'"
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


def _output_shape(x: Tensor, w: Tensor, settings: Settings) -> list[int]:
    """For symbolic sizes. It checks nothing: the kernels do, when the sizes are known."""
    stride, padding, dilation, transposed, output_padding, groups, _ = settings
    shape = [x.shape[0], w.shape[1] * groups if transposed else w.shape[0]]
    for axis, (size, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=False)):
        shrink = dilation[axis] * (taps - 1) - 2 * padding[axis]
        if transposed:
            shape.append((size - 1) * stride[axis] + 1 + shrink + output_padding[axis])
        else:
            shape.append((size - 1 - shrink) // stride[axis] + 1)
    return shape


def _fake_forward(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    settings = Settings(*rest)
    return empty(_output_shape(x, w, settings), x, memory_format(x, w, settings))


def _fake_backward(
    dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *rest: Any
) -> Gradients:
    order = memory_format(x, w, Settings(*rest))
    return (
        empty(x.shape, x, order) if needs[0] else None,
        empty(w.shape, w, order) if needs[1] else None,
        dy.new_empty(dy.shape[1]) if needs[2] else None,
    )


torch.library.register_fake(convolution, _fake_forward, lib=library)
torch.library.register_fake(convolution_backward, _fake_backward, lib=library)
