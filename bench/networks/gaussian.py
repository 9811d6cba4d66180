"""Diagonal Gaussians, without the checks and broadcasting of torch.distributions."""

import math
from typing import NamedTuple

from torch import Tensor

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def standard_log_density(z: Tensor) -> Tensor:
    return -0.5 * z.square().sum(-1) - z.shape[-1] * HALF_LOG_TWO_PI


class Gaussian(NamedTuple):
    mean: Tensor
    log_sigma: Tensor

    def draw(self, noise: Tensor) -> Tensor:
        return self.mean.addcmul(self.log_sigma.exp(), noise)

    def log_density(self, z: Tensor) -> Tensor:
        return self.log_density_of_draw((z - self.mean) * (-self.log_sigma).exp())

    def log_density_of_draw(self, noise: Tensor) -> Tensor:
        """The density at `draw(noise)`."""
        return standard_log_density(noise) - self.log_sigma.sum(-1)

    def kl(self, prior_mean: Tensor | float = 0.0) -> Tensor:
        """KL divergence to N(prior_mean, I)."""
        return (0.5 * ((self.mean - prior_mean).square() + (2 * self.log_sigma).expm1()) - self.log_sigma).sum(-1)
