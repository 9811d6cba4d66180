"""Makes the method `BACKBONE-STRATEGY` from a backbone and a strategy."""

import inspect
from collections.abc import Sequence
from functools import cache

from bench.errors import BadInput
from bench.method import Backbone, Method, Settings, Strategy

NEVER_CALLED = (
    "plan", "grow", "review", "student_batch", "log_shares", "choose", "reconstruct", "rate", "classify", "generators",
    "deployed",
)  # fmt: skip
"""Hooks of a method that a strategy does not pass on to its backbone."""


def with_combinations(kinds: Sequence[type[Method]], partners: Sequence[type[Method]]) -> list[type[Method]]:
    """Each backbone and strategy of `kinds` gives way to the methods that it makes with the others and `partners`."""
    parts = dict.fromkeys([*kinds, *partners])
    return [kind for kind in kinds if not issubclass(kind, Backbone | Strategy)] + [
        combine(backbone, strategy)  # type: ignore[arg-type]
        for backbone in parts
        for strategy in parts
        if issubclass(backbone, Backbone) and issubclass(strategy, Strategy)
        if (backbone in kinds or strategy in kinds) and strategy.suits(backbone)
    ]


@cache
def combine(backbone: type[Backbone], strategy: type[Strategy]) -> type[Strategy]:
    _check(backbone, strategy)
    name, module = f"{backbone.name}-{strategy.name}", strategy.__module__
    if not backbone.__module__.startswith("bench."):
        module = backbone.__module__
    parents = [kind for kind in dict.fromkeys([strategy.Settings, backbone.Settings]) if kind is not Settings]
    members = {
        "__module__": module,
        "name": name,
        "backbone_class": backbone,
        "Settings": type("Settings", (*parents, Settings), {"__module__": module}),
        "version": backbone.version + strategy.version - 1,
        "source": ". ".join(filter(None, [strategy.source, backbone.source and f"Backbone: {backbone.source}"])),
        "departures": (*backbone.departures, *strategy.departures),
        "own_networks": backbone.own_networks or strategy.own_networks,
    }
    return type(backbone.__name__ + strategy.__name__, (strategy,), members)


def _check(backbone: type[Backbone], strategy: type[Strategy]) -> None:
    def defines(hook: str) -> bool:
        return getattr(backbone, hook) is not getattr(Backbone, hook)

    for part in (backbone, strategy):
        if not (inspect.isclass(part.Settings) and issubclass(part.Settings, Settings)):
            raise BadInput(f"{part.__name__}.Settings must be a subclass of bench.method.Settings.")
        if vars(part).get("presets"):
            raise BadInput(f"{part.__name__} cannot have presets. Give a subclass its own name and Settings.")
    if not (defines("loss") and (defines("sample") or defines("components"))):
        raise BadInput(f"The backbone {backbone.__name__} must define loss(), and sample() or components().")
    if unused := [hook for hook in NEVER_CALLED if defines(hook)]:
        raise BadInput(f"No strategy would call {backbone.__name__}.{unused[0]}(). Remove it, or write a Method.")
    if shared := sorted(backbone.Settings.model_fields.keys() & strategy.Settings.model_fields.keys()):
        raise BadInput(
            f"The backbone {backbone.name!r} and the strategy {strategy.name!r} both have a setting {shared[0]!r}. "
            "Rename one."
        )
