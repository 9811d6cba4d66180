"""The transposed convolution that doubles a map's side."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class DoublingConv(nn.ConvTranspose2d):
    """A CPU trains its bias apart, since oneDNN can take longer over that gradient than over all the rest."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__(inputs, outputs, kernel, stride=2, padding=kernel % 2, output_padding=kernel % 2)

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.bias is None or not (x.is_cpu and self.bias.requires_grad and torch.is_grad_enabled()):
            return super().forward(x, output_size)
        doubled = F.conv_transpose2d(x, self.weight, None, 2, self.output_padding, self.output_padding)
        return doubled + self.bias.to(doubled.dtype)[:, None, None]
