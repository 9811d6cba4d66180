"""MeRGAN by joint retraining: a class-conditional GAN, whose replay keeps the class that was asked for."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.baselines.lgan import Lgan
from bench.method import (
    NOISE_INPUTS,
    SHORT_RECIPE,
    Batch,
    Examples,
    GanSettings,
    Plan,
    TrainSet,
    World,
    class_loss,
    widen,
)


class Mergan(Lgan):
    name = "mergan"
    source = "Wu et al., Memory Replay GANs, NeurIPS 2018"
    departures = (
        "What is scored is the sequence's classifier, trained on the replay, not the critic's class head.",
        SHORT_RECIPE,
    )

    def __init__(self, settings: GanSettings, world: World) -> None:
        assert world.classes
        super().__init__(settings, world, NOISE_INPUTS + world.classes)
        self.classes = world.classes

    @classmethod
    def version_in(cls, settings: GanSettings, world: World) -> int:
        return cls.version + (settings.recipe_changes(world) or 1)

    def plan(self, train: TrainSet) -> Plan:
        return super().plan(train) if self.tasks_done else {"action": "start"}

    def grow(self, plan: Plan) -> None:
        """The class head comes of a plan, because stored models of version 1 have none."""
        super().grow(plan)
        if plan["action"] == "start":
            widen(self.critic[-1], outputs=self.classes)

    def freeze(self) -> None:
        self.old_generator = copy.deepcopy(self.generator)

    def ask(self, count: int) -> tuple[Tensor, Tensor]:
        """Random classes, and the generator's input for them: as long as the noise, so that the two have equal say."""
        labels = torch.randint(self.classes, (count,), device=self.device)
        return labels, F.one_hot(labels, self.classes) * NOISE_INPUTS**0.5

    def generate(self, generator: nn.Module, count: int) -> Examples:
        labels, condition = self.ask(count)
        return Examples(self.recipe.draw(generator, count, condition), labels)

    def recall(self, count: int) -> Examples:
        return self.generate(self.old_generator, count)

    def class_logits(self, images: Tensor) -> Tensor:
        """The critic's outputs after its first."""
        return self.recipe.judge(self.critic)(images)[:, 1:]

    def critic_loss(self, batch: Batch) -> Tensor:
        real, fake = self.student_batch(batch), self.generate(self.generator, len(batch.images))
        return self.recipe.critic_loss(self.critic, real.images, fake.images) + class_loss(self.class_logits, real)

    def generator_loss(self, batch: Batch) -> Tensor:
        labels, condition = self.ask(len(batch.images))
        raw = self.recipe.raw(self.generator, len(labels), condition)
        fake = Examples(self.pixels.draw(raw), labels)
        return self.recipe.generator_loss(self.critic, raw) + class_loss(self.class_logits, fake)
