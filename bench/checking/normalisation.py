"""Importance weights are honest if, summed over every possible image, their means come to 1.

That takes images so small that they can all be listed: 2 x 2 binary pixels.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from bench.checking.outputs import shares_problem
from bench.checking.trial import BINARY, Subject, Trial
from bench.checking.verdict import Fault, Remark
from bench.errors import user_traceback
from bench.method import Ability, Component, GaussianComponent, Lesson, Method, TrainSet
from bench.networks.pixels import BinaryPixels
from bench.training.seeds import random_state_kept, reseed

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


class _TinyTrial(Trial):
    """It takes few steps, whatever the method asks for."""

    def _build(self) -> Method:
        method = super()._build()
        begin_task = method.begin_task

        def begin_briefly(train: TrainSet) -> Lesson:
            lesson = begin_task(train) or Lesson()
            epochs = lesson.epochs and min(lesson.epochs, TINY.epochs)
            return replace(lesson, epochs=epochs, replay_count=min(lesson.replay_count, 2 * len(train)))

        method.begin_task = begin_briefly  # type: ignore[method-assign]
        return method


def check_normalisation(trial: Trial) -> str:
    try:
        return _verify(replace(trial.subject, device=torch.device("cpu")), trial.reference.method)
    except Remark as remark:
        raise Remark(f"Not verified, and tables will say so. {remark}") from None


def why_unverified(subject: Subject, model: Method) -> str | None:
    """One line. `model` is the subject as a run has trained it."""
    try:
        with random_state_kept(subject.device):
            _verify(subject, model)
    except (Fault, Remark) as doubt:
        return str(doubt).partition("\n")[0]
    return None


def _verify(subject: Subject, model: Method) -> str:
    conditional = Ability.SAMPLE_CLASS in subject.abilities(model.world)
    world = TINY.model_copy(update={"classes": model.world.classes}) if conditional else TINY
    totals: list[tuple[str, Total, Component]] = []

    def add_up(method: Method) -> None:
        pixels = torch.tensor(list(itertools.product((0.0, 1.0), repeat=math.prod(TINY.shape))), device=method.device)
        reseed(0, method.device)
        for index, component in enumerate(method.components()):
            where = f"After task {method.tasks_done}, component {index} ({type(component).__name__})"
            totals.append((where, total_mass(component, pixels.view(-1, *TINY.shape)), component))

    if problem := shares_problem(model):
        raise Fault(f"{problem}.")
    if refusal := subject.kind.refusal(subject.settings, world):
        return _by_construction(model.components(), f"it refuses them ({refusal})")
    try:
        _TinyTrial(subject, world).train(after_task=add_up)
    except Exception as error:
        # The message may hold a path, and records are published.
        return _by_construction(model.components(), f"on those it raises {type(error).__name__}", user_traceback(error))
    for where, total, component in totals:
        # With many noise inputs an honest estimate can fall short, since its rare large weights are never drawn.
        if total.is_off and (not total.mass < 1 or component.noise_size <= FEW_NOISE_INPUTS):
            raise Fault(
                f"{where} gives all 2x2 images together a probability of {total.mass:.3f} +- {total.error:.3f}, not "
                "1, so its likelihoods are no bound.\nlog_weights must be log p(x | z) + log p(z) - log q(z | x) for "
                "the very z that is decoded, with q the density that this z has."
            )
    for where, total, _ in totals:
        if total.is_off or total.error > MOST_ERROR:
            raise Remark(
                f"{where} sums to {total.mass:.3f} +- {total.error:.3f} over all 2x2 images, from weights too uneven "
                "to decide.\nTake the latent's size from world.latent."
            )
    tested = {type(component) for *_, component in totals}
    untested = [part for part in model.components() if type(part) not in tested]
    _by_construction(untested, "on those the method builds no such component")
    worst = max((abs(total.mass - 1) for _, total, _ in totals), default=0)
    return f"every component's probabilities of all 2x2 images sum to 1 within {worst:.4f}"


def _by_construction(components: Sequence[Component], why: str, detail: str = "") -> str:
    """For networks that fit one size of image."""

    def is_stock(part: Component) -> bool:
        inherited = ("log_weights", "log_likelihood_given")
        return (
            isinstance(part, GaussianComponent)
            and type(part.pixels) in (BinaryPixels, *BinaryPixels.__bases__)
            and all(getattr(type(part), name) is getattr(GaussianComponent, name) for name in inherited)
        )

    if own := [type(part).__name__ for part in components if not is_stock(part)]:
        raise Remark(
            f"{own[0]} has importance weights of its own. Their test needs 2x2 binary images, and {why}.\n"
            f"Size the networks from world.shape and world.latent, or keep GaussianComponent's log_weights.\n{detail}"
        )
    return "by construction: its components keep GaussianComponent's weights (they do not fit the 2x2 test)"
