"""Copying arrays from one layout to another."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._core.arguments import as_array, as_shape, as_text
from .._core.dtypes import Array
from .._core.layout import Layout, names_a_filter, parse_layout
from .machine import isa_name


def _unblocked_order(layout: Layout) -> list[int]:
    """The array's axes in logical order, each followed by its blocks."""
    return [
        axis
        for letter in layout.logical
        for axis in (layout.axes.index(letter), *layout.block_axes(letter))
    ]


def _cropped_sizes(source: Layout, have: Sequence[int], target: Layout, shape: object) -> list[int]:
    wanted = target.sizes("shape", as_shape("shape", shape))
    for letter, old, new in zip(source.logical, have, wanted, strict=True):
        if min(old, new) <= max(old - source.block(letter), new - target.block(letter)):
            raise ValueError(
                f"shape is {shape}, with {new} along {letter}, but a has {old} there; "
                "only the spare lanes of a last block can be cropped"
            )
    return list(map(min, have, wanted))


def reorder(
    a: ArrayLike, from_layout: str, to_layout: str, shape: Sequence[int] | None = None
) -> Array:
    """A C-contiguous copy of `a` in another layout, such as "NCHW" to "NCHW16c".

    A last block is filled with zeros. `shape`, the result's, crops such filling off again.
    """
    leading = "OI" if names_a_filter(as_text("from_layout", from_layout)) else "NC"
    source = parse_layout("from_layout", from_layout, leading)
    target = parse_layout("to_layout", to_layout, leading)
    if source.logical != target.logical:
        raise ValueError(f"to_layout is {to_layout!r}, but needs the axes of {from_layout!r}")
    array = as_array("a", a)
    have = source.sizes("a", array.shape)
    sizes = have if shape is None else _cropped_sizes(source, have, target, shape)
    plain = array.transpose(_unblocked_order(source)).reshape(have)[tuple(map(slice, sizes))]

    result = np.empty(target.shape(sizes), array.dtype)
    padded = target.sizes("the result", result.shape)
    if padded != plain.shape:
        plain = np.pad(plain, [(0, full - size) for full, size in zip(padded, sizes, strict=True)])
    unblocked = result.transpose(_unblocked_order(target))
    unblocked[...] = plain.reshape(unblocked.shape)
    return result


def vnni_transpose(a: ArrayLike, *, isa: str | None = None) -> Array:
    """Transposes matrices of 16-bit elements that are, and stay, in VNNI pairs.

    From shape (..., M/2, N, 2) to (..., N/2, M, 2). Every bit is kept.
    """
    source = as_array("a", a)
    if source.itemsize != 2:
        raise TypeError(f"a has dtype {source.dtype}, but needs a 16-bit type such as bfloat16")
    if source.ndim < 3 or source.shape[-1] != 2 or source.shape[-2] % 2:
        raise ValueError(f"a has shape {source.shape}, but needs (..., M/2, N, 2) with N even")
    *batch, pairs, cols, _ = source.shape
    source = np.require(source, requirements=("C", "A"))
    result = np.empty((*batch, cols // 2, 2 * pairs, 2), source.dtype)
    _native.vnni_transpose(isa_name(isa), result, source, math.prod(batch), 2 * pairs, cols)
    return result
