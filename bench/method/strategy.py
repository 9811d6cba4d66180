"""A way of not forgetting, for any backbone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bench.method.backbone import Backbone
from bench.method.base import Method, S
from bench.method.component import Component
from bench.method.lesson import Batch, Examples, Lesson, Loss, Phase, TrainSet, summed
from bench.spec.abilities import Ability
from bench.spec.world import World

CLASS_PROBE_IMAGES = 10_000


class Strategy(Method[S]):
    """Trains `self.backbone` on each task in turn. Override `student_batch` or `loss` to keep it from forgetting.

    The harness makes a method `BACKBONE-STRATEGY` from it and each backbone that it `suits`, with the settings of both.
    """

    backbone_class: ClassVar[type[Backbone]]
    """Set by the harness."""

    class_shares: Tensor
    """Of each finished task, if the backbone is class-conditional: tasks x classes."""

    def __init__(self, settings: S, world: World) -> None:
        super().__init__(settings, world)
        self.members = nn.ModuleList([self.backbone_class(settings, world)])
        """The backbones that are scored, in equal shares. The last one learns."""
        self.conditional = Ability.SAMPLE_CLASS in self.abilities(settings, world)
        self.register_buffer("class_shares", torch.zeros(0, world.classes or 0))

    @classmethod
    def suits(cls, backbone: type[Backbone]) -> bool:
        return True

    @classmethod
    def version_in(cls, settings: Any, world: World) -> int:
        return cls.version + cls.backbone_class.version_in(settings, world) - cls.backbone_class.version

    @classmethod
    def abilities(cls, settings: Any, world: World) -> set[Ability]:
        return cls.backbone_class.abilities(settings, world)

    @classmethod
    def refusal(cls, settings: Any, world: World) -> str | None:
        return cls.backbone_class.refusal(settings, world)

    @classmethod
    def loaded_files(cls, settings: Any) -> Sequence[str | Path]:
        return cls.backbone_class.loaded_files(settings)

    @classmethod
    def needs_features(cls, settings: Any) -> bool:
        return cls.backbone_class.needs_features(settings)

    @property
    def backbone(self) -> Backbone:
        return self.backbones()[-1]

    def backbones(self) -> list[Backbone]:
        return [member for member in self.members if isinstance(member, Backbone)]

    def begin_task(self, train: TrainSet) -> Lesson:
        self.backbone.tasks_done = int(self.backbone.tasks_learned)
        return Lesson(epochs=(self.backbone.begin_task(train) or Lesson()).epochs)

    def loss_terms(self, batch: Batch) -> Loss:
        """The generator's loss on what `student_batch` gave. Override it, with `add_terms`, to keep a curve of each."""
        return self.backbone.loss(batch)

    def loss(self, batch: Batch) -> Tensor:
        """One number, whatever the backbone returns, so that an override can compute with it."""
        return summed(self.loss_terms(batch))

    def phases(self) -> list[Phase]:
        def fed(loss: Callable[[Batch], Loss]) -> Callable[[Batch], Loss]:
            return lambda batch: loss(Batch(*self.student_batch(batch), batch.step, batch.steps))

        *others, last = self.backbone.phases()
        last = replace(last, loss=self.loss_terms if type(self).loss is Strategy.loss else self.loss)
        return [replace(phase, loss=fed(phase.loss)) for phase in (*others, last)]

    def end_task(self, train: TrainSet) -> None:
        self.backbone.end_task(train)
        self.backbone.tasks_learned += 1
        if self.conditional and (labels := train.take(CLASS_PROBE_IMAGES).labels) is not None:
            shares = labels.bincount(minlength=self.class_shares.shape[1]) / len(labels)
            self.class_shares = torch.cat([self.class_shares, shares[None]])

    def mix(self, batch: Batch, past: Examples, share: float | None = None) -> Examples:
        """Each row is a random one of `past`, with the code 0, or else stays as it is, with the code -1.

        `past` has its images as bytes. Unless its `share` is given, every task so far gets an equal one.
        """
        count = len(batch.images)
        share = self.tasks_done / (self.tasks_done + 1) if share is None else share
        replayed = torch.rand(count, device=self.device) < share
        rows = torch.randint(len(past.images), (count,), device=self.device)
        images = self.pixels.from_bytes(past.images[rows]).where(replayed.view(-1, 1, 1, 1), batch.images)
        if past.labels is None or batch.labels is None:
            return Examples(images, None, replayed.long() - 1)
        return Examples(images, past.labels[rows].where(replayed, batch.labels), replayed.long() - 1)

    def recall(self, count: int) -> Examples:
        """Samples of the finished tasks. A class-conditional backbone is asked only for their classes."""
        labels = self.class_shares.sum(0).multinomial(count, replacement=True) if self.conditional else None
        return Examples(self.sample(count, labels), labels)

    def components(self) -> Sequence[Component]:
        return [component for member in self.backbones() for component in member.components()]

    def sample(self, count: int, labels: Tensor | None = None) -> Tensor:
        """A class is drawn by a member that has seen it, if any has."""
        if self.conditional and labels is None:
            return self.recall(count).images
        members: list[Any] = self.backbones()
        if len(members) == 1:
            return members[0].sample(count) if labels is None else members[0].sample(count, labels=labels)
        odds = torch.ones(count, len(members), device=self.device)
        if labels is not None:
            odds = self.class_shares.T[labels] + 1e-20
        chosen = odds.multinomial(1)[:, 0]
        images = torch.empty(count, *self.world.shape, device=self.device)
        for index, member in enumerate(members):
            if len(rows := (chosen == index).nonzero()[:, 0]):
                drawn = member.sample(len(rows)) if labels is None else member.sample(len(rows), labels=labels[rows])
                images[rows] = drawn.to(images.dtype)
        return images

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        def of_its_classes(index: int, count: int) -> Tensor:
            member: Any = self.members[index]
            return member.sample(count, labels=self.class_shares[index].multinomial(count, replacement=True))

        if len(self.members) == 1:
            return [self.sample]
        if self.conditional:
            return [partial(of_its_classes, index) for index in range(len(self.members))]
        return [member.sample for member in self.backbones()]
