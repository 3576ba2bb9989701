"""The functions. Their arguments are those of the CPU's, so that one set of options serves both."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from .._core.arguments import Activation, Padding, PerAxis
from ._call import call


def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str | None = None,
    out_layout: str | None = None,
    filter_layout: str | None = None,
    channels: Sequence[int] | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    residual: Tensor | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    out_dtype: torch.dtype | None = None,
    threads: int | None = None,
    isa: None = None,
    algorithm: Literal["auto", "direct"] = "auto",
    config: str | None = None,
) -> Tensor:
    """activation(conv(x, w) + bias + residual), as `pyconv.conv`, for tensors on one GPU.

    It runs on the current stream, and autograd does not record it. `threads` has no effect.

    Returns:
        `out`, or a new tensor that lies in memory as x does.
    """
    how = (out_dtype, accumulate, algorithm, config)
    what = (stride, padding, dilation, groups, layout, out_layout, filter_layout, channels)
    tensors = {"x": x, "w": w, "bias": bias, "residual": residual, "out": out}
    return call("forward", tensors, None, isa, (*how, *what, activation, negative_slope))


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    output_padding: PerAxis = 0,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str | None = None,
    out_layout: str | None = None,
    filter_layout: str | None = None,
    channels: Sequence[int] | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    residual: Tensor | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    out_dtype: torch.dtype | None = None,
    threads: int | None = None,
    isa: None = None,
    algorithm: Literal["auto", "direct"] = "auto",
    config: str | None = None,
) -> Tensor:
    """The transposed convolution, as `pyconv.conv_transpose`."""
    how = (out_dtype, accumulate, algorithm, config)
    what = (stride, padding, dilation, groups, layout, out_layout, filter_layout, channels)
    tensors = {"x": x, "w": w, "bias": bias, "residual": residual, "out": out}
    options = (*how, *what, activation, negative_slope, True, output_padding)
    return call("forward", tensors, None, isa, options)


def conv_gemm(
    x: Tensor,
    w: Tensor,
    matrix: Tensor,
    bias: Tensor | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str | None = None,
    out_layout: str | None = None,
    filter_layout: str | None = None,
    channels: Sequence[int] | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    residual: Tensor | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    out_dtype: torch.dtype | None = None,
    threads: int | None = None,
    isa: None = None,
    algorithm: Literal["auto", "direct"] = "auto",
    config: str | None = None,
) -> Tensor:
    """`conv`, and then a product with `matrix` (k, o) over the channels, in one kernel.

    The convolution's result stays in registers. A half-precision matrix has it rounded to that
    type for the matrix units; a float32 matrix does not.
    """
    how = (out_dtype, accumulate, algorithm, config)
    what = (stride, padding, dilation, groups, layout, out_layout, filter_layout, channels)
    tensors = {"x": x, "w": w, "matrix": matrix, "bias": bias, "residual": residual, "out": out}
    return call("forward", tensors, None, isa, (*how, *what, activation, negative_slope))


def conv_backward_data(
    dy: Tensor,
    w: Tensor,
    input_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str | None = None,
    out_layout: str | None = None,
    filter_layout: str | None = None,
    channels: Sequence[int] | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    out_dtype: torch.dtype | None = None,
    threads: int | None = None,
    isa: None = None,
    algorithm: Literal["auto", "direct"] = "auto",
    config: str | None = None,
) -> Tensor:
    """The gradient of `conv` with respect to x, which has `input_shape`."""
    how = (out_dtype, accumulate, algorithm, config)
    what = (stride, padding, dilation, groups, layout, out_layout, filter_layout, channels)
    tensors = {"dy": dy, "w": w, "out": out}
    return call("backward_data", tensors, input_shape, isa, how + what)


def conv_backward_weight(
    x: Tensor,
    dy: Tensor,
    weight_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str | None = None,
    out_layout: str | None = None,
    filter_layout: str | None = None,
    channels: Sequence[int] | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    out_dtype: torch.dtype | None = None,
    threads: int | None = None,
    isa: None = None,
    algorithm: Literal["auto", "direct"] = "auto",
    config: str | None = None,
) -> Tensor:
    """The gradient of `conv` with respect to w, which has `weight_shape`."""
    how = (out_dtype, accumulate, algorithm, config)
    what = (stride, padding, dilation, groups, layout, out_layout, filter_layout, channels)
    tensors = {"x": x, "dy": dy, "out": out}
    return call("backward_weight", tensors, weight_shape, isa, how + what)
