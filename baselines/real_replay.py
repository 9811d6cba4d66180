"""What generative replay would be if its samples were perfect: one VAE that keeps every past training set."""

from itertools import cycle, islice

import torch
from torch import Tensor

from bench.method import Lesson, OneVae, TrainSet, VaeSettings, World


class RealReplay(OneVae):
    name = "elbo-real"
    source = "Ye and Bors, AAAI 2022, supplement, Fig. 1"
    departures = ("It keeps every past training image, which the protocol forbids: a reference, not a rival.",)

    kept: Tensor

    def __init__(self, settings: VaeSettings, world: World) -> None:
        super().__init__(settings, world)
        self.register_buffer("kept", torch.zeros(0, *world.shape, dtype=torch.uint8))

    def begin_task(self, train: TrainSet) -> Lesson:
        if not self.tasks_done:
            return super().begin_task(train)
        rows = cycle(range(len(self.kept)))
        return Lesson(lambda count: self.pixels.from_bytes(self.kept[list(islice(rows, count))]), len(self.kept))

    def end_task(self, train: TrainSet) -> None:
        self.kept = torch.cat([self.kept, self.pixels.to_bytes(train.take(len(train)).images)])
