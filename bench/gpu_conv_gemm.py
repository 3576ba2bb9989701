"""`pyconv.gpu.conv_gemm` beside two calls: bfloat16, NHWC, on the device, from a CUDA graph.

The two calls are `conv` and a pointwise `conv`, `conv` and `torch.matmul`, or cuDNN's convolution
and `torch.matmul`. pyconv applies a bias and ReLU too; cuDNN is spared them.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import torch

import pyconv.gpu
from pyconv.gpu._timing import device_seconds

# Channels, image size, filter size, stride, groups, and channels after the product.
BLOCKS = {
    "mobilenetv2.32at112": (32, 112, 3, 1, 32, 16),
    "mobilenetv2.96at112s2": (96, 112, 3, 2, 96, 24),
    "mobilenetv2.144at56": (144, 56, 3, 1, 144, 24),
    "mobilenetv2.144at56s2": (144, 56, 3, 2, 144, 32),
    "mobilenetv2.384at14": (384, 14, 3, 1, 384, 64),
    "mobilenetv2.960at7": (960, 7, 3, 1, 960, 160),
    "mobilenet.128at56": (128, 56, 3, 1, 128, 128),
    "convnext.96at56": (96, 56, 7, 1, 96, 384),
    "convnext.384at14": (384, 14, 7, 1, 384, 1536),
    "resnet50.64at56": (64, 56, 3, 1, 1, 256),
    "resnet50.256at14": (256, 14, 3, 1, 1, 1024),
    "resnext50.256at28": (256, 28, 3, 1, 32, 512),
}
PAIRS = "conv, conv", "conv, matmul", "cuDNN, matmul"


def measure(name: str, batch: int) -> dict[str, Any]:
    c, size, taps, stride, groups, outputs = BLOCKS[name]
    random = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    x, w = random(batch, size, size, c), random(c, taps, taps, c // groups)
    bias, matrix, pointwise = random(c), random(c, outputs), random(outputs, 1, 1, c)
    layouts: dict[str, Any] = {"layout": "NHWC", "filter_layout": "OHWI"}
    options = layouts | {
        "stride": stride,
        "padding": taps // 2,
        "groups": groups,
        "activation": "relu",
    }
    conv = partial(pyconv.gpu.conv, x, w, bias, **options)
    cudnn = partial(
        torch.conv2d, x.movedim(-1, 1), w.movedim(-1, 1), None, stride, taps // 2, 1, groups
    )
    calls = (
        partial(pyconv.gpu.conv_gemm, x, w, matrix, bias, **options),
        lambda: pyconv.gpu.conv(conv(), pointwise, **layouts),
        lambda: conv() @ matrix,
        lambda: cudnn().movedim(1, -1) @ matrix,
    )
    got, want = calls[0]().float(), calls[2]().float()
    if not (got - want).norm() < 1e-2 * want.norm():
        raise SystemExit(f"the results of {name} differ")
    ours, *others = (round(each * 1e6, 1) for each in device_seconds(*([call] for call in calls)))
    cells = (f"{each:7.1f} {each / ours:5.2f}x" for each in others)
    print(f"{name:24} {ours:7.1f}", *cells, sep=" | ", flush=True)
    return {
        "name": name,
        "conv_gemm_us": ours,
        "two_calls_us": dict(zip(PAIRS, others, strict=True)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.backends.cudnn.benchmark = True
    card = torch.cuda.get_device_name()
    print(f"{card}: microseconds for conv_gemm", *PAIRS, sep=" | ")
    records = [measure(name, args.batch) for name in BLOCKS]
    if args.json:
        report = {"card": card, "torch": torch.__version__, "batch": args.batch, "blocks": records}
        args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
