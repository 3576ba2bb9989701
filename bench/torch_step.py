"""Whole steps of real models: time and peak memory, by each way to use pyconv and by its peers.

    python bench/torch_step.py [FIGURE ...] [--ways eager,pyconv] [--only time] [--json]

Times are medians of alternating steps in one process. Each peak comes from a process of its own.
Eager PyTorch and `enable()` run in both memory formats, and the faster one counts.
The last two ways need `pip install onnx onnxruntime openvino`.
"""

import argparse
import contextlib
import io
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
import torch_models as models
from harness import CAP_VARIABLES, CAPS
from torch import Tensor, nn

import pyconv.torch
from pyconv._cli.options import positive_int
from pyconv._cli.output import new_table, show

WARM_UP = 2  # steps: the first makes plans, the second meets the optimizer's state
MEMORY_STEPS = 3
IMAGES, VOLUME = (8, 3, 224, 224), (1, 1, 64, 64, 64)

WAYS = ("eager", "enable", "pyconv", "inductor", "onnxruntime", "openvino")
RUNTIMES = WAYS[4:]  # which do not train


class Figure(NamedTuple):
    model: Callable[[], nn.Module]
    shape: tuple[int, ...]
    targets: tuple[float, float]  # eager's time over that of `enable()`, and of the back end
    training: bool = True


FIGURES = {
    "resnet50": Figure(models.resnet50, IMAGES, (1.35, 1.8)),
    "mobilenetv2": Figure(models.mobilenet_v2, IMAGES, (1.15, 1.8)),
    "efficientnet-b0": Figure(models.efficientnet_b0, IMAGES, (1.15, 1.8)),
    "convnext-t": Figure(models.convnext_t, IMAGES, (1.2, 1.5)),  # 1.25 on Intel
    "unet3d": Figure(models.unet3d, VOLUME, (2, 2.4)),
    "unet3d-inference": Figure(models.unet3d, VOLUME, (2, 2.4), training=False),
    "resnet50-inference": Figure(models.resnet50, (1, *IMAGES[1:]), (1.2, 2), training=False),
}


class Variant(NamedTuple):
    way: str
    channels_last: bool


def variants(way: str) -> list[Variant]:
    """Inductor gets the format that it likes, and pyconv's back end the one that models have."""
    formats = (False, True) if way in ("eager", "enable") else (way == "inductor",)
    return [Variant(way, each) for each in formats]


def in_runtime(way: str, model: nn.Module, x: Tensor) -> Callable[[Tensor], Tensor]:
    file, threads = io.BytesIO(), torch.get_num_threads()
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    if way == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs
        session = onnxruntime.InferenceSession(file.getvalue(), options)
        return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(file.getvalue()), "CPU", settings)
    return lambda x: torch.from_numpy(compiled(x.numpy())[0])


def prepared(way: str, model: nn.Module, x: Tensor) -> Callable[[Tensor], Tensor]:
    if way in RUNTIMES:
        return in_runtime(way, model, x)
    if way in ("pyconv", "inductor"):
        freeze = {"freeze" if way == "pyconv" else "freezing": not model.training}
        return torch.compile(model, backend=way, options=freeze, fullgraph=True, dynamic=False)
    return model


def make_step(figure: Figure, variant: Variant, bfloat16: bool) -> Callable[[], Tensor]:
    """Every variant gets the same weights and the same batch."""
    torch.manual_seed(0)
    model, x = figure.model().train(figure.training), torch.randn(figure.shape)
    if variant.channels_last:
        order = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        model, x = model.to(memory_format=order), x.contiguous(memory_format=order)
    labels = torch.randint(4, (len(x), *(x.shape[2:] if x.dim() == 5 else ())))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    run = prepared(variant.way, model, x)

    def step() -> Tensor:
        if figure.training:
            optimizer.zero_grad()
        with pyconv.torch.enable() if variant.way == "enable" else contextlib.nullcontext():
            with torch.set_grad_enabled(figure.training), torch.autocast("cpu", enabled=bfloat16):
                y = run(x)
            if figure.training:
                nn.functional.cross_entropy(y.float(), labels).backward()
                optimizer.step()
        return y.detach()

    return step


def seconds_of(step: Callable[[], Tensor], repeats: int) -> float:
    """A short step is repeated, so that it finds the caches and the threads as it left them."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_all(figure: Figure, ways: list[str], options: argparse.Namespace) -> dict[Variant, float]:
    steps = {v: make_step(figure, v, options.bfloat16) for way in ways for v in variants(way)}
    first = [step().float() for step in steps.values()]
    for variant, y in zip(steps, first, strict=True):
        if not (y - first[0]).norm() <= first[0].norm() * (0.5 if options.bfloat16 else 1e-3):
            raise RuntimeError(f"{variant} gives another result")
    repeats = 1 if figure.training or figure.shape == VOLUME else 5
    rounds = range(WARM_UP - 1 + options.rounds)
    times = [[seconds_of(step, repeats) for step in steps.values()] for _ in rounds]
    return dict(
        zip(steps, map(statistics.median, zip(*times[WARM_UP - 1 :], strict=True)), strict=True)
    )


def peak_mib(figure: Figure, variant: Variant, bfloat16: bool) -> float:
    """The most that was ever resident, so compilers, scratch and caches count as well."""
    step = make_step(figure, variant, bfloat16)
    for _ in range(MEMORY_STEPS):
        step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(isa: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """The libraries read their variables once, when they start."""
    caps = (
        {"PYCONV_MAX_ISA": isa, **dict(zip(CAP_VARIABLES, CAPS[isa], strict=True))} if isa else {}
    )
    with mock.patch.dict(os.environ, caps), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(name: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    figure = FIGURES[name]
    ways = [
        way
        for way in options.ways
        if way not in RUNTIMES or not (figure.training or options.bfloat16)
    ]
    times = (
        {}
        if options.only == "memory"
        else in_new_process(options.isa, time_all, figure, ways, options)
    )
    rows = []
    for way in ways:
        best = min(variants(way), key=times.get) if times else variants(way)[-1]
        row: dict[str, Any] = {"figure": name, "way": way, "channels last": best.channels_last}
        if times:
            row["ms"] = times[best] * 1e3
            row["speed"] = (rows or [row])[0]["ms"] / row["ms"]
            row["target"] = dict(zip(WAYS[1:], figure.targets, strict=False)).get(way, "")
        if options.only != "time":
            row["peak MiB"] = in_new_process(options.isa, peak_mib, figure, best, options.bfloat16)
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=", ".join(FIGURES))
    parser.add_argument("--ways", default=",".join(WAYS), help="speeds are relative to the first")
    parser.add_argument("--isa", choices=CAPS, help="a cap on pyconv and PyTorch")
    parser.add_argument("--bfloat16", action="store_true", help="under autocast")
    parser.add_argument("--rounds", type=positive_int, default=9, help="timed steps of each way")
    parser.add_argument("--only", choices=("time", "memory"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    options.ways = options.ways.split(",")
    for kind, given, known in (("figure", options.figures, FIGURES), ("way", options.ways, WAYS)):
        if unknown := set(given) - set(known):
            parser.error(f"no {kind} is named {', '.join(unknown)}; there are {', '.join(known)}")
    rows = [row for name in options.figures or FIGURES for row in measure(name, options)]
    if options.json:
        facts = {"torch": torch.__version__, "threads": torch.get_num_threads()}
        print(json.dumps({**facts, "figures": rows}, indent=2))
    elif rows:
        table = new_table([*rows[0]][:3], [*rows[0]][3:])
        for row in rows:
            table.add_row(*(f"{v:.4g}" if isinstance(v, float) else str(v) for v in row.values()))
        show(table)


if __name__ == "__main__":
    main()
