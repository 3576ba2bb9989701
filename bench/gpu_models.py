"""torchvision models on a GPU, before and after `pyconv.torch.convert`, under bf16 autocast.

The two take turns, step by step from Python and then replayed from CUDA graphs.
"""

import argparse
import itertools
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision

import pyconv.torch
from pyconv.gpu._timing import event_seconds

Step = Callable[[], object]

FORMATS = {"NHWC": torch.channels_last, "NCHW": torch.contiguous_format}
MODES = {"training": True, "inference": False}
GRAPH_SECONDS = 0.5


def step(model: torch.nn.Module, x: torch.Tensor, training: bool) -> None:
    with torch.autocast("cuda", torch.bfloat16), torch.set_grad_enabled(training):
        loss = model(x).sum()
    if training:
        model.zero_grad()
        loss.backward()


def replayed(work: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def compared(steps: Sequence[Step], repeats: int, seconds: float) -> dict[str, Any]:
    """Each step is made several times over, so that the host may run ahead as in a real loop.
    The host's speed drifts, so the ratio is the median of those of neighbouring turns."""
    works = [lambda each=each: [each() for _ in range(repeats)] for each in steps]  # type: ignore[misc]
    rounds: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for order in 1, -1:
            rounds.append([event_seconds(work) / repeats for work in works[::order]][::order])
    times = [round(statistics.median(each) * 1e3, 2) for each in zip(*rounds, strict=True)]
    return {"ms": times, "ratio": round(statistics.median(b / a for a, b in rounds), 3)}


def steps_of(name: str, batch: int, order: str, mode: str) -> list[Step]:
    """Converted and as it was, each after a first step. Both are built anew, since Python runs a
    deep copy of a model a little faster than the original."""
    with torch.device("cuda"):
        ours, theirs = (getattr(torchvision.models, name)().train(MODES[mode]) for _ in range(2))
    for model in pyconv.torch.convert(ours), theirs:
        model.to(memory_format=FORMATS[order])
    x = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=FORMATS[order])
    steps: list[Step] = [partial(step, model, x, MODES[mode]) for model in (ours, theirs)]
    for each in steps:
        each()
    return steps


def compile_case(case: tuple[str, int, str, str]) -> None:
    """Leaves the kernels in Triton's cache on disk."""
    replayed(steps_of(*case)[0])


def measure(name: str, batch: int, order: str, mode: str, seconds: float) -> dict[str, Any]:
    steps = steps_of(name, batch, order, mode)
    record: dict[str, Any] = {"model": name, "batch": batch, "order": order, "mode": mode}
    record["eager"] = compared(steps, 3, seconds)
    record["graph"] = compared([replayed(each) for each in steps], 1, GRAPH_SECONDS)
    cells = (
        "{:6.2f} {:6.2f} {:6.3f}x".format(*record[how]["ms"], record[how]["ratio"])
        for how in ("eager", "graph")
    )
    print(f"{name:16} {batch:4} {order} {mode:9}", *cells, sep=" | ", flush=True)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenet_v2", "convnext_tiny"])
    parser.add_argument("--batches", type=int, nargs="+", default=[128])
    parser.add_argument("--orders", choices=FORMATS, nargs="+", default=[*FORMATS])
    parser.add_argument("--seconds", type=float, default=5, help="of eager steps (default 5)")
    parser.add_argument("--jobs", type=int, default=4, help="processes that compile (default 4)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    cases = list(itertools.product(args.models, args.batches, args.orders, MODES))
    if args.jobs:
        with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(compile_case, cases))

    torch.backends.cudnn.benchmark = True
    card = torch.cuda.get_device_name()
    print(f"{card}: milliseconds a step, converted and as it was: eager, and from a graph")
    records = [measure(*case, args.seconds) for case in cases]
    if args.json:
        report = {"card": card, "torch": torch.__version__, "converted_and_plain": records}
        args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
