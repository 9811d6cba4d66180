"""LGAN: deep generative replay, in which the previous classifier labels the previous GAN's images."""

import copy
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from bench.method import (
    NOISE_INPUTS,
    Batch,
    Examples,
    Lesson,
    OneClassifier,
    Phase,
    Plan,
    Settings,
    TrainSet,
    World,
    class_loss,
    critic_loss,
    critic_phase,
    equal_shares,
    gan_adam,
    label,
)


class Lgan(OneClassifier):
    """A classifier and one GAN. In task t, both learn from batches of which (t - 1) / t comes from their old selves."""

    name = "lgan"
    source = "Shin, Lee, Kim and Kim, Continual Learning with Deep Generative Replay, NeurIPS 2017"
    departures: ClassVar[tuple[str, ...]] = (
        "The new task has 1 / t of each batch, in place of that weight in the loss.",
    )

    old_generator: nn.Module
    old_classifier: nn.Module

    def __init__(self, settings: Settings, world: World, inputs: int = NOISE_INPUTS) -> None:
        super().__init__(settings, world)
        self.generator, self.critic = self.networks.decoder(inputs), self.networks.critic()

    def grow(self, plan: Plan) -> None:
        if self.tasks_done:
            self.freeze()

    def freeze(self) -> None:
        """Keeps what `recall` needs."""
        self.old_generator, self.old_classifier = copy.deepcopy(self.generator), copy.deepcopy(self.classifier)

    def begin_task(self, train: TrainSet) -> Lesson:
        self.task = train
        if not self.tasks_done:
            self.networks.start_at_mean(self.generator, train.mean())
        return Lesson()

    def generate(self, generator: nn.Module, count: int) -> Examples:
        return Examples(self.pixels.draw(generator(torch.randn(count, NOISE_INPUTS, device=self.device))))

    def recall(self, count: int) -> Examples:
        return label(self.old_classifier, self.generate(self.old_generator, count).images)

    def student_batch(self, batch: Batch) -> Examples:
        if not self.tasks_done:
            return Examples(batch.images, batch.labels)
        return equal_shares([self.task.draw, *[self.recall] * self.tasks_done], len(batch.images))

    def loss(self, batch: Batch) -> Tensor:
        return class_loss(self.classifier, self.student_batch(batch))

    def critic_loss(self, batch: Batch) -> Tensor:
        return critic_loss(self.critic, self.student_batch(batch).images, self.sample(len(batch.images)))

    def generator_loss(self, batch: Batch) -> Tensor:
        """A conditional generator also answers to the classifier."""
        fake = self.generate(self.generator, len(batch.images))
        loss = -self.critic(fake.images).float().mean()
        return loss if fake.labels is None else loss + class_loss(self.classifier, fake)

    def phases(self) -> list[Phase]:
        return [
            critic_phase(self.critic, self.critic_loss, self.world),
            Phase("generator", self.generator.parameters(), self.generator_loss, gan_adam(self.world)),
            *super().phases(),
        ]

    def sample(self, count: int) -> Tensor:
        return self.generate(self.generator, count).images

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        return [self.sample]

    def deployed(self) -> nn.Module:
        return self.classifier
