"""Weights that never change, and so need packing only once."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _native
from .._core.arguments import as_array
from .._core.dtypes import Array, DType, check_real
from .._core.geometry import Geometry


def _snapshot(w: ArrayLike, dtype: DType) -> Array:
    array = np.array(w, dtype, order="C")
    array.flags.writeable = False
    return array.view()  # a view of a read-only array cannot be made writeable again


class Frozen:
    """An immutable, thread-safe snapshot of a filter. Make one with `freeze`."""

    __module__ = "pyconv"
    __slots__ = ("__weakref__", "_array", "_converted", "_packed")

    def __init__(self, w: ArrayLike) -> None:
        given = as_array("w", w)
        check_real("w", given.dtype)
        self._array = _snapshot(given, given.dtype.newbyteorder("="))
        self._converted = {self._array.dtype: self._array}
        self._packed: dict[object, _native.PackedWeights] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def ndim(self) -> int:
        return self._array.ndim

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array.view(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (self._array,)

    def __repr__(self) -> str:
        return f"<pyconv.Frozen of shape {self.shape} and dtype {self.dtype}>"


def freeze(w: ArrayLike | Frozen) -> Frozen:
    """A snapshot of `w` that keeps its packed weights, usable as `w` anywhere, at any input size.

    Later changes to `w` do not reach it.
    """
    return w if isinstance(w, Frozen) else Frozen(w)


def packing_key(geometry: Geometry) -> object:
    """What decides how a snapshot's elements are read as a filter."""
    return geometry.dtype, str(geometry.w_layout), geometry.sizes_of("weight")


def thaw(frozen: Frozen, dtype: DType, key: object) -> tuple[Array, _native.PackedWeights]:
    """The snapshot in a type, and its packed weights for one way of reading it."""
    if key not in frozen._packed:
        if dtype not in frozen._converted:
            frozen._converted.setdefault(dtype, _snapshot(frozen._array, dtype))
        frozen._packed.setdefault(key, _native.PackedWeights())
    return frozen._converted[dtype], frozen._packed[key]
