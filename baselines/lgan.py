"""LGAN: deep generative replay, in which the previous classifier labels the previous GAN's images."""

import copy
from collections.abc import Callable, Sequence
from typing import ClassVar

from torch import Tensor, nn

from bench.method import (
    NOISE_INPUTS,
    SHORT_RECIPE,
    Batch,
    Examples,
    GanRecipe,
    GanSettings,
    Lesson,
    OneClassifier,
    Phase,
    Plan,
    TrainSet,
    World,
    class_loss,
    equal_shares,
    label,
)


class Lgan(OneClassifier[GanSettings]):
    """A classifier and one GAN. In task t, both learn from batches of which (t - 1) / t comes from their old selves."""

    name = "lgan"
    source = "Shin, Lee, Kim and Kim, Continual Learning with Deep Generative Replay, NeurIPS 2017"
    departures: ClassVar[tuple[str, ...]] = (
        "The new task has 1 / t of each batch, in place of that weight in the loss.",
        SHORT_RECIPE,
    )

    old_generator: nn.Module
    old_classifier: nn.Module

    def __init__(self, settings: GanSettings, world: World, inputs: int = NOISE_INPUTS) -> None:
        super().__init__(settings, world)
        self.generator, self.critic = self.networks.decoder(inputs), self.networks.critic()
        self.recipe = GanRecipe(settings, world)

    @classmethod
    def version_in(cls, settings: GanSettings, world: World) -> int:
        return cls.version + settings.recipe_changes(world)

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
        self.recipe.begin(self.generator, self.critic)
        return Lesson()

    def end_task(self, train: TrainSet) -> None:
        self.recipe.end(self.generator)

    def generate(self, generator: nn.Module, count: int) -> Examples:
        return Examples(self.recipe.draw(generator, count))

    def recall(self, count: int) -> Examples:
        return label(self.old_classifier, self.generate(self.old_generator, count).images)

    def student_batch(self, batch: Batch) -> Examples:
        if not self.tasks_done:
            return Examples(batch.images, batch.labels)
        return equal_shares([self.task.draw, *[self.recall] * self.tasks_done], len(batch.images))

    def loss(self, batch: Batch) -> Tensor:
        return class_loss(self.classifier, self.student_batch(batch))

    def critic_loss(self, batch: Batch) -> Tensor:
        real = self.student_batch(batch).images
        return self.recipe.critic_loss(self.critic, real, self.generate(self.generator, len(real)).images)

    def generator_loss(self, batch: Batch) -> Tensor:
        return self.recipe.generator_loss(self.critic, self.recipe.raw(self.generator, len(batch.images)))

    def phases(self) -> list[Phase]:
        gan = self.recipe.phases(self.critic, self.critic_loss, "generator", self.generator, self.generator_loss)
        return [*gan, *super().phases()]

    def sample(self, count: int) -> Tensor:
        return self.generate(self.recipe.teacher(self.generator), count).images

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        return [self.sample]

    def deployed(self) -> nn.Module:
        return self.classifier
