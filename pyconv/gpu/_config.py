"""The choices that make one exact plan, and their text in `config=` and the tuning file."""

import re
from typing import NamedTuple


class Config(NamedTuple):
    """What a block of threads works on.

    solver      pass              rows       columns          depth (one step of the sum)
    gemm        forward, data     pixels     target channels  taps and source channels
    gemm        weight            k          taps and c       pixels
    depthwise   any               strips     channels         pixels in a strip

    "tma" is "gemm" on Hopper's boxes. Its `fold` is the pixels of a strip, which share their boxes.
    """

    solver: str
    rows: int
    columns: int
    depth: int
    warps: int = 4
    stages: int = 3  # steps of the sum in flight; for a depthwise weight gradient, filter rows
    merge: int = 1  # groups in one block-diagonal product; with one group, pixels: see _regroup
    fold: int = 0  # strides in a run of pixels that become columns; for the weight, 1 regroups
    waves: int = 1  # blocks for each multiprocessor that split-K aims at

    def __str__(self) -> str:
        return f"{self.solver}:" + ",".join(map(str, self[1:]))


def parse_config(text: str) -> Config | None:
    match = re.fullmatch(r"(gemm|tma|depthwise):((?:[0-9]{1,4},){7}[0-9]{1,4})", text)
    return Config(match[1], *map(int, match[2].split(","))) if match else None
