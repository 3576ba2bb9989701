"""PyTorch's private names. No other module uses one.

Any release may drop one. That costs the slower path which each group below names, and never the
import or a result.
"""

import functools
import pkgutil
from typing import Any

import torch


def _find(name: str, otherwise: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return otherwise


def _found(*values: Any) -> bool:
    return all(value is not None for value in values)


def _reader(module: str, variable: str, otherwise: object) -> Any:
    """A function that gives the present value of a module's variable."""
    return functools.partial(getattr, _find(module), variable, otherwise)


# Without one of these, every call goes through the dispatcher.
keys_of = _find("torch._C:_dispatch_keys")
included_keys = _find("torch._C:_dispatch_tls_local_include_set")
has_function_mode = _find("torch._C:_is_torch_function_mode_enabled")
is_profiling = _reader("torch.autograd.profiler", "_is_profiler_enabled", True)
_key_set = _find("torch._C:DispatchKeySet")
_bits_of = _find("torch._C:DispatchKeySet.raw_repr")
# Any other key stands for work: another device or layout, a mode, a transform, a lazy negation.
_shared_keys = [
    _find("torch._C:DispatchKey.ADInplaceOrView"),
    _find("torch._C:DispatchKey.BackendSelect"),
]
_cpu_keys = [
    _find("torch._C:DispatchKey.CPU"),
    _find("torch._C:DispatchKey.AutogradCPU"),
    _find("torch._C:DispatchKey.AutocastCPU"),
]
_gpu_keys = [
    _find("torch._C:DispatchKey.CUDA"),
    _find("torch._C:DispatchKey.AutogradCUDA"),
    _find("torch._C:DispatchKey.AutocastCUDA"),
]
CAN_BYPASS = _found(
    keys_of, included_keys, has_function_mode, _bits_of, *_shared_keys, *_cpu_keys, *_gpu_keys
)
UNUSUAL_ON_CPU, UNUSUAL_ON_GPU = (
    ~functools.reduce(int.__or__, (_bits_of(_key_set(key)) for key in keys if CAN_BYPASS), 0)
    for keys in (_shared_keys + _cpu_keys, _shared_keys + _gpu_keys)
)

# Without one of these, a call does work that it could have known to leave out.
dual_level = _reader("torch.autograd.forward_ad", "_current_level", 0)
will_execute = _find("torch._C:_will_engine_execute_node", lambda node: True)
any_requires_grad = _find(
    "torch._C:_any_requires_grad",
    lambda *tensors: any(getattr(each, "requires_grad", False) for each in tensors),
)

# Without one of these, each new plan runs PyTorch's own kernel to learn its strides.
select_backend = _find("torch._C:_select_conv_backend")
backend_format = _find("torch._C:_conv_determine_backend_memory_format")
ONEDNN = _find("torch._C:_ConvBackend.Mkldnn")
CAN_SELECT = _found(select_backend, backend_format)
is_nnpack_enabled = _find("torch._C:_get_nnpack_enabled", lambda: True)
is_onednn_enabled = _find("torch._C:_get_mkldnn_enabled", lambda: torch.backends.mkldnn.enabled)

# Without one of these, the operators have no derivatives, and PyTorch runs every call.
SingleLevelFunction = _find("torch.autograd.function:_SingleLevelFunction", object)
allow_single_level = _find("torch._functorch.utils:enable_single_level_autograd_function")
are_transforms_active = _find("torch._C:_are_functorch_transforms_active")
set_forward_mode = _find("torch.autograd.forward_ad:_set_fwd_grad_enabled")
below_autograd = _find("torch._C:_AutoDispatchBelowAutograd")
is_key_excluded = _find("torch._C:_dispatch_tls_is_dispatch_key_excluded")
AUTOGRAD_KEY = _find("torch._C:DispatchKey.AutogradFunctionality")
AFTER_AUTOGRAD = _find("torch._C:_after_autograd_keyset")
compiled_autograd_key = _find("torch.autograd:Function._compiled_autograd_key")
CAN_DIFFERENTIATE = SingleLevelFunction is not object and _found(
    allow_single_level,
    are_transforms_active,
    set_forward_mode,
    below_autograd,
    is_key_excluded,
    AUTOGRAD_KEY,
    AFTER_AUTOGRAD,
    compiled_autograd_key,
)

# Without this, a converted layer takes a little longer to call PyTorch's GPU kernel.
# It gives the stream of a device, or of the current one for -1: 0 for the default stream, which
# cannot be captured.
raw_stream = _find("torch._C:_cuda_getCurrentRawStream", lambda device: 1)

# Without this, autocast casts a weight at every use.
version_of = _find("torch:Tensor._version.__get__")

# Without one of these, the back end fuses nothing.
_FakeTensor = _find("torch._subclasses:FakeTensor")
is_wrapped = _find("torch._C._functorch:is_functorch_wrapped_tensor")
enter_dual_level = _find("torch._C:_enter_dual_level")

# Every convolution reaches this operator, and traced models call it by name.
CONVOLUTION = "aten::_convolution"


def cpu_kernel(name: str) -> Any:
    """The kernel that an operator has now. It stays usable, and in memory, once replaced."""
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    return functools.partial(torch.library.get_kernel(name, "CPU").call_boxed, keys)


def is_plain_fake(tensor: Any) -> bool:
    """Whether Dynamo's stand-in is for a strided tensor, of no subclass and under no transform."""
    if type(tensor) is not _FakeTensor or not _found(enter_dual_level, is_wrapped):
        return False
    return tensor.layout == torch.strided and not (tensor.is_nested or is_wrapped(tensor))


def checkpoint_options(body: Any) -> dict[str, Any]:
    """The option of `checkpoint` that Dynamo moves from its call to its body."""
    context = body.meta.get("_checkpoint_context_fn")
    return {} if context is None else {"context_fn": context}


def has_forward_hooks(module: Any) -> bool:
    """True where PyTorch does not tell."""
    return any(getattr(module, name, True) for name in ("_forward_pre_hooks", "_forward_hooks"))
