"""The side of `pyconv run` that is inside the program."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .._core.tally import ALGORITHM_VARIABLE, FOLDER_VARIABLE, Tally
from ._aten import Settings
from ._switch import enable, observe


def _sizes(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _layer(x: Tensor, w: Tensor, settings: Settings) -> str:
    words = [str(x.dtype).removeprefix("torch."), f"x {_sizes(x.shape)}", f"w {_sizes(w.shape)}"]
    for name, usual in (("stride", 1), ("padding", 0), ("dilation", 1)):
        if set(values := getattr(settings, name)) != {usual}:
            words.append(f"{name} {_sizes(values)}")
    words += [f"groups {settings.groups}"] * (settings.groups != 1)
    return ", ".join(words + ["transposed"] * settings.transposed)


def _count(
    tally: Tally, pass_: str, x: Tensor, w: Tensor, settings: Settings
) -> Callable[[str | None], None]:
    layer, start = _layer(x, w, settings), time.perf_counter()
    return lambda reason: tally.add(layer, reason or "", pass_, time.perf_counter() - start)


def start_if_asked() -> None:
    algorithm: Any = os.environ.get(ALGORITHM_VARIABLE)
    if algorithm:
        enable(algorithm)
        if folder := os.environ.get(FOLDER_VARIABLE):
            observe(functools.partial(_count, Tally(folder)))
