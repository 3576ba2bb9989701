"""The PyTorch models that were converted and saved whole. Their pickles name this module."""

import torch
from torch import nn


class Labelled(nn.Conv2d):
    """A user's subclass."""

    def __init__(self, label):
        super().__init__(4, 6, 3, padding=1, padding_mode="reflect")
        self.label = label


def unconverted():
    """Each model and an input for it. The lazy layers of "lazy" have not run yet."""
    volume, image, signal = (1, 4, 5, 5, 5), (2, 4, 7, 7), (2, 4, 11)
    models = {
        "1d": (signal, nn.Conv1d(4, 6, 3, dilation=2), nn.ConvTranspose1d(6, 2, 3)),
        "2d": (image, nn.Conv2d(4, 6, 3, groups=2), nn.ConvTranspose2d(6, 2, 3, 2, 1, 1)),
        "3d": (volume, nn.Conv3d(4, 2, 2, bias=False), nn.ConvTranspose3d(2, 2, 2)),
        "subclass": (image, Labelled("stem")),
        "lazy": (image, nn.LazyConv2d(6, 3), nn.LazyConvTranspose2d(2, 3)),
        "lazy, run": (image, nn.LazyConv2d(6, 3)),
    }
    return {name: (nn.Sequential(*rest), torch.randn(x)) for name, (x, *rest) in models.items()}
