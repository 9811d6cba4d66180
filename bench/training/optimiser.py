"""What moves a phase's parameters, and the usual case of it: fused Adam."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim.adam import adam

from bench.method import Batch, Phase, World


class Optimiser(ABC):
    """As in torch.optim, a parameter that is frozen or gets no gradient sits the step out."""

    kind: ClassVar[str]
    """Begins the names of its tensors in a checkpoint."""

    def __init__(self, phase: Phase) -> None:
        self.parameters: list[Tensor] = list(dict.fromkeys(phase.parameters))
        self.clip_norm = phase.clip_norm or phase.adam.clip_norm
        self.schedule = phase.schedule or phase.adam.schedule
        self.schedules_on_host = False
        """The schedule has returned a Python number, which a captured graph would keep for ever."""

    @property
    def means(self) -> list[Tensor]:
        """Of recent gradients, where it is known to keep them."""
        return []

    @abstractmethod
    def descend(self, loss: Tensor, batch: Batch) -> dict[Tensor, Tensor]:
        """Takes a step, and returns the gradient of each parameter that took part."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def restore(self, saved: Mapping[str, Tensor]) -> None: ...


class FusedAdam(Optimiser):
    """Its whole state is device tensors that change in place, so that a step can be captured."""

    kind = "adam"

    def __init__(self, phase: Phase, world: World) -> None:
        super().__init__(phase)
        self.asked = asked = phase.adam
        self.rate = world.learning_rate if asked.learning_rate is None else asked.learning_rate
        self.betas = asked.betas or ((0.5, 0.999) if world.convolutional else (0.9, 0.999))
        self.eps = asked.eps or (1e-8 if world.convolutional else 1e-4)
        self._moments: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        self._allocate()

    @property
    def means(self) -> list[Tensor]:
        return [mean for mean, _, _ in self._moments.values()]

    def state(self) -> dict[str, Tensor]:
        self._allocate()
        return {
            f"{kind}.{index}": value
            for index, moments in self._moments.items()
            for kind, value in zip(("mean", "square", "step"), moments, strict=True)
        }

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, value in self.state().items():
            value.copy_(saved[name])

    def descend(self, loss: Tensor, batch: Batch) -> dict[Tensor, Tensor]:
        self._allocate()
        learning = [index for index in sorted(self._moments) if self.parameters[index].requires_grad]
        found = torch.autograd.grad(loss, [self.parameters[i] for i in learning], allow_unused=True) if learning else ()
        gradients: dict[Tensor, Tensor] = {}
        behind: dict[Tensor | None, list[int]] = {}
        for index, gradient in zip(learning, found, strict=True):
            if gradient is not None:
                parameter = self.parameters[index]
                behind.setdefault((self.asked.gates or {}).get(parameter), []).append(index)
                # The fused kernel walks memory, so a gradient must be laid out as its parameter is.
                alike = gradient.stride() == parameter.stride()
                gradients[parameter] = gradient if alike else torch.empty_like(parameter).copy_(gradient)
        if not gradients:
            return {}
        with torch.no_grad():
            if self.clip_norm:
                factor = (self.clip_norm / (nn.utils.get_total_norm(gradients.values()) + 1e-6)).clamp_max(1)
                gradients = dict(zip(gradients, torch._foreach_mul(list(gradients.values()), factor), strict=True))
            rate = self._rate_at(batch)
            for gate, indices in behind.items():
                self._update(indices, gradients, rate, gate)
        return gradients

    def _update(
        self, indices: list[int], gradients: dict[Tensor, Tensor], rate: Tensor | float, gate: Tensor | None
    ) -> None:
        parameters = [self.parameters[index] for index in indices]
        means, squares, steps = map(list, zip(*(self._moments[index] for index in indices), strict=True))
        adam(
            parameters,
            [gradients[parameter] for parameter in parameters],
            means,
            squares,
            [],
            steps,
            fused=True,
            capturable=parameters[0].is_cuda,
            # Made for loss scaling, this skips the update and its count without the host's knowing.
            found_inf=None if gate is None else (~gate).float(),
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=rate,
            weight_decay=self.asked.weight_decay,
            eps=self.eps,
            maximize=False,
        )

    def _rate_at(self, batch: Batch) -> Tensor | float:
        if not self.schedule:
            return self.rate
        factor = self.schedule(batch.progress)
        if isinstance(factor, Tensor) and factor.device == batch.step.device:
            return self.rate * factor.float()
        self.schedules_on_host = True
        return self.rate * float(factor)

    def _allocate(self) -> None:
        """A lazy parameter has no shape until its layer first runs."""
        for index, parameter in enumerate(self.parameters if len(self._moments) < len(self.parameters) else ()):
            if index not in self._moments and not is_lazy(parameter):
                step = torch.zeros((), device=parameter.device)
                self._moments[index] = torch.zeros_like(parameter), torch.zeros_like(parameter), step
