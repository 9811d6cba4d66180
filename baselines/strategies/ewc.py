"""Elastic Weight Consolidation of a generator."""

from collections.abc import Callable, Sequence

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from bench.baselines.ewc import consolidate, elastic_penalty, flat
from bench.method import Batch, Examples, Lesson, Loss, Settings, Strategy, TrainSet, World, add_terms, summed


class EwcSettings(Settings):
    strength: NonNegativeFloat = 3
    """Lambda."""
    fisher_images: PositiveInt = 256


def empirical_fisher(loss: Callable[[Batch], Loss], weights: Sequence[Tensor], examples: Examples) -> Tensor:
    """The mean over images of the squared gradient of each one's loss."""
    total, learning = torch.zeros_like(flat(weights)), [weight.requires_grad for weight in weights]
    last_step = torch.ones((), dtype=torch.long, device=total.device)
    for weight in weights:
        weight.requires_grad_()
    for row in range(len(examples.images)):
        labels = None if examples.labels is None else examples.labels[row, None]
        with torch.enable_grad():
            value = summed(loss(Batch(examples.images[row, None], labels, None, last_step, 1)))
            total += flat(torch.autograd.grad(value, weights, materialize_grads=True)).detach().square()
    for weight, learns in zip(weights, learning, strict=True):
        weight.requires_grad_(learns)
    return total / len(examples.images)


class Ewc(Strategy[EwcSettings]):
    name = "ewc"
    source = "Kirkpatrick et al., Overcoming Catastrophic Forgetting in Neural Networks, PNAS 2017"
    departures = ("The Fisher is the empirical one, of the training loss. Lambda was chosen for `flow` alone.",)

    fisher: Tensor
    centre: Tensor

    def __init__(self, settings: EwcSettings, world: World) -> None:
        super().__init__(settings, world)
        for name in ("fisher", "centre"):
            self.register_buffer(name, torch.zeros(0))

    def begin_task(self, train: TrainSet) -> Lesson:
        lesson = super().begin_task(train)
        self.weights = tuple(self.backbone.phases()[-1].parameters)
        if not self.tasks_done:
            self.fisher, self.centre = torch.zeros_like(flat(self.weights)), flat(self.weights)
        return lesson

    def loss_terms(self, batch: Batch) -> Loss:
        loss = super().loss_terms(batch)
        if not self.tasks_done:
            return loss
        return add_terms(
            loss, ewc=elastic_penalty(self.settings.strength, self.fisher, self.centre, flat(self.weights))
        )

    def end_task(self, train: TrainSet) -> None:
        super().end_task(train)
        new = empirical_fisher(self.backbone.loss, self.weights, train.take(self.settings.fisher_images))
        consolidate(self.fisher, self.centre, new, flat(self.weights))
