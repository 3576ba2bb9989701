"""Integer operands that the kernels' types would round before the sum. The CPU sums them."""

from collections.abc import Sequence
from typing import Any

import torch

from .._core.dtypes import BFLOAT16, Array
from .._cpu.call import Call
from ._launch import Tensors
from ._signature import DTYPES, ROLES, Described


def needs_exact_sums(operands: Sequence[torch.Tensor]) -> bool:
    """A float type holds the integers of half its size."""
    real = max((each.element_size() for each in operands if each.is_floating_point()), default=0)
    return any(2 * each.element_size() > real for each in operands if not each.is_floating_point())


def _on_cpu(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().to("cpu", copy=True)
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy()


def sum_on_cpu(
    pass_: str, tensors: Tensors, options: dict[str, Any], result: Described
) -> torch.Tensor:
    """The call has been checked."""
    arrays = {name: _on_cpu(tensor) for name, tensor in tensors.items()}
    own = {"out_dtype": DTYPES[result.dtype], "config": None, "threads": None}
    (sums,) = Call([*ROLES].index(pass_), arrays | options | own).run()
    out = tensors.get("out")
    if out is None:
        out = torch.empty_strided(
            result.shape, result.strides, dtype=result.dtype, device=result.device
        )
    out.detach().copy_(torch.from_numpy(sums.view(f"i{sums.itemsize}")).view(result.dtype))
    return out
