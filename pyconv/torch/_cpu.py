"""The operators on the CPU, for `convert` and `enable` alike. Results lie as PyTorch's would."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._cpu.signature import SIGNATURES
from ._aten import Gradients, Settings
from ._memory import DTYPES, Allocate, allocator, readable
from ._ops import library
from ._plans import Given, Plan, execute, gradients, key_of, plan_forward, planned
from ._strides import result_strides


def _as_pytorch(
    pass_: int, shape: tuple[int, ...], given: Given, settings: Settings
) -> tuple[Sequence[int], Allocate]:
    x, w, dy = given["input"], given["weight"], given.get("grad_output")
    strides = result_strides(pass_, shape, x, w, dy, settings)
    return strides, allocator(shape, strides, x.dtype)


def _operands(x: Tensor, w: Tensor, bias: Tensor | None) -> Sequence[Tensor]:
    both = readable(x), readable(w)
    return both if bias is None else (*both, readable(bias))


def serves(x: Tensor, w: Tensor, bias: Tensor | None) -> bool:
    """Whether strided tensors are pyconv's to run. PyTorch takes the others, or refuses them."""
    dtype, device = x.dtype, x.device
    if bias is not None and (bias.dtype != dtype or bias.device != device):
        return False
    alike = w.dtype == dtype and w.device == device
    return alike and dtype in DTYPES and x.numel() > 0 and w.numel() > 0


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    tensors = _operands(x, w, bias)
    plan = planned(plan_forward, _as_pytorch, tensors, settings)
    return execute(plan, *map(Tensor.data_ptr, tensors))


def repeat_forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor | None:
    """None unless `forward` has had such a call already, so the arguments need no checking."""
    tensors = _operands(x, w, bias)
    plan = SIGNATURES.get(key_of((plan_forward, _as_pytorch), tensors, settings))
    return execute(plan, *map(Tensor.data_ptr, tensors)) if type(plan) is Plan else None


def backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any) -> Gradients:
    return gradients(_as_pytorch, dy, x, w, needs, settings)


library.impl("convolution", forward, "CPU")
library.impl("convolution_backward", backward, "CPU")
