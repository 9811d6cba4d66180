"""Replay of real images."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from bench.method import Batch, Examples, Settings, Strategy, TrainSet, World


class BufferSettings(Settings):
    capacity: PositiveInt = 200


class Buffer(Strategy[BufferSettings]):
    """A reservoir, in which every image seen is equally likely to be. In task t it takes (t - 1) / t of the rows."""

    name = "buffer"
    source = "Chaudhry et al., On Tiny Episodic Memories in Continual Learning, 2019"

    images: Tensor
    labels: Tensor
    seen: Tensor

    def __init__(self, settings: BufferSettings, world: World) -> None:
        super().__init__(settings, world)
        self.register_buffer("images", torch.zeros(0, *world.shape, dtype=torch.uint8))
        self.register_buffer("labels", torch.zeros(0, dtype=torch.long))
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))

    def student_batch(self, batch: Batch) -> Examples:
        if not self.tasks_done:
            return super().student_batch(batch)
        return self.mix(batch, Examples(self.images, self.labels if self.conditional else None))

    def end_task(self, train: TrainSet) -> None:
        super().end_task(train)
        places = torch.randperm(int(self.seen) + len(train), device=self.device)[: self.settings.capacity]
        kept = torch.randperm(len(self.images), device=self.device)[: int((places < self.seen).sum())]
        new = train.take(len(places) - len(kept))
        self.images = torch.cat([self.images[kept], self.pixels.to_bytes(new.images)])
        if self.conditional and new.labels is not None:
            self.labels = torch.cat([self.labels[kept], new.labels])
        self.seen += len(train)
