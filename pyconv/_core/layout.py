"""Layout strings: what each axis of an array means."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .arguments import as_text

_SPATIAL = {1: "W", 2: "HW", 3: "DHW"}
_KCRS = str.maketrans("KCRSkc", "OIHWoi")


@dataclass(frozen=True)
class Layout:
    """Capital letters are axes. Each of `blocks`, such as ("C", 16), is one more, at the end.

    `logical` is the order of sizes here and in C: batch or outputs, channels, then space.
    An array may lack some of its letters, which then have size 1.
    """

    axes: str
    logical: str
    blocks: tuple[tuple[str, int], ...] = ()

    def __str__(self) -> str:
        return self.axes + "".join(f"{size}{letter.lower()}" for letter, size in self.blocks)

    @property
    def ndim(self) -> int:
        return len(self.axes) + len(self.blocks)

    def block(self, letter: str) -> int:
        return math.prod(size for blocked, size in self.blocks if blocked == letter)

    def block_axes(self, letter: str) -> list[int]:
        first = len(self.axes)
        return [first + i for i, (blocked, _) in enumerate(self.blocks) if blocked == letter]

    def shape(self, sizes: Sequence[int]) -> tuple[int, ...]:
        """The array shape for logical sizes."""
        size_of = dict(zip(self.logical, sizes, strict=True))
        outer = (-(-size_of[letter] // self.block(letter)) for letter in self.axes)
        return (*outer, *(size for _, size in self.blocks))

    def sizes(self, name: str, shape: Sequence[int]) -> tuple[int, ...]:
        """The logical sizes of an array, spare lanes included."""
        if len(shape) != self.ndim:
            raise ValueError(
                f"{name} has shape {tuple(shape)}, but layout '{self}' needs {self.ndim} axes"
            )
        blocks = tuple(size for _, size in self.blocks)
        if tuple(shape[len(self.axes) :]) != blocks:
            raise ValueError(
                f"{name} has shape {tuple(shape)}, but layout '{self}' needs it to end in {blocks}"
            )
        size_of = dict(zip(self.axes, shape, strict=False))
        return tuple(size_of.get(letter, 1) * self.block(letter) for letter in self.logical)


VECTOR = Layout("K", "K_")
MATRIX = Layout("KO", "KO")


def plain_layout(leading: str, rank: int, *, bare: bool = False) -> Layout:
    """Channels first; `leading` is "NC" or "OI". A bare array has only spatial axes."""
    return Layout(("" if bare else leading) + _SPATIAL[rank], leading + _SPATIAL[rank])


def names_a_filter(text: str) -> bool:
    return "N" not in text.upper()


def parse_layout(name: str, text: object, leading: str) -> Layout:
    return _parse(name, as_text(name, text), leading)


@functools.lru_cache(maxsize=256)
def _parse(name: str, text: str, leading: str) -> Layout:
    is_filter = leading == "OI"
    spelled = text.translate(_KCRS) if is_filter and {*"KCRS"} <= {*text} else text
    match = re.fullmatch(r"([A-Z]+)((?:[1-9][0-9]{0,3}[a-z])*)", spelled)
    logical = leading + _SPATIAL.get(len(match[1]) - 2, "?") if match else ""
    if not match or sorted(match[1]) != sorted(logical):
        examples = "'OIHW', 'HWIO' or 'OIHW8i16o2i'" if is_filter else "'NCHW', 'NWC' or 'NCHW16c'"
        raise ValueError(
            f"{name} is {text!r}; it must have each of {leading[0]}, {leading[1]} and the spatial "
            f"axes (W, HW or DHW) once, as in {examples}"
        )
    levels = re.findall(r"([0-9]+)([a-z])", match[2])
    blocks = tuple((letter.upper(), int(size)) for size, letter in levels)
    blocked = [letter for letter, _ in blocks]
    channels = leading if is_filter else "C"
    if any(letter not in channels or blocked.count(letter) > 2 for letter in blocked):
        raise ValueError(
            f"{name} is {text!r}; only {' and '.join(channels)} can be blocked, at most twice"
        )
    return Layout(match[1], logical, blocks)


def dense_strides(shape: Sequence[int], itemsize: int, order: Sequence[int]) -> tuple[int, ...]:
    """`order` lists the axes from outermost to innermost."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(layout: Layout, shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """An array's axes from outermost to innermost in memory.

    An axis of one element, or a broadcast one, has no place of its own. If it is spatial it
    goes with the other spatial axes, and otherwise it stays where it is.
    """
    reach = {axis: abs(step) for axis, step in enumerate(strides) if step and shape[axis] > 1}
    spatial = [axis for axis, letter in enumerate(layout.axes) if letter in "DHW"]
    placed = [axis for axis in spatial if axis in reach]
    for axis in spatial if placed else ():
        reach[axis] = reach[min(placed, key=lambda other: abs(other - axis))]
    moved = iter(sorted(reach, key=lambda axis: (-reach[axis], axis)))
    return [next(moved) if axis in reach else axis for axis in range(len(shape))]


def is_channels_last(layout: Layout, order: Sequence[int]) -> bool:
    """Whether channels lie closer together than pixels do."""
    return bool(layout.blocks) or layout.axes[order[-1]] == "C"
