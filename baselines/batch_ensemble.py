"""BatchEnsemble, one VAE member a task, and BE-Stu, which distils the members into one VAE."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from bench.method import (
    Ability,
    Batch,
    Examples,
    Lesson,
    Networks,
    Phase,
    Plan,
    SharedTrunk,
    TrainSet,
    Vae,
    VaeSettings,
    World,
    class_loss,
    equal_shares,
    label,
)

WEIGHTED = (nn.Linear, nn.Conv2d, nn.ConvTranspose2d)


class EnsembleSettings(VaeSettings):
    members: Literal["heads", "rank-one"] = "heads"
    """`heads` is what the papers tabulate; `rank-one` is the original."""


class RankOne(nn.Module):
    """A shared layer with the weights W * (r s^T) and its own bias."""

    def __init__(self, shared: nn.Linear | nn.Conv2d | nn.ConvTranspose2d) -> None:
        super().__init__()
        self.shared = shared
        if isinstance(shared, nn.Linear):
            inputs, outputs = (shared.in_features,), (shared.out_features,)
        else:
            inputs, outputs = (shared.in_channels, 1, 1), (shared.out_channels, 1, 1)  # type: ignore[assignment]
        self.input_scale, self.output_scale = nn.Parameter(torch.ones(inputs)), nn.Parameter(torch.ones(outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.bias.addcmul(self.shared(x * self.input_scale), self.output_scale)


class RankOneMember(Vae):
    def __init__(self, networks: Networks, trunk: nn.ModuleList) -> None:
        encoder, decoder = (
            nn.Sequential(*(RankOne(layer) if isinstance(layer, WEIGHTED) else layer for layer in half.children()))
            for half in trunk
        )
        super().__init__(networks, encoder, decoder)

    def own_parameters(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if ".shared." not in name]


class BatchEnsemble(SharedTrunk[EnsembleSettings]):
    name = "be"
    source = "Wen, Tran and Ba, BatchEnsemble, ICLR 2020"
    departures = ("As in the papers' tables, a member is a head on a frozen trunk unless `members` is `rank-one`.",)
    presets: ClassVar[dict[str, dict[str, Any]]] = {"be-rank-one": {"members": "rank-one"}}

    def make_trunk(self) -> nn.ModuleList:
        if self.settings.members == "heads":
            return super().make_trunk()
        trunk = nn.ModuleList([self.networks.encoder(), self.networks.decoder()])
        for layer in trunk.modules():
            if isinstance(layer, WEIGHTED):
                layer.register_parameter("bias", None)
        return trunk

    def make_branch(self) -> Vae:
        return super().make_branch() if self.settings.members == "heads" else RankOneMember(self.networks, self.trunk)


class EnsembleStudent(BatchEnsemble):
    """With labels, each member has a classifier that labels its images, and the student is a classifier."""

    name = "be-stu"
    source = "Ye and Bors, TPAMI 2023, after Wen, Tran and Ba, ICLR 2020"
    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    def __init__(self, settings: EnsembleSettings, world: World) -> None:
        super().__init__(settings, world)
        self.student = self.networks.classifier() if world.classes else Vae(self.networks)
        self.solvers = nn.ModuleList()

    @classmethod
    def abilities(cls, settings: EnsembleSettings, world: World) -> set[Ability]:
        return (
            {Ability.CLASSIFY, Ability.SAMPLE, Ability.TEACH} if world.classes else super().abilities(settings, world)
        )

    def grow(self, plan: Plan) -> None:
        super().grow(plan)
        if self.world.classes:
            self.solvers.append(self.networks.classifier())

    def begin_task(self, train: TrainSet) -> Lesson:
        if isinstance(self.student, Vae) and not self.tasks_done:
            self.networks.start_at_mean(self.student.decoder, train.mean())
        self.task = train
        return super().begin_task(train)

    def recall(self, member: int, count: int) -> Examples:
        images = self.members()[member].sample(count)
        return label(self.solvers[member], images) if self.world.classes else Examples(images)

    def classify(self, x: Tensor) -> Tensor:
        return self.student(x)

    def student_batch(self, batch: Batch) -> Examples:
        old = [partial(self.recall, member) for member in range(self.active)]
        return equal_shares([*old, self.task.draw], len(batch.images)) if old else super().student_batch(batch)

    def student_loss(self, batch: Batch) -> Tensor:
        examples = self.student_batch(batch)
        if isinstance(self.student, Vae):
            return -self.settings.bound(self.student, examples.images, self.world).mean()
        return class_loss(self.student, examples)

    def phases(self) -> list[Phase]:
        phases = [*super().phases(), Phase("student", self.student.parameters(), self.student_loss)]
        if self.world.classes:
            solver = self.solvers[self.active]
            phases.append(Phase("solver", solver.parameters(), partial(class_loss, solver)))
        return phases

    def components(self) -> list[Vae]:
        return [self.student] if isinstance(self.student, Vae) else self.members()

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        return [member.sample for member in self.members()]

    def deployed(self) -> nn.Module:
        return self.student
