"""torchvision models on a GPU, before and after `pyconv.torch.convert`, under bf16 autocast.

The two take turns, step by step from Python and then replayed from CUDA graphs. They are one model,
converted and reverted, since Python runs two copies of a model at speeds that differ by a percent.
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
Timer = Callable[[], float]

FORMATS = {"NHWC": torch.channels_last, "NCHW": torch.contiguous_format}
MODES = {"training": True, "inference": False}
CHANGES = pyconv.torch.convert, pyconv.torch.revert
WARM_STEPS = 3  # Python needs more than one to adapt its code to the changed classes
EAGER_STEPS = 4
GRAPH_SECONDS = 0.5


def step(model: torch.nn.Module, x: torch.Tensor, training: bool) -> None:
    with torch.autocast("cuda", torch.bfloat16), torch.set_grad_enabled(training):
        loss = model(x).sum()
    if training:
        model.zero_grad()
        loss.backward()


def eager_timer(change: Step, work: Step) -> Timer:
    """Of several steps, so that the host may run ahead as in a real loop."""

    def seconds() -> float:
        change()
        for _ in range(WARM_STEPS):
            work()
        return event_seconds(lambda: [work() for _ in range(EAGER_STEPS)]) / EAGER_STEPS

    seconds()
    return seconds


def graph_timer(change: Step, work: Step) -> Timer:
    change()
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return partial(event_seconds, graph.replay)


def compared(timers: Sequence[Timer], seconds: float) -> dict[str, Any]:
    """The host's speed drifts, so the ratio is the median of those of neighbouring turns."""
    rounds: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for order in 1, -1:
            rounds.append([timer() for timer in timers[::order]][::order])
    times = [round(statistics.median(each) * 1e3, 2) for each in zip(*rounds, strict=True)]
    return {"ms": times, "ratio": round(statistics.median(b / a for a, b in rounds), 3)}


def sides_of(name: str, batch: int, order: str, mode: str) -> list[tuple[Step, Step]]:
    """Converted and as it was: what makes the model so, and its step."""
    with torch.device("cuda"):
        model = getattr(torchvision.models, name)().train(MODES[mode])
    model.to(memory_format=FORMATS[order])
    x = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=FORMATS[order])
    return [(partial(change, model), partial(step, model, x, MODES[mode])) for change in CHANGES]


def compile_case(case: tuple[str, int, str, str]) -> None:
    """Leaves the kernels in Triton's cache on disk."""
    graph_timer(*sides_of(*case)[0])


def measure(name: str, batch: int, order: str, mode: str, seconds: float) -> dict[str, Any]:
    sides = sides_of(name, batch, order, mode)
    record: dict[str, Any] = {"model": name, "batch": batch, "order": order, "mode": mode}
    record["eager"] = compared([eager_timer(*side) for side in sides], seconds)
    record["graph"] = compared([graph_timer(*side) for side in sides], GRAPH_SECONDS)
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
    parser.add_argument("--seconds", type=float, default=8, help="of eager steps (default 8)")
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
