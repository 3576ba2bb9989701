"""Seeded random convolutions, of the kinds and sizes that networks and image filters have."""

import math
import random
from collections.abc import Iterator

from pyconv._cli.suite import Row

WIDE = (16, 24, 32, 40, 48, 64, 72, 80, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024)
KINDS = ("dense", "pointwise", "depthwise", "grouped", "stem", "head", "filter", "patch")
SIZES = {1: (50, 30_000), 2: (7, 400), 3: (4, 64)}
KERNELS = {
    1: (2, 3, 3, 4, 5, 7, 9, 15, 31, 65, 129),
    2: (2, 3, 3, 3, 4, 5, 5, 7, 9),
    3: (2, 3, 3, 5),
}
LARGE_KERNELS = {1: (255, 512), 2: (11, 13, 21, 31), 3: (7,)}
PATCHES = {1: (4, 10, 64), 2: (2, 4, 8, 14, 16), 3: (2, 4)}


def _channels(rng: random.Random, kind: str) -> tuple[int, int, int]:
    """c, k and groups."""
    c, k = (rng.choice(WIDE) if rng.random() < 0.8 else rng.randint(5, 200) for _ in range(2))
    few, groups, each = rng.randint(1, 4), rng.choice((2, 4, 8, 16, 32)), rng.choice((2, 4, 8, 16))
    return {
        "depthwise": (c, c * rng.choice((1, 1, 1, 2)), c),
        "grouped": (groups * each, groups * each * rng.choice((1, 1, 2)), groups),
        "stem": (few, k, 1),
        "head": (c, few, 1),
        "filter": (few, few, rng.choice((1, few))),
        "patch": (rng.choice((few, c)), k, 1),
    }.get(kind, (c, k, 1))


def _window(rng: random.Random, kind: str, rank: int) -> tuple[list[int], int, int]:
    """The kernel, the stride and the dilation."""
    if kind == "patch":
        size = rng.choice(PATCHES[rank])
        return [size] * rank, size, 1
    stride = rng.choice((1, 1, 1, 1, 2, 2, 3))
    if kind == "pointwise":
        return [1] * rank, stride, 1
    large = LARGE_KERNELS[rank] if kind in ("depthwise", "filter") else ()
    kernel = [rng.choice(KERNELS[rank] + large)] * rank
    if rank > 1 and rng.random() < 0.15:
        kernel[rng.randrange(rank)] = 1
    return kernel, stride, rng.choice((1, 1, 1, 1, 2, 4, 6)) if stride == 1 else 1


def _row(rng: random.Random, kind: str, dtype: str) -> Row | None:
    rank = rng.choice((1, 2, 2, 2, 3))
    n, (c, k, groups) = rng.choice((1, 1, 2, 4, 8, 16, 32)), _channels(rng, kind)
    kernel, stride, dilation = _window(rng, kind, rank)
    size = math.exp(rng.uniform(*map(math.log, SIZES[rank])))
    sizes = tuple(round(size * rng.choice((1, 1, 1, 0.75, 1.5))) for _ in range(rank))
    reaches = [(taps - 1) * dilation + 1 for taps in kernel]
    if any(reach > size for reach, size in zip(reaches, sizes, strict=True)):
        return None
    padded = kind != "patch" and rng.random() < 0.8
    pads = tuple((reach - 1) // 2 * padded for reach in reaches)
    name = f"{kind}.n{n}c{c}k{k}g{groups}.{spelled(sizes)}.{spelled(kernel)}s{stride}d{dilation}"
    window = tuple(kernel), (stride,) * rank, pads, pads, (dilation,) * rank
    return Row(name, 1, n, c, k, groups, sizes, *window, dtype)


def spelled(value: object) -> str:
    """As in a suite file."""
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def random_rows(seed: int, dtype: str, most_flops: float) -> Iterator[Row]:
    """The kinds take turns, since limits on size would otherwise favour the light ones."""
    rng = random.Random(seed)
    while True:
        for kind in KINDS:
            row = None
            while not (row and most_flops / 200 <= max(row.flops, 20 * row.bytes) <= most_flops):
                row = _row(rng, kind, dtype)
            yield row
