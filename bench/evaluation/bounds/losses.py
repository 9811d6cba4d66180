"""The two settings of the theory: reconstruction under squared loss (DEGM), classes under the 0-1 loss (D-TS)."""

from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.nn import functional as F

from bench.evaluation.bounds import discrepancy
from bench.evaluation.bounds.samples import Sample
from bench.method import Method, Networks, World


class Loss(ABC):
    """Its values lie in [0, 1]."""

    def __init__(self, world: World) -> None:
        self.world, self.networks = world, Networks(world)
        self.pixels = self.networks.pixels

    def flat(self, sample: Sample) -> Tensor:
        return self.pixels.to_unit(self.pixels.from_bytes(sample.stored)).flatten(1)

    @abstractmethod
    def network(self, sample: Sample) -> nn.Module:
        """A fresh auxiliary model, to be fitted to this sample."""

    @abstractmethod
    def objective(self, network: nn.Module, x: Tensor, labels: Tensor | None) -> Tensor: ...

    @abstractmethod
    def truth(self, x: Tensor, labels: Tensor | None) -> Tensor: ...

    @abstractmethod
    def of_network(self, network: nn.Module, x: Tensor) -> Tensor: ...

    @abstractmethod
    def of_method(self, method: Method, x: Tensor) -> Tensor: ...

    @abstractmethod
    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """For each image."""

    @abstractmethod
    def widest_gap(self, first: Sample, second: Sample) -> tuple[float, float]:
        """The supremum over the stated class, and Eq. 3's slack for it."""


class Squared(Loss):
    """The mean over pixels in [0, 1]."""

    def network(self, sample: Sample) -> nn.Module:
        networks = self.networks
        network = nn.Sequential(
            *networks.body(), networks.linear(networks.features, self.world.latent), *networks.decoder()
        ).to(sample.stored.device)
        networks.start_at_mean(network, sample.stored.sum(0) / (255 * sample.size))
        return network

    def objective(self, network: nn.Module, x: Tensor, labels: Tensor | None) -> Tensor:
        return F.mse_loss(self.of_network(network, x), x, reduction="sum") / len(x)

    def truth(self, x: Tensor, labels: Tensor | None) -> Tensor:
        return x

    def of_network(self, network: nn.Module, x: Tensor) -> Tensor:
        return self.pixels.mean(network(x))

    def of_method(self, method: Method, x: Tensor) -> Tensor:
        return method.reconstruct(x)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        return (a - b).square().flatten(1).mean(1) / (self.pixels.high - self.pixels.low) ** 2

    def widest_gap(self, first: Sample, second: Sample) -> tuple[float, float]:
        sides = self.flat(first), self.flat(second)
        gap = discrepancy.held_out_gap(discrepancy.linear_witness, *sides)
        return gap, discrepancy.sampling_slack(discrepancy.linear_complexity, *sides)


class ZeroOne(Loss):
    def network(self, sample: Sample) -> nn.Module:
        return self.networks.classifier().to(sample.stored.device)

    def objective(self, network: nn.Module, x: Tensor, labels: Tensor | None) -> Tensor:
        return F.cross_entropy(network(x).float(), self.truth(x, labels))

    def truth(self, x: Tensor, labels: Tensor | None) -> Tensor:
        assert labels is not None
        return labels

    def of_network(self, network: nn.Module, x: Tensor) -> Tensor:
        return network(x).argmax(1)

    def of_method(self, method: Method, x: Tensor) -> Tensor:
        return method.classify(x).argmax(1)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        return (a != b).float()

    def widest_gap(self, first: Sample, second: Sample) -> tuple[float, float]:
        sides = self.flat(first), self.flat(second)
        gap = discrepancy.held_out_gap(discrepancy.half_space_witness, *sides)
        return gap, discrepancy.sampling_slack(discrepancy.half_space_complexity, *sides)


def loss_of(world: World) -> Loss:
    return ZeroOne(world) if world.classes else Squared(world)
