"""The WGAN-GP of which D-TS makes its teacher."""

import torch
from torch import Tensor

from bench.method import (
    NOISE_INPUTS,
    Backbone,
    Batch,
    Phase,
    Settings,
    TrainSet,
    World,
    critic_loss,
    critic_phase,
    gan_adam,
)


class Gan(Backbone):
    name = "gan"
    source = "Gulrajani et al., Improved Training of Wasserstein GANs, NeurIPS 2017"

    def __init__(self, settings: Settings, world: World) -> None:
        super().__init__(settings, world)
        self.generator, self.critic = self.networks.decoder(NOISE_INPUTS), self.networks.critic()

    def begin_task(self, train: TrainSet) -> None:
        if not self.tasks_done:
            self.networks.start_at_mean(self.generator, train.mean())

    def critic_loss(self, batch: Batch) -> Tensor:
        return critic_loss(self.critic, batch.images, self.sample(len(batch.images)))

    def loss(self, batch: Batch) -> Tensor:
        return -self.critic(self.sample(len(batch.images))).float().mean()

    def phases(self) -> list[Phase]:
        return [
            critic_phase(self.critic, self.critic_loss, self.world),
            Phase("generator", self.generator.parameters(), self.loss, gan_adam(self.world)),
        ]

    def sample(self, count: int) -> Tensor:
        return self.pixels.draw(self.generator(torch.randn(count, NOISE_INPUTS, device=self.device)))
