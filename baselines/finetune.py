"""One network and nothing against forgetting: the floor, and with all tasks at once, the ceiling."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from bench.method import Ability, Lesson, OneVae, Phase, TrainSet, VaeSettings, World, class_loss


class Finetune(OneVae):
    """A VAE or, on a supervised sequence, a classifier in its place."""

    name = "finetune"
    source = "The usual lower reference"

    def __init__(self, settings: VaeSettings, world: World) -> None:
        super().__init__(settings, world)
        if world.classes:
            del self.vae
            self.classifier = self.networks.classifier()

    @classmethod
    def abilities(cls, settings: VaeSettings, world: World) -> set[Ability]:
        return {Ability.CLASSIFY} if world.classes else OneVae.abilities(settings, world)

    def begin_task(self, train: TrainSet) -> Lesson:
        return Lesson() if self.world.classes else super().begin_task(train)

    def phases(self) -> list[Phase]:
        if self.world.classes:
            return [Phase("classifier", self.classifier.parameters(), partial(class_loss, self.classifier))]
        return super().phases()

    def classify(self, x: Tensor) -> Tensor:
        return self.classifier(x)

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        return [] if self.world.classes else super().generators()


class Joint(Finetune):
    name = "joint"
    source = "The usual upper reference"
    ceiling = True
