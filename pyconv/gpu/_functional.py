"""The functions. Their arguments are those of the CPU's, so that one set of options serves both."""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor

from .._core.arguments import Activation, Padding, Pass, PerAxis
from ._backward import Gradients, run_backward
from ._call import Call


def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | float | None = None,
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
    return Call("forward", locals()).run()


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | float | None = None,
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
    transposed = True
    return Call("forward", locals()).run()


def conv_gemm(
    x: Tensor,
    w: Tensor,
    matrix: Tensor,
    bias: Tensor | float | None = None,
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
    """`conv`, and then a product with `matrix` (k, o) over the channels.

    A half-precision matrix has the convolution rounded to that type for the matrix units; a
    float32 matrix does not.
    """
    return Call("forward", locals()).run()


def conv_backward_data(
    dy: Tensor,
    w: Tensor,
    input_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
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
    return Call("backward_data", locals()).run()


def conv_backward_weight(
    x: Tensor,
    dy: Tensor,
    weight_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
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
    return Call("backward_weight", locals()).run()


def conv_backward_bias(
    dy: Tensor,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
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
    """The gradient of `conv` with respect to the bias: dy summed over all but its channels.

    It takes the options of the other passes, so that one set serves all.
    """
    return Call("backward_bias", locals()).run()


def conv_backward(
    x: Tensor,
    w: Tensor,
    dy: Tensor,
    needs: Sequence[bool] = (True, True, True),
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
    layout: str | None = None,
    out_layout: str | None = None,
    filter_layout: str | None = None,
    channels: Sequence[int] | None = None,
    out: Sequence[Tensor | None] | None = None,
    accumulate: bool = False,
    out_dtype: Sequence[torch.dtype | None] | torch.dtype | None = None,
    threads: int | None = None,
    isa: None = None,
    algorithm: Literal["auto", "direct"] = "auto",
    config: str | Mapping[Pass, str] | None = None,
) -> Gradients:
    """The gradients (dx, dw, db) of `conv`, with None where `needs` is false.

    `out` and `out_dtype` take triples; one `out_dtype` serves all three. `config` may map passes
    to their strings. With `transposed`, here and in the other backward functions, they are those of
    `conv_transpose`.
    """
    return run_backward(locals())
