"""A task's images, on the device if they fit, and the batches cut from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.data import Images
from bench.method import Batch, Examples, Lesson, World
from bench.method.lesson import BLOCK
from bench.metrics import frechet_distance
from bench.networks.pixels import pixels_of
from bench.training.streaming import Streamed, usual_cap

_SUMMED_AT_ONCE = 4 << 20


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(values, order="C")).to(device)


class TaskImages:
    """The `TrainSet` that a method is given. Several sets of images make one, end to end."""

    def __init__(
        self,
        images: Images | Sequence[Images],
        world: World,
        device: torch.device,
        extractor: Callable[[Tensor], Tensor] | None = None,
        memory_cap: int | None = None,
    ) -> None:
        self.world, self.device, self.pixels = world, device, pixels_of(world)
        self.memory_cap = memory_cap or usual_cap(device)
        sets = [images] if isinstance(images, Images) else images
        streamed = Streamed([each.pixels for each in sets], device)
        self._stored: Tensor | Streamed | None = streamed.whole() if streamed.nbytes <= self.memory_cap else streamed
        labels = [each.labels for each in sets if each.labels is not None]
        self.labels = on_device(np.concatenate(labels), device) if labels else None
        self._extractor = extractor

    def __len__(self) -> int:
        return len(self.stored)

    @property
    def stored(self) -> Tensor | Streamed:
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
        # Summing widens each byte to eight.
        rows = max(1, min(_SUMMED_AT_ONCE, self.memory_cap // 32) // math.prod(self.world.shape))
        total = torch.zeros(self.world.shape, dtype=torch.long, device=self.device)
        for block in torch.arange(len(self.stored), device=self.device).split(rows):
            total += self.stored.index_select(0, block).sum(0)
        return total / (255 * len(self.stored))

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
    """The task and its replay set. Unless it streams, a batch is cut from device tensors, as a graph needs."""

    streams = False

    def __init__(self, task: TaskImages, lesson: Lesson, folder: Path | None = None) -> None:
        """A replay set that does not fit goes into a temporary file in `folder`."""
        self.pixels, self.device = task.pixels, task.device
        self.stored, self.labels = task.stored, task.labels
        self.codes: Tensor | None = None
        if lesson.replay and lesson.replay_count:
            blocks = self._replayed(lesson.replay, lesson.replay_count, task.world.shape)
            # Joining makes a second copy of the task.
            needed = (2 * len(task) + lesson.replay_count) * math.prod(task.world.shape)
            if isinstance(self.stored, Tensor) and needed <= task.memory_cap:
                self.stored = _extended(self.stored, blocks, lesson.replay_count)
            else:
                self.stored = Streamed.extended(self.stored, blocks, folder)
        self.streams = isinstance(self.stored, Streamed)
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

    def _replayed(
        self, replay: Callable[[int], Tensor | Examples], count: int, shape: tuple[int, ...]
    ) -> Iterator[Tensor]:
        """Blocks of bytes. After the last, their labels and codes have joined the task's."""
        real = len(self.stored)
        labels, codes = [], []
        for start in range(0, count, BLOCK):
            drawn = replay(rows := min(BLOCK, count - start))
            drawn = Examples(drawn) if isinstance(drawn, Tensor) else drawn
            if drawn.images.shape != (rows, *shape):
                raise ValueError(f"replay({rows}) gave shape {tuple(drawn.images.shape)}, not {(rows, *shape)}")
            yield self.pixels.to_bytes(drawn.images)
            labels += [] if drawn.labels is None else [drawn.labels]
            codes += [] if drawn.codes is None else [drawn.codes]
        if self.labels is not None:
            # Where replay has no labels of its own, as in an unsupervised part, cross-entropy ignores -100.
            self.labels = torch.cat([self.labels, *(labels or [self.labels.new_full((count,), -100)])])
        if codes:
            self.codes = torch.cat([codes[0].new_full((real,), -1), *codes])


def _extended(stored: Tensor, blocks: Iterator[Tensor], count: int) -> Tensor:
    joined = torch.cat([stored, stored.new_empty(()).expand(count, *stored.shape[1:])])
    for block, rows in zip(blocks, joined[len(stored) :].split(BLOCK), strict=True):
        rows.copy_(block)
    return joined


def _pick(values: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if values is None else values.index_select(0, rows)
