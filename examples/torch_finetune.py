"""Fine-tunes a converted, pretrained ResNet-50 to tell crops of two photographs apart.

pip install transformers scikit-learn pillow
python examples/torch_finetune.py
"""

import argparse
import time

import torch
from sklearn.datasets import load_sample_images
from torch import Tensor
from transformers import AutoModelForImageClassification

import pyconv.torch

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photographs() -> Tensor:
    pixels = torch.stack([torch.tensor(image) for image in load_sample_images().images]) / 255
    return ((pixels - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)).permute(0, 3, 1, 2)


def random_crops(photos: Tensor, count: int, size: int) -> tuple[Tensor, Tensor]:
    """The crops, and which photograph each is from."""
    labels = torch.arange(count) % len(photos)
    tops, lefts = (torch.randint(extent - size + 1, (count,)) for extent in photos.shape[2:])
    crops = [
        photos[label, :, top : top + size, left : left + size]
        for label, top, left in zip(labels, tops, lefts, strict=True)
    ]
    return torch.stack(crops).contiguous(memory_format=torch.channels_last), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="microsoft/resnet-50", help="a hub name or a folder")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--size", type=int, default=224, help="of a crop, in pixels")
    options = parser.parse_args()

    torch.manual_seed(0)
    photos = photographs()
    model = AutoModelForImageClassification.from_pretrained(
        options.model, num_labels=len(photos), ignore_mismatched_sizes=True
    )
    model = pyconv.torch.convert(model)  # the one line that is pyconv's
    model.to(memory_format=torch.channels_last).train()

    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step in range(options.steps):
        start = time.perf_counter()
        crops, labels = random_crops(photos, 8, options.size)
        optimizer.zero_grad()
        loss = model(crops, labels=labels).loss
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.4f} in {time.perf_counter() - start:.2f} s")

    crops, labels = random_crops(photos, 32, options.size)
    with torch.inference_mode():
        right = model.eval()(crops).logits.argmax(1) == labels
    print(f"{right.sum()} of {len(right)} new crops are right")


if __name__ == "__main__":
    main()
