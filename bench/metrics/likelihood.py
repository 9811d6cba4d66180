"""The importance-weighted estimate of log p(x), a lower bound in expectation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from bench import compilation
from bench.errors import BadInput
from bench.method import Component, Method
from bench.metrics.noise import noise_blocks, streams_of
from bench.precision import autocast, evaluation_precision

SCREEN_SAMPLES = 50
SCREEN_MARGIN = 10.0
"""A component this many nats behind the best on the first pass is left out of an image's sum."""
COMPILE_PAYS_FROM = {"cpu": 5e6, "cuda": 2e9}
"""Images times samples."""


def _log_weights(component: Component, x: Tensor, noise: Tensor) -> Tensor:
    return component.log_weights(x, noise)


def _block_shape(x: Tensor) -> tuple[int, int]:
    """Samples and images: a block stays in a CPU's cache, or fills a GPU."""
    dense = x.shape[-1] < 32
    if x.is_cuda:
        return (1000, 250) if dense else (50, max(1, 40 * 32**2 // x.shape[-1] ** 2))
    return (125, 16) if dense else (25, 2)


@dataclass
class Estimator:
    """Works in blocks, so memory does not depend on the number of samples or images.

    `keys` has an int64 for each image, such as its row in the test set. An image's noise depends on its key and on
    `seed` alone, so an unchanged component gives it the same value each time, in any company.
    """

    precision: str = "float32"
    compile: bool = False
    seed: int = 0
    shrink: int = 1
    """Doubles each time the device runs out of memory."""

    @classmethod
    def for_job(
        cls, device: torch.device, draws: int, precision: str = "auto", compile: str = "auto", seed: int = 0
    ) -> Self:
        pays = draws >= COMPILE_PAYS_FROM.get(device.type, math.inf)
        return cls(evaluation_precision(precision, device), pays if compile == "auto" else compile == "on", seed)

    def component(
        self, component: Component, x: Tensor, keys: Tensor, samples: int, *, screening: bool = False
    ) -> Tensor:
        streams = streams_of((2 * self.seed + screening) % 2**63, keys.to(x.device))
        while True:
            try:
                return self._in_blocks(component, x, streams, samples if component.noise_size else 1)
            except torch.OutOfMemoryError:
                if self.shrink >= math.prod(_block_shape(x)):
                    raise
                self.shrink *= 2
            except Exception as error:
                if not (self.compile and compilation.failure(error)):
                    raise
                self.compile = False

    def mixture(
        self, components: Sequence[Component], log_shares: Tensor, x: Tensor, keys: Tensor, samples: int
    ) -> Tensor:
        """2 x N x components: a cheap first estimate, then the full one, which is -inf where it cannot matter.

        Every term is positive and the full estimates use other noise, so dropping terms keeps a lower bound.
        """
        if len(components) == 1 or samples <= 2 * SCREEN_SAMPLES or not any(c.noise_size for c in components):
            return torch.stack([self.component(c, x, keys, samples) for c in components], 1).expand(2, -1, -1)
        first = torch.stack([self.component(c, x, keys, SCREEN_SAMPLES, screening=True) for c in components], 1)
        weighted = first + log_shares
        needed = ~(weighted < weighted.amax(1, keepdim=True) - SCREEN_MARGIN)
        full = torch.full_like(first, -math.inf)
        for index, component in enumerate(components):
            full[:, index] = self.complete(component, x, keys, samples, full[:, index], needed[:, index])
        return torch.stack([first, full])

    def complete(
        self, component: Component, x: Tensor, keys: Tensor, samples: int, known: Tensor, wanted: Tensor
    ) -> Tensor:
        """`known`, with the wanted images estimated."""
        rows = wanted.nonzero()[:, 0]
        if not len(rows):
            return known
        return known.index_copy(0, rows, self.component(component, x[rows], keys.to(x.device)[rows], samples))

    @torch.no_grad()
    def _in_blocks(self, component: Component, x: Tensor, streams: Tensor, samples: int) -> Tensor:
        most_samples, most_images = _block_shape(x)
        rows = max(1, most_samples * most_images // self.shrink)
        # Few samples would each need a graph of their own, for a small part of the work.
        fixed = self.compile and samples >= most_samples
        if fixed and not x.is_cuda and (spare := len(x) % most_images):
            # On a CPU, padding the last block costs more than leaving it uncompiled.
            whole = [self._in_blocks(component, x[:-spare], streams[:-spare], samples)] if len(x) > spare else []
            rest = replace(self, compile=False)._in_blocks(component, x[-spare:], streams[-spare:], samples)
            return torch.cat([*whole, rest])
        if not component.noise_size:
            rows = max(1, rows // most_samples * (8 if x.is_cuda else 2))
        block_samples = min(samples, rows, most_samples if fixed else max(most_samples, rows // len(x)))
        block_images = rows // block_samples
        weigh: Callable[..., Tensor] = compilation.compiled(_log_weights) if fixed else _log_weights
        estimates = []
        with autocast(self.precision, x.device):
            for images, own in zip(x.split(block_images), streams.split(block_images), strict=True):
                count = len(images)
                if fixed:
                    padded = torch.arange(block_images, device=x.device) % count
                    images, own = images[padded], own[padded]
                total = torch.full((len(images),), -math.inf, dtype=x.dtype, device=x.device)
                for index, noise in enumerate(noise_blocks(own, samples, block_samples, component.noise_size)):
                    weights = weigh(component, images, noise.to(x.dtype))[: samples - index * block_samples]
                    total = total.logaddexp(weights.logsumexp(0))
                estimates.append(total[:count])
        return torch.cat(estimates) - math.log(samples)


@torch.no_grad()
def log_likelihood(
    model: Method | Component,
    x: Tensor,
    samples: int = 5000,
    *,
    precision: str = "auto",
    compile: str = "auto",
    seed: int | None = None,
) -> Tensor:
    """A lower bound on log p(x) for each image, in nats. `x` is in the model's pixel range; binary if the model is.

    `precision` is `auto`, `float32` or `bfloat16`, and `compile` is `auto`, `on` or `off`. Each row of `x` has its own
    noise, which is the same for the same `seed`. Without one, the seed is drawn from torch's global generator.
    """
    _check(model, x, samples, precision, compile)
    device = getattr(model, "device", x.device)
    seed = int(torch.randint(2**62, ()) if seed is None else seed)
    estimator = Estimator.for_job(device, len(x) * samples, precision, compile, seed)
    keys = torch.arange(len(x), device=device)
    images = x.to(device, torch.promote_types(x.dtype, torch.float32))
    if isinstance(model, Component):
        return estimator.component(model, images, keys, samples).to(x.device)
    shares = model.log_shares()
    full = estimator.mixture(model.components(), shares, images, keys, samples)[1]
    return (full + shares).logsumexp(1).to(x.device)


def _check(model: Method | Component, x: Tensor, samples: int, precision: str, compile: str) -> None:
    if x.ndim != 4 or not len(x):
        raise BadInput(f"x must hold one or more images as N x C x H x W, not shape {tuple(x.shape)}.")
    if samples < 1:
        raise BadInput(f"samples must be 1 or more, not {samples}.")
    if precision not in ("auto", "float32", "bfloat16") or compile not in ("auto", "on", "off"):
        raise BadInput("precision is auto, float32 or bfloat16, and compile is auto, on or off.")
    if isinstance(model, Method):
        low, high = model.world.pixel_range
        if x.shape[1:] != model.world.shape:
            raise BadInput(f"This model takes images of shape {model.world.shape}, not {tuple(x.shape[1:])}.")
        if model.world.binary and not ((x == 0) | (x == 1)).all():
            raise BadInput("This model's likelihood is of binary images. Draw them first, with torch.bernoulli(x).")
        if not ((x >= low - 1e-3) & (x <= high + 1e-3)).all():
            raise BadInput(f"This model takes pixels in [{low:g}, {high:g}]. Rescale the images.")
