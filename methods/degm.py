"""The Dynamic Expansion Graph Model: one node a task, either whole or built on the earlier whole ones."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from bench.method import (
    Batch,
    Gaussian,
    Lesson,
    Method,
    Networks,
    Phase,
    Plan,
    TrainSet,
    Vae,
    VaeSettings,
    World,
    standard_log_density,
)
from bench.methods.thresholds import usual_threshold


class DegmSettings(VaeSettings):
    threshold: NonNegativeFloat | None = None
    """Tau. None takes the sequence's."""
    posterior: Literal["sum", "mixture"] = "sum"
    edges: Literal["adaptive", "unweighted", "near", "equal", "best"] = "adaptive"
    always_basic: bool = False
    specific_epochs: PositiveInt | None = None


class BasicNode(Vae):
    own_bound: Tensor

    def __init__(self, networks: Networks) -> None:
        shared_encoder, shared_decoder = networks.shared_encoder(), networks.shared_decoder()
        encoder = nn.Sequential(shared_encoder, networks.specific_encoder())
        super().__init__(networks, encoder, nn.Sequential(shared_decoder, networks.specific_decoder()))
        self.shared_encoder, self.shared_decoder = shared_encoder, shared_decoder
        self.register_buffer("own_bound", torch.zeros(()))


class SpecificNode(Vae):
    """Two specific halves over the frozen shared halves of basic nodes. z is the weighted sum of the branches' z."""

    edge_weights: Tensor

    def __init__(self, networks: Networks, parents: Sequence[BasicNode], edge_weights: Sequence[float]) -> None:
        super().__init__(networks, networks.specific_encoder(), networks.specific_decoder())
        linked = [(parent, weight) for parent, weight in zip(parents, edge_weights, strict=True) if weight > 0]
        self.shared_encoders = nn.ModuleList(parent.shared_encoder for parent, _ in linked)
        self.shared_decoders = nn.ModuleList(parent.shared_decoder for parent, _ in linked)
        self.register_buffer("edge_weights", torch.tensor([weight for _, weight in linked]))

    def branches(self, x: Tensor) -> Gaussian:
        """Branches x N x latent."""
        mean, log_sigma = self.encoder(torch.cat([half(x) for half in self.shared_encoders]))
        return Gaussian(mean.unflatten(0, (-1, len(x))), log_sigma.unflatten(0, (-1, len(x))))

    def encode(self, x: Tensor) -> Gaussian:
        """The exact density of sum(pi_i z_i). Charging each branch its own KL instead is not a bound."""
        mean, log_sigma = self.branches(x)
        weights = self.edge_weights[:, None, None]
        return Gaussian((weights * mean).sum(0), 0.5 * (2 * (weights.log() + log_sigma)).logsumexp(0))

    def decode(self, z: Tensor) -> Tensor:
        parts = [self.edge_weights[index] * half(z) for index, half in enumerate(self.shared_decoders)]
        return self.decoder(sum(parts[1:], parts[0]))


class MixtureNode(SpecificNode):
    """Theorem 4: z comes from one branch, picked by pi. The last noise coordinate makes the pick."""

    def __init__(self, networks: Networks, parents: Sequence[BasicNode], edge_weights: Sequence[float]) -> None:
        super().__init__(networks, parents, edge_weights)
        self.noise_size += 1

    @property
    def shares(self) -> Tensor:
        return self.edge_weights / self.edge_weights.sum()

    def draw(self, branches: Gaussian, noise: Tensor) -> Tensor:
        uniform = torch.special.ndtr(noise[..., -1:])
        picked = (uniform > self.shares.cumsum(0)[:-1]).sum(-1)
        images = torch.arange(branches.mean.shape[1], device=noise.device)
        return Gaussian(branches.mean[picked, images], branches.log_sigma[picked, images]).draw(noise[..., :-1])

    def log_weights(self, x: Tensor, noise: Tensor) -> Tensor:
        branches = self.branches(x)
        z = self.draw(branches, noise)
        posterior = (branches.log_density(z[:, None]) + self.shares.log()[:, None]).logsumexp(1)
        return self.log_likelihood_given(x, z) + standard_log_density(z) - posterior

    def elbo(self, x: Tensor, samples: int = 1) -> Tensor:
        """Eq. 17."""
        branches = self.branches(x)
        fit = self.log_likelihood_given(x, self.draw(branches, self.noise(x, samples))).mean(0)
        return fit - (self.shares[:, None] * branches.kl()).sum(0)

    def reconstruct(self, x: Tensor, sampled: bool = False) -> Tensor:
        branches = self.branches(x)
        z = self.draw(branches, self.noise(x, 1))[0] if sampled else (self.shares[:, None, None] * branches.mean).sum(0)
        return self.pixels.mean(self.decode(z))

    def rate(self, x: Tensor) -> Tensor:
        """Eq. 17's penalty, an upper bound on the mixture's KL."""
        return (self.shares[:, None] * self.branches(x).kl()).sum(0)

    def sample(self, count: int) -> Tensor:
        return self.pixels.draw(self.decode(torch.randn(count, self.latent, device=self.device)))


def edge_weights(novelty: Sequence[float], rule: str, threshold: float) -> list[float]:
    total, count = sum(novelty), len(novelty)
    if rule == "unweighted":
        return [1.0] * count
    if rule == "near":
        return [float(score <= threshold) for score in novelty]
    if rule == "best":
        return [float(index == novelty.index(min(novelty))) for index in range(count)]
    if rule == "equal" or count == 1 or total == 0:
        return [1 / count] * count
    return [(total - score) / (total * (count - 1)) for score in novelty]


class Degm(Method[DegmSettings]):
    name = "degm"
    source = "Ye and Bors, Lifelong Generative Modelling Using Dynamic Expansion Graph Model, AAAI 2022"
    departures = (
        "Specific nodes use the exact density of the summed latent, so their likelihood is a valid bound.",
        "Each branch passes through the new node's encoder half; with one basic node its edge has weight 1.",
    )
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "degm-elbo": {},
        "degm-iwelbo-5": {"importance_samples": 5},
        "degm-iwelbo-50": {"importance_samples": 50},
        "degm-1": {"specific_epochs": 5},
        "degm-2": {"always_basic": True},
        "degm-4": {"edges": "unweighted"},
        "degm-5": {"edges": "near"},
        "degm-6": {"edges": "equal"},
        "degm-7": {"edges": "best"},
    }

    def __init__(self, settings: DegmSettings, world: World) -> None:
        super().__init__(settings, world)
        self.nodes = nn.ModuleList()

    @classmethod
    def expansion_thresholds(
        cls, settings: DegmSettings, world: World, budget: str, extractor: str
    ) -> dict[str, float]:
        return usual_threshold("degm", settings.threshold, world, budget, extractor)

    def components(self) -> list[Vae]:
        return [node for node in self.nodes if isinstance(node, Vae)]

    def basic_nodes(self) -> list[BasicNode]:
        return [node for node in self.nodes if isinstance(node, BasicNode)]

    def plan(self, train: TrainSet) -> Plan:
        """Eq. 16."""
        if not self.nodes or self.settings.always_basic:
            return {"action": "basic"}
        images = train.take(self.world.kds_images).images
        novelty = [
            abs(node.own_bound.item() - self.settings.mean_bound(node, images, self.world))
            for node in self.basic_nodes()
        ]
        threshold = self.world.thresholds["degm"] if self.settings.threshold is None else self.settings.threshold
        test = {"scores": novelty, "threshold": threshold}
        if min(novelty) > threshold:
            return {"action": "basic", **test}
        return {"action": "specific", "edge_weights": edge_weights(novelty, self.settings.edges, threshold), **test}

    def grow(self, plan: Plan) -> None:
        if plan["action"] == "basic":
            self.nodes.append(BasicNode(self.networks))
        else:
            kind = SpecificNode if self.settings.posterior == "sum" else MixtureNode
            self.nodes.append(kind(self.networks, self.basic_nodes(), plan["edge_weights"]))

    def begin_task(self, train: TrainSet) -> Lesson:
        node = self.components()[-1]
        self.networks.start_at_mean(node.decoder, train.mean())
        if isinstance(node, SpecificNode) and self.settings.specific_epochs:
            return Lesson(epochs=min(self.settings.specific_epochs, self.world.epochs))
        return Lesson()

    def phases(self) -> list[Phase]:
        node = self.components()[-1]

        def loss(batch: Batch) -> Tensor:
            return -self.settings.bound(node, batch.images, self.world).mean()

        return [Phase("node", [*node.encoder.parameters(), *node.decoder.parameters()], loss)]

    def end_task(self, train: TrainSet) -> None:
        if isinstance(node := self.nodes[-1], BasicNode):
            node.own_bound.fill_(self.settings.mean_bound(node, train.take(self.world.kds_images).images, self.world))
