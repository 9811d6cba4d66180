"""Lifelong Generative Modeling: at each boundary the student is frozen as the next student's teacher."""

import copy
import math
from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method import (
    Batch,
    CodedComponent,
    Examples,
    Lesson,
    Method,
    Networks,
    Phase,
    Plan,
    Settings,
    TrainSet,
    Vae,
    World,
    class_loss,
    equal_shares,
    label,
    widen,
)


class LgmSettings(Settings):
    consistency_weight: NonNegativeFloat = 1
    information_weight: NonNegativeFloat = 0


class CategoricalVae(nn.Module):
    """A Gaussian z and a categorical c, both inferred from one body. With labels, a classifier stands beside it."""

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.body, self.gaussian = networks.body(), networks.head()
        self.category = networks.linear(networks.features, 1)
        self.decoder = networks.decoder(networks.world.latent + 1)
        self.vae = Vae(networks, nn.Sequential(self.body, self.gaussian), self.decoder)
        if networks.world.classes:
            self.classifier = networks.classifier()

    @property
    def categories(self) -> int:
        return self.category.out_features

    def logits(self, x: Tensor) -> Tensor:
        return self.category(self.body(x)).float()

    def sample(self, count: int) -> Tensor:
        z = torch.randn(count, self.vae.latent, device=self.vae.device)
        c = F.one_hot(torch.randint(self.categories, (count,), device=z.device), self.categories)
        return self.vae.pixels.draw(self.decoder(torch.cat([z, c], 1)))


class Lgm(Method[LgmSettings]):
    name = "lgm"
    source = "Ramapuram, Gregorova and Kalousis, Lifelong Generative Modeling, Neurocomputing 2020"
    departures = ("The teacher's category logits are padded with a zero.",)

    steps: Tensor
    teacher: CategoricalVae

    def __init__(self, settings: LgmSettings, world: World) -> None:
        super().__init__(settings, world)
        self.student = CategoricalVae(self.networks)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def grow(self, plan: Plan) -> None:
        if self.tasks_done:
            self.teacher = copy.deepcopy(self.student)
            widen(self.student.category, outputs=1)
            widen(self.student.decoder[0], inputs=1)

    def begin_task(self, train: TrainSet) -> Lesson:
        self.task = train
        if not self.tasks_done:
            self.networks.start_at_mean(self.student.decoder, train.mean())
        return Lesson()

    def recall(self, count: int) -> Examples:
        images = self.teacher.sample(count)
        return label(self.teacher.classifier, images) if self.world.classes else Examples(images)

    def classify(self, x: Tensor) -> Tensor:
        return self.student.classifier(x)

    def student_batch(self, batch: Batch) -> Examples:
        """(t - 1) / t of the rows are the teacher's; their code is 1."""
        if not self.tasks_done:
            return Examples(batch.images, batch.labels)
        images, labels, source = equal_shares([self.task.draw, *[self.recall] * self.tasks_done], len(batch.images))
        assert source is not None
        return Examples(images, labels, source.clamp_max(1))

    def loss(self, batch: Batch) -> Tensor:
        student = self.student
        x, _, replayed = examples = self.student_batch(batch)
        features = student.body(x)
        posterior, log_q = student.gaussian(features), student.category(features).float().log_softmax(1)
        temperature = (-3e-5 * self.steps).exp().clamp_min(0.5)
        gumbel = -torch.empty_like(log_q).exponential_().clamp_min(1e-20).log()
        c = ((log_q + gumbel) / temperature).softmax(1)
        raw = student.decoder(torch.cat([posterior.draw(torch.randn_like(posterior.mean)), c], 1))
        category_kl = (log_q.exp() * log_q).sum(1) + math.log(student.categories)
        loss = posterior.kl() + category_kl - self.pixels.log_prob(raw, x)
        if replayed is not None:
            log_teacher = F.pad(self.teacher.logits(x), (0, 1)).log_softmax(1)
            loss = loss + self.settings.consistency_weight * replayed * (log_q.exp() * (log_q - log_teacher)).sum(1)
        if self.settings.information_weight:
            recovered = student.logits(self.pixels.mean(raw)).log_softmax(1)
            loss = loss - self.settings.information_weight * (c.detach() * recovered).sum(1)
        return loss.mean() + class_loss(self.classify, examples) if self.world.classes else loss.mean()

    def phases(self) -> list[Phase]:
        return [Phase("student", self.student.parameters(), self.loss, after_step=lambda _: self.steps.add_(1))]

    def components(self) -> Sequence[CodedComponent]:
        count = self.student.categories
        return [CodedComponent(self.student.vae, category, count) for category in range(count)]

    def choose(self, x: Tensor) -> Tensor:
        return self.student.logits(x).argmax(1)

    def deployed(self) -> nn.Module:
        return self.student
