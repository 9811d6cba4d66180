"""A task's images on the device, and the batches cut from them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bench.data import Images
from bench.method import Batch, Examples, Lesson, World
from bench.method.lesson import BLOCK
from bench.metrics import frechet_distance
from bench.networks.pixels import pixels_of


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(values, order="C")).to(device)


class TaskImages:
    """The `TrainSet` that a method is given."""

    def __init__(
        self, images: Images, world: World, device: torch.device, extractor: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        self.world, self.device, self.pixels = world, device, pixels_of(world)
        self._stored: Tensor | None = on_device(images.pixels, device)
        self.labels = None if images.labels is None else on_device(images.labels, device)
        self._extractor = extractor

    def __len__(self) -> int:
        return len(self.stored)

    @property
    def stored(self) -> Tensor:
        if self._stored is None:
            raise RuntimeError("This task has ended, and a method may not read a past task's images.")
        return self._stored

    def close(self) -> None:
        self._stored = self.labels = None

    def take(self, count: int) -> Examples:
        return self._rows(torch.randperm(len(self), device=self.device)[:count])

    def draw(self, count: int) -> Examples:
        return self._rows(torch.randint(len(self), (count,), device=self.device))

    def mean(self) -> Tensor:
        return torch.stack([part.sum(0) for part in self.stored.split(10 * BLOCK)]).sum(0) / (255 * len(self))

    def frechet_distance(self, images: Tensor) -> float:
        return frechet_distance(self._features(images), self._own_features)

    @cached_property
    def _own_features(self) -> Tensor:
        return self._features(self.take(self.world.kds_images).images)

    def _features(self, images: Tensor) -> Tensor:
        if self._extractor is None:
            raise RuntimeError("A method that calls frechet_distance must return True from needs_features.")
        return self._extractor(self.pixels.to_unit(images))

    def _rows(self, rows: Tensor) -> Examples:
        return Examples(self.pixels.from_bytes(self.stored.index_select(0, rows)), _pick(self.labels, rows))


class Feed:
    """The task and its replay set. Cutting a batch reads only device tensors, so it can be captured in a graph."""

    def __init__(self, task: TaskImages, lesson: Lesson) -> None:
        self.pixels, self.device = task.pixels, task.device
        self.stored, self.labels = task.stored, task.labels
        self.codes: Tensor | None = None
        if lesson.replay and lesson.replay_count:
            self._add_replay(lesson.replay, lesson.replay_count)
        batch_size = min(task.world.batch_size, len(self.stored))
        self.epoch_steps = len(self.stored) // batch_size
        self.steps = self.epoch_steps * (task.world.epochs if lesson.epochs is None else lesson.epochs)
        self._order = torch.zeros(self.epoch_steps, batch_size, dtype=torch.long, device=self.device)

    def shuffle(self) -> None:
        order = torch.randperm(len(self.stored), device=self.device)
        self._order.copy_(order[: self._order.numel()].view_as(self._order))

    def batch(self, step: Tensor, steps: int) -> Batch:
        rows = self._order.index_select(0, step.view(1) % self.epoch_steps)[0]
        return Batch(*self.examples(rows), step, steps)

    def examples(self, rows: Tensor) -> Examples:
        images = self.pixels.from_bytes(self.stored.index_select(0, rows))
        return Examples(images, _pick(self.labels, rows), _pick(self.codes, rows))

    def _add_replay(self, replay: Callable[[int], Tensor | Examples], count: int) -> None:
        real = len(self.stored)
        self.stored = torch.cat([self.stored, self.stored.new_empty(()).expand(count, *self.stored.shape[1:])])
        labels, codes = [], []
        for start in range(real, real + count, BLOCK):
            rows = self.stored[start : start + BLOCK]
            drawn = replay(len(rows))
            drawn = Examples(drawn) if isinstance(drawn, Tensor) else drawn
            if drawn.images.shape != rows.shape:
                raise ValueError(f"replay({len(rows)}) gave shape {tuple(drawn.images.shape)}, not {tuple(rows.shape)}")
            rows.copy_(self.pixels.to_bytes(drawn.images))
            labels += [] if drawn.labels is None else [drawn.labels]
            codes += [] if drawn.codes is None else [drawn.codes]
        if self.labels is not None:
            # Where replay has no labels of its own, as in an unsupervised part, cross-entropy ignores -100.
            self.labels = torch.cat([self.labels, *(labels or [self.labels.new_full((count,), -100)])])
        if codes:
            self.codes = torch.cat([codes[0].new_full((real,), -1), *codes])


def _pick(values: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if values is None else values.index_select(0, rows)
