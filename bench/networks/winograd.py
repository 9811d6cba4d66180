"""3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), which needs a quarter of the multiplications.

On a CPU in float32, the wide layers of the decoders are most of a training step, and PyTorch computes them directly.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

PAYS_FROM_CHANNELS = 64
BLOCK_TILES = 128


def _both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


_INPUT = _both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _both_axes([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24**2
_OUTPUT = _both_axes([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def _blocks(images: Tensor) -> Iterator[Tensor]:
    """N x H x W x C views of as many images as stay in the cache."""
    return iter(images.permute(0, 2, 3, 1).split(max(1, 16 * BLOCK_TILES // images[0, 0].numel())))


def _tiles(block: Tensor, side: int) -> Tensor:
    """A view as side x side x N x rows x columns x C."""
    return block.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """To 36 x tiles x C."""
    return (matrix @ tiles.contiguous().view(matrix.shape[1], -1)).view(36, -1, tiles.shape[-1])


def _transformed_input(block: Tensor) -> Tensor:
    return _transform(_INPUT, _tiles(F.pad(block, (0, 0, 1, 1, 1, 1)), 6))


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    kernels = _transform(_KERNEL, weight.permute(2, 3, 1, 0))
    result = torch.empty(len(x), len(weight), *x.shape[2:], memory_format=torch.channels_last, dtype=x.dtype)
    for block, out in zip(_blocks(x), _blocks(result), strict=True):
        tiles = _tiles(out, 4)
        tiles.copy_((_OUTPUT @ (_transformed_input(block) @ kernels).view(36, -1)).view(tiles.shape))
        if bias is not None:
            out += bias
    return result


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        result = _convolve(x, weight, bias)
        # The layout that nn.Conv2d would give.
        return result.contiguous() if x.is_contiguous() and weight.is_contiguous() else result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative is wanted.
            of_input = conv2d_input(x.shape, weight, gradient, padding=1)
            of_bias = gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
            return of_input, conv2d_weight(x, weight.shape, gradient, padding=1), of_bias
        of_x = _convolve(gradient, weight.transpose(0, 1).flip(2, 3)) if ctx.needs_input_grad[0] else None
        of_weight = None
        if ctx.needs_input_grad[1]:
            kernels = x.new_zeros(36, x.shape[1], len(weight))
            for block, above in zip(_blocks(x), _blocks(gradient), strict=True):
                kernels.baddbmm_(_transformed_input(block).mT, _transform(_OUTPUT.T, _tiles(above, 4)))
            of_weight = (_KERNEL.T @ kernels.view(36, -1)).view(3, 3, *kernels.shape[1:]).permute(3, 2, 0, 1)
        return of_x, of_weight, gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None


class SameSizeConv(nn.Conv2d):
    """A 3x3 convolution of stride 1 that takes the faster way for its input."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        direct = x.device.type != "cpu" or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu")
        narrow = min(self.in_channels, self.out_channels) < PAYS_FROM_CHANNELS
        traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
        traced = traced or is_in_torch_dispatch_mode()
        if direct or narrow or traced or x.ndim != 4 or x.shape[2] % 4 or x.shape[3] % 4 or not len(x):
            return super().forward(x)
        return _Winograd.apply(x, self.weight, self.bias)
