"""What Dynamo knows of a node's result: the fake tensors that eager PyTorch would give."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .._memory import DTYPES
from .._private import is_plain_fake

_TRUE_STORAGES = weakref.WeakKeyDictionary[object, object]()  # where the fake tensors err


def value_of(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, fx.Node) else argument


def tensors_of(node: fx.Node) -> list[Tensor]:
    value = value_of(node)
    values = value if isinstance(value, (tuple, list)) else [value]
    return [each for each in values if isinstance(each, Tensor)]


def storages_of(*nodes: fx.Node) -> set[object]:
    """Views of a tensor, and what changes it in place, have its storage."""
    tensors = (tensor for node in nodes for tensor in tensors_of(node))
    storages = (tensor.untyped_storage() for tensor in tensors if is_plain_fake(tensor))
    return {_TRUE_STORAGES.get(storage, storage) for storage in storages}


def share_storage(node: fx.Node, source: fx.Node) -> None:
    for storage in storages_of(node) - storages_of(source):
        (_TRUE_STORAGES[storage],) = storages_of(source)


def hint(size: Any) -> Any:
    """A symbolic size's value in this call, or None if data decide it. It adds no guard."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def are_equal(shape: Sequence[Any], other: Sequence[Any]) -> bool:
    """It adds a guard where they are equal only in this call."""
    return [*map(hint, shape)] == [*map(hint, other)] and tuple(shape) == tuple(other)


def has_known_sizes(tensor: Tensor) -> bool:
    return all(hint(size) is not None for size in (*tensor.shape, *tensor.stride()))


def is_served(node: Any) -> bool:
    """Whether a node gives a tensor that the kernels take. Dynamo guards a size of 0."""
    value = value_of(node)
    if not (isinstance(value, Tensor) and value.is_cpu and value.dtype in DTYPES):
        return False
    return has_known_sizes(value) and all(map(hint, value.shape))


def axis_order(tensor: Tensor) -> tuple[int, ...]:
    """Of a dense tensor, outermost first. Of two equal strides, that of one element is inner."""
    places = [(-hint(tensor.stride(i)), hint(tensor.shape[i]) == 1) for i in range(tensor.dim())]
    return tuple(sorted(range(tensor.dim()), key=places.__getitem__))
