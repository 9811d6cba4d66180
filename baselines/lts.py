"""The Lifelong Teacher-Student: one wide conditional GAN that replays to itself and teaches D-TS's student."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from bench.method import (
    NOISE_INPUTS,
    Batch,
    Examples,
    Lesson,
    Networks,
    Phase,
    Plan,
    Settings,
    Student,
    TeacherStudent,
    TrainSet,
    World,
    critic_loss,
    critic_phase,
    equal_shares,
    gan_adam,
    widen,
)

REPLAY_IMAGES = 60_000
TEACHER_CHANNELS = (512, 512, 512, 256, 512)


class Lts(TeacherStudent):
    name = "lts"
    source = "Ye and Bors, Lifelong Teacher-Student Network Learning, TPAMI 2022"
    departures = ("Replay is uniform over past task codes, and the critic has one output for each code.",)

    def __init__(self, settings: Settings, world: World) -> None:
        super().__init__(settings, world)
        doubled = Networks(world, scale=2)
        self.teacher = (self.networks if world.convolutional else doubled).decoder(NOISE_INPUTS + 1, TEACHER_CHANNELS)
        self.critic = doubled.critic()
        self.student = Student(self.networks)

    def grow(self, plan: Plan) -> None:
        if self.tasks_done:
            widen(self.teacher[0], inputs=1)
            widen(self.critic[-1], outputs=1)
            self.student.add_code()

    def generate(self, codes: Tensor) -> Tensor:
        noise = torch.randn(len(codes), NOISE_INPUTS, device=self.device)
        return self.pixels.draw(self.teacher(torch.cat([noise, F.one_hot(codes, self.student.codes)], 1)))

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
        if self.tasks_done:
            return Lesson(self.replay, self.world.scaled(REPLAY_IMAGES))
        for decoder in (self.teacher, self.student.decoder):
            self.networks.start_at_mean(decoder, train.mean())
        return Lesson()

    def codes(self, batch: Batch) -> Tensor:
        if batch.codes is None:
            return torch.zeros_like(batch.step).expand(len(batch.images))
        return batch.codes.where(batch.codes >= 0, self.tasks_done)

    def score(self, codes: Tensor, images: Tensor) -> Tensor:
        return self.critic(images).float().gather(1, codes[:, None])

    def critic_loss(self, batch: Batch) -> Tensor:
        codes = self.codes(batch)
        return critic_loss(partial(self.score, codes), batch.images, self.generate(codes))

    def teacher_loss(self, batch: Batch) -> Tensor:
        codes = self.codes(batch)
        return -self.score(codes, self.generate(codes)).mean()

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
            critic_phase(self.critic, self.critic_loss, self.world),
            Phase("teacher", self.teacher.parameters(), self.teacher_loss, gan_adam(self.world)),
            Phase("student", self.student.parameters(), self.student_loss),
        ]
