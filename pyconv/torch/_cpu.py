"""The operators on the CPU: pyconv's passes over NumPy views of the tensors."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arguments import BACKWARD_BIAS, BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD
from .._call import Call
from .._dtypes import SUPPORTED, Array
from .._geometry import Options, Shaped, geometry_of
from ._ops import Gradients, Settings, empty, empty_gradients, library, memory_format

DTYPES = {getattr(torch, dtype.name): dtype for dtype in SUPPORTED}

_Memory = ctypes.c_char * sys.maxsize  # from some address on; the tensor knows how far


def _view(tensor: Tensor) -> Array:
    """Valid while the tensor lives. Tensor.numpy() would refuse bfloat16, and would forbid
    resizing the storage ever after, which sharded training does to parameters."""
    dtype = DTYPES[tensor.dtype]
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, _Memory.from_address(tensor.data_ptr()), 0, strides)


class _Layer(NamedTuple):
    options: tuple[Any, ...]  # as Call takes them
    output_shape: tuple[int, ...]
    order: torch.memory_format


_Form = tuple[tuple[int, ...], tuple[int, ...]]  # shape and strides


@functools.lru_cache(maxsize=1024)
def _checked_layer(x: _Form, w: _Form, dtype: torch.dtype, *settings: Any) -> _Layer:
    options = Options(**Settings(*settings)._asdict())
    shapes = Shaped("input", tuple(x[0])), Shaped("weight", tuple(w[0]))
    geometry = geometry_of(*shapes, DTYPES[dtype], options, {})
    stand_ins = [torch.empty_strided(*form, dtype=dtype, device="meta") for form in (x, w)]
    return _Layer(
        (None, "auto", None, *options), geometry.shape_of("output"), memory_format(*stand_ins)
    )


def _layer(x: Tensor, w: Tensor, settings: tuple[Any, ...]) -> _Layer:
    stride, padding, dilation, transposed, output_padding, groups = settings
    return _checked_layer(
        (x.shape, x.stride()),
        (w.shape, w.stride()),
        x.dtype,
        tuple(stride),
        tuple(padding),
        tuple(dilation),
        transposed,
        tuple(output_padding),
        groups,
    )


def _run(
    pass_: int, layer: _Layer, tensors: dict[str, Tensor | None], shape: Sequence[int] | None = None
) -> None:
    arrays = {name: _view(tensor) for name, tensor in tensors.items() if tensor is not None}
    out_dtypes = (None, None) if "bias out" in arrays else (None,)
    Call(pass_, arrays, shape, out_dtypes, False, torch.get_num_threads(), layer.options).run()


def _forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    try:
        layer = _layer(x, w, settings)
        y = empty(layer.output_shape, x, layer.order)
        _run(FORWARD, layer, {"x": x, "w": w, "bias": bias, "out": y})
    except ValueError as error:
        raise RuntimeError(*error.args) from None  # what PyTorch's users catch
    return y


def _backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any) -> Gradients:
    layer = _layer(x, w, settings)
    dx, dw, db = empty_gradients(dy, x, w, needs, layer.order)
    if dw is not None:
        _run(BACKWARD_WEIGHT, layer, {"x": x, "dy": dy, "out": dw, "bias out": db}, w.shape)
    elif db is not None:
        _run(BACKWARD_BIAS, layer, {"dy": dy, "out": db})
    # Last, so that the layer below finds dx in cache.
    if dx is not None:
        _run(BACKWARD_DATA, layer, {"dy": dy, "w": w, "out": dx}, x.shape)
    return dx, dw, db


library.impl("convolution", _forward, "CPU")
library.impl("convolution_backward", _backward, "CPU")
