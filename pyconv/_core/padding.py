"""The spellings of `padding`, as (before, after) for each axis."""

from collections.abc import Sequence
from typing import Any

from .arguments import as_choice, entries, is_sequence, per_axis

Pairs = tuple[tuple[int, int], ...]

_NAMES = ("valid", "same", "same_lower", "causal", "full")


def _pair(entry: Any) -> tuple[int, int]:
    if is_sequence(entry) and len(entry) != 2:
        raise ValueError(f"padding has the entry {entry!r}; each must be an int or (before, after)")
    before, after = per_axis("padding", entry, 2)
    return before, after


def _named(
    name: str, size: int, reach: int, stride: int, *, transposed: bool
) -> tuple[tuple[int, int], int]:
    """Padding, and for a transposed convolution what must be added to reach size * stride."""
    covered = stride if transposed else (size - 1) % max(stride, 1) + 1
    total, extra = max(reach - covered, 0), max(covered - reach, 0) * transposed
    if name == "valid":
        return (0, 0), 0
    if name == "full":
        return (reach - 1, reach - 1), 0
    if name == "causal":
        return ((0, total) if transposed else (reach - 1, 0)), extra
    before = total // 2 if name == "same" else total - total // 2
    return (before, total - before), extra


def padding_of(
    padding: Any, output_padding: Any, axes: Sequence[tuple[int, int, int]], *, transposed: bool
) -> tuple[Pairs, tuple[int, ...]]:
    """The padding and the output padding. An axis is (size, reach of the filter, stride)."""
    rank = len(axes)
    added = per_axis("output_padding", output_padding, rank)
    if any(added) and not transposed:
        raise ValueError(f"output_padding is {output_padding!r}, which needs transposed=True")
    if not isinstance(padding, str):
        return tuple(map(_pair, entries("padding", padding, rank))), added
    as_choice("padding", padding, _NAMES)
    if padding == "causal" and rank != 1:
        raise ValueError(f"padding 'causal' needs one spatial axis, but there are {rank}")
    pairs, needed = zip(*(_named(padding, *ax, transposed=transposed) for ax in axes), strict=True)
    # A negative output_padding stays as it is, to be refused.
    added = tuple(given + more * (given >= 0) for given, more in zip(added, needed, strict=True))
    return tuple(map(_pair, pairs)), added
