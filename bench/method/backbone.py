"""A generative model that knows nothing about forgetting."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bench.method.base import Method, S
from bench.method.lesson import Batch, Loss, Phase
from bench.spec.world import World


class Backbone(Method[S]):
    """One model, for any `Strategy` to train. It defines `loss`, and `sample` or `components`.

    `refusal`, `abilities`, `begin_task` and `end_task` are as in any method, but only a lesson's `epochs` count.
    """

    tasks_learned: Tensor
    """Where its `tasks_done` is saved: in an ensemble, each member has its own."""

    def __init__(self, settings: S, world: World) -> None:
        super().__init__(settings, world)
        self.register_buffer("tasks_learned", torch.zeros((), dtype=torch.long))

    def loss(self, batch: Batch) -> Loss:
        """The mean over the batch, whole or in named terms. `ewc` reads it as nats per image."""
        raise NotImplementedError(f"{type(self).__name__} must define loss().")

    def phases(self) -> Sequence[Phase]:
        """The last must train the generator on `loss`, which a strategy may add to. A critic comes before it."""
        return [Phase(self.name, self.parameters(), self.loss)]

    def distillation_loss(self, batch: Batch, teacher: "Backbone", replayed: Tensor) -> Loss:
        """`loss`, but where `replayed` is true the target is the teacher's prediction. `distil` needs it."""
        raise NotImplementedError(f"{type(self).__name__} cannot be distilled.")
