"""A U-Net from a noisy image, a time and perhaps a class to an image of the same shape."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.networks.doubling import DoublingConv
from bench.spec.world import World

CHANNELS = (256, 384, 512)
"""At a half, a quarter and an eighth of the image's side, when `world.width` is 1."""
FREQUENCIES = 16


def convolution(inputs: int, outputs: int, zeroed: bool = False) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.normal_(layer.weight, std=0 if zeroed else (9 * inputs) ** -0.5)
    return layer


class Block(nn.Module):
    """A residual block that starts as the identity, so that it trains without normalisation."""

    def __init__(self, channels: int, conditions: int) -> None:
        super().__init__()
        self.first, self.second = convolution(channels, channels), convolution(channels, channels, zeroed=True)
        self.shift = nn.Linear(conditions, channels)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        hidden = self.first(x).add_(self.shift(condition)[..., None, None])
        return x + self.second(hidden.relu_())


class UNet(nn.Module):
    """It reads 2x2 patches, so no layer works at the full resolution."""

    frequencies: Tensor

    def __init__(self, world: World, classes: int | None = None) -> None:
        super().__init__()
        widths = [8 * math.ceil(channels * world.width / 8) for channels in CHANNELS]
        conditions = widths[-1]
        self.register_buffer("frequencies", torch.logspace(-0.3, 1.2, FREQUENCIES))
        self.time = nn.Linear(2 * FREQUENCIES, conditions)
        self.classes = nn.Embedding(classes, conditions) if classes else None
        self.condition = nn.Sequential(nn.SiLU(), nn.Linear(conditions, conditions), nn.SiLU())
        self.read = nn.Conv2d(world.channels, widths[0], 4, 2, 1)
        self.encoder = nn.ModuleList(Block(width, conditions) for width in widths)
        self.decoder = nn.ModuleList(Block(width, conditions) for width in widths)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(DoublingConv(coarse, fine, 2) for fine, coarse in pairwise(widths))
        self.write = convolution(widths[0], 4 * world.channels, zeroed=True)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor, time: Tensor, labels: Tensor | None = None) -> Tensor:
        """`time` is from 0 to 1: one for each image, or one for all."""
        if spare := -(side := x.shape[-1]) % 8:
            return self.forward(F.pad(x, (0, spare, 0, spare)), time, labels)[..., :side, :side].contiguous()
        angles = time[:, None] * self.frequencies
        condition = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        condition = self.condition(condition + self.classes(labels) if self.classes else condition)
        skips = [self.encoder[0](self.read(x), condition)]
        for down, block in zip(self.down, self.encoder[1:], strict=True):
            skips.append(block(down(skips[-1]), condition))
        x = self.decoder[-1](skips.pop(), condition)
        for level in reversed(range(len(skips))):
            x = self.decoder[level](self.up[level](x).add_(skips[level]), condition)
        return F.pixel_shuffle(self.write(x), 2)
