"""Replay from a buffer of fixed size, in which every past task has an equal share."""

import torch
from pydantic import PositiveInt

from bench.method import Lesson, OneVae, VaeSettings


class BufferSettings(VaeSettings):
    capacity: PositiveInt = 200


class BufferReplay(OneVae):
    name = "buffer-replay"
    source = "After Chaudhry et al., On Tiny Episodic Memories in Continual Learning, 2019"
    Settings = BufferSettings

    def __init__(self, settings, world):
        super().__init__(settings, world)
        # Buffers are saved with the model, moved to its device and counted in stored_bytes.
        self.register_buffer("memory", torch.zeros(0, *world.shape, dtype=torch.uint8))

    def begin_task(self, train):
        if not self.tasks_done:
            return super().begin_task(train)
        return Lesson(replay=self.recall, replay_count=len(train))

    def recall(self, count):
        rows = torch.randint(len(self.memory), (count,), device=self.device)
        return self.pixels.from_bytes(self.memory[rows])

    def end_task(self, train):
        share = max(1, self.settings.capacity // (self.tasks_done + 1))
        new = self.pixels.to_bytes(train.take(share).images)
        kept = torch.randperm(len(self.memory), device=self.device)[: self.settings.capacity - len(new)]
        self.memory = torch.cat([self.memory[kept], new])
