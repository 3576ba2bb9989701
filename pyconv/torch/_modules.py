"""torch.nn's convolution modules, and the class that each of its own becomes.

They need no state of their own, so an instance can change its class. Each names the public package
as its module, because pickled models record that name.
"""

import functools
from typing import Any

from torch import Tensor, fx, is_grad_enabled, nn
from torch.compiler import is_dynamo_compiling
from torch.cuda import is_current_stream_capturing
from torch.nn import functional as F

from ._aten import for_each_axis
from ._gpu_choice import MOST_GROUP_CHANNELS, least_sizes
from ._private import PARAMETERS, calls_only_forward, has_forward_hooks, raw_stream
from ._routing import CONVS, conv, conv_transpose


class Converted:
    _pyconv_algorithm = "auto"  # `convert` sets it on the instance

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and type(args[0]) is Tensor and not kwargs:
            # PyTorch's two frames cost more than this one and the choice in `forward` together.
            if (
                type(self) in _OWN_CLASSES
                and not is_dynamo_compiling()
                and calls_only_forward(self)
            ):
                return self.forward(args[0])
            return super().__call__(args[0])  # type: ignore[misc]
        # torch.fx keeps torch.nn's modules whole, but traces through ours and so through their
        # hooks. One that makes the weight, as spectral_norm's does, would fail or leave a proxy.
        input = args[0] if args else kwargs.get("input")
        if isinstance(input, fx.Proxy) and has_forward_hooks(self):
            tracer: Any = input.tracer
            return tracer.create_proxy("call_module", tracer.path_of_module(self), args, kwargs)
        return super().__call__(*args, **kwargs)  # type: ignore[misc]

    def __setstate__(self: Any, state: Any) -> None:
        if isinstance(state, tuple):  # see _converted_subclass
            self.__class__ = converted_class(state[0])
            self.__setstate__(state[1])
        else:
            super().__setstate__(state)  # type: ignore[misc]


class _Conv(Converted):
    @functools.cached_property
    def _pyconv_thresholds(self: Any) -> tuple[float, float, float]:
        w = self.out_channels, self.in_channels // self.groups, *self.kernel_size
        return least_sizes(w, for_each_axis(self.stride, len(self.kernel_size)), self.groups)

    def forward(self: Any, input: Tensor) -> Tensor:
        # A model that launches GPU kernels as fast as it can finds the caches cold here. Calls are
        # dear then, and so are the attributes of a class that has `__getattr__`.
        if type(input) is Tensor and input.is_cuda and not is_dynamo_compiling():
            own = self.__dict__
            try:
                w, bias = own[PARAMETERS]["weight"], own[PARAMETERS]["bias"]
                stride, padding, dilation = own["stride"], own["padding"], own["dilation"]
                kernel, groups = own["kernel_size"], own["groups"]
                is_theirs = own["padding_mode"] == "zeros"
                is_narrow = own["in_channels"] <= MOST_GROUP_CHANNELS * groups
            except KeyError:  # a hook or a property provides it
                is_theirs = False
            if is_theirs and (is_narrow or (own["training"] and kernel == (1, 1))):
                size, (graph, training, inference) = input.numel(), self._pyconv_thresholds
                is_theirs = size < graph or (
                    (size < training or (size < inference and not is_grad_enabled()))
                    and not (raw_stream(input.get_device()) and is_current_stream_capturing())
                )
            if is_theirs and type(self)._conv_forward is _Conv._conv_forward:
                return CONVS[len(kernel) - 1](input, w, bias, stride, padding, dilation, groups)
        y: Tensor = self._conv_forward(input, self.weight, self.bias)
        return y

    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding, rank = self.padding, len(self.kernel_size)
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = 0
        settings = self.stride, padding, self.dilation, self.groups, self._pyconv_algorithm
        return conv(rank, input, weight, bias, *settings)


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


class Conv2d(_Conv, nn.Conv2d):
    """torch.nn.Conv2d, computed by pyconv."""

    __module__ = "pyconv.torch"


class Conv3d(_Conv, nn.Conv3d):
    """torch.nn.Conv3d, computed by pyconv."""

    __module__ = "pyconv.torch"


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
_OWN_CLASSES = frozenset(_ORIGINALS)  # a subclass may have another `__call__` behind ours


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
