"""One density over images. A method is a mixture of one or more."""

import copy
import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from bench.networks.gaussian import Gaussian, standard_log_density
from bench.networks.papers import Networks
from bench.networks.pixels import Pixels

RATE_SAMPLES = 16
RESAMPLES_FROM, RESAMPLED = 16, 4
"""Of so many importance samples or more, a CPU differentiates only so many."""
SAME_WEIGHT_NATS = 0.1
BLOCK_NUMBERS = 640_000
"""Decoded pixels that stay in a processor's cache."""


def log_mean_exp(values: Tensor) -> Tensor:
    """Over the first axis."""
    return values.logsumexp(0) - math.log(len(values)) if len(values) > 1 else values[0]


def best_component(elbos: list[Tensor], log_shares: Tensor) -> Tensor:
    """For each image, from each component's ELBOs."""
    return (torch.stack(elbos, 1) + log_shares).argmax(1)


def resamples(samples: int, device: torch.device) -> bool:
    return device.type == "cpu" and samples >= RESAMPLES_FROM


class Component(ABC):
    noise_size: int
    """Standard normal numbers that one importance sample needs; 0 for an exact density."""

    @abstractmethod
    def log_weights(self, x: Tensor, noise: Tensor) -> Tensor:
        """log p(x, z) - log q(z | x), as K x N, for the z that `noise` (K x N x noise_size) draws from q.

        For every image, the mean of exp(log_weights) over the noise must be p(x).
        """

    @abstractmethod
    def sample(self, count: int) -> Tensor:
        """Images like those of the training set."""

    def reconstruct(self, x: Tensor, sampled: bool = False) -> Tensor:
        """The mean image given the posterior's mean or, if `sampled`, given one draw from it."""
        raise NotImplementedError(f"{type(self).__name__} cannot reconstruct images.")

    def rate(self, x: Tensor) -> Tensor:
        """KL(q(z | x) || p(z)) for each image."""
        raise NotImplementedError(f"{type(self).__name__} has no rate.")

    def noise(self, x: Tensor, samples: int) -> Tensor:
        return torch.randn(samples, len(x), self.noise_size, device=x.device)

    def elbo(self, x: Tensor, samples: int = 1) -> Tensor:
        return self.log_weights(x, self.noise(x, samples)).mean(0)

    def iwelbo(self, x: Tensor, samples: int) -> Tensor:
        noise = self.noise(x, samples)
        if resamples(samples, x.device) and torch.is_grad_enabled():
            weights, picks = self._resample(x, noise)
            picked = self.log_weights(x, noise[picks, torch.arange(len(x))])
            # Under dropout or batch statistics, a sample's weight is not the same twice.
            if (picked - weights.gather(0, picks)).abs().max() < SAME_WEIGHT_NATS:
                return log_mean_exp(weights) + (picked - picked.detach()).mean(0)
        return log_mean_exp(self.log_weights(x, noise))

    @torch.no_grad()
    def _resample(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """All log-weights, and for each image a few samples, drawn systematically in proportion to their weights.

        The bound's gradient is the weighted mean of its samples' gradients, so their plain mean is unbiased for it.
        """
        images = max(1, BLOCK_NUMBERS // (len(noise) * x[0].numel()))
        blocks = zip(x.split(images), noise.split(images, 1), strict=True)
        weights = torch.cat([self.log_weights(*block) for block in blocks], 1)
        marks = (torch.arange(RESAMPLED)[:, None] + torch.rand(len(x))) / RESAMPLED
        return weights, (weights.softmax(0).cumsum(0)[:-1] <= marks[:, None]).sum(1)


class GaussianComponent(Component):
    """A VAE with a diagonal Gaussian posterior and the prior N(prior_mean, I).

    Override `log_weights` for another prior. The ELBO and the rate then come from it, and `sample` is yours to write.
    """

    pixels: Pixels
    latent: int
    device: torch.device
    prior_mean: float = 0.0

    @abstractmethod
    def encode(self, x: Tensor) -> Gaussian: ...

    @abstractmethod
    def decode(self, z: Tensor) -> Tensor:
        """Raw pixel outputs for N x latent."""

    @property
    def has_own_weights(self) -> bool:
        return type(self).log_weights is not GaussianComponent.log_weights

    def log_likelihood_given(self, x: Tensor, z: Tensor) -> Tensor:
        """log p(x | z), for z of K x N x latent."""
        return self.pixels.log_prob(self.decode(z.flatten(0, 1)).unflatten(0, z.shape[:2]), x)

    def log_weights(self, x: Tensor, noise: Tensor) -> Tensor:
        posterior = self.encode(x)
        z = posterior.draw(noise)
        prior = standard_log_density(z - self.prior_mean if torch.is_tensor(self.prior_mean) or self.prior_mean else z)
        return self.log_likelihood_given(x, z) + prior - posterior.log_density_of_draw(noise)

    def elbo(self, x: Tensor, samples: int = 1) -> Tensor:
        return super().elbo(x, samples) if self.has_own_weights else self.elbo_under(self.encode(x), x, samples)

    def elbo_under(self, posterior: Gaussian, x: Tensor, samples: int = 1) -> Tensor:
        """`posterior` is `encode(x)`, where the caller has it."""
        if self.has_own_weights:
            return super().elbo(x, samples)
        fit = self.log_likelihood_given(x, posterior.draw(self.noise(x, samples)))
        return (fit.mean(0) if samples > 1 else fit[0]) - posterior.kl(self.prior_mean)

    def reconstruct(self, x: Tensor, sampled: bool = False) -> Tensor:
        posterior = self.encode(x)
        z = posterior.draw(torch.randn_like(posterior.mean)) if sampled else posterior.mean
        return self.pixels.mean(self.decode(z))

    def rate(self, x: Tensor) -> Tensor:
        return self._sampled_rate(x) if self.has_own_weights else self.encode(x).kl(self.prior_mean)

    def _sampled_rate(self, x: Tensor) -> Tensor:
        """With log p(x | z) set to 0, the weights are log p(z) - log q(z | x), whatever p and q are."""
        blind, asked = copy.copy(self), []

        def no_fit(*shape: int) -> Tensor:
            asked.append(shape)
            return x.new_zeros(shape)

        pixels = copy.copy(self.pixels)
        vars(pixels).update(log_prob=lambda raw, _: no_fit(*raw.shape[:-3]))
        vars(blind).update(pixels=pixels, log_likelihood_given=lambda _, z: no_fit(*z.shape[:-1]))
        weights = blind.log_weights(x, self.noise(x, RATE_SAMPLES))
        if not asked:
            raise NotImplementedError(
                f"{type(self).__name__} has no rate. Define rate(x), or take log p(x | z) in its log_weights from "
                "self.log_likelihood_given(x, z)."
            )
        return -weights.mean(0)

    def sample(self, count: int) -> Tensor:
        if self.has_own_weights:
            raise NotImplementedError(
                f"{type(self).__name__} overrides log_weights, so its prior is unknown. Define sample(count): draw z "
                "from the prior, and return self.pixels.draw(self.decode(z))."
            )
        return self.pixels.draw(self.decode(torch.randn(count, self.latent, device=self.device) + self.prior_mean))


class Vae(nn.Module, GaussianComponent):
    """The sequence's VAE, or one with another encoder (to a `Gaussian`) or decoder (to raw pixel outputs)."""

    def __init__(self, networks: Networks, encoder: nn.Module | None = None, decoder: nn.Module | None = None) -> None:
        super().__init__()
        self.pixels = networks.pixels
        self.latent = self.noise_size = networks.world.latent
        self.encoder = networks.encoder() if encoder is None else encoder
        self.decoder = networks.decoder() if decoder is None else decoder

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return next(self.decoder.parameters()).device

    def encode(self, x: Tensor) -> Gaussian:
        return self.encoder(x)

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z)
