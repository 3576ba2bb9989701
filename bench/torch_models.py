"""The networks of torch_step.py, with the layers that their papers give them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CLASSES = 1000


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x))


def conv_norm(c: int, k: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(c, k, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(k)]


def classifier(c: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(c, CLASSES)]


def resnet50() -> nn.Module:
    """Version 1.5, which strides in the 3x3 layer."""
    c, relu = 64, nn.ReLU(inplace=True)
    layers = [*conv_norm(3, c, 7, 2), relu, nn.MaxPool2d(3, 2, 1)]
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for stride in [first_stride] + [1] * (blocks - 1):
            k = 4 * width
            body = [*conv_norm(c, width, 1), relu, *conv_norm(width, width, 3, stride), relu]
            shortcut = None if c == k else nn.Sequential(*conv_norm(c, k, 1, stride))
            layers += [Residual(nn.Sequential(*body, *conv_norm(width, k, 1)), shortcut), relu]
            c = k
    return nn.Sequential(*layers, *classifier(c))


def mobilenet_v2() -> nn.Module:
    c, relu = 16, nn.ReLU6(inplace=True)
    layers = [*conv_norm(3, 32, 3, 2), relu, *conv_norm(32, 32, 3, 1, 32), relu]
    layers += conv_norm(32, c, 1)
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for k, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * c
            body = [*conv_norm(c, wide, 1), relu, *conv_norm(wide, wide, 3, stride, wide), relu]
            block = nn.Sequential(*body, *conv_norm(wide, k, 1))
            layers.append(Residual(block) if c == k else block)
            c = k
    return nn.Sequential(*layers, *conv_norm(c, 1280, 1), relu, *classifier(1280))


class SqueezeExcite(nn.Module):
    def __init__(self, c: int, squeezed: int) -> None:
        super().__init__()
        layers = nn.Conv2d(c, squeezed, 1), nn.SiLU(inplace=True), nn.Conv2d(squeezed, c, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers, nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return self.gate(x) * x


def efficientnet_b0() -> nn.Module:
    """Without stochastic depth, like the others."""
    c, silu = 32, nn.SiLU(inplace=True)
    layers = [*conv_norm(3, c, 3, 2), silu]
    stages = [(16, 3, 1, 1), (24, 3, 2, 2), (40, 5, 2, 2), (80, 3, 3, 2)]
    stages += [(112, 5, 3, 1), (192, 5, 4, 2), (320, 3, 1, 1)]
    for k, size, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = c if k == 16 else 6 * c
            body = [] if wide == c else [*conv_norm(c, wide, 1), silu]
            body += [*conv_norm(wide, wide, size, stride, wide), silu, SqueezeExcite(wide, c // 4)]
            block = nn.Sequential(*body, *conv_norm(wide, k, 1))
            layers.append(Residual(block) if c == k else block)
            c = k
    return nn.Sequential(*layers, *conv_norm(c, 1280, 1), silu, *classifier(1280))


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(c, c, 7, padding=3, groups=c)
        self.mix = nn.Sequential(
            nn.LayerNorm(c), nn.Linear(c, 4 * c), nn.GELU(), nn.Linear(4 * c, c)
        )
        self.scale = nn.Parameter(torch.full((c, 1, 1), 1e-6))

    def forward(self, x: Tensor) -> Tensor:
        y = self.mix(self.spatial(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return (self.scale * y).add_(x)


def convnext_t() -> nn.Module:
    layers = [nn.Conv2d(3, 96, 4, 4), ChannelNorm(96)]
    for c, blocks in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if c > 96:
            layers += [ChannelNorm(c // 2), nn.Conv2d(c // 2, c, 2, 2)]
        layers += [ConvNeXtBlock(c) for _ in range(blocks)]
    pool, flatten, linear = classifier(768)
    return nn.Sequential(*layers, pool, ChannelNorm(768), flatten, linear)


def double_conv(c: int, k: int) -> nn.Module:
    def single(c: int) -> list[nn.Module]:
        norm = nn.InstanceNorm3d(k, affine=True)
        return [nn.Conv3d(c, k, 3, padding=1), norm, nn.LeakyReLU(inplace=True)]

    return nn.Sequential(*single(c), *single(k))


class Level(nn.Module):
    """One resolution of a U-Net, and all those below it."""

    def __init__(self, c: int, k: int, depth: int) -> None:
        super().__init__()
        self.down = double_conv(c, k)
        self.below = Level(k, 2 * k, depth - 1) if depth > 1 else double_conv(k, 2 * k)
        self.up, self.merge = nn.ConvTranspose3d(2 * k, k, 2, 2), double_conv(2 * k, k)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.down(x)
        return self.merge(torch.cat([skip, self.up(self.below(F.max_pool3d(skip, 2)))], 1))


def unet3d() -> nn.Module:
    """16 to 128 channels, from one modality to four classes."""
    return nn.Sequential(Level(1, 16, 3), nn.Conv3d(16, 4, 1))
