"""Whole steps of real models, converted against unconverted: time and peak memory.

    python bench/torch_step.py [FIGURE ...] [--isa avx2] [--rounds 15] [--json]

Times are medians of alternating steps in one process. Each peak comes from a process of its own.
"""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest import mock

import torch
from harness import CAP_VARIABLES, CAPS
from rich.console import Console
from rich.table import Table
from torch import Tensor, nn

import pyconv.torch

CLASSES, IMAGE = 1000, (3, 224, 224)
WARM_UP = 2  # steps: the first makes plans, the second meets the optimizer's state
MEMORY_STEPS = 3

# glibc keeps freed tensors resident in its heap, by an amount that changes from run to run.
# With a fixed threshold it returns each at once, which leaves the memory that is in use.
PEAKS = {"in_use": {"MALLOC_MMAP_THRESHOLD_": str(128 * 1024)}, "resident": {}}


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x))


def conv_norm(c: int, k: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(c, k, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(k)]


def classifier(c: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(c, CLASSES)]


def resnet50() -> nn.Module:
    """Version 1.5, which strides in the 3x3 layer."""
    c, relu = 64, nn.ReLU(inplace=True)
    layers = [*conv_norm(3, c, 7, 2), relu, nn.MaxPool2d(3, 2, 1)]
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for stride in [first_stride] + [1] * (blocks - 1):
            k = 4 * width
            body = [*conv_norm(c, width, 1), relu, *conv_norm(width, width, 3, stride), relu]
            shortcut = None if c == k else nn.Sequential(*conv_norm(c, k, 1, stride))
            layers += [Residual(nn.Sequential(*body, *conv_norm(width, k, 1)), shortcut), relu]
            c = k
    return nn.Sequential(*layers, *classifier(c))


def mobilenet_v2() -> nn.Module:
    c, relu = 16, nn.ReLU6(inplace=True)
    layers = [*conv_norm(3, 32, 3, 2), relu, *conv_norm(32, 32, 3, 1, 32), relu]
    layers += conv_norm(32, c, 1)
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for k, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * c
            body = [*conv_norm(c, wide, 1), relu, *conv_norm(wide, wide, 3, stride, wide), relu]
            block = nn.Sequential(*body, *conv_norm(wide, k, 1))
            layers.append(Residual(block) if c == k else block)
            c = k
    return nn.Sequential(*layers, *conv_norm(c, 1280, 1), relu, *classifier(1280))


class Figure(NamedTuple):
    model: Callable[[], nn.Module]
    target: float  # PyTorch's time over pyconv's
    batch: int = 8
    channels_last: bool = False
    training: bool = True
    bfloat16: bool = False
    isa: str | None = None


FIGURES = {
    "resnet50": Figure(resnet50, 1.3),
    "resnet50-channels-last": Figure(resnet50, 1.3, channels_last=True),
    "mobilenetv2": Figure(mobilenet_v2, 1.2),
    "mobilenetv2-channels-last": Figure(mobilenet_v2, 1.2, channels_last=True),
    "resnet50-bf16": Figure(resnet50, 5, batch=2, bfloat16=True, isa="avx2"),
    "inference": Figure(resnet50, 1.15, batch=1, training=False),
    "inference-channels-last": Figure(resnet50, 1.15, batch=1, channels_last=True, training=False),
}


def make_step(figure: Figure, *, converted: bool) -> Callable[[], None]:
    """Both sides get the same weights and the same batch."""
    torch.manual_seed(0)
    order = torch.channels_last if figure.channels_last else torch.contiguous_format
    model = figure.model().to(memory_format=order).train(figure.training)
    if converted:
        pyconv.torch.convert(model)
    x = torch.randn(figure.batch, *IMAGE).contiguous(memory_format=order)
    labels = torch.randint(CLASSES, (figure.batch,))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def train() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=figure.bfloat16):
            loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()

    @torch.inference_mode()
    def infer() -> None:
        model(x)

    return train if figure.training else infer


def seconds_of(step: Callable[[], None]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def time_both(figure: Figure, rounds: int) -> dict[str, Any]:
    steps = [make_step(figure, converted=converted) for converted in (False, True)]
    rounds *= 1 if figure.training else 10  # inference is short, and so noisier
    times = [[seconds_of(step) for step in steps] for _ in range(WARM_UP + rounds)]
    theirs, ours = map(statistics.median, zip(*times[WARM_UP:], strict=True))
    return {
        "isa": pyconv.available_isas()[0],
        "threads": torch.get_num_threads(),
        "torch_ms": theirs * 1e3,
        "pyconv_ms": ours * 1e3,
        "speedup": theirs / ours,
        "target": figure.target,
    }


def peak_mib(figure: Figure, converted: bool) -> float:
    """The most that was ever resident, so scratch and caches count as well as tensors."""
    step = make_step(figure, converted=converted)
    for _ in range(MEMORY_STEPS):
        step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def capped(isa: str | None) -> dict[str, str]:
    if isa is None:
        return {}
    return {"PYCONV_MAX_ISA": isa, **dict(zip(CAP_VARIABLES, CAPS[isa], strict=True))}


def in_new_process(variables: dict[str, str], function: Callable[..., Any], *arguments: Any) -> Any:
    """The libraries read their variables once, when they start."""
    spawn = get_context("spawn")
    with mock.patch.dict(os.environ, variables), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *arguments).result()


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    figure = FIGURES[name]
    caps = capped(options.isa or figure.isa)
    row: dict[str, Any] = {"figure": name}
    if options.only != "memory":
        row |= in_new_process(caps, time_both, figure, options.rounds)
    for kind, allocator in PEAKS.items() if options.only != "time" else ():
        for side, converted in (("torch", False), ("pyconv", True)):
            row[f"{side}_{kind}_mib"] = in_new_process(
                caps | allocator, peak_mib, figure, converted
            )
    return row


def print_table(rows: list[dict[str, Any]]) -> None:
    table = Table(*(key.replace("_", " ") for key in rows[0]), box=None)
    for row in rows:
        table.add_row(*(f"{v:.4g}" if isinstance(v, float) else str(v) for v in row.values()))
    Console(width=160).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=", ".join(FIGURES))
    parser.add_argument("--isa", choices=CAPS, help="cap both sides (resnet50-bf16: avx2 if unset)")
    parser.add_argument("--rounds", type=int, default=15, help="timed steps on each side")
    parser.add_argument("--only", choices=("time", "memory"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.figures) - set(FIGURES):
        parser.error(f"no figure is named {', '.join(unknown)}; there are {', '.join(FIGURES)}")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    rows = [measure(name, options) for name in options.figures or FIGURES]
    if options.json:
        print(json.dumps({"torch": torch.__version__, "figures": rows}, indent=2))
    else:
        print_table(rows)


if __name__ == "__main__":
    main()
