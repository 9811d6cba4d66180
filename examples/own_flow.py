"""Flow matching, with replay of its own samples. It can sample, and nothing else."""

import torch
from pydantic import PositiveInt

from bench.method import Adam, Lesson, Method, Phase, Settings, UNet


class OwnFlowSettings(Settings):
    sampling_steps: PositiveInt = 8
    replay: bool = True


class OwnFlow(Method[OwnFlowSettings]):
    name = "own-flow"
    source = "After Lipman et al., Flow Matching for Generative Modeling, 2023"
    own_networks = True

    @classmethod
    def refusal(cls, settings, world):
        return "it needs continuous images" if world.binary else None

    def __init__(self, settings, world):
        super().__init__(settings, world)
        self.network = UNet(world)

    def begin_task(self, train):
        # The samples are drawn before the first step, so they show the past tasks: each gets as many as the new one.
        return Lesson(replay=self.sample, replay_count=len(train) * self.tasks_done * self.settings.replay)

    def phases(self):
        adam = Adam(clip_norm=1, schedule=lambda progress: 1 - progress)
        return [Phase("flow", self.network.parameters(), self.loss, adam)]

    def loss(self, batch):
        """From a point on the straight path between noise and an image, predict the image."""
        images = 2 * self.pixels.to_unit(batch.images) - 1
        time = torch.rand(len(images), device=self.device)
        x = torch.randn_like(images).lerp(images, time.view(-1, 1, 1, 1))
        return (self.network(x, time) - images).square().mean()

    def sample(self, count):
        """Euler steps, each towards the predicted image."""
        x, steps = torch.randn(count, *self.world.shape, device=self.device), self.settings.sampling_steps
        for step in range(steps):
            x = x.lerp(self.network(x, x.new_full((count,), step / steps)), 1 / (steps - step))
        low, high = self.world.pixel_range
        return low + (high - low) * (x.clamp(-1, 1) + 1) / 2
