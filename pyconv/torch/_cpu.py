"""The operators on the CPU: pyconv's passes over NumPy views of the tensors."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import BACKWARD_BIAS, BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD
from .._call import Call
from .._geometry import Options, Shaped, geometry_of
from ._memory import DTYPES, Form, new_activation, new_tensor, view
from ._ops import Gradients, Settings, empty, library, memory_format


class _Layer(NamedTuple):
    options: tuple[Any, ...]  # as Call takes them
    y: Form
    dx: Form
    dw: Form


@functools.lru_cache(maxsize=1024)
def _checked_layer(x_form: Form, w_form: Form, dtype: torch.dtype, *settings: Any) -> _Layer:
    x, w = (torch.empty_strided(*form, dtype=dtype, device="meta") for form in (x_form, w_form))
    options = Options(**Settings(*settings)._asdict())
    operands = Shaped("input", tuple(x.shape)), Shaped("weight", tuple(w.shape))
    geometry = geometry_of(*operands, DTYPES[dtype], options, {})
    shapes = map(geometry.shape_of, ("output", "grad_input", "grad_weight"))
    forms = [(shape, empty(shape, x, memory_format(x, w)).stride()) for shape in shapes]
    return _Layer((None, "auto", None, *options), *forms)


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
    arrays = {name: view(tensor) for name, tensor in tensors.items() if tensor is not None}
    out_dtypes = (None, None) if "bias out" in arrays else (None,)
    Call(pass_, arrays, shape, out_dtypes, False, torch.get_num_threads(), layer.options).run()


def _forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    try:
        layer = _layer(x, w, settings)
        y = new_activation(layer.y, x.dtype)
        _run(FORWARD, layer, {"x": x, "w": w, "bias": bias, "out": y})
    except (ValueError, MemoryError) as error:
        raise RuntimeError(str(error)) from None  # what PyTorch's users catch
    return y


def _backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any) -> Gradients:
    layer = _layer(x, w, settings)
    dx = new_activation(layer.dx, x.dtype) if needs[0] else None
    dw = new_tensor(layer.dw, w.dtype) if needs[1] else None
    db = dy.new_empty(dy.shape[1]) if needs[2] else None
    if dw is not None:
        _run(BACKWARD_WEIGHT, layer, {"x": x, "dy": dy, "out": dw, "bias out": db}, layer.dw[0])
    elif db is not None:
        _run(BACKWARD_BIAS, layer, {"dy": dy, "out": db})
    # Last, so that the layer below finds dx in cache.
    if dx is not None:
        _run(BACKWARD_DATA, layer, {"dy": dy, "w": w, "out": dx}, layer.dx[0])
    return dx, dw, db


library.impl("convolution", _forward, "CPU")
library.impl("convolution_backward", _backward, "CPU")
