"""Trains a converted network on several processes or machines, on scikit-learn's digits.

One machine:
    OMP_NUM_THREADS=4 torchrun --standalone --nproc-per-node=2 examples/torch_ddp.py
Two machines, the same command on each:
    torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=FIRST_HOST:29400 examples/torch_ddp.py
"""

import argparse

import torch

# If PyTorch imports this after init_process_group, it keeps the group alive past its destruction.
# A gloo thread that is still releasing a tensor as Python exits then aborts the process.
import torch.distributed.nn
from sklearn.datasets import load_digits
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import pyconv.torch


def digits() -> TensorDataset:
    data = load_digits()
    images = torch.tensor(data.images, dtype=torch.float32).unsqueeze(1) / 16
    return TensorDataset(images, torch.tensor(data.target))


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 10),
    )


def train(epochs: int) -> None:
    torch.manual_seed(0)
    model = DistributedDataParallel(pyconv.torch.convert(network()))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    data = digits()
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=32, sampler=sampler)
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros(())
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            total += loss.detach()
        distributed.all_reduce(total)
        if distributed.get_rank() == 0:
            print(f"epoch {epoch}: loss {total / len(loader) / distributed.get_world_size():.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=5)
    epochs = parser.parse_args().epochs
    distributed.init_process_group("gloo")
    train(epochs)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
