"""The Lifelong Teacher-Student: one wide conditional GAN that replays to itself and teaches D-TS's student."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from bench.method import (
    NOISE_INPUTS,
    SHORT_RECIPE,
    Batch,
    Examples,
    GanRecipe,
    GanSettings,
    Lesson,
    Networks,
    Phase,
    Plan,
    Student,
    TeacherStudent,
    TrainSet,
    World,
    equal_shares,
    widen,
)

REPLAY_IMAGES = 60_000
TEACHER_CHANNELS = (512, 512, 512, 256, 512)


class Lts(TeacherStudent[GanSettings]):
    name = "lts"
    source = "Ye and Bors, Lifelong Teacher-Student Network Learning, TPAMI 2022"
    departures = ("Replay is uniform over past task codes, and the critic has one output for each code.", SHORT_RECIPE)

    def __init__(self, settings: GanSettings, world: World) -> None:
        super().__init__(settings, world)
        doubled = Networks(world, scale=2)
        self.teacher = (self.networks if world.convolutional else doubled).decoder(NOISE_INPUTS + 1, TEACHER_CHANNELS)
        self.critic, self.recipe = doubled.critic(), GanRecipe(settings, world)
        self.student = Student(self.networks)

    @classmethod
    def version_in(cls, settings: GanSettings, world: World) -> int:
        return cls.version + settings.recipe_changes(world)

    def grow(self, plan: Plan) -> None:
        if self.tasks_done:
            widen(self.teacher[0], inputs=1)
            widen(self.critic[-1], outputs=1)
            self.student.add_code()

    def condition(self, codes: Tensor) -> Tensor:
        return F.one_hot(codes, self.student.codes)

    def generate(self, codes: Tensor) -> Tensor:
        return self.recipe.draw(self.recipe.teacher(self.teacher), len(codes), self.condition(codes))

    def generate_task(self, code: int, count: int) -> Tensor:
        return self.generate(torch.full((count,), code, device=self.device))

    def recall(self, code: int, count: int) -> Examples:
        return Examples(self.generate_task(code, count))

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        return [partial(self.generate_task, code) for code in range(self.student.codes)]

    def replay(self, count: int) -> Examples:
        codes = torch.randint(self.tasks_done, (count,), device=self.device)
        return Examples(self.generate(codes), codes=codes)

    def begin_task(self, train: TrainSet) -> Lesson:
        self.task = train
        if not self.tasks_done:
            for decoder in (self.teacher, self.student.decoder):
                self.networks.start_at_mean(decoder, train.mean())
        self.recipe.begin(self.teacher, self.critic)
        return Lesson(self.replay, self.world.scaled(REPLAY_IMAGES)) if self.tasks_done else Lesson()

    def end_task(self, train: TrainSet) -> None:
        self.recipe.end(self.teacher)

    def codes(self, batch: Batch) -> Tensor:
        if batch.codes is None:
            return torch.zeros_like(batch.step).expand(len(batch.images))
        return batch.codes.where(batch.codes >= 0, self.tasks_done)

    def critic_loss(self, batch: Batch) -> Tensor:
        codes = self.codes(batch)
        fake = self.recipe.draw(self.teacher, len(codes), self.condition(codes))
        return self.recipe.critic_loss(self.critic, batch.images, fake, codes)

    def teacher_loss(self, batch: Batch) -> Tensor:
        codes = self.codes(batch)
        raw = self.recipe.raw(self.teacher, len(codes), self.condition(codes))
        return self.recipe.generator_loss(self.critic, raw, codes)

    def student_batch(self, batch: Batch) -> Examples:
        if not self.tasks_done:
            return Examples(batch.images, codes=self.codes(batch))
        tasks = [partial(self.recall, code) for code in range(self.student.codes)]
        images, _, source = equal_shares([*tasks, self.task.draw], len(batch.images))
        assert source is not None
        return Examples(images, codes=source.clamp_max(self.tasks_done))

    def student_loss(self, batch: Batch) -> Tensor:
        images, _, codes = self.student_batch(batch)
        assert codes is not None
        return self.student.loss(images, codes)

    def phases(self) -> list[Phase]:
        return [
            *self.recipe.phases(self.critic, self.critic_loss, "teacher", self.teacher, self.teacher_loss),
            Phase("student", self.student.parameters(), self.student_loss),
        ]
