"""pyconv.gpu beside cuDNN with `cudnn.benchmark` on, timed by device events.

"device" replays calls from a graph, over several sets of tensors so that none stays in cache.
"eager" makes the same calls from Python, one behind the other, so launch overhead counts.
"""

import argparse
import dataclasses
import json
import multiprocessing
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton

import pyconv.gpu
from pyconv._cli.suite import Row, read_suite
from pyconv._core.arguments import PASSES
from pyconv._core.text import printable
from pyconv.gpu._timing import alternating_seconds, device_seconds

Call = Callable[[], torch.Tensor]
Record = dict[str, Any]

CACHE_BYTES = 128 << 20  # twice a large L2
EAGER_CALLS = 24


def tensors_of(row: Row, args: argparse.Namespace) -> list[torch.Tensor]:
    """x, w and dy."""
    p, dtype = row.problem, getattr(torch, args.dtype)
    shapes = p.input_shape, p.weight_shape, p.output_shape
    tensors = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    if args.channels_first:
        return tensors
    return [each.movedim(1, -1).contiguous().movedim(-1, 1) for each in tensors]


def our_call(row: Row, pass_: str, x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> Call:
    options = {
        "stride": row.stride,
        "padding": row.pad_before,
        "dilation": row.dilation,
        "groups": row.groups,
    }
    return {
        "forward": partial(pyconv.gpu.conv, x, w, **options),
        "backward_data": partial(pyconv.gpu.conv_backward_data, dy, w, x.shape, **options),
        "backward_weight": partial(pyconv.gpu.conv_backward_weight, x, dy, w.shape, **options),
    }[pass_]


def cudnn_call(row: Row, pass_: str, x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> Call:
    stride, padding, dilation = row.stride, row.pad_before, row.dilation
    if x.dim() == 3 and x.stride(1) == 1:  # PyTorch would copy a 1D tensor to channels first
        x, w, dy = (each.movedim(1, -1)[:, None].movedim(-1, 1) for each in (x, w, dy))
        stride, padding, dilation = (1, *stride), (0, *padding), (1, *dilation)
    settings = stride, padding, dilation, False, [0] * len(stride), row.groups
    if pass_ == "forward":
        return partial(torch.convolution, x, w, None, *settings)
    index = PASSES.index(pass_) - 1
    mask = [each == index for each in range(3)]
    return lambda: torch.ops.aten.convolution_backward(dy, x, w, None, *settings, mask)[index]


def eager_seconds(*sides: list[Call]) -> list[float]:
    def work(calls: list[Call]) -> None:
        for turn in range(EAGER_CALLS):
            calls[turn % len(calls)]()

    works = [partial(work, calls) for calls in sides]
    return [seconds / EAGER_CALLS for seconds in alternating_seconds(works)]


def checked_workspace(ours: Call, theirs: Call) -> int:
    """The bytes that our call takes beyond its result."""
    want = theirs().float()
    torch.cuda.reset_peak_memory_stats()
    got = ours()
    workspace = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    error = (got.float() - want.view(got.shape)).norm() / want.norm()
    if not error < 2e-2:
        raise SystemExit(f"the results differ by {error:.2g}")
    return workspace


def measure(row: Row, args: argparse.Namespace) -> list[Record]:
    sets = [tensors_of(row, args)]
    copies = min(CACHE_BYTES // sum(each.nbytes for each in sets[0]), 11)
    sets += [tensors_of(row, args) for _ in range(copies)]
    records = []
    for pass_ in PASSES:
        ours, theirs = (
            [make(row, pass_, *each) for each in sets] for make in (our_call, cudnn_call)
        )
        record = {"name": row.name, "count": row.count, "pass": pass_}
        record["workspace_bytes"] = checked_workspace(ours[0], theirs[0])
        for mode, timer in (("device", device_seconds), ("eager", eager_seconds)):
            record[f"{mode}_us"] = [round(seconds * 1e6, 1) for seconds in timer(ours, theirs)]
        records.append(record)
    cells = (f"{a:7.1f} {b:7.1f} {b / a:5.2f}x" for a, b in (r["device_us"] for r in records))
    print(f"{printable(row.name):24}", *cells, sep=" | ", flush=True)
    return records


def summary(records: list[Record]) -> Record:
    """cuDNN's time over ours: of the sum weighted by count, and as a geometric mean."""
    result = {"workspace_bytes": max(each["workspace_bytes"] for each in records)}
    for mode in ("device", "eager"):
        times = [(each["count"], *each[f"{mode}_us"]) for each in records]
        ours, theirs = (sum(each[0] * each[side] for each in times) for side in (1, 2))
        mean = statistics.geometric_mean(b / a for _, a, b in times)
        result[mode] = {"sum": round(theirs / ours, 3), "geometric_mean": round(mean, 3)}
    worst = min(records, key=lambda each: each["device_us"][1] / each["device_us"][0])
    result["worst"] = {key: worst[key] for key in ("name", "pass", "device_us")}
    return result


def compile_row(row: Row, args: argparse.Namespace) -> None:
    """Leaves the kernels in Triton's cache on disk."""
    tensors = tensors_of(row, args)
    for pass_ in PASSES:
        our_call(row, pass_, *tensors)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["resnet50", "grouped"], help="or TSV files")
    parser.add_argument("--scale", type=int, default=16, help="multiplies each batch (default 16)")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--channels-first", action="store_true")
    parser.add_argument("--jobs", type=int, default=8, help="processes that compile (default 8)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    suites = {
        Path(name).stem: [
            dataclasses.replace(row, n=row.n * args.scale) for row in read_suite(name)
        ]
        for name in args.suites
    }
    rows = [row for suite in suites.values() for row in suite]
    if uneven := [row.name for row in rows if row.pad_before != row.pad_after]:
        parser.error(f"PyTorch has no uneven padding, which {', '.join(uneven)} needs")
    if args.jobs:
        with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(partial(compile_row, args=args), rows))

    torch.backends.cudnn.benchmark = True
    report: Record = {
        "card": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "triton": triton.__version__,
        "cudnn": torch.backends.cudnn.version(),
        "options": {name: getattr(args, name) for name in ("scale", "dtype", "channels_first")},
    }
    print(report, "\nmicroseconds on the device, pyconv and cuDNN:", ", ".join(PASSES))
    for name, suite in suites.items():
        records = [record for row in suite for record in measure(row, args)]
        report[name] = {"summary": summary(records), "times_of_pyconv_and_cudnn": records}
        print(printable(name), report[name]["summary"])
        # cuDNN is so slow on a stem that it would hide the other layers.
        if len(rest := [each for each in records if each["name"] != "stem"]) < len(records):
            report[name]["without_stem"] = summary(rest or records)
            print("without its stem", report[name]["without_stem"])
        if args.json:
            args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
