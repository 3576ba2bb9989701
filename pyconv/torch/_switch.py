"""`enable`: pyconv in place of the CPU kernels of aten's convolution.

Autograd, autocast, vmap, tracing and export all happen above a kernel, so they stay PyTorch's own.
"""

import collections
import contextlib
import threading
import warnings
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from .._core.arguments import ALGORITHMS, as_choice
from .._cpu.machine import isa_name
from . import _aten, _cpu, _ops, _private
from ._aten import Settings
from ._memory import DTYPES
from ._plans import Refusal

# Told of each call as it starts: the pass, x, w and the settings. What it returns is told of the
# end, with the reason why PyTorch ran the call, or None.
Observer = Callable[[str, Tensor, Tensor, Settings], Callable[[str | None], None]]

_lock = threading.Lock()
_library: Any = None  # PyTorch has its kernels back when this goes
_algorithm = "auto"
_observer: Observer | None = None
# A thread may have looked a kernel up, and be waiting for the GIL, while another removes it.
_removed: collections.deque[object] = collections.deque(maxlen=256)


def _why_unserved(*tensors: Tensor | None) -> str:
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None}
    return "mixed types" if len(dtypes) > 1 else "empty" if dtypes <= DTYPES.keys() else "its type"


def _forward(*arguments: Any) -> Any:
    x, w, bias = tensors = arguments[:3]
    settings, result, reason = arguments[3:9], None, None
    end = _observer and _observer("forward", x, w, Settings(*settings))
    if _cpu.serves(x, w, bias):
        kernel = _ops.convolution if _private.is_profiling() else _cpu.forward
        try:
            result = kernel(*tensors, *settings, _algorithm)
        except Refusal as refusal:
            reason = str(refusal)
    if result is None:
        result, reason = _aten.cpu_forward(*arguments), reason or (end and _why_unserved(*tensors))
    if end:
        end(reason)
    return result


def _backward(*arguments: Any) -> Any:
    dy, x, w = tensors = arguments[:3]
    settings, needs, result, reason = arguments[4:10], arguments[10], None, None
    end = _observer and _observer("backward", x, w, Settings(*settings))
    if _cpu.serves(x, w, dy):
        kernel = _ops.convolution_backward if _private.is_profiling() else _cpu.backward
        try:
            result = kernel(*tensors, needs, *settings, _algorithm)
        except Refusal as refusal:
            reason = str(refusal)
    if result is None:
        result, reason = _aten.cpu_backward(*arguments), reason or (end and _why_unserved(*tensors))
    if end:
        end(reason)
    return result


_KERNELS = {_private.CONVOLUTION: _forward, "aten::convolution_backward": _backward}


def _set(algorithm: str | None) -> str | None:
    """Returns what was set before. None is off."""
    global _library, _algorithm
    with _lock:
        before = _algorithm if is_enabled() else None
        _algorithm = algorithm or _algorithm
        if algorithm and not before:
            _library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
                for name, kernel in _KERNELS.items():
                    _library.impl(name, kernel, "CPU")
        elif before and not algorithm:
            _removed.extend(map(_private.cpu_kernel, _KERNELS))
            _library = None
    return before


def enable(
    algorithm: Literal["auto", "direct", "winograd"] = "auto",
) -> contextlib.AbstractContextManager[None]:
    """Runs every CPU convolution of this process on pyconv, forward and backward, from now on.

    What pyconv does not do stays PyTorch's. `algorithm` is as for `convert`. Used in a `with`
    statement, it puts the earlier state back at the end.
    """
    as_choice("algorithm", algorithm, ALGORITHMS)
    isa_name(None)  # a misspelled PYCONV_MAX_ISA would leave every call to PyTorch
    undo: Any = contextlib.ExitStack()
    undo.callback(_set, _set(algorithm))
    return undo  # type: ignore[no-any-return]


def disable() -> None:
    """Undoes `enable`. Converted and compiled models stay on pyconv."""
    _set(None)


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return _library is not None


def observe(observer: Observer | None) -> None:
    global _observer
    _observer = observer
