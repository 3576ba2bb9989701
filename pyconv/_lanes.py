"""Telling channels from spare lanes, where groups depend on it and no shape says.

    12 channels in 4 groups    a a a b b b c c c d d d 0 0 0 0
    16 channels in 4 groups    a a a a b b b b c c c c d d d d

In blocks of 16, both have the same shapes. A Geometry takes the larger count, and lists it among
its `doubts`. Spare lanes hold zeros, so any other value in the last lanes proves that count right.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from ._geometry import Geometry

# The operands that have each kind of channels. The filter comes first: it is the quicker to read.
_WITNESSES = {"input": ("weight", "input"), "output": ("weight", "grad_output")}


class Values(Protocol):
    """A NumPy array or a PyTorch tensor."""

    def __getitem__(self, index: Any, /) -> Any: ...
    def any(self) -> Any: ...


def _last_lanes(g: Geometry, side: str, slot: str, array: Values) -> Iterator[Values]:
    """Those that would be spare if each group had one channel fewer."""
    layout, (first, second, *_) = g.layout_of(slot), g.sizes_of(slot)
    if slot != "weight":
        letter, lanes = "C", range(second - g.groups, second)
    elif (side == "output") != g.transposed:
        letter, lanes = "O", range(first - g.groups, first)
    else:
        letter, lanes = "I", range(second - 1, second)
    return (array[layout.index_of(letter, lane)] for lane in lanes)


def is_proven(g: Geometry, side: str, operands: Mapping[str, Values]) -> bool:
    """Whether the operands, by slot, show that a doubtful count is right.

    If they do not, it is an error, unless they are all zeros and the count cannot matter.
    """
    arrays = {slot: operands[slot] for slot in _WITNESSES[side] if slot in operands}
    if any(lane.any() for each in arrays.items() for lane in _last_lanes(g, side, *each)):
        return True
    if not any(array.any() for array in arrays.values()):
        return False
    count = g.c if side == "input" else g.k
    raise ValueError(
        f"groups={g.groups} needs the true number of {side} channels, which no shape gives: the "
        f"blocked layouts allow {count} or fewer, and channels {count - g.groups} to {count - 1} "
        "hold only zeros, as spare lanes do. Use a filter_layout without blocks"
    )
