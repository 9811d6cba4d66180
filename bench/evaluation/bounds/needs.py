"""What the bounds need of a method."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from bench.evaluation.bounds.losses import loss_of
from bench.method import Component, Method
from bench.training.trial import what_it_lacks


def components_of(method: Method) -> Sequence[Component] | None:
    """None where the model is not scored as a mixture of densities."""
    if method.world.classes or type(method).components is Method.components:
        return None
    return method.components()


def can_answer(method: Method) -> bool:
    """A mixture that grows inside a task may have no component yet."""
    components = components_of(method)
    return components is None or len(components) > 0


def learning_components(method: Method) -> set[int]:
    """Those that this task's phases change. A model that does not show its parts is one component."""
    components = components_of(method) or []
    stepped = {parameter for phase in method.phases() for parameter in phase.parameters}
    frozen = {
        index
        for index, component in enumerate(components)
        if isinstance(component, nn.Module) and stepped.isdisjoint(component.parameters())
    }
    return set(range(len(components))) - frozen or set(range(max(1, len(components))))


def refusal(build: Callable[[], Method]) -> str | None:
    def answer(method: Method, images: torch.Tensor) -> None:
        if can_answer(method):
            loss_of(method.world).of_method(method, images)

    lack = what_it_lacks(build, answer)
    return lack and f"the bounds need a model that reconstructs or classifies, and {lack}"
