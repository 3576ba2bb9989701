"""torch.nn's convolution modules. They add no state, so an instance can change its class.

Each names the public package as its module, because pickled models record that name.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from ._routing import conv, conv_transpose


class _Conv:
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding, rank = self.padding, len(self.kernel_size)
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = 0
        return conv(rank, input, weight, bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose:
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError(f"padding_mode is {self.padding_mode!r}, but must be 'zeros'")
        stride, padding, dilation = self.stride, self.padding, self.dilation
        rank = len(self.kernel_size)
        extra = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, rank, dilation
        )
        return conv_transpose(
            rank, input, self.weight, self.bias, stride, padding, extra, self.groups, dilation
        )


class Conv1d(_Conv, nn.Conv1d):
    """torch.nn.Conv1d, computed by pyconv."""

    __module__ = "pyconv.torch"


class Conv2d(_Conv, nn.Conv2d):
    """torch.nn.Conv2d, computed by pyconv."""

    __module__ = "pyconv.torch"


class Conv3d(_Conv, nn.Conv3d):
    """torch.nn.Conv3d, computed by pyconv."""

    __module__ = "pyconv.torch"


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """torch.nn.ConvTranspose1d, computed by pyconv."""

    __module__ = "pyconv.torch"


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """torch.nn.ConvTranspose2d, computed by pyconv."""

    __module__ = "pyconv.torch"


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """torch.nn.ConvTranspose3d, computed by pyconv."""

    __module__ = "pyconv.torch"
