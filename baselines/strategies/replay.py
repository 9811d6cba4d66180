"""Generative replay, and its variant that also asks the previous model for the targets."""

import copy

import torch
from pydantic import PositiveInt

from bench.method import BLOCK, Backbone, Batch, Examples, Lesson, Loss, Settings, Strategy, TrainSet

ROWS_AN_IMAGE = 16


class ReplaySettings(Settings):
    replay_images: PositiveInt | None = None
    """Drawn before each task. None draws one for every `ROWS_AN_IMAGE` rows that the task trains on."""


class Replay(Strategy[ReplaySettings]):
    """In task t, the previous model's samples take (t - 1) / t of the rows. A task takes no more steps for it."""

    name = "replay"
    source = "Shin et al., Continual Learning with Deep Generative Replay, NeurIPS 2017"

    past: Examples | None = None

    def begin_task(self, train: TrainSet) -> Lesson:
        if self.tasks_done:
            usual = min(len(train) * self.world.epochs // ROWS_AN_IMAGE, len(train) * self.tasks_done)
            count = self.settings.replay_images or max(BLOCK, usual)
            drawn = (self.recall(min(BLOCK, count - start)) for start in range(0, count, BLOCK))
            images, labels = zip(*((self.pixels.to_bytes(part.images), part.labels) for part in drawn), strict=True)
            self.past = Examples(torch.cat(images), torch.cat(labels) if self.conditional else None)
        return super().begin_task(train)

    def student_batch(self, batch: Batch) -> Examples:
        return self.mix(batch, self.past) if self.past else super().student_batch(batch)

    def end_task(self, train: TrainSet) -> None:
        super().end_task(train)
        self.past = None


class Distil(Replay):
    name = "distil"
    source = "Masip et al., Continual Learning of Diffusion Models with Generative Distillation, CoLLAs 2024"
    departures = ("The teacher's samples are drawn once a task, with all of the sampler's steps.",)

    teachers: tuple[Backbone, ...] = ()
    """The previous model, during a task. The tuple keeps it out of the checkpoints and in eval mode."""

    @classmethod
    def suits(cls, backbone: type[Backbone]) -> bool:
        return backbone.distillation_loss is not Backbone.distillation_loss

    def begin_task(self, train: TrainSet) -> Lesson:
        self.teachers = (copy.deepcopy(self.backbone).requires_grad_(False),) if self.tasks_done else ()
        return super().begin_task(train)

    def loss_terms(self, batch: Batch) -> Loss:
        if not self.teachers or batch.codes is None:
            return super().loss_terms(batch)
        return self.backbone.distillation_loss(batch, self.teachers[0], batch.codes >= 0)

    def end_task(self, train: TrainSet) -> None:
        super().end_task(train)
        self.teachers = ()
