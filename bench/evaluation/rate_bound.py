"""A reconstruction of noise can be no better than its stated rate allows.

Each pixel of the noise is one of two grey levels, by the toss of a coin. A code of R nats leaves log 2 - R / n of
entropy to each of n pixels, and a pixel with the entropy h(p) is guessed with a squared error of at least p (1 - p)
times the squared gap between the levels. That is the rate-distortion function of this noise.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bench.method import Method
from bench.training.seeds import reseed

IMAGES, BATCH, STANDARD_ERRORS = 32, 8, 5


class Probe(NamedTuple):
    levels: tuple[float, float]
    """From 0 to 1."""
    sampled: bool
    factor: float = 1
    free_share: float = 0.01
    """The reconstruction may hold `factor` times its rate, and this share of the noise's entropy besides."""


PROBES = (
    Probe((0, 1), sampled=True),
    # An encoder may answer strong noise with a rate so high that it would pay for a copy.
    Probe((0.4, 0.6), sampled=True),
    # The bound is a theorem for draws alone. A linear VAE's mean does as well as a draw at two to four times the rate.
    Probe((0, 1), sampled=False, factor=4, free_share=0.05),
)


def least_rate(error: float) -> float:
    """Nats a pixel, for a mean squared error in units of the squared gap."""
    p = torch.tensor(0.5 - math.sqrt(max(0, 0.25 - error)), dtype=torch.float64)
    return math.log(2) - (torch.special.entr(p) + torch.special.entr(1 - p)).item()


@torch.no_grad()
def rate_problem(model: Method) -> str | None:
    """Reseeds the global generators."""
    pixels = math.prod(model.world.shape)
    for probe in (probe for probe in PROBES if probe.levels == (0, 1) or not model.world.binary):
        reseed(0, model.device)
        errors, rates = torch.cat([_errors_and_rates(model, probe) for _ in range(IMAGES // BATCH)], 1)
        needed = pixels * least_rate(_at_most(errors))
        if needed > probe.factor * _at_most(rates) + probe.free_share * pixels * math.log(2):
            return (
                f"On noise images, reconstruct(x{', sampled=True' * probe.sampled}) is so close to x that it takes at "
                f"least {needed:,.0f} nats an image, and rate(x) states {rates.mean():,.1f}. Let the decoder see x "
                "only through the latent, and count all of the latent in rate(x)."
            )
    return None


def _errors_and_rates(model: Method, probe: Probe) -> Tensor:
    (dark, light), (low, high) = probe.levels, model.world.pixel_range
    unit = dark + (light - dark) * torch.randint(2, (BATCH, *model.world.shape), device=model.device).float()
    chosen = model.choose(x := low + (high - low) * unit)
    guess = model.pixels.to_unit(model.reconstruct(x, sampled=probe.sampled, chosen=chosen))
    errors = ((guess - unit) / (light - dark)).square().mean((1, 2, 3))
    return torch.stack([errors.double(), model.rate(x, chosen).double()])


def _at_most(values: Tensor) -> float:
    """Of their expectation."""
    return (values.mean() + STANDARD_ERRORS * values.std() / math.sqrt(len(values))).item()
