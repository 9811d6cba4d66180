"""What the bounds need of a method."""

from collections.abc import Sequence

from torch import nn

from bench.method import Ability, Component, Method


def components_of(method: Method) -> Sequence[Component] | None:
    """None where the model is not scored as a mixture of densities."""
    if method.world.classes or Ability.DENSITY not in method.abilities(method.settings, method.world):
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
