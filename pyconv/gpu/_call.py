"""One function call: converting its inputs, allocating its result, and running its plan."""

import functools
from collections.abc import Mapping
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .._cpu.signature import OPERAND_SLOTS, SIGNATURES, remember
from .._native import options_key
from ._integers import needs_exact_sums, sum_on_cpu
from ._launch import Plan, Tensors
from ._signature import DTYPES, ROLES, Signature, check_dtype, signature_of

_ABSENT = object()
_OPTIONAL = frozenset(("bias", "residual", "out"))


def tf32_allowed() -> bool:
    precision: str = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    return precision == "tf32"


def _take_tensors(pass_: str, arguments: dict[str, Any]) -> Tensors:
    """Leaves the options in `arguments`."""
    tensors: Tensors = {}
    for name in ROLES[pass_]:
        value = arguments.pop(name, _ABSENT)
        if value is _ABSENT or (value is None and name in _OPTIONAL):
            continue
        if name == "bias" and not isinstance(value, torch.Tensor) and isinstance(value, Real):
            value = tensors["x"].new_full((), float(value), dtype=torch.float32)
        tensors[name] = as_real_tensor(name, value)
    return tensors


def _have_one_float_type(tensors: Tensors) -> bool:
    """Of those that are multiplied. The first is."""
    dtype = None
    for name, each in tensors.items():
        if dtype is None:
            dtype = each.dtype
        elif name not in _OPTIONAL and each.dtype is not dtype:
            return False
    return dtype in DTYPES


def as_real_tensor(name: str, value: object) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")
    if value.dtype.is_complex:
        raise TypeError(f"{name} has dtype {value.dtype}, but must be real")
    return value


def _promote(operands: Tensors, tensors: Tensors, out_dtype: Any) -> None:
    """The convolved operands alone decide the type."""
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in operands.values()))
    names = " and ".join(operands)
    if dtype.is_floating_point:
        check_dtype(f"the type of {names}", dtype)
    else:
        dtype = tensors["out"].dtype if out_dtype is None and "out" in tensors else out_dtype
        check_dtype(f"with integers for {names}, out_dtype", dtype)
    tensors |= {name: each.detach().to(dtype) for name, each in operands.items()}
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


def check_apart(out_name: str, out: torch.Tensor, tensors: Tensors) -> None:
    storage = out.untyped_storage().data_ptr()
    for name, other in tensors.items():
        if name == out_name or other.untyped_storage().data_ptr() != storage:
            continue
        in_place = name == "residual" and "matrix" not in tensors and other.dtype == out.dtype
        if (in_place and other.is_set_to(out)) or not (out.numel() and other.numel()):
            continue
        if np.shares_memory(_footprint(out), _footprint(other)):
            raise ValueError(f"{out_name} overlaps {name} in memory; a result needs its own")


def _key_of(options: dict[str, Any]) -> object:
    """Lists can be part of it, and 1.0 does not pass for 1. Text is slower, but takes anything."""
    key = options_key(*options.values())
    return key if type(key) is bytes else repr([*options.values()])


def signature_for(pass_: str, tensors: Tensors, options: dict[str, Any]) -> Signature:
    """`options` are a function's other arguments by name; those left out have their defaults."""
    described = [
        (name, each.shape, each.stride(), each.dtype, each.device, each.data_ptr() % 16 == 0)
        for name, each in tensors.items()
    ]
    tf32 = described[0][3] == torch.float32 and tf32_allowed()
    key = (pass_, tf32, *options, _key_of(options), *described)
    signature: Signature | None = SIGNATURES.get(key)
    if signature is None:
        remember(key, signature := signature_of(pass_, described, tf32, options))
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


class Call:
    """Everything is checked when it is made, and nothing is written until it runs."""

    def __init__(self, pass_: str, arguments: Mapping[str, Any]) -> None:
        self.pass_, self.options = pass_, dict(arguments)
        self.tensors = tensors = _take_tensors(pass_, self.options)
        self.integers = None
        if not _have_one_float_type(tensors):
            operands = {name: tensors[name] for name in tensors if name in OPERAND_SLOTS}
            self.integers = dict(tensors) if needs_exact_sums([*operands.values()]) else None
            _promote(operands, tensors, self.options["out_dtype"])
        self.signature = signature_for(pass_, tensors, self.options)
        if "out" in tensors:
            check_apart("out", tensors["out"], tensors)

    def run(self) -> torch.Tensor:
        if "out" in self.tensors:
            torch.autograd.graph.increment_version(self.tensors["out"])
        if self.integers:
            return sum_on_cpu(self.pass_, self.integers, self.options, self.signature.out)
        return run(self.signature, self.signature.plan, self.tensors)
