"""The kernel of the kernel Inception distance (Binkowski et al., 2018): (x.y / d + 1)^3."""

import torch
from torch import Tensor

from bench.metrics.gram import Tile


def kernel_share(tile: Tile) -> Tensor:
    """The tile's part of the kernel's mean over all pairs, leaving out a row's pair with itself.

    In float64, since the distance is a small difference between such means.
    """
    a, b, width = tile.a, tile.b, len(tile.a.origin)
    base = tile.products.to(torch.float64, copy=True).add_(a.shifts[tile.rows, None] + width)
    base.add_(b.shifts[tile.columns])
    if tile.on_diagonal:
        base.fill_diagonal_(0)
    pairs = len(a) * (len(b) - (a is b))
    return base.pow_(3).sum() * ((1 + tile.mirrored) / (pairs * width**3))
