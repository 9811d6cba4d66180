"""Errors that compare two images pixel by pixel."""

import torch
from torch import Tensor

from bench.metrics.inputs import check_pair, range_per_image, score_in_blocks

PSNR_CAP = 100.0


def mse(x: Tensor, y: Tensor) -> Tensor:
    """The mean squared error a pixel, for each of N x C x H x W images."""
    check_pair(x, y)
    return score_in_blocks(lambda a, b: (a - b).square_().mean((1, 2, 3)), x, y)


def psnr(x: Tensor, y: Tensor, data_range: float | Tensor = 1.0) -> Tensor:
    """Each image's peak signal-to-noise ratio in dB, at most 100. The peak is `data_range`: a number or N of them."""
    error = mse(x, y)
    peak = range_per_image(data_range, x, y)
    return (20 * torch.log10(peak) - 10 * torch.log10(error)).clamp(max=PSNR_CAP)
