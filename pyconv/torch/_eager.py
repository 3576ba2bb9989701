"""When a call may go round the dispatcher.

To reach a kernel written in Python, the dispatcher converts every argument to C++ and back, once
for autograd and once for the device. That is wasted unless something is tracing or watching.
"""

import functools
from typing import Any

import torch
from torch import _C
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling

# A subclass, such as a sharded or a symbolic tensor, knows aten's operators and not pyconv's.
PLAIN = (torch.Tensor, torch.nn.Parameter)

# Any other key stands for work: another device or layout, a mode, a transform, a lazy negation.
_USUAL_KEYS = ("CPU", "AutogradCPU", "AutocastCPU", "ADInplaceOrView", "BackendSelect")
_UNUSUAL_BITS = ~functools.reduce(
    int.__or__, (_C.DispatchKeySet(getattr(_C.DispatchKey, key)).raw_repr() for key in _USUAL_KEYS)
)


def is_eager(*tensors: Any) -> bool:
    """Whether the dispatcher would run only the kernels for autograd and for the CPU."""
    if is_dynamo_compiling() or profiler._is_profiler_enabled:
        return False
    bits = _C._dispatch_tls_local_include_set().raw_repr()
    for tensor in tensors:
        if type(tensor) in PLAIN:
            bits |= _C._dispatch_keys(tensor).raw_repr()
        elif tensor is not None:
            return False
    return not (bits & _UNUSUAL_BITS or _C._is_torch_function_mode_enabled())


def is_recording(*tensors: Any) -> bool:
    """Whether autograd is to record a call, in reverse or in forward mode."""
    reverse = torch.is_grad_enabled() and _C._any_requires_grad(*tensors)
    if not reverse and forward_ad._current_level < 0:
        return False
    return not _C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.AutogradFunctionality)


def is_inference(*tensors: Any) -> bool:
    """Whether a call amounts to the CPU's kernel on the tensors as they are."""
    if torch.is_grad_enabled() or not is_eager(*tensors):
        return False
    return forward_ad._current_level < 0 and not torch.is_autocast_enabled("cpu")
