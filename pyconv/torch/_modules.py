"""torch.nn's convolution modules, and the class that each of its own becomes.

They need no state of their own, so an instance can change its class. Each names the public package
as its module, because pickled models record that name.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx, is_grad_enabled, nn
from torch.compiler import is_dynamo_compiling
from torch.cuda import is_current_stream_capturing
from torch.nn import functional as F

from ._aten import for_each_axis
from ._gpu_choice import LeastSizes, least_sizes
from ._private import has_forward_hooks, raw_stream
from ._routing import CONVS, conv, conv_transpose

_GPU_SIZES = "_pyconv_in_evaluation", "_pyconv_in_training"
MARKS = "_pyconv_algorithm", *_GPU_SIZES, "__module__"  # all that an instance may gain


def note_sizes(module: Any, sizes: Sequence[LeastSizes | None] = (None, None)) -> None:
    """By default, that it is not known to be on a GPU."""
    vars(module).update(zip(_GPU_SIZES, sizes, strict=True))


def shield_hooks(module: Any) -> None:
    """torch.fx keeps a module whole if it names torch.nn as its home. Otherwise it traces through
    the hooks, and one that makes the weight, as spectral_norm's does, fails or leaves a proxy."""
    if isinstance(module, Converted) and has_forward_hooks(module):
        vars(module)["__module__"] = "torch.nn"


class Converted:
    _pyconv_algorithm = "auto"  # `convert` sets it on the instance

    def register_forward_pre_hook(self, *args: Any, **kwargs: Any) -> Any:
        handle = super().register_forward_pre_hook(*args, **kwargs)  # type: ignore[misc]
        shield_hooks(self)
        return handle

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> Any:
        handle = super().register_forward_hook(*args, **kwargs)  # type: ignore[misc]
        shield_hooks(self)
        return handle

    def __setstate__(self: Any, state: Any) -> None:
        if isinstance(state, tuple):  # see _converted_subclass
            self.__class__ = converted_class(state[0])
            self.__setstate__(state[1])
        else:
            super().__setstate__(state)  # type: ignore[misc]
            note_sizes(self)
            shield_hooks(self)


def _conv_forward_of(rank: int) -> Callable[..., Tensor]:
    """`forward` stays PyTorch's: a shortcut would miss patches of it, or of what it calls.

    A model that launches GPU kernels as fast as it can finds the host's caches cold here. Asking
    for `input.is_cuda` costs it a percent, and two attributes of the class half as much. So a layer
    notes that it is on a GPU, until it is moved or copied, and the class has no default for that.
    If the note is out of date, PyTorch's kernel runs.
    """
    theirs = CONVS[rank - 1]

    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        try:
            least = self._pyconv_in_training if self.training else self._pyconv_in_evaluation
        except AttributeError:
            least = None
            if not is_dynamo_compiling():
                note_sizes(self)
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = 0
        if least is False or (
            least
            and type(input) is Tensor
            and not is_dynamo_compiling()
            and (input.numel() < least[0] or (not is_grad_enabled() and input.numel() < least[1]))
            and not (raw_stream(-1) and is_current_stream_capturing())
        ):
            return theirs(input, weight, bias, self.stride, padding, self.dilation, self.groups)
        if least is None and type(input) is Tensor and input.is_cuda and not is_dynamo_compiling():
            self._note_gpu()
        settings = self.stride, padding, self.dilation, self.groups, self._pyconv_algorithm
        return conv(rank, input, weight, bias, *settings)

    return _conv_forward


class _Conv(Converted):
    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        note_sizes(self)
        return super()._apply(*args, **kwargs)  # type: ignore[misc]

    def _note_gpu(self: Any) -> None:
        w = self.out_channels, self.in_channels // self.groups, *self.kernel_size
        stride = for_each_axis(self.stride, len(self.kernel_size))
        note_sizes(self, least_sizes(w, stride, self.groups))


class _ConvTranspose(Converted):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError(f"padding_mode is {self.padding_mode!r}, but must be 'zeros'")
        stride, padding, dilation = self.stride, self.padding, self.dilation
        kernel, rank = self.kernel_size, len(self.kernel_size)
        if isinstance(input, fx.Proxy) and output_size is not None:
            # _output_padding branches on sizes, which a trace cannot. The convolution checks them.
            extra = [
                output_size[i]
                - (input.size(i) - 1) * stride[i]
                + (2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1)
                for i in range(-rank, 0)
            ]
        else:
            extra = self._output_padding(
                input, output_size, stride, padding, kernel, rank, dilation
            )
        settings = stride, padding, extra, self.groups, dilation, self._pyconv_algorithm
        return conv_transpose(rank, input, self.weight, self.bias, *settings)


class Conv1d(_Conv, nn.Conv1d):
    """torch.nn.Conv1d, computed by pyconv."""

    __module__ = "pyconv.torch"
    _conv_forward = _conv_forward_of(1)


class Conv2d(_Conv, nn.Conv2d):
    """torch.nn.Conv2d, computed by pyconv."""

    __module__ = "pyconv.torch"
    _conv_forward = _conv_forward_of(2)


class Conv3d(_Conv, nn.Conv3d):
    """torch.nn.Conv3d, computed by pyconv."""

    __module__ = "pyconv.torch"
    _conv_forward = _conv_forward_of(3)


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """torch.nn.ConvTranspose1d, computed by pyconv."""

    __module__ = "pyconv.torch"


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """torch.nn.ConvTranspose2d, computed by pyconv."""

    __module__ = "pyconv.torch"


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """torch.nn.ConvTranspose3d, computed by pyconv."""

    __module__ = "pyconv.torch"


COUNTERPARTS: dict[type, type] = {
    nn.Conv1d: Conv1d,
    nn.Conv2d: Conv2d,
    nn.Conv3d: Conv3d,
    nn.ConvTranspose1d: ConvTranspose1d,
    nn.ConvTranspose2d: ConvTranspose2d,
    nn.ConvTranspose3d: ConvTranspose3d,
}
_ORIGINALS = {ours: theirs for theirs, ours in COUNTERPARTS.items()}


def _computes_as(cls: type, base: type) -> bool:
    methods = ("forward", "_conv_forward")
    return issubclass(cls, base) and all(getattr(cls, m) is getattr(base, m) for m in methods)


@functools.cache
def _converted_subclass(cls: type, counterpart: type) -> type:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        """Pickle cannot find this class by name, so the state turns a counterpart into it."""
        return object.__new__, (counterpart,), (cls, self.__getstate__())

    converted = type(cls.__name__, (cls, counterpart), {"__reduce_ex__": reduce})
    _ORIGINALS[converted] = cls
    return converted


def converted_class(cls: type) -> type:
    for base, counterpart in COUNTERPARTS.items():
        if _computes_as(cls, base):
            return counterpart if cls is base else _converted_subclass(cls, counterpart)
    return cls


def original_class(cls: type) -> type:
    return _ORIGINALS.get(cls, cls)
