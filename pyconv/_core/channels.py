"""How many lanes of a blocked array are channels. Shapes and `channels` decide, never values.

    12 channels in 4 groups    a a a b b b c c c d d d . . . .
    16 channels in 4 groups    a a a a b b b b c c c c d d d d

In blocks of 16 both have the same shapes, so with groups a count that is left open is refused.
Without groups, the lanes that every array has are all channels.
"""

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from .arguments import as_int, is_sequence
from .layout import Layout


class Count(NamedTuple):
    """What one source says of a number of channels: over `padded - block`, at most `padded`."""

    source: str
    padded: int
    block: int = 1


def count_in(name: str, shape: tuple[int, ...], padded: int, block: int = 1) -> Count:
    return Count(f"{name} of shape {shape}", padded, block)


def channels_of(name: str, shape: tuple[int, ...], layout: Layout) -> Count:
    return count_in(name, shape, layout.sizes(name, shape)[1], layout.block("C"))


def filter_counts(name: str, shape: tuple[int, ...], layout: Layout, groups: int) -> list[Count]:
    """Along I, over all groups, and along O."""
    whole, grouped, *_ = layout.sizes(name, shape)
    return [
        count_in(name, shape, grouped * groups, layout.block("I") * groups),
        count_in(name, shape, whole, layout.block("O")),
    ]


def given_counts(channels: Any) -> tuple[list[Count], list[Count]]:
    """What the option says of c and of k."""
    if channels is None:
        return [], []
    if not is_sequence(channels):
        raise TypeError(f"channels must be a pair (c, k), got {reprlib.repr(channels)}")
    if len(channels) != 2:
        raise ValueError(f"channels is {reprlib.repr(channels)}, but must be a pair (c, k)")
    c, k = (as_int("each count in channels", count) for count in channels)
    return [Count(f"channels={c, k}", c)], [Count(f"channels={c, k}", k)]


def allowed_counts(side: str, counts: Sequence[Count], groups: int, advice: str = "") -> range:
    most = min(count.padded for count in counts)
    too_few = max(count.padded - count.block for count in counts)
    if most <= too_few:
        said = ", but ".join(
            f"{source} has {'up to ' * (block > 1)}{padded}" for source, padded, block in counts
        )
        with_groups = f" (groups={groups})" * (groups > 1)
        raise ValueError(f"the numbers of {side} channels differ{with_groups}: {said}{advice}")
    as_int(f"the number of {side} channels", most)
    multiples = range(too_few - too_few % groups + groups, most + 1, groups)
    # If there is no multiple, C refuses the count.
    return multiples if groups > 1 and multiples else range(most, most + 1)


def only_counts(c: range, k: range) -> tuple[int, int]:
    for side, counts in (("input", c), ("output", k)):
        if len(counts) > 1:
            raise ValueError(
                f"groups={counts.step} needs the true number of {side} channels, but the blocked "
                f"shapes allow from {counts[0]} to {counts[-1]}. Pass channels=(c, k), which is "
                f"{c[-1], k[-1]} if the blocks are as full as they can be"
            )
    return c[0], k[0]
