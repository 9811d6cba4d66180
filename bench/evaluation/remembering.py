"""Spares a frozen component being scored on the same images after every task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from bench.method import Component, Method
from bench.method.component import best_component
from bench.metrics.likelihood import Estimator
from bench.training.checkpoint import checksum, tensors_of

Memory = dict[str, dict[tuple[object, ...], Tensor]]
"""A component's fingerprint -> what was asked of it -> the estimates."""


@dataclass
class RememberingEstimator(Estimator):
    memories: dict[int, dict[tuple[object, ...], Tensor]] = field(default_factory=dict)

    def recognise(self, components: Sequence[Component], x: Tensor, memory: Memory) -> None:
        """A component is unchanged if its tensors are, and so are its answers for `x`: it may read outside itself."""
        keys, prints = torch.arange(len(x), device=x.device), {}
        # On a GPU, reading weights and keys would stall the runs that share it.
        for part in components if len(components) > 1 and not x.is_cuda else ():
            if isinstance(part, nn.Module):
                answers = Estimator().component(part, x, keys, 2)
                prints[id(part)] = checksum(tensors_of(part) | {"": answers})
        for stale in memory.keys() - prints.values():
            del memory[stale]
        self.memories = {place: memory.setdefault(fingerprint, {}) for place, fingerprint in prints.items()}

    def component(
        self, component: Component, x: Tensor, keys: Tensor, samples: int, *, screening: bool = False
    ) -> Tensor:
        if (known := self.memories.get(id(component))) is None:
            return super().component(component, x, keys, samples, screening=screening)
        asked = self.seed, samples, screening, hash(keys.numpy().tobytes())
        if asked not in known:
            known[asked] = super().component(component, x, keys, samples, screening=screening)
        return known[asked]

    def choose(self, model: Method, x: Tensor, images: object) -> Tensor:
        """`model.choose(x)`, with the same random numbers. `images` names `x`."""
        if not self.memories or type(model).choose is not Method.choose:
            return model.choose(x)
        elbos = []
        for component in model.components():
            known = self.memories.get(id(component), {})
            asked = "elbo", images, hash(torch.get_rng_state().numpy().tobytes())
            if asked in known:
                component.noise(x, 1)
            else:
                known[asked] = component.elbo(x)
            elbos.append(known[asked])
        return best_component(elbos, model.log_shares())
