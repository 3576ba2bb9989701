"""Norms with their activation, forward and backward, beside PyTorch's separate operators.

PyTorch runs in both memory formats, and its better time counts. A pass moves 3 tensors forward and
5 backward. "of copy" sets its speed beside that of copying the same tensor, which may be in cache,
and "of memory" beside that of a copy too large for any cache.
"""

import json
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import harness
import ml_dtypes
import numpy as np

import pyconv
from pyconv._cli.comparison import heading
from pyconv._cli.output import new_table, show
from pyconv._tune.timing import Timed, copy_bandwidth, medians

# How many norms have each (channels, height and width).
RESNET50 = {
    (64, 112): 1, (64, 56): 6, (256, 56): 4, (128, 56): 1, (128, 28): 7, (512, 28): 5,
    (256, 28): 1, (256, 14): 11, (1024, 14): 7, (512, 14): 1, (512, 7): 5, (2048, 7): 4,
}  # fmt: skip
MOBILENET_V2 = {
    (32, 112): 2, (16, 112): 1, (96, 112): 1, (96, 56): 1, (24, 56): 2, (144, 56): 3, (144, 28): 1,
    (32, 28): 3, (192, 28): 5, (192, 14): 1, (64, 14): 4, (384, 14): 8, (96, 14): 3, (576, 14): 5,
    (576, 7): 1, (160, 7): 3, (960, 7): 6, (320, 7): 1, (1280, 7): 1,
}  # fmt: skip
Shape = tuple[int, ...]


def suites(batch: int) -> dict[str, tuple[dict[Shape, int], str]]:
    networks = {"resnet50": RESNET50, "mobilenet_v2": MOBILENET_V2}
    return {
        f"{name}-{activation}": (
            {(batch, c, size, size): count for (c, size), count in layers.items()},
            activation,
        )
        for name, layers in networks.items()
        for activation in ("relu", "silu")
    } | {"unet3d-leaky_relu": ({(max(batch // 4, 1), 32, 48, 48, 48): 1}, "leaky_relu")}


def as_array(tensor: Any) -> np.ndarray:
    import torch

    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def our_passes(tensors: list[Any], options: dict[str, Any]) -> list[Timed]:
    x, dy, scale, shift = map(as_array, tensors)
    _, mean, variance = pyconv.norm(x, scale, shift, **options)
    return [
        lambda: pyconv.norm(x, scale, shift, **options),
        lambda: pyconv.norm_backward(x, dy, mean, variance, scale, shift, **options),
    ]


def their_step(tensors: list[Any], instance: bool, activation: str) -> Callable[[], Any]:
    import torch
    from torch.nn import functional

    x, dy, scale, shift = (each.detach() for each in tensors)
    leaves = [each.requires_grad_() for each in (x, scale, shift)]
    normalize = functional.instance_norm if instance else functional.batch_norm
    activate = getattr(functional, activation)

    def step() -> Any:
        z = normalize(x, None, None, scale, shift, True)
        return torch.autograd.grad(activate(z, inplace=activation != "silu"), leaves, dy)

    return step


def measure(args: Namespace, shape: Shape, activation: str) -> dict[str, float]:
    """Seconds."""
    import torch

    instance = len(shape) == 5
    last = torch.channels_last_3d if instance else torch.channels_last
    images = torch.randn(2, *shape).to(getattr(torch, args.dtype))
    parameters = torch.rand(2, shape[1])
    formats = {
        order: [*(each.contiguous(memory_format=memory) for each in images), *parameters]
        for order, memory in (("last", last), ("first", torch.contiguous_format))
    }
    options = {"activation": activation, "isa": args.how["isa"], "threads": args.how["threads"]}
    forward, backward = our_passes(
        formats[args.channels], options | {"groups": shape[1] if instance else None}
    )
    source, target = formats[args.channels][0], torch.empty_like(formats[args.channels][0])
    calls = {
        **{order: their_step(each, instance, activation) for order, each in formats.items()},
        "forward": forward,
        "backward": backward,
        "copy": lambda: target.copy_(source),
    }
    seconds = medians([*calls.values()], args.budget, warm_up=True)
    return dict(zip(calls, seconds, strict=True), memory=2 * source.nbytes / args.bandwidth)


def ratios(seconds: dict[str, float]) -> dict[str, float]:
    ours = seconds["forward"] + seconds["backward"]
    return {
        "ms": 1e3 * ours,
        "PyTorch": min(seconds["last"], seconds["first"]) / ours,
        **{
            f"{pass_} of {limit}": tensors / 2 * seconds[limit] / seconds[pass_]
            for limit in ("copy", "memory")
            for pass_, tensors in (("forward", 3), ("backward", 5))
        },
    }


def script(args: Namespace) -> int:
    results, args.bandwidth = {}, copy_bandwidth(args.how["threads"])
    for suite in args.suites:
        shapes, activation = suites(args.batch)[suite]
        times = {shape: measure(args, shape, activation) for shape in shapes}
        total = {
            call: sum(count * times[shape][call] for shape, count in shapes.items())
            for call in next(iter(times.values()))
        }
        rows = {str(name): ratios(each) for name, each in (times | {"total": total}).items()}
        table = new_table(["shape"], list(rows["total"]))
        for name, row in rows.items():
            ms, speedup, *shares = row.values()
            table.add_row(name, f"{ms:.3f}", f"{speedup:.2f}x", *(f"{each:.0%}" for each in shares))
        show("", f"{suite}: {heading(args.facts)}", table)
        results[suite] = rows
    if args.json:
        args.json.write_text(json.dumps({"machine": args.facts, "suites": results}, indent=1))
    return 0


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("--suites", nargs="+", choices=suites(1), default=list(suites(1)))
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--channels", choices=("last", "first"), default="last", help="for pyconv")
    harness.run(parser, script)
