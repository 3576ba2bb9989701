"""Convolution on GPUs, for PyTorch tensors, in Triton."""

try:
    from ._functional import (
        conv,
        conv_backward,
        conv_backward_bias,
        conv_backward_data,
        conv_backward_weight,
        conv_gemm,
        conv_transpose,
    )
except ModuleNotFoundError as error:
    if error.name not in ("torch", "triton"):
        raise
    raise ModuleNotFoundError(
        f"pyconv.gpu needs {error.name}: pip install torch triton", name=error.name
    ) from None

__all__ = [
    "conv",
    "conv_backward",
    "conv_backward_bias",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_gemm",
    "conv_transpose",
]
