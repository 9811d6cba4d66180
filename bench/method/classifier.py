"""What supervised methods share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method.base import Method, S
from bench.method.lesson import Batch, Examples, Phase
from bench.spec.world import World


def labels_of(examples: Batch | Examples) -> Tensor:
    if examples.labels is None:
        raise ValueError("These images have no labels.")
    return examples.labels


def class_loss(classifier: Callable[[Tensor], Tensor], examples: Batch | Examples) -> Tensor:
    return F.cross_entropy(classifier(examples.images).float(), labels_of(examples))


@torch.no_grad()
def label(classifier: nn.Module, images: Tensor, soft: bool = False) -> Examples:
    """The images with the guesses of a `Networks.classifier`, made without dropout even inside a training step.

    `soft` labels are the probabilities of all classes.
    """
    values = images
    for layer in classifier.children():
        values = values if isinstance(layer, nn.Dropout) else layer(values)
    return Examples(images, values.float().softmax(1) if soft else values.argmax(1))


class OneClassifier(Method[S]):
    """Trains `self.classifier` on each task in turn. Override `begin_task` or `loss` to keep it from forgetting."""

    def __init__(self, settings: S, world: World) -> None:
        super().__init__(settings, world)
        self.classifier = self.networks.classifier()

    @classmethod
    def refusal(cls, settings: Any, world: World) -> str | None:
        return None if world.classes else "it needs a sequence with labels, such as msfi"

    def loss(self, batch: Batch) -> Tensor:
        return class_loss(self.classifier, batch)

    def phases(self) -> list[Phase]:
        return [Phase("classifier", self.classifier.parameters(), self.loss)]

    def classify(self, x: Tensor) -> Tensor:
        return self.classifier(x)
