"""Flow matching, along straight paths from noise at time 0 to images at time 1. The U-Net predicts a path's end."""

from itertools import pairwise
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from bench.method import (
    Ability,
    Adam,
    Backbone,
    Batch,
    Phase,
    Settings,
    TrainSet,
    UNet,
    World,
    averaging_step,
    has_fast_bfloat16,
)
from bench.methods.lineage import rise_hold_fall

LEAST_NOISE = 0.05
"""Bounds the weight of nearly clean images in the loss."""


class FlowSettings(Settings):
    conditional: bool = False
    """Learn and draw each class by its label."""
    sampling_steps: PositiveInt = 16
    """Each is one pass through the network."""
    averaging: float = Field(0.99, ge=0, lt=1)
    """The decay of the weights' moving average, which replaces them when a task ends."""
    bfloat16_sampling: bool = True
    """Run the sampler's network in bfloat16 where that is fast. The path itself is always in float32."""


class Flow(Backbone[FlowSettings]):
    name = "flow"
    source = "Lipman et al., Flow Matching for Generative Modeling, ICLR 2023"
    own_networks = True

    average: Tensor
    """Empty between tasks."""

    def __init__(self, settings: FlowSettings, world: World) -> None:
        super().__init__(settings, world)
        self.network = UNet(world, world.classes if settings.conditional else None)
        self.register_buffer("average", torch.zeros(0))

    @classmethod
    def abilities(cls, settings: Any, world: World) -> set[Ability]:
        return {Ability.SAMPLE, Ability.SAMPLE_CLASS} if settings.conditional and world.classes else {Ability.SAMPLE}

    @classmethod
    def refusal(cls, settings: Any, world: World) -> str | None:
        if world.binary:
            return "it needs continuous images"
        if settings.conditional and not world.classes:
            return "it is class-conditional, and these images have no classes"
        return None

    def noised(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A random point on each image's path, its time, and the path's end: the image, from -1 to 1."""
        ends = 2 * self.pixels.to_unit(images) - 1
        time = torch.randn(len(images), device=self.device).sigmoid()
        return torch.randn_like(ends).lerp(ends, time.view(-1, 1, 1, 1)), time, ends

    def error(self, x: Tensor, time: Tensor, labels: Tensor | None, ends: Tensor) -> Tensor:
        """Half the squared error of the velocity, which is (end - x) / (1 - time)."""
        errors = (self.network(x, time, labels) - ends).square().sum((1, 2, 3))
        return (errors / (1 - time).clamp_min(LEAST_NOISE).square()).mean() / 2

    def loss(self, batch: Batch) -> Tensor:
        x, time, ends = self.noised(batch.images)
        return self.error(x, time, batch.labels, ends)

    def distillation_loss(self, batch: Batch, teacher: Backbone, replayed: Tensor) -> Tensor:
        assert isinstance(teacher, Flow)
        x, time, ends = self.noised(batch.images)
        with torch.no_grad():
            ends = teacher.network(x, time, batch.labels).where(replayed.view(-1, 1, 1, 1), ends)
        return self.error(x, time, batch.labels, ends)

    def begin_task(self, train: TrainSet) -> None:
        self.average = torch.zeros(sum(weight.numel() for weight in self.parameters()), device=self.device)
        torch._foreach_copy_(self.averages(), list(self.parameters()))

    def averages(self) -> list[Tensor]:
        """Views of `average`, each laid out as its weight is."""
        weights = list(self.parameters())
        parts = self.average.split([weight.numel() for weight in weights])
        return [part.as_strided(weight.shape, weight.stride()) for part, weight in zip(parts, weights, strict=True)]

    def phases(self) -> list[Phase]:
        update_average = averaging_step(self.averages(), self.parameters(), self.settings.averaging)
        adam = Adam(betas=(0.9, 0.99), clip_norm=1, schedule=rise_hold_fall)
        return [Phase("flow", self.parameters(), self.loss, adam, update_average)]

    def end_task(self, train: TrainSet) -> None:
        torch._foreach_copy_(list(self.parameters()), self.averages())
        self.average = self.average.new_zeros(0)

    @torch.no_grad()
    def sample(self, count: int, labels: Tensor | None = None) -> Tensor:
        """Two-step Adams-Bashforth, whose steps shorten towards the image."""
        x, steps = torch.randn(count, *self.world.shape, device=self.device), self.settings.sampling_steps
        times = [1 - (1 - step / steps) ** 2 for step in range(steps + 1)]
        fast = self.settings.bfloat16_sampling and has_fast_bfloat16(self.device)
        earlier = None
        with torch.autocast(self.device.type, torch.bfloat16, enabled=fast):
            for now, then in pairwise(times):
                ends = self.network(x, x.new_full((1,), now), labels).float()
                velocity = midway = (ends - x) / (1 - now)
                if earlier:
                    midway = velocity + (velocity - earlier[1]) * ((then - now) / (2 * (now - earlier[0])))
                x, earlier = x + (then - now) * midway, (now, velocity)
        low, high = self.world.pixel_range
        return low + (high - low) / 2 * (ends.clamp(-1, 1) + 1)
