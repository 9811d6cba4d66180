"""Hands methods to `bench.checking`: for `bench check`, and for a run whose likelihood will stand in a table."""

from collections.abc import Iterable

import torch

from bench.checking.normalisation import why_unverified
from bench.checking.trial import Subject
from bench.errors import Problems
from bench.method import Ability, Method
from bench.precision import find_device
from bench.running import registry
from bench.running.setup import Setup
from bench.spec.settings import checked, pairs, unset


def subjects(method: str, settings: Iterable[str] = (), device: str = "auto") -> list[Subject]:
    """Each method and preset in a file, or the one of that name. `settings` are KEY=VALUE or NAME.KEY=VALUE."""
    problems = Problems()
    given = {
        key.rpartition(".")[2]: unset(value) for key, value in pairs(settings, "--set KEY=VALUE", problems).items()
    }
    problems.report()
    found = [(m, checked(m.kind.Settings, m.preset | given, f"{m.name} setting")) for m in registry.lookup(method)]
    return [Subject(m.name, m.kind, own, find_device(device), registry.every_threshold) for m, own in found]


def unverified(setup: Setup, model: Method) -> str | None:
    """Why the likelihood of a user's trained model cannot be trusted, if it is scored and cannot."""
    if not (setup.method.source and any(Ability.DENSITY in score.needs for score in setup.scores)):
        return None
    method, device = setup.method, torch.device("cpu")
    return why_unverified(Subject(method.name, method.kind, setup.settings, device, registry.every_threshold), model)
