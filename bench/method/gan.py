"""WGAN-GP (Gulrajani et al.), as D-TS Eq. 1 states it, and a classifier that replays from one."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bench.method.base import Plan
from bench.method.classifier import OneClassifier, class_loss, label
from bench.method.lesson import Adam, Batch, Examples, Lesson, Phase, TrainSet, equal_shares
from bench.method.world import World

NOISE_INPUTS = 100
PENALTY = 10
FASTEST_CRITIC = 2.5e-3


def gan_adam(world: World, critic: bool = False) -> Adam:
    """Adam at 1e-4, raised in step with the learning rate of a reduced budget.

    There the critic's rate is raised twice over: at equal rates a GAN spends its first few hundred steps on noise.
    """
    factor = world.learning_rate / (2e-4 if world.convolutional else 1e-4)
    rate = 1e-4 * factor
    if critic:
        rate = max(rate, min(rate * factor, FASTEST_CRITIC))
    return Adam(learning_rate=rate, betas=(0.5, 0.9), eps=1e-8)


def critic_loss(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
    """The penalty is on each sample's whole gradient norm."""
    between = real.lerp(fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    penalty = (torch.linalg.vector_norm(slope, dim=(1, 2, 3)) - 1).square().mean()
    return critic(fake).float().mean() - critic(real).float().mean() + PENALTY * penalty


def critic_phase(critic: nn.Module, loss: Callable[[Batch], Tensor], world: World) -> Phase:
    """Never compiled: torch.compile cannot differentiate the gradient penalty."""
    return Phase("critic", critic.parameters(), loss, gan_adam(world, critic=True), compile=False)


class GanReplay(OneClassifier):
    """A classifier and one GAN. In task t, both learn from batches of which (t - 1) / t comes from their old selves."""

    old_generator: nn.Module
    old_classifier: nn.Module

    def __init__(self, settings: Any, world: World, inputs: int = NOISE_INPUTS) -> None:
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
