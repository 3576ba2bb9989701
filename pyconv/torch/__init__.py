"""pyconv for PyTorch: `enable`, `convert`, functions as in torch.nn.functional, and their modules.

_run -> _switch, in place of aten's CPU kernels ---------------> _cpu -> _plans
_modules, _functional -> _routing -> _ops: _vmap -> _autograd -> _cpu or _cuda
                            |
                            +-> _autograd -> _cpu, past the dispatcher where _eager allows
                            +-> PyTorch's own op, for what pyconv does not serve
_compile, which torch.compile loads by its entry point ------------------> _plans

_cpu and _cuda take aten's arguments. _strides asks PyTorch how their results lie in memory, _aten
calls its kernels, and _private holds its private names.
"""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "pyconv.torch needs PyTorch: pip install torch", name="torch"
    ) from None

from . import _autograd, _cpu, _cuda, _vmap  # noqa: F401 (each registers its kernels)
from ._convert import convert, revert
from ._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from ._modules import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._run import start_if_asked as _start_if_asked
from ._switch import disable, enable, is_enabled

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "disable",
    "enable",
    "is_enabled",
    "revert",
]

_start_if_asked()
