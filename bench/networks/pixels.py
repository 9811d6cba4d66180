"""Pixel likelihoods: what a decoder's raw output means."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from bench.spec.world import World

LANES = 16
BITS_A_NAT = 1 / math.log(2)
MAX_FACTORS = 120  # Each factor is at most 2, and float32 holds up to 2^127.


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _bernoulli_log_prob(logits: Tensor, x: Tensor) -> Tensor:
    return (x * logits - F.softplus(logits)).sum(-1)


class _BernoulliLogProb(torch.autograd.Function):
    """`_bernoulli_log_prob`, with a backward pass of one sigmoid."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(logits, x)
        logits = at_least_float32(logits)
        lanes = math.gcd(x.shape[-1], LANES)
        if logits.is_cuda or x.shape[-1] > lanes * MAX_FACTORS:
            return _bernoulli_log_prob(logits, x)
        # softplus(l) = max(l, 0) + log(1 + exp(-|l|)). Multiplying first leaves one logarithm a lane, not one a pixel.
        logits, x = logits.unflatten(-1, (-1, lanes)), x.unflatten(-1, (-1, lanes))
        # In bits, because torch's exp2 can be four times as fast as its exp.
        tails = logits.abs().mul_(-BITS_A_NAT)
        linear = tails.addcmul((2 * x - 1) * BITS_A_NAT, logits).sum(-2)
        return (0.5 / BITS_A_NAT * linear - tails.exp2_().add_(1).prod(-2).log_()).sum(-1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        logits, x = ctx.saved_tensors
        gradient = gradient[..., None]
        mean = at_least_float32(logits).sigmoid()
        # A second derivative needs the sigmoid as it is.
        of_logits = ((mean - x) if mean.requires_grad else mean.sub_(x)).mul_(-gradient).to(logits.dtype)
        return of_logits, (gradient * logits).sum_to_size(x.shape) if ctx.needs_input_grad[1] else None


class Pixels:
    """Gaussian pixels of a fixed variance, whose mean is squashed into the sequence's range."""

    def __init__(self, world: World) -> None:
        self.low, self.high = world.pixel_range
        self.variance = world.variance

    def mean(self, raw: Tensor) -> Tensor:
        raw = at_least_float32(raw)
        return raw.tanh() if self.low < 0 else raw.sigmoid()

    def log_prob(self, raw: Tensor, x: Tensor) -> Tensor:
        """log p(x | raw), summed over the image. `raw` may have more leading axes than `x`."""
        constant = 0.5 * math.prod(x.shape[-3:]) * math.log(2 * math.pi * self.variance)
        return (self.mean(raw) - x).square().sum((-3, -2, -1)) / (-2 * self.variance) - constant

    def draw(self, raw: Tensor) -> Tensor:
        """An image like those of the training set. Continuous images get no pixel noise."""
        return self.mean(raw)

    def to_unit(self, x: Tensor) -> Tensor:
        return (x - self.low) / (self.high - self.low)

    def to_bytes(self, x: Tensor) -> Tensor:
        return (self.to_unit(x).clamp(0, 1) * 255).round().to(torch.uint8)

    def from_bytes(self, stored: Tensor) -> Tensor:
        x = stored * ((self.high - self.low) / 255)
        return x + self.low if self.low else x


class BinaryPixels(Pixels):
    """Bernoulli pixels with logits for raw output."""

    def log_prob(self, raw: Tensor, x: Tensor) -> Tensor:
        if torch._C._are_functorch_transforms_active():
            return _bernoulli_log_prob(at_least_float32(raw.flatten(-3)), x.flatten(-3))
        return _BernoulliLogProb.apply(raw.flatten(-3), x.flatten(-3))

    def draw(self, raw: Tensor) -> Tensor:
        """Gradients pass straight through the draw, so that a GAN can train on binary images."""
        mean = self.mean(raw)
        bits = (torch.rand_like(mean) < mean).to(mean.dtype)
        return bits + (mean - mean.detach()) if mean.requires_grad else bits

    def from_bytes(self, stored: Tensor) -> Tensor:
        """Each pixel is drawn afresh as Bernoulli(byte / 255), so 0 and 255 stay as they are."""
        return (torch.randint_like(stored, 255) < stored).float()


def pixels_of(world: World) -> Pixels:
    return BinaryPixels(world) if world.binary else Pixels(world)
