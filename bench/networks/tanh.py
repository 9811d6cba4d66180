"""The dense networks' activation."""

import torch
from torch import Tensor, nn

SIGMOID_PAYS_FROM = 32_768
"""Numbers."""


class QuickTanh(nn.Tanh):
    """By way of the sigmoid where that pays: on AMD's processors, MKL's float32 tanh takes five times as long."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not x.is_cpu or x.dtype != torch.float32 or x.numel() < SIGMOID_PAYS_FROM:
            return x.tanh()
        return x.mul(2).sigmoid_().mul(2).sub_(1)
