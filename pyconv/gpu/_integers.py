"""Integer operands that the kernels' types would round before the sum. The CPU sums them."""

from typing import Any

import torch

from .._core.arguments import PASSES
from .._core.dtypes import BFLOAT16, Array
from .._core.geometry import Options
from .._cpu.call import Call
from ._launch import Tensors
from ._signature import DTYPES, Described


def needs_exact_sums(tensors: Tensors) -> bool:
    """A float type holds the integers of half its size. The two operands come first."""
    a, b, *_ = tensors.values()
    if a.is_floating_point() == b.is_floating_point():
        return not a.is_floating_point()
    real, integer = (a, b) if a.is_floating_point() else (b, a)
    return 2 * integer.element_size() > real.element_size()


def _on_cpu(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().to("cpu", copy=True)
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy()


def sum_on_cpu(
    pass_: str, tensors: Tensors, shape: Any, result: Described, options: tuple[Any, ...]
) -> torch.Tensor:
    """`options` are those of `signature_for`, which has checked the call."""
    _, accumulate, _, _, *what = options
    arrays = {name: _on_cpu(tensor) for name, tensor in tensors.items()}
    named = Options(*what)._asdict() | {"input_shape": shape, "weight_shape": shape}
    named |= {"out_dtype": DTYPES[result.dtype], "accumulate": accumulate}
    (sums,) = Call(PASSES.index(pass_), arrays | named).run()
    out = tensors.get("out")
    if out is None:
        out = torch.empty_strided(
            result.shape, result.strides, dtype=result.dtype, device=result.device
        )
    out.detach().copy_(torch.from_numpy(sums.view(f"i{sums.itemsize}")).view(result.dtype))
    return out
