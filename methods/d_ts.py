"""The Dynamic Teacher-Student network: a growing set of GANs teaches one small VAE."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method import (
    NOISE_INPUTS,
    SHORT_RECIPE,
    Batch,
    Examples,
    GanRecipe,
    GanSettings,
    LabelledStudent,
    Lesson,
    Phase,
    Plan,
    Student,
    TeacherStudent,
    TrainSet,
    World,
    class_loss,
    draw_in_blocks,
    equal_shares,
    label,
    labels_of,
    mean_in_blocks,
)
from bench.methods.thresholds import usual_threshold

REPLAY_IMAGES = 50_000


class DtsSettings(GanSettings):
    score: Literal["kfd", "nll"] = "kfd"
    threshold: NonNegativeFloat | None = None
    """`hold` of Eq. 5. None takes the sequence's."""
    select: Literal["lowest", "sample"] = "lowest"
    """Which expert to reuse. `sample` is Eq. 6."""
    reuse_epochs: PositiveInt | None = None
    conditional_prior: bool = True
    disentangle: bool = False
    """Train the student on Eq. 17."""
    capacity_weight: PositiveFloat = 4
    first_capacity: NonNegativeFloat = 0.5
    last_capacity: NonNegativeFloat = 25


class Dts(TeacherStudent[DtsSettings]):
    name = "d-ts-kfd"
    source = "Ye and Bors, Dynamic Self-Supervised Teacher-Student Network Learning, TPAMI 2023"
    departures = (
        "The gradient penalty takes each sample's whole gradient norm, and KFD squares the distance between means.",
        "The NLL score compares the student's mean negative ELBO under the expert that its head infers.",
        SHORT_RECIPE,
    )
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "d-ts-nll": {"score": "nll"},
        "d-ts-kfd-fast": {"reuse_epochs": 5},
        "d-ts-kfd-noprior": {"conditional_prior": False},
    }

    def __init__(self, settings: DtsSettings, world: World) -> None:
        super().__init__(settings, world)
        self.experts = nn.ModuleList()
        self.critic, self.recipe = self.networks.critic(), GanRecipe(settings, world)
        self.solvers = nn.ModuleList()
        """On a supervised sequence, the classifier that labels each expert's images."""
        if world.classes:
            self.student = LabelledStudent(self.networks, settings.conditional_prior, world.classes)
        else:
            self.student = Student(self.networks, settings.conditional_prior)
        self.active = 0
        self.reusing = False

    @classmethod
    def version_in(cls, settings: DtsSettings, world: World) -> int:
        return cls.version + (settings.recipe_changes(world) or bool(world.classes))

    @classmethod
    def needs_features(cls, settings: DtsSettings) -> bool:
        return settings.score == "kfd"

    @classmethod
    def expansion_thresholds(cls, settings: DtsSettings, world: World, budget: str, extractor: str) -> dict[str, float]:
        return usual_threshold(settings.score, settings.threshold, world, budget, extractor)

    def generate(self, expert: int, count: int) -> Tensor:
        generator = self.experts[expert]
        return self.recipe.draw(self.recipe.teacher(generator) if expert == self.active else generator, count)

    def recall(self, expert: int, count: int, soft: bool = False) -> Examples:
        images = self.generate(expert, count)
        return label(self.solvers[expert], images, soft) if self.world.classes else Examples(images)

    def classify(self, x: Tensor) -> Tensor:
        return self.student.classifier(x) if isinstance(self.student, LabelledStudent) else super().classify(x)

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        return [partial(self.generate, expert) for expert in range(len(self.experts))]

    def discrepancies(self, train: TrainSet) -> list[float]:
        """The knowledge discrepancy score between each expert and the task: Eq. 3 or 4."""
        drawn = (draw_in_blocks(generate, self.world.kds_images) for generate in self.generators())
        if self.settings.score == "kfd":
            return [train.frechet_distance(images) for images in drawn]
        on_task = mean_in_blocks(self.student.elbo, train.take(self.world.kds_images).images)
        return [abs(mean_in_blocks(self.student.elbo, images) - on_task) for images in drawn]

    def plan(self, train: TrainSet) -> Plan:
        """Eq. 5 and 6."""
        if not self.experts:
            return {"action": "expand", "expert": 0}
        scores, threshold = self.discrepancies(train), self.settings.threshold
        threshold = self.world.thresholds[self.settings.score] if threshold is None else threshold
        test = {"scores": scores, "threshold": threshold}
        if min(scores) > threshold:
            return {"action": "expand", "expert": len(self.experts), **test}
        closeness = 1 / torch.tensor(scores).clamp_min(1e-12)
        expert = closeness.argmax() if self.settings.select == "lowest" else closeness.multinomial(1)
        return {"action": "reuse", "expert": int(expert), **test}

    def grow(self, plan: Plan) -> None:
        self.active, self.reusing = plan["expert"], plan["action"] == "reuse"
        if not self.reusing:
            self.experts.append(self.networks.decoder(NOISE_INPUTS))
            if self.world.classes:
                self.solvers.append(self.networks.classifier())
            if self.active:
                self.student.add_code()

    def begin_task(self, train: TrainSet) -> Lesson:
        self.task = train
        if not self.tasks_done:
            self.networks.start_at_mean(self.student.decoder, train.mean())
        if not self.reusing:
            self.networks.start_at_mean(self.experts[self.active], train.mean())
        self.recipe.begin(self.experts[self.active], self.critic)
        if not self.reusing:
            return Lesson()
        epochs = min(self.settings.reuse_epochs or self.world.epochs, self.world.epochs)
        return Lesson(partial(self.recall, self.active), self.world.scaled(REPLAY_IMAGES), epochs)

    def end_task(self, train: TrainSet) -> None:
        self.recipe.end(self.experts[self.active])

    def critic_loss(self, batch: Batch) -> Tensor:
        return self.recipe.critic_loss(
            self.critic, batch.images, self.recipe.draw(self.experts[self.active], len(batch.images))
        )

    def expert_loss(self, batch: Batch) -> Tensor:
        return self.recipe.generator_loss(self.critic, self.recipe.raw(self.experts[self.active], len(batch.images)))

    def real(self, count: int, soft: bool) -> Examples:
        drawn = self.task.draw(count)
        return Examples(drawn.images, F.one_hot(labels_of(drawn), self.world.classes or 0).float()) if soft else drawn

    def student_batch(self, batch: Batch, soft: bool = False) -> Examples:
        """Equal shares from each expert and the real task, with each row's expert for its code."""
        if not self.tasks_done:
            return Examples(batch.images, batch.labels, torch.zeros_like(batch.step).expand(len(batch.images)))
        experts = [partial(self.recall, expert, soft=soft) for expert in range(len(self.experts))]
        images, labels, source = equal_shares([*experts, partial(self.real, soft=soft)], len(batch.images))
        assert source is not None
        return Examples(images, labels, source.where(source < len(experts), self.active))

    def student_loss(self, batch: Batch) -> Tensor:
        images, _, codes = self.student_batch(batch)
        assert codes is not None
        if not self.settings.disentangle:
            return self.student.loss(images, codes)
        first, last = self.settings.first_capacity, self.settings.last_capacity
        return self.student.loss(images, codes, first + (last - first) * batch.progress, self.settings.capacity_weight)

    def classifier_loss(self, batch: Batch) -> Tensor:
        """Eq. 14 and 15, which share no parameter."""
        solver_loss = class_loss(self.solvers[self.active], batch)
        return solver_loss + class_loss(self.classify, self.student_batch(batch, soft=True))

    def phases(self) -> list[Phase]:
        phases = [
            *self.recipe.phases(self.critic, self.critic_loss, "expert", self.experts[self.active], self.expert_loss),
            Phase("student", self.student.parameters(), self.student_loss),
        ]
        if isinstance(self.student, LabelledStudent):
            classifiers = [*self.solvers[self.active].parameters(), *self.student.classifier.parameters()]
            phases.append(Phase("classifiers", classifiers, self.classifier_loss))
        return phases
