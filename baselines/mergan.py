"""MeRGAN by joint retraining: a class-conditional GAN, whose replay keeps the class that was asked for."""

import copy
from functools import partial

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
    equal_shares,
    labels_of,
    widen,
)


class Mergan(Lgan):
    """Its categories are each task's classes. Asked for a class that tasks share, it would draw the easiest task's."""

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
        return cls.version + (settings.recipe_changes(world) or 1) + 1

    def plan(self, train: TrainSet) -> Plan:
        return {"action": "add-categories" if self.tasks_done else "start"}

    def grow(self, plan: Plan) -> None:
        """Stored models of version 1 have neither of these plans, and so no class head and one set of categories."""
        super().grow(plan)
        if plan["action"] == "add-categories":
            widen(self.generator[0], inputs=self.classes)
        if plan["action"] in ("start", "add-categories"):
            widen(self.critic[-1], outputs=self.classes)

    def freeze(self) -> None:
        self.old_generator = copy.deepcopy(self.generator)

    def ask(self, generator: nn.Module, count: int, task: int | None = None) -> tuple[Tensor, Tensor]:
        """Random categories, of one task or of all, and the generator's input for them."""
        known = next(generator.parameters()).shape[1] - NOISE_INPUTS
        first, end = (0, known) if task is None else (task * self.classes, (task + 1) * self.classes)
        categories = torch.randint(first, end, (count,), device=self.device)
        # The category is given the length of the noise, so that the two start with equal say.
        return categories, F.one_hot(categories, known) * NOISE_INPUTS**0.5

    def generate(self, generator: nn.Module, count: int, task: int | None = None) -> Examples:
        categories, condition = self.ask(generator, count, task)
        return Examples(self.recipe.draw(generator, count, condition), categories % self.classes)

    def student_batch(self, batch: Batch) -> Examples:
        """Equal shares of the tasks so far, with each row's task for its code."""
        if not self.tasks_done:
            return Examples(batch.images, batch.labels, torch.zeros_like(labels_of(batch)))
        past = [partial(self.generate, self.old_generator, task=task) for task in range(self.tasks_done)]
        return equal_shares([*past, self.task.draw], len(batch.images))

    def category_logits(self, images: Tensor) -> Tensor:
        """The critic's outputs after its first."""
        return self.recipe.judge(self.critic)(images)[:, 1:]

    def critic_loss(self, batch: Batch) -> Tensor:
        real, fake = self.student_batch(batch), self.generate(self.generator, len(batch.images))
        assert real.codes is not None
        naming = class_loss(self.category_logits, Examples(real.images, real.codes * self.classes + labels_of(real)))
        return self.recipe.critic_loss(self.critic, real.images, fake.images) + naming

    def generator_loss(self, batch: Batch) -> Tensor:
        categories, condition = self.ask(self.generator, len(batch.images))
        raw = self.recipe.raw(self.generator, len(categories), condition)
        fooling = self.recipe.generator_loss(self.critic, raw)
        return fooling + class_loss(self.category_logits, Examples(self.pixels.draw(raw), categories))
