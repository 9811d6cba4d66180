"""Every parameter is trained, copied from a trained one, set by the method, or frozen on purpose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from bench.checking.outputs import samples, scores_of
from bench.checking.trial import Trial, some_of
from bench.checking.verdict import Fault, Remark
from bench.method import Ability, Batch, Method, Phase
from bench.training.seeds import reseed


def check_gradients(trial: Trial) -> str:
    trainer = trial.trainer()
    method, phases = trainer.method, trainer.method.phases
    first: dict[Tensor, int] = {}
    trained: set[Tensor] = set()
    copyable: set[int] = set()

    def note(phase: Phase, batch: Batch) -> None:
        trained.update(parameter for parameter in phase.parameters if parameter.grad is not None)
        if phase.after_step:
            phase.after_step(batch)

    def watched_phases() -> Sequence[Phase]:
        for parameter in method.parameters():
            if not is_lazy(parameter):
                first.setdefault(parameter, _fingerprint(parameter))
        copyable.update(map(_fingerprint, trained))
        return [replace(phase, after_step=partial(note, phase)) for phase in phases()]

    method.phases = watched_phases  # type: ignore[method-assign]
    for images in trial.tasks:
        trial.finish(trainer.learn(images))
        copyable.update(map(_fingerprint, trained))

    def is_idle(parameter: Tensor) -> bool:
        if is_lazy(parameter):
            return True
        now = _fingerprint(parameter)
        return bool(parameter.numel()) and first.get(parameter, now) == now and now not in copyable

    named = {name: parameter for name, parameter in method.named_parameters() if parameter.requires_grad}
    idle = {name: parameter for name, parameter in named.items() if parameter not in trained and is_idle(parameter)}
    advice = "Put it in a Phase whose loss depends on it, or freeze it with requires_grad_(False)."
    if scored := _scored(trial, method, idle):
        raise Fault(f"The score depends on a parameter that never gets a gradient: {', '.join(scored)}.\n{advice}")
    if idle:
        raise Remark(f"A parameter never gets a gradient, and is not scored: {', '.join(idle)}.\n{advice}")
    frozen = [name for name, parameter in method.named_parameters() if name not in named and parameter not in trained]
    return "every parameter learns" + (f", but for the frozen {some_of(frozen)}" if frozen else "")


def _fingerprint(parameter: Tensor) -> int:
    return hash(parameter.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())


def _scored(trial: Trial, method: Method, parameters: Mapping[str, Tensor]) -> list[str]:
    if not (shaped := {name: parameter for name, parameter in parameters.items() if not is_lazy(parameter)}):
        return []
    with torch.enable_grad():
        scores = scores_of(trial, method, trial.test_images(method))
        if not scores.numel() and Ability.SAMPLE in trial.abilities_of(method):
            return [name for name, parameter in shaped.items() if _moves_samples(trial, method, parameter)]
        if not scores.requires_grad:
            return []
        found = torch.autograd.grad(scores.sum(), list(shaped.values()), allow_unused=True)
    return [name for name, gradient in zip(shaped, found, strict=True) if gradient is not None]


@torch.no_grad()
def _moves_samples(trial: Trial, method: Method, parameter: Tensor) -> bool:
    """A sampler need not be differentiable."""
    kept, drawn = parameter.clone(), []
    for values in (kept + torch.rand_like(kept), kept):
        parameter.copy_(values)
        reseed(0, method.device)
        drawn.append(samples(trial, method).clone())
    return not drawn[0].equal(drawn[1])
