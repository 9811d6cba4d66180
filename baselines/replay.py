"""Generative replay: one VAE that trains on its own samples beside each new task."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from bench.method import (
    Lesson,
    Networks,
    OneVae,
    TrainSet,
    Vae,
    VaeSettings,
    standard_log_density,
)


class ReplaySettings(VaeSettings):
    layers: int = Field(1, ge=1, le=2)
    """Stochastic layers."""


class TwoLayerVae(Vae):
    """p(z2) p(z1 | z2) p(x | z1), with one z2 drawn for each z1."""

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks)
        lower, upper = self.latent, max(1, self.latent // 2)
        self.noise_size = lower + upper
        self.upper_encoder = nn.Sequential(networks.dense(lower, lower, lower), networks.head(lower, upper))
        self.upper_decoder = nn.Sequential(networks.dense(upper, lower, lower), networks.head(lower, lower))

    def draw(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """z1, and log p(z1, z2) - log q(z1, z2 | x)."""
        lower_noise, upper_noise = noise[..., : self.latent], noise[..., self.latent :]
        lower = self.encode(x)
        z1 = lower.draw(lower_noise)
        upper = self.upper_encoder(z1)
        z2 = upper.draw(upper_noise)
        prior = standard_log_density(z2) + self.upper_decoder(z2).log_density(z1)
        return z1, prior - lower.log_density_of_draw(lower_noise) - upper.log_density_of_draw(upper_noise)

    def log_weights(self, x: Tensor, noise: Tensor) -> Tensor:
        z1, ratio = self.draw(x, noise)
        return self.log_likelihood_given(x, z1) + ratio

    def sample(self, count: int) -> Tensor:
        noise = torch.randn(count, self.noise_size, device=self.device)
        z1 = self.upper_decoder(noise[:, self.latent :]).draw(noise[:, : self.latent])
        return self.pixels.draw(self.decode(z1))


class Replay(OneVae[ReplaySettings]):
    name = "elbo-gr"
    source = "Ye and Bors, AAAI 2022, Table 1, on the networks of Burda et al., ICLR 2016"
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "iwelbo-gr-5": {"importance_samples": 5},
        "iwelbo-gr-50": {"importance_samples": 50},
        "elbo-gr-2layer": {"layers": 2},
        "iwelbo-gr-50-2layer": {"layers": 2, "importance_samples": 50},
    }

    def make_vae(self) -> Vae:
        return Vae(self.networks) if self.settings.layers == 1 else TwoLayerVae(self.networks)

    def begin_task(self, train: TrainSet) -> Lesson:
        return Lesson(self.vae.sample, len(train)) if self.tasks_done else super().begin_task(train)
