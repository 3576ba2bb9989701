"""When a call may go round the dispatcher.

To reach a kernel written in Python, the dispatcher converts every argument to C++ and back, once
for autograd and once for the device. That is wasted unless something is tracing or watching.
"""

from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from . import _private
from ._private import UNUSUAL_ON_CPU, dual_level, keys_of

# A subclass, such as a sharded or a symbolic tensor, knows aten's operators and not pyconv's.
PLAIN = (torch.Tensor, torch.nn.Parameter)


def is_direct(*tensors: Any, unusual: int = UNUSUAL_ON_CPU) -> bool:
    """Whether the dispatcher would run only the kernels for autograd and for that device."""
    if not _private.CAN_BYPASS:
        return False
    bits = _private.included_keys().raw_repr()
    for tensor in tensors:
        if type(tensor) in PLAIN:
            bits |= keys_of(tensor).raw_repr()
        elif tensor is not None:
            return False
    return not (bits & unusual or _private.has_function_mode())


def is_eager(*tensors: Any, unusual: int = UNUSUAL_ON_CPU) -> bool:
    """Whether a call `is_direct`, and neither a compiler nor a profiler is to see it."""
    is_seen = is_dynamo_compiling() or _private.is_profiling()
    return not is_seen and is_direct(*tensors, unusual=unusual)


def is_recording(*tensors: Any) -> bool:
    """Whether autograd is to record a call, in reverse or in forward mode."""
    reverse = torch.is_grad_enabled() and _private.any_requires_grad(*tensors)
    if not reverse and dual_level() < 0:
        return False
    return not _private.is_key_excluded(_private.AUTOGRAD_KEY)


def is_inference(*tensors: Any) -> bool:
    """Whether a call amounts to the CPU's kernel on the tensors as they are."""
    if torch.is_grad_enabled() or not is_eager(*tensors):
        return False
    return dual_level() < 0 and not torch.is_autocast_enabled("cpu")
