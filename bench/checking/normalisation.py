"""Importance weights are honest if, summed over every possible image, their means come to 1.

That takes images so small that they can all be listed: 2 x 2 binary pixels.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from bench.checking.trial import BINARY, Trial
from bench.checking.verdict import Fault, Remark
from bench.errors import user_traceback
from bench.method import Component, GaussianComponent, Method
from bench.networks.pixels import BinaryPixels
from bench.training.seeds import reseed

TINY = BINARY.model_copy(
    update={"size": 2, "latent": 2, "hidden": 16, "batch_size": 24, "epochs": 30, "learning_rate": 2e-2}
)
DRAWS, MOST_ROUNDS = 4096, 32
SPREADS = (1.0, 1.0, 2.0, 4.0)
TOLERANCE, STANDARD_ERRORS, ERROR_WANTED = 0.003, 5, 0.002
MOST_ERROR = 0.02
FEW_NOISE_INPUTS = 8


class Total(NamedTuple):
    mass: float
    error: float

    @property
    def is_off(self) -> bool:
        return not abs(self.mass - 1) <= TOLERANCE + STANDARD_ERRORS * self.error


@torch.no_grad()
def total_mass(component: Component, images: Tensor) -> Total:
    """Noise comes from a mixture of wider normals and is reweighted, which tames the tail of a narrow posterior."""
    size, device = component.noise_size, images.device
    spreads = torch.tensor(SPREADS, device=device)
    sums: list[Tensor] = []
    for _ in range(MOST_ROUNDS):
        noise = torch.randn(DRAWS, 1, size, device=device) * spreads.repeat(DRAWS // len(SPREADS))[:, None, None]
        densities = -noise.double().square().sum(-1) / (2 * spreads**2) - size * spreads.log()
        correction = densities[:, 0] - densities.logsumexp(1) + math.log(len(SPREADS))
        log_weights = component.log_weights(images, noise.repeat(1, len(images), 1)).double() + correction[:, None]
        # Far out, where the correction is 0, a network may overflow.
        sums.append(log_weights.exp().sum(1).where(correction > -50, 0))
        drawn = torch.cat(sums)
        total = Total(drawn.mean().item(), drawn.std().item() / math.sqrt(len(drawn)))
        if not total.error > ERROR_WANTED:
            break
    return total


def check_normalisation(trial: Trial) -> str:
    tiny = Trial(trial.subject, TINY)
    totals: list[tuple[str, Total, int]] = []

    def add_up(method: Method) -> None:
        pixels = torch.tensor(list(itertools.product((0.0, 1.0), repeat=math.prod(TINY.shape))), device=method.device)
        reseed(0, method.device)
        for index, component in enumerate(method.components()):
            where = f"After task {method.tasks_done}, component {index} ({type(component).__name__})"
            totals.append((where, total_mass(component, pixels.view(-1, *TINY.shape)), component.noise_size))

    if refusal := trial.subject.kind.refusal(trial.subject.settings, TINY):
        return _by_construction(trial, f"it refuses them ({refusal})")
    try:
        tiny.train(after_task=add_up)
    except Exception as error:
        return _by_construction(trial, f"it stops with {user_traceback(error).splitlines()[-1]}")
    for where, total, noise_size in totals:
        # With many noise inputs an honest estimate can fall short, since its rare large weights are never drawn.
        if total.is_off and (not total.mass < 1 or noise_size <= FEW_NOISE_INPUTS):
            raise Fault(
                f"{where} gives all 2x2 images together a probability of {total.mass:.3f} +- {total.error:.3f}, not "
                "1, so its likelihoods are no bound.\nlog_weights must be log p(x | z) + log p(z) - log q(z | x) for "
                "the very z that is decoded, with q the density that this z has."
            )
    for where, total, _ in totals:
        if total.is_off or total.error > MOST_ERROR:
            raise Remark(
                f"Not verified. {where} sums to {total.mass:.3f} +- {total.error:.3f} over all 2x2 images, from "
                "weights too uneven to decide. Take the latent's size from world.latent."
            )
    worst = max(abs(total.mass - 1) for _, total, _ in totals)
    return f"every component's probabilities of all 2x2 images sum to 1 within {worst:.4f}"


def _by_construction(trial: Trial, why: str) -> str:
    """For networks that fit one size of image."""

    def is_stock(part: Component) -> bool:
        inherited = ("log_weights", "log_likelihood_given")
        return (
            isinstance(part, GaussianComponent)
            and type(part.pixels) in (BinaryPixels, *BinaryPixels.__bases__)
            and all(getattr(type(part), name) is getattr(GaussianComponent, name) for name in inherited)
        )

    if all(map(is_stock, trial.reference.method.components())):
        return "by construction: its components keep GaussianComponent's weights (they do not fit the 2x2 test)"
    raise Remark(
        f"Not verified, so its likelihoods may be no bound. The test needs 2x2 images, and {why}.\n"
        "Size the networks from world.shape and world.latent, or keep GaussianComponent's log_weights."
    )
