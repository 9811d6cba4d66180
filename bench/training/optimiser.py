"""Fused Adam whose whole state is device tensors, so that it can be captured, checkpointed and rolled back."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from bench.method import Adam, Batch, World


class Optimiser:
    def __init__(self, parameters: Sequence[nn.Parameter], asked: Adam, world: World) -> None:
        self.parameters: list[Tensor] = list(parameters)
        self.asked = asked
        self.rate = world.learning_rate if asked.learning_rate is None else asked.learning_rate
        self.betas = asked.betas or ((0.5, 0.999) if world.convolutional else (0.9, 0.999))
        self.eps = asked.eps or (1e-8 if world.convolutional else 1e-4)
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = [torch.zeros((), device=parameter.device) for parameter in parameters]

    def state(self) -> dict[str, Tensor]:
        kinds = {"mean": self.means, "square": self.squares, "step": self.steps}
        return {f"{kind}.{index}": value for kind, values in kinds.items() for index, value in enumerate(values)}

    def descend(self, loss: Tensor, batch: Batch) -> None:
        found = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        # The fused kernel walks memory, so a gradient must be laid out as its parameter is.
        gradients = [
            gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)
            for parameter, gradient in zip(self.parameters, found, strict=True)
        ]
        with torch.no_grad():
            if self.asked.clip_norm:
                factor = (self.asked.clip_norm / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp_max(1)
                gradients = list(torch._foreach_mul(gradients, factor))
            schedule = self.asked.schedule
            adam(
                self.parameters,
                gradients,
                self.means,
                self.squares,
                [],
                self.steps,
                fused=True,
                capturable=loss.is_cuda,
                decoupled_weight_decay=True,
                amsgrad=False,
                beta1=self.betas[0],
                beta2=self.betas[1],
                lr=self.rate * schedule(batch.progress).float() if schedule else self.rate,
                weight_decay=self.asked.weight_decay,
                eps=self.eps,
                maximize=False,
            )
