"""Fits auxiliary models side by side, as the phases of one step, so that a GPU runs them as one captured graph."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from bench.evaluation.bounds.losses import Loss
from bench.evaluation.bounds.samples import Sample
from bench.method import Adam, Batch, Method, Phase, Settings
from bench.training.feed import Feed
from bench.training.sharing import Work, queued
from bench.training.stepper import Engine, Stepper

CHUNK = 32
DENSE_BATCH = 256
DENSE_RATE = 2e-3


class _Auxiliaries(Method):
    def __init__(self, loss: Loss, jobs: Sequence[tuple[nn.Module, Sample]]) -> None:
        super().__init__(Settings(), loss.world)
        self.loss, self.jobs = loss, jobs
        self.fitted = nn.ModuleList(network for network, _ in jobs)

    def objective(self, network: nn.Module, sample: Sample, _: Batch) -> Tensor:
        count = self.world.batch_size if self.world.convolutional else DENSE_BATCH
        drawn = sample.rows(torch.randint(sample.size, (min(count, sample.size),), device=sample.stored.device))
        return self.loss.objective(network, self.pixels.from_bytes(drawn.stored), drawn.labels)

    def phases(self) -> list[Phase]:
        # The rate rises from zero, so that a fresh optimiser does not shake a model that continues.
        rate = None if self.world.convolutional else DENSE_RATE
        adam = Adam(rate, (0.9, 0.99), schedule=lambda progress: (math.pi * progress).sin())
        return [Phase("auxiliary", job[0].parameters(), partial(self.objective, *job), adam) for job in self.jobs]


class _NoImages(Feed):
    """Each phase draws its own."""

    def __init__(self) -> None:
        pass

    def batch(self, step: Tensor, steps: int) -> Batch:
        return Batch(step, None, None, step, steps)


def fit(loss: Loss, jobs: Sequence[tuple[nn.Module, Sample]], steps: int, seed: int, engine: Engine) -> Work[None]:
    """Trains each network on its sample, and leaves it in eval mode."""
    auxiliaries = _Auxiliaries(loss, jobs).to(engine.device).train().requires_grad_()
    stepper = Stepper(auxiliaries, _NoImages(), steps, seed, replace(engine, compile="off"))
    stepper.start()
    behind = None
    while stepper.done < steps:
        stepper.advance(min(CHUNK, steps - stepper.done))
        awaited, behind = behind, queued(engine.device)
        yield awaited
    yield behind
    stepper.recent_losses()
    auxiliaries.eval().requires_grad_(False)
