"""Elastic Weight Consolidation: one classifier, held near the weights that mattered to earlier tasks."""

from collections.abc import Iterable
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


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def flat_weights(network: nn.Module) -> Tensor:
    return flat(network.parameters())


def elastic_penalty(strength: float, fisher: Tensor, centre: Tensor, weights: Tensor) -> Tensor:
    """lambda / 2 sum_t F_t (w - w_t)^2. Up to a constant that is one quadratic, however many tasks have passed."""
    return strength / 2 * (fisher * (weights - centre).square()).sum()


def consolidate(fisher: Tensor, centre: Tensor, new_fisher: Tensor, weights: Tensor) -> None:
    """Adds a task's quadratic to `fisher` and `centre`, in place."""
    fisher += new_fisher
    centre.lerp_(weights, (new_fisher / fisher).where(fisher > 0, 1))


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
        return elastic_penalty(self.settings.strength, self.fisher, self.centre, flat_weights(self.classifier))

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) + self.penalty() if self.tasks_done else super().loss(batch)

    def end_task(self, train: TrainSet) -> None:
        super().end_task(train)
        new = diagonal_fisher(self.classifier, train.take(self.settings.fisher_images).images)
        consolidate(self.fisher, self.centre, new, flat_weights(self.classifier))
