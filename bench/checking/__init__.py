"""`bench check`: tests a method on small made-up tasks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch

from bench.checking.gradients import check_gradients
from bench.checking.isolation import check_past_data, check_test_data
from bench.checking.normalisation import check_normalisation
from bench.checking.outputs import check_shapes
from bench.checking.repeatability import check_determinism, check_resume
from bench.checking.speed import check_capture, check_compilation
from bench.checking.trial import BINARY, COLOUR, LABELLED, Subject, Trial
from bench.checking.verdict import Fault, Outcome, Remark, Verdict
from bench.errors import Problems, user_traceback
from bench.method import Ability
from bench.precision import find_device
from bench.running import registry
from bench.spec.settings import checked, pairs, unset
from bench.training.seeds import random_state_kept

WORLDS = {"binary 28x28": BINARY, "colour 32x32": COLOUR, "labelled 32x32": LABELLED}
CHECKS: dict[str, Callable[[Trial], str]] = {
    "determinism": check_determinism,
    "exact resume": check_resume,
    "test data": check_test_data,
    "past data": check_past_data,
    "gradients": check_gradients,
    "importance weights": check_normalisation,
    "capture": check_capture,
    "compilation": check_compilation,
}
ALSO_WITH_LABELS = ("exact resume", "test data", "past data", "gradients")
"""Labels bring in parts of a method that no other world reaches."""


def subjects(method: str, settings: Iterable[str] = (), device: str = "auto") -> list[Subject]:
    """Each method and preset in a file, or the one of that name. `settings` are KEY=VALUE or NAME.KEY=VALUE."""
    problems = Problems()
    given = {
        key.rpartition(".")[2]: unset(value) for key, value in pairs(settings, "--set KEY=VALUE", problems).items()
    }
    problems.report()
    return [
        Subject(m.name, m.kind, checked(m.kind.Settings, m.preset | given, f"{m.name} setting"), find_device(device))
        for m in registry.lookup(method)
    ]


def verdicts(subject: Subject, checks: Iterable[str] = CHECKS) -> Iterator[Verdict]:
    """Shapes in every world that the method accepts, then the other checks in the first of them that it survives.

    Only shapes and capture use a GPU: its kernels need not repeat bit for bit.
    """
    trials, refusals = [], []
    on_cpu = replace(subject, device=torch.device("cpu"))
    for name, world in WORLDS.items():
        refusal = subject.kind.refusal(subject.settings, world)
        if world.classes and Ability.CLASSIFY not in subject.kind.abilities(subject.settings, world):
            refusal = refusal or "it cannot classify"
        if refusal:
            refusals.append(refusal)
            yield Verdict(name, Outcome.SKIP, refusal)
            continue
        verdict = _judge(name, check_shapes, trial := Trial(subject, world))
        if verdict.outcome is Outcome.PASS:
            trials.append(trial if subject == on_cpu else Trial(on_cpu, world))
        elif trials:
            advice = "If it is not meant for such images, say so in refusal()."
            verdict = verdict._replace(detail=f"{verdict.detail}\n{advice}")
        yield verdict
    if len(refusals) == len(WORLDS):
        yield Verdict("the rest", Outcome.FAIL, "It refuses every kind of image that the check has.")
    for name in checks if trials else ():
        if name == "importance weights" and trials[0].world.classes:
            yield Verdict(name, Outcome.SKIP, "it is scored by accuracy alone")
            continue
        verdict = _judge(name, CHECKS[name], Trial(subject, trials[0].world) if name == "capture" else trials[0])
        if verdict.outcome is Outcome.PASS and name in ALSO_WITH_LABELS:
            others = (_judge(name, CHECKS[name], trial) for trial in trials[1:] if trial.world.classes)
            verdict = next((other for other in others if other.outcome is not Outcome.PASS), verdict)
        yield verdict


def _judge(name: str, check: Callable[[Trial], str], trial: Trial) -> Verdict:
    try:
        with random_state_kept(trial.subject.device):
            return Verdict(name, Outcome.PASS, check(trial))
    except Remark as remark:
        return Verdict(name, Outcome.NOTE, str(remark))
    except Fault as fault:
        return Verdict(name, Outcome.FAIL, str(fault))
    except Exception as error:
        return Verdict(name, Outcome.FAIL, f"It raised an error.\n{user_traceback(error)}")
