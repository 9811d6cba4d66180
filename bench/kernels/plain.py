"""The references: eager float32 PyTorch with its default settings, as a competent user would write it.

They copy the product's layers and weights, and share none of its losses, optimiser or loop.
"""

import math
from abc import ABC, abstractmethod
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from bench.method import NOISE_INPUTS, Method

SAMPLES_AT_ONCE = 1000
"""With all 5,000, the reference's time depends on whether the allocator returns its memory to the system."""


def log_weights(vae: Any, x: Tensor, samples: int) -> Tensor:
    """log p(x, z) - log q(z | x) for binary images, as samples x N."""
    mean, log_sigma = vae.encoder(x)
    noise = torch.randn(samples, *mean.shape, device=x.device)
    z = mean + log_sigma.exp() * noise
    logits = vae.decoder(z).flatten(2)
    fit = -F.binary_cross_entropy_with_logits(logits, x.flatten(1).expand_as(logits), reduction="none").sum(-1)
    return fit + (0.5 * (noise.square() - z.square()) + log_sigma).sum(-1)


def log_weights_by_distributions(vae: Any, x: Tensor, samples: int) -> Tensor:
    """The same with torch.distributions, as most VAE code has it."""
    mean, log_sigma = vae.encoder(x)
    posterior, prior = Normal(mean, log_sigma.exp()), Normal(torch.zeros_like(mean), torch.ones_like(mean))
    z = posterior.rsample((samples,))
    fit = Bernoulli(logits=vae.decoder(z).flatten(2)).log_prob(x.flatten(1)).sum(-1)
    return fit + (prior.log_prob(z) - posterior.log_prob(z)).sum(-1)


@torch.no_grad()
def log_likelihood(vaes: list[Any], images: Tensor, samples: int, lean: bool) -> Tensor:
    """Of a uniform mixture, an image at a time."""
    weigh = log_weights if lean else log_weights_by_distributions
    counts = [min(SAMPLES_AT_ONCE, samples - start) for start in range(0, samples, SAMPLES_AT_ONCE)]
    totals = [torch.cat([weigh(vae, x, n) for vae in vaes for n in counts]).logsumexp(0) for x in images.split(1)]
    return torch.cat(totals) - math.log(samples * len(vaes))


@torch.no_grad()
def flow_samples(network: nn.Module, shape: tuple[int, ...], steps: int, count: int) -> Tensor:
    """Two-step Adams-Bashforth."""
    x = torch.randn(count, *shape, device=next(network.parameters()).device)
    history: list[tuple[float, Tensor]] = []
    for now, then in pairwise(1 - (1 - step / steps) ** 2 for step in range(steps + 1)):
        ends = network(x, x.new_full((count,), now))
        slope = velocity = (ends - x) / (1 - now)
        for before, earlier in history:
            slope = velocity + (velocity - earlier) * (then - now) / (2 * (now - before))
        x, history = x + (then - now) * slope, [(now, velocity)]
    return (ends.clamp(-1, 1) + 1) / 2


def _kl(mean: Tensor, log_sigma: Tensor) -> Tensor:
    return 0.5 * (mean.square() + (2 * log_sigma).exp() - 1 - 2 * log_sigma).sum(1).mean()


def _squared_error(raw: Tensor, x: Tensor) -> Tensor:
    return F.mse_loss(raw.sigmoid(), x, reduction="sum") / len(x)


def _descend(optimiser: torch.optim.Adam, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()


class PlainTraining(ABC):
    """Draws random numbers in the product's order, so that from one seed the two can be compared step for step."""

    def __init__(self, method: Method, stored: Tensor) -> None:
        self.model: Any = deepcopy(method, {id(getattr(method, "task", None)): None})
        self.model.to(memory_format=torch.contiguous_format).requires_grad_()
        for layer in self.model.modules():
            if isinstance(layer, nn.Conv2d):
                layer.__class__ = nn.Conv2d  # PyTorch's own algorithm, in place of the product's.
        self.world, self.images = method.world, stored / 255
        self.optimisers = self.make_optimisers()

    @abstractmethod
    def make_optimisers(self) -> list[torch.optim.Adam]: ...

    @abstractmethod
    def step(self, x: Tensor) -> None: ...

    def draw(self, count: int) -> Tensor:
        x = self.images[torch.randint(len(self.images), (count,), device=self.images.device)]
        return torch.bernoulli(x) if self.world.binary else x

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.step(self.draw(self.world.batch_size))


class PlainBinaryVae(PlainTraining):
    def make_optimisers(self) -> list[torch.optim.Adam]:
        return [torch.optim.Adam(self.model.vae.parameters(), 1e-4, eps=1e-4)]

    def step(self, x: Tensor) -> None:
        weights = log_weights(self.model.vae, x, self.model.settings.importance_samples)
        _descend(self.optimisers[0], -weights.logsumexp(0).mean())


class PlainDegm(PlainTraining):
    def make_optimisers(self) -> list[torch.optim.Adam]:
        node = self.model.nodes[-1]
        return [torch.optim.Adam([*node.encoder.parameters(), *node.decoder.parameters()], 2e-4, (0.5, 0.999))]

    def step(self, x: Tensor) -> None:
        node = self.model.nodes[-1]
        mean, log_sigma = node.encoder(x)
        z = mean + log_sigma.exp() * torch.randn_like(mean)
        _descend(self.optimisers[0], _squared_error(node.decoder(z), x) + _kl(mean, log_sigma))


class PlainDts(PlainTraining):
    def make_optimisers(self) -> list[torch.optim.Adam]:
        gan = [torch.optim.Adam(net.parameters(), 1e-4, (0.5, 0.9)) for net in (self.model.critic, self.expert)]
        return [*gan, torch.optim.Adam(self.model.student.parameters(), 2e-4, (0.5, 0.999))]

    @property
    def expert(self) -> nn.Module:
        return self.model.experts[-1]

    def generate(self, expert: nn.Module, count: int) -> Tensor:
        return expert(torch.randn(count, NOISE_INPUTS, device=self.images.device)).sigmoid()

    def step(self, x: Tensor) -> None:
        _descend(self.optimisers[0], self.critic_loss(x))
        _descend(self.optimisers[1], -self.model.critic(self.generate(self.expert, len(x))).mean())
        _descend(self.optimisers[2], self.student_loss(*self.student_batch(len(x))))

    def critic_loss(self, real: Tensor) -> Tensor:
        critic = self.model.critic
        with torch.no_grad():
            fake = self.generate(self.expert, len(real))
        between = (real + torch.rand(len(real), 1, 1, 1, device=real.device) * (fake - real)).requires_grad_()
        (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
        return critic(fake).mean() - critic(real).mean() + 10 * (slope.flatten(1).norm(dim=1) - 1).square().mean()

    @torch.no_grad()
    def student_batch(self, count: int) -> tuple[Tensor, Tensor]:
        experts = self.model.experts
        each = math.ceil(count / (len(experts) + 1))
        pool = torch.cat([*(self.generate(expert, each) for expert in experts), self.draw(each)])
        rows = torch.rand(len(pool), device=pool.device).argsort()[:count]
        return pool[rows], (rows // each).clamp(max=len(experts) - 1)

    def student_loss(self, x: Tensor, codes: Tensor) -> Tensor:
        student = self.model.student
        mean, log_sigma = student.vae.encoder(x)
        z = mean + log_sigma.exp() * torch.randn_like(mean)
        logits = student.head(z)
        raw = student.decoder(torch.cat([z, F.gumbel_softmax(logits, tau=0.1)], 1))
        return _squared_error(raw, x) + _kl(mean - codes[:, None], log_sigma) + F.cross_entropy(logits, codes)


class PlainFlow(PlainTraining):
    """At the rate of a task's first step."""

    def make_optimisers(self) -> list[torch.optim.Adam]:
        self.network = self.model.backbone.network
        self.average = AveragedModel(self.network, multi_avg_fn=get_ema_multi_avg_fn(0.99))
        return [torch.optim.Adam(self.network.parameters(), 0.05 * self.world.learning_rate, (0.9, 0.99))]

    def step(self, x: Tensor) -> None:
        ends, time = 2 * x - 1, torch.randn(len(x), device=x.device).sigmoid()
        along = time.view(-1, 1, 1, 1)
        noisy = (1 - along) * torch.randn_like(ends) + along * ends
        loss = ((self.network(noisy, time) - ends) / (1 - along).clamp(min=0.05)).square().sum() / (2 * len(x))
        self.optimisers[0].zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1)
        self.optimisers[0].step()
        self.average.update_parameters(self.network)
