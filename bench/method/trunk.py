"""Mixtures whose components share halves that are frozen after the first task: CN-DPM*, LIMix and BE."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bench.method.base import Method, Plan, V
from bench.method.component import Vae
from bench.method.lesson import Batch, Lesson, Phase, TrainSet
from bench.networks.gaussian import Gaussian
from bench.networks.papers import Networks
from bench.spec.world import World


class Branch(Vae):
    def __init__(self, networks: Networks, trunk: nn.ModuleList, earlier: Sequence["Branch"] = ()) -> None:
        super().__init__(networks, networks.specific_encoder(), networks.specific_decoder())
        self.trunk = trunk
        self.earlier_encoders = nn.ModuleList(branch.encoder for branch in earlier)
        self.earlier_decoders = nn.ModuleList(branch.decoder for branch in earlier)
        self.gates = nn.Parameter(torch.zeros(2, len(earlier)))

    def own_parameters(self) -> list[nn.Parameter]:
        return [*self.encoder.parameters(), *self.decoder.parameters(), *([self.gates] if self.gates.numel() else [])]

    def encode(self, x: Tensor) -> Gaussian:
        features = self.trunk[0](x)
        mean, log_sigma = self.encoder(features)
        for index, half in enumerate(self.earlier_encoders):
            mean = mean + self.gates[0, index] * half(features).mean
        return Gaussian(mean, log_sigma)

    def decode(self, z: Tensor) -> Tensor:
        features = self.trunk[1](z)
        raw = self.decoder(features)
        for index, half in enumerate(self.earlier_decoders):
            raw = raw + self.gates[1, index] * half(features)
        return raw


class SharedTrunk(Method[V]):
    """A mixture of branches on one trunk. `active` is the branch in training."""

    def __init__(self, settings: V, world: World, scale: float = 1) -> None:
        super().__init__(settings, world)
        self.networks = Networks(world, scale)
        self.trunk = self.make_trunk()
        self.branches = nn.ModuleList()
        self.active = 0

    def make_trunk(self) -> nn.ModuleList:
        return nn.ModuleList([self.networks.shared_encoder(), self.networks.shared_decoder()])

    def make_branch(self) -> Vae:
        return Branch(self.networks, self.trunk)

    def members(self) -> list[Any]:
        return list(self.branches)

    def components(self) -> list[Vae]:
        return self.members()

    def plan(self, train: TrainSet) -> Plan:
        return {"action": "expand", "expert": len(self.branches)}

    def grow(self, plan: Plan) -> None:
        self.active = plan["expert"]
        if plan["action"] == "expand":
            self.branches.append(self.make_branch())

    def begin_task(self, train: TrainSet) -> Lesson:
        self.networks.start_at_mean(self.members()[self.active].decoder, train.mean())
        return Lesson()

    def phases(self) -> list[Phase]:
        branch = self.members()[self.active]

        def loss(batch: Batch) -> Tensor:
            return -self.settings.bound(branch, batch.images, self.world).mean()

        return [
            Phase("branch", [*branch.own_parameters(), *([] if self.tasks_done else self.trunk.parameters())], loss)
        ]
