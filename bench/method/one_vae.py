"""The start of any method that trains a single VAE."""

from collections.abc import Sequence

from torch import Tensor

from bench.method.base import Method, V, VaeSettings
from bench.method.component import Component, Vae
from bench.method.lesson import Batch, Lesson, Phase, TrainSet
from bench.spec.world import World


class OneVae(Method[V]):
    """Trains `self.vae` on each task in turn. Override `begin_task` or `loss` to keep it from forgetting."""

    Settings = VaeSettings

    def __init__(self, settings: V, world: World) -> None:
        super().__init__(settings, world)
        self.vae = self.make_vae()

    def make_vae(self) -> Vae:
        return Vae(self.networks)

    def begin_task(self, train: TrainSet) -> Lesson:
        if not self.tasks_done:
            self.networks.start_at_mean(self.vae.decoder, train.mean())
        return Lesson()

    def loss(self, batch: Batch) -> Tensor:
        return -self.settings.bound(self.vae, batch.images, self.world).mean()

    def phases(self) -> list[Phase]:
        return [Phase("vae", self.vae.parameters(), self.loss)]

    def components(self) -> Sequence[Component]:
        return [self.vae]
