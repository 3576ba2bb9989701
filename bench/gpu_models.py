"""torchvision models on a GPU, before and after `pyconv.torch.convert`, under bf16 autocast."""

import argparse
import copy
import itertools
import json
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision

import pyconv.torch
from pyconv.gpu._timing import event_seconds

FORMATS = {"NHWC": torch.channels_last, "NCHW": torch.contiguous_format}


def steps(model: torch.nn.Module, x: torch.Tensor, training: bool) -> None:
    """Two, so that the host may run ahead of the device as it does in a real loop."""
    for _ in range(2):
        with torch.autocast("cuda", torch.bfloat16), torch.set_grad_enabled(training):
            loss = model(x).sum()
        if training:
            model.zero_grad()
            loss.backward()


def measure(name: str, batch: int, order: str) -> dict[str, Any]:
    theirs = getattr(torchvision.models, name)().cuda().to(memory_format=FORMATS[order])
    ours = pyconv.torch.convert(copy.deepcopy(theirs))
    x = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=FORMATS[order])
    record: dict[str, Any] = {"model": name, "batch": batch, "order": order}
    for mode, training in (("training_ms", True), ("inference_ms", False)):
        works = [partial(steps, model.train(training), x, training) for model in (ours, theirs)]
        rounds = [[event_seconds(work) for work in works] for _ in range(3)]
        record[mode] = [
            round(statistics.median(each) * 500, 2) for each in zip(*rounds, strict=True)
        ]
    print(record, flush=True)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenet_v2", "convnext_tiny"])
    parser.add_argument("--batches", type=int, nargs="+", default=[128])
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.backends.cudnn.benchmark = True
    card = torch.cuda.get_device_name()
    print(f"{card}: milliseconds a step, converted and as it was")
    records = [measure(*each) for each in itertools.product(args.models, args.batches, FORMATS)]
    if args.json:
        report = {"card": card, "torch": torch.__version__, "converted_and_plain": records}
        args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
