"""One function call: converting its inputs, allocating its result, and running its plan."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .._cpu.signature import SIGNATURES, remember
from ._integers import needs_exact_sums, sum_on_cpu
from ._launch import Plan, Tensors
from ._signature import DTYPES, Signature, check_dtype, signature_of


def tf32_allowed() -> bool:
    precision: str = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    return precision == "tf32"


def _present(arguments: dict[str, Any]) -> Tensors:
    tensors = {}
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            if value.dtype.is_complex:
                raise TypeError(f"{name} has dtype {value.dtype}, but must be real")
            tensors[name] = value
        elif value is not None or name not in ("bias", "residual", "out"):
            raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")
    return tensors


def _promote(tensors: Tensors, out_dtype: Any) -> None:
    """The two convolved operands, which come first, alone decide the type."""
    (a_name, a), (b_name, b), *_ = tensors.items()
    dtype = a.dtype
    if b.dtype != dtype or dtype not in DTYPES:
        dtype = torch.promote_types(dtype, b.dtype)
        if dtype.is_floating_point:
            check_dtype(f"the type of {a_name} and {b_name}", dtype)
        else:
            dtype = tensors["out"].dtype if out_dtype is None and "out" in tensors else out_dtype
            check_dtype(f"{a_name} and {b_name} are integers, and out_dtype", dtype)
        tensors[a_name], tensors[b_name] = a.detach().to(dtype), b.detach().to(dtype)
    if "matrix" in tensors and tensors["matrix"].dtype != dtype:
        tensors["matrix"] = tensors["matrix"].detach().float()


def _footprint(tensor: torch.Tensor) -> Any:
    """An array at the tensor's addresses, which is never read."""
    size = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{size}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _check_apart(out: torch.Tensor, tensors: Tensors) -> None:
    storage = out.untyped_storage().data_ptr()
    for name, other in tensors.items():
        if name == "out" or other.untyped_storage().data_ptr() != storage:
            continue
        in_place = name == "residual" and "matrix" not in tensors and other.dtype == out.dtype
        if (in_place and other.is_set_to(out)) or not (out.numel() and other.numel()):
            continue
        if np.shares_memory(_footprint(out), _footprint(other)):
            raise ValueError(f"out overlaps {name} in memory; a result needs its own")


def signature_for(pass_: str, tensors: Tensors, shape: Any, options: tuple[Any, ...]) -> Signature:
    """`options` are out_dtype, accumulate, algorithm, config and then the fields of Options."""
    described = [
        (name, each.shape, each.stride(), each.dtype, each.device, each.data_ptr() % 16 == 0)
        for name, each in tensors.items()
    ]
    tf32 = described[0][3] == torch.float32 and tf32_allowed()
    # As text, lists can be part of a key, and 1.0 does not pass for 1.
    key = (pass_, tf32, repr((shape, options)), *described)
    signature: Signature | None = SIGNATURES.get(key)
    if signature is None:
        remember(key, signature := signature_of(pass_, described, shape, tf32, *options))
    return signature


def run(signature: Signature, plan: Plan | None, tensors: Tensors) -> torch.Tensor:
    _, shape, strides, dtype, device, _ = signature.out
    out = tensors.get("out")
    if out is None:
        out = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    bound = {signature.roles[name]: each for name, each in tensors.items()}
    bound[signature.roles["out"]] = out
    if plan is None:
        if not signature.nest.epilogue.accumulate:
            out.detach().zero_()
    elif device.type == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            plan.run(bound)
    else:
        plan.run(bound)
    if signature.spare_lanes is not None:
        out.detach().masked_fill_(signature.spare_lanes, 0)
    return out


def call(
    pass_: str, arguments: dict[str, Any], shape: Any, isa: object, options: tuple[Any, ...]
) -> torch.Tensor:
    """Everything is checked before anything is written."""
    if isa is not None:
        raise ValueError(f"isa is {isa!r}, but names a CPU's instructions; on a GPU leave it out")
    tensors = _present(arguments)
    given = dict(tensors) if needs_exact_sums(tensors) else None
    _promote(tensors, options[0])
    signature = signature_for(pass_, tensors, shape, options)
    if "out" in tensors:
        _check_apart(tensors["out"], tensors)
        torch.autograd.graph.increment_version(tensors["out"])
    if given:
        return sum_on_cpu(pass_, given, shape, signature.out, options)
    return run(signature, signature.plan, tensors)
