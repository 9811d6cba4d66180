"""CURL with labels: a VAE with one latent Gaussian a class, which replays from a snapshot of itself."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method import (
    Ability,
    Batch,
    Examples,
    Gaussian,
    Lesson,
    Method,
    Networks,
    OneClassifier,
    Phase,
    Plan,
    Settings,
    TrainSet,
    World,
    labels_of,
)


class CurlSettings(Settings):
    latent: PositiveInt = 32


class ClassMixture(nn.Module):
    """q(y | x) and each class's q(z | x, y) on one body, with a learned p(z | y)."""

    def __init__(self, networks: Networks, classes: int, latent: int) -> None:
        super().__init__()
        self.pixels, self.classes = networks.pixels, classes
        self.body, self.decoder = networks.body(), networks.decoder(latent)
        self.category = networks.linear(networks.features, classes)
        self.posteriors = networks.head(latent=classes * latent)
        self.prior = networks.head(classes, latent)

    def loss(self, x: Tensor, labels: Tensor) -> Tensor:
        """The negative ELBO of the labelled class's component, less log q(y | x)."""
        features, one_hot = self.body(x), F.one_hot(labels, self.classes).float()
        each = (part.unflatten(1, (self.classes, -1)) for part in self.posteriors(features))
        posterior, prior = Gaussian(*((part * one_hot[..., None]).sum(1) for part in each)), self.prior(one_hot)
        whitened = Gaussian(
            (posterior.mean - prior.mean) * (-prior.log_sigma).exp(), posterior.log_sigma - prior.log_sigma
        )
        fit = self.pixels.log_prob(self.decoder(posterior.draw(torch.randn_like(posterior.mean))), x)
        return (whitened.kl() - fit).mean() + F.cross_entropy(self.category(features).float(), labels)

    @torch.no_grad()
    def draw(self, labels: Tensor) -> Tensor:
        prior = self.prior(F.one_hot(labels, self.classes).float())
        return self.pixels.draw(self.decoder(prior.draw(torch.randn_like(prior.mean))))


class Curl(Method[CurlSettings]):
    name = "curl"
    source = "Rao et al., Continual Unsupervised Representation Learning, NeurIPS 2019"
    departures = ("It has one component a class from the start, replays them uniformly, and snapshots between tasks.",)

    snapshot: ClassMixture

    def __init__(self, settings: CurlSettings, world: World) -> None:
        super().__init__(settings, world)
        assert world.classes
        self.mixture = ClassMixture(self.networks, world.classes, settings.latent)

    @classmethod
    def abilities(cls, settings: CurlSettings, world: World) -> set[Ability]:
        return super().abilities(settings, world) - {Ability.TEACH}

    @classmethod
    def refusal(cls, settings: CurlSettings, world: World) -> str | None:
        return OneClassifier.refusal(settings, world)

    def grow(self, plan: Plan) -> None:
        if self.tasks_done:
            self.snapshot = copy.deepcopy(self.mixture)

    def begin_task(self, train: TrainSet) -> Lesson:
        if not self.tasks_done:
            self.networks.start_at_mean(self.mixture.decoder, train.mean())
        return Lesson()

    def student_batch(self, batch: Batch) -> Examples:
        images, labels = batch.images, labels_of(batch)
        if self.tasks_done:
            # Both batches are made and one is kept, so that every step runs the same kernels.
            replaying, recalled = batch.step % 2 == 1, torch.randint_like(labels, self.mixture.classes)
            images, labels = self.snapshot.draw(recalled).where(replaying, images), recalled.where(replaying, labels)
        return Examples(images, labels)

    def loss(self, batch: Batch) -> Tensor:
        images, labels, _ = self.student_batch(batch)
        assert labels is not None
        return self.mixture.loss(images, labels)

    def phases(self) -> list[Phase]:
        return [Phase("mixture", self.mixture.parameters(), self.loss)]

    def classify(self, x: Tensor) -> Tensor:
        return self.mixture.category(self.mixture.body(x))

    def sample(self, count: int, labels: Tensor | None = None) -> Tensor:
        labels = torch.randint(self.mixture.classes, (count,), device=self.device) if labels is None else labels
        return self.mixture.draw(labels)

    def sample_class(self, label: int, count: int) -> Tensor:
        return self.mixture.draw(torch.full((count,), label, device=self.device))

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        return [partial(self.sample_class, label) for label in range(self.mixture.classes)]

    def deployed(self) -> nn.Module:
        return self.mixture
