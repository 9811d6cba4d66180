"""One node of `lineage`, with its optimiser and its limits on a task's steps."""

from typing import Any

from torch import Tensor

from bench.method import Backbone, Batch, World
from bench.methods.lineage import Lineage, LineageSettings


class Autoregressive(Lineage, Backbone):
    name = "autoregressive"
    plan, grow = Backbone.plan, Backbone.grow

    def __init__(self, settings: LineageSettings, world: World) -> None:
        super().__init__(settings, world)
        Lineage.grow(self, {"action": "add"})

    @classmethod
    def refusal(cls, settings: Any, world: World) -> str | None:
        return None if world.binary else "it needs binary images"

    def loss(self, batch: Batch) -> Tensor:
        return -self.components()[0].elbo(batch.images).mean()
