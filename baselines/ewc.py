"""Elastic Weight Consolidation: one classifier, held near the weights that mattered to earlier tasks."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap

from bench.method import BLOCK, Batch, OneClassifier, Settings, TrainSet, World

JACOBIAN_NUMBERS = 2**24
"""Held at once, unless one image needs more."""


class EwcSettings(Settings):
    strength: NonNegativeFloat = 100
    """Lambda."""
    fisher_images: PositiveInt = 500


def flat_weights(network: nn.Module) -> Tensor:
    return torch.cat([parameter.flatten() for parameter in network.parameters()])


def diagonal_fisher(classifier: nn.Module, images: Tensor) -> Tensor:
    """The mean over images of sum_y p(y | x) (d log p(y | x) / d weight)^2, in the order of `flat_weights`."""
    weights = {name: parameter.detach() for name, parameter in classifier.named_parameters()}

    def log_p(weights: dict[str, Tensor], image: Tensor) -> Tensor:
        return functional_call(classifier, weights, image[None])[0].log_softmax(0)

    total = torch.zeros_like(flat_weights(classifier))
    classes = classifier(images[:1]).shape[1]
    for block in images.split(min(BLOCK, max(1, JACOBIAN_NUMBERS // (classes * len(total))))):
        p = classifier(block).detach().softmax(1).flatten()
        slopes = vmap(jacrev(log_p), (None, 0))(weights, block)
        total += torch.cat([p @ slope.reshape(len(p), -1).square() for slope in slopes.values()])
    return total / len(images)


class Ewc(OneClassifier[EwcSettings]):
    """Adds lambda / 2 sum_t F_t (w - w_t)^2 to the classifier's loss.

    Up to a constant that sum is one quadratic, so two vectors hold it however many tasks have passed.
    """

    name = "ewc"
    source = "Kirkpatrick et al., Overcoming Catastrophic Forgetting in Neural Networks, PNAS 2017"
    departures: ClassVar[tuple[str, ...]] = ("Lambda was chosen on held-out training images at a reduced budget.",)

    fisher: Tensor
    centre: Tensor

    def __init__(self, settings: EwcSettings, world: World) -> None:
        super().__init__(settings, world)
        for name in ("fisher", "centre"):
            self.register_buffer(name, torch.zeros_like(flat_weights(self.classifier)))

    def penalty(self) -> Tensor:
        return self.settings.strength / 2 * (self.fisher * (flat_weights(self.classifier) - self.centre).square()).sum()

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) + self.penalty() if self.tasks_done else super().loss(batch)

    def end_task(self, train: TrainSet) -> None:
        new = diagonal_fisher(self.classifier, train.take(self.settings.fisher_images).images)
        self.fisher += new
        self.centre.lerp_(flat_weights(self.classifier), (new / self.fisher).where(self.fisher > 0, 1))
