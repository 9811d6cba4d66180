"""`bench check`: tests a method on small made-up tasks. What is tested follows from what the method can do."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch

from bench.checking.gradients import check_gradients
from bench.checking.isolation import check_past_data, check_test_data
from bench.checking.normalisation import check_normalisation
from bench.checking.outputs import check_rate, check_shapes
from bench.checking.repeatability import check_determinism, check_resume
from bench.checking.speed import check_capture, check_compilation
from bench.checking.trial import BINARY, COLOUR, LABELLED, Subject, Trial
from bench.checking.verdict import Fault, Needless, Outcome, Remark, Verdict
from bench.errors import user_traceback
from bench.evaluation.catalogue import HEADLINES, declared
from bench.method import Ability
from bench.training.seeds import random_state_kept

WORLDS = {"binary 28x28": BINARY, "colour 32x32": COLOUR, "labelled 32x32": LABELLED}
CHECKS: dict[str, Callable[[Trial], str]] = {
    "determinism": check_determinism,
    "exact resume": check_resume,
    "test data": check_test_data,
    "past data": check_past_data,
    "gradients": check_gradients,
    "importance weights": check_normalisation,
    "rate": check_rate,
    "capture": check_capture,
    "compilation": check_compilation,
}
VOUCHES_FOR = {"importance weights": "ll", "rate": "mse"}
"""These apply only to a model that can get that score."""
ALSO_WITH_LABELS = ("exact resume", "test data", "past data", "gradients")
"""Labels bring in parts of a method that no other world reaches."""
READS_LABELS = {Ability.CLASSIFY, Ability.SAMPLE_CLASS}


def verdicts(subject: Subject, checks: Iterable[str] = CHECKS) -> Iterator[Verdict]:
    """Shapes in every world that the method accepts, then the other checks in the first of them that it survives.

    Only shapes and capture use a GPU: its kernels need not repeat bit for bit.
    """
    shapes = [_try_out(name, Trial(subject, world)) for name, world in WORLDS.items()]
    passed = {verdict.check: trial for verdict, trial in shapes if verdict.outcome is Outcome.PASS}
    for verdict, _ in shapes:
        advice = "\nIf it is not meant for such images, say so in refusal()."
        yield verdict._replace(detail=verdict.detail + advice * bool(passed and verdict.outcome is Outcome.FAIL))
    if all(verdict.outcome is Outcome.SKIP for verdict, _ in shapes):
        yield Verdict("the rest", Outcome.FAIL, "It can be scored on no kind of image that the check has.")
    if not passed:
        return
    places = {headline: [name for name, trial in passed.items() if trial.can_get(headline)] for headline in HEADLINES}
    ranks = [f"{headline} ({', '.join(n.split()[0] for n in names)})" for headline, names in places.items() if names]
    yield Verdict("headlines", Outcome.PASS, f"it can be ranked by {', '.join(ranks)}")
    on_cpu = replace(subject, device=torch.device("cpu"))
    trials = [trial if subject == on_cpu else Trial(on_cpu, trial.world) for trial in passed.values()]
    for name in checks:
        able = [trial for trial in passed.values() if name not in VOUCHES_FOR or trial.can_get(VOUCHES_FOR[name])]
        if not able:
            lacking = (need for need in declared(VOUCHES_FOR[name]).needs if need not in trials[0].abilities)
            yield Verdict(name, Outcome.SKIP, f"it cannot {next(lacking)}")
            continue
        first, *others = (
            [Trial(subject, able[0].world)] if name == "capture" else able if name in VOUCHES_FOR else trials
        )
        verdict = _judge(name, CHECKS[name], first)
        if verdict.outcome is Outcome.PASS:
            again = (trial for trial in others if name == "rate" or (name in ALSO_WITH_LABELS and trial.world.classes))
            judged = (_judge(name, CHECKS[name], trial) for trial in again)
            verdict = next((other for other in judged if other.outcome is not Outcome.PASS), verdict)
        yield verdict


def _try_out(name: str, trial: Trial) -> tuple[Verdict, Trial]:
    """A method that refuses colour gets grey images."""
    if refusal := _refusal(trial):
        trial = Trial(trial.subject, trial.world.model_copy(update={"channels": 1}))
        if _refusal(trial):
            return Verdict(name, Outcome.SKIP, refusal), trial
        name = name.replace("colour", "grey")
    return _judge(name, check_shapes, trial), trial


def _refusal(trial: Trial) -> str | None:
    if refusal := trial.subject.kind.refusal(trial.subject.settings, trial.world):
        return refusal
    abilities = trial.subject.abilities(trial.world)
    if trial.world.classes and not abilities & READS_LABELS:
        return f"it can neither {Ability.CLASSIFY} nor {Ability.SAMPLE_CLASS}"
    if any(abilities.issuperset(declared(headline).needs) for headline in HEADLINES):
        return None
    if not trial.world.classes and trial.subject.abilities(LABELLED) & READS_LABELS:
        return "it needs labels"
    return "nothing of it can be ranked: define sample(count), components(), or reconstruct() with rate()"


def _judge(name: str, check: Callable[[Trial], str], trial: Trial) -> Verdict:
    try:
        with random_state_kept(trial.subject.device):
            return Verdict(name, Outcome.PASS, check(trial))
    except Needless as reason:
        return Verdict(name, Outcome.SKIP, str(reason))
    except Remark as remark:
        return Verdict(name, Outcome.NOTE, str(remark))
    except Fault as fault:
        return Verdict(name, Outcome.FAIL, str(fault))
    except Exception as error:
        return Verdict(name, Outcome.FAIL, f"It raised an error.\n{user_traceback(error)}")
