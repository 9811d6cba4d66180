"""Shapes and ranges of everything that scoring asks of a method."""

import numpy as np
import torch
from torch import Tensor

from bench.checking.trial import Trial
from bench.checking.verdict import Fault
from bench.errors import BadInput
from bench.evaluation.rate_bound import rate_problem
from bench.evaluation.samples import as_bytes
from bench.method import Ability, Method
from bench.method.base import draw_samples, lacks_a_sampler
from bench.training.seeds import reseed

SAMPLES = 3


@torch.no_grad()
def outputs(trial: Trial, method: Method) -> dict[str, Tensor]:
    """Named by the call that made them. Raises `Fault` at the first of the wrong form."""
    world, abilities, found = method.world, trial.abilities_of(method), {}
    reseed(0, method.device)
    x = trial.test_images(method)

    def expect(call: str, value: Tensor, *shape: int, within: tuple[float, float] | None = None) -> None:
        if not isinstance(value, Tensor) or value.shape != shape:
            given = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise Fault(f"{call} gave {given}; it must give a tensor of shape {shape}.")
        if not value.isfinite().all():
            raise Fault(f"{call} gave values that are not finite.")
        low, high = value.min().item(), value.max().item()
        if within and not within[0] - 1e-4 <= low <= high <= within[1] + 1e-4:
            raise Fault(f"{call} gave values from {low:.3g} to {high:.3g}, outside [{within[0]:g}, {within[1]:g}].")
        found[call] = value

    def expect_samples(call: str, value: Tensor) -> None:
        try:
            as_bytes(value, SAMPLES, method)
        except BadInput as error:
            raise Fault(f"{call}: {str(error).removeprefix(f'{call} ')}") from None
        found[call] = value

    if Ability.DENSITY in abilities:
        if not (components := method.components()):
            raise Fault("components() is empty, so there is nothing to score.")
        expect("log_shares()", method.log_shares(), len(components))
        if problem := shares_problem(method):
            raise Fault(f"{problem}.")
        for index, component in enumerate(components):
            noise, name = component.noise(x, SAMPLES), f"components()[{index}].log_weights"
            rows = SAMPLES if component.noise_size else len(component.log_weights(x, noise))
            expect(f"{name}(x, noise)", component.log_weights(x, noise), rows, len(x))
        expect("choose(x)", method.choose(x), len(x), within=(0, len(components) - 1))
    if Ability.SAMPLE in abilities:
        expect_samples(f"sample({SAMPLES})", samples(trial, method))
    # A conditional model's rows in the sample grid are its classes.
    if Ability.TEACH in abilities or not (Ability.SAMPLE_CLASS in abilities or lacks_a_sampler(method)):
        for index, generate in enumerate(method.generators()):
            expect_samples(f"generators()[{index}]({SAMPLES})", generate(SAMPLES))
    if Ability.RECONSTRUCT in abilities:
        chosen, shape = method.choose(x), x.shape
        expect("reconstruct(x)", method.reconstruct(x, chosen=chosen), *shape, within=world.pixel_range)
        drawn = method.reconstruct(x, sampled=True, chosen=chosen)
        expect("reconstruct(x, sampled=True)", drawn, *shape, within=world.pixel_range)
        if Ability.RATE in abilities:
            expect("rate(x)", method.rate(x, chosen), len(x))
    if Ability.CLASSIFY in abilities:
        expect("classify(x)", method.classify(x), len(x), world.classes or 0)
    return found


def samples(trial: Trial, method: Method) -> Tensor:
    """A conditional model is asked only for classes that it has seen."""
    if Ability.SAMPLE_CLASS not in trial.abilities_of(method):
        return draw_samples(method, SAMPLES)
    seen = np.unique(np.concatenate([np.asarray(task.labels) for task in trial.tasks[: method.tasks_done]]))
    labels = seen[np.linspace(0, len(seen) - 1, SAMPLES).astype(int)]
    return draw_samples(method, SAMPLES, torch.from_numpy(labels).to(method.device))


def scores_of(trial: Trial, method: Method, x: Tensor) -> Tensor:
    """A row for each image, of all that the method says about it. Empty if it only samples."""
    abilities, columns = trial.abilities_of(method), [x.new_zeros(len(x), 0)]
    reseed(0, method.device)
    if Ability.DENSITY in abilities:
        parts = zip(method.components(), method.log_shares(), strict=True)
        columns += [part.log_weights(x, part.noise(x, 2)).T + share for part, share in parts]
    if Ability.RECONSTRUCT in abilities:
        columns.append(method.reconstruct(x).flatten(1))
    if Ability.CLASSIFY in abilities:
        columns.append(method.classify(x))
    return torch.cat(columns, 1)


def shares_problem(method: Method) -> str | None:
    total = method.log_shares().exp().sum().item()
    return None if abs(total - 1) <= 1e-4 else f"The shares of log_shares() add up to {total:.4g}, not 1"


def check_shapes(trial: Trial) -> str:
    count = len(outputs(trial, trial.reference.method))
    actions = dict.fromkeys(str(decision.plan.get("action")) for decision in trial.reference.position.decisions)
    advice = "; for fid, define sample(count) in the component that has its own prior"
    mendable = lacks_a_sampler(trial.reference.method) and not trial.can_get("fid")
    return f"shapes and ranges of {count} outputs, after plans to {', '.join(actions)}{advice * mendable}"


def check_rate(trial: Trial) -> str:
    if problem := rate_problem(trial.reference.method):
        raise Fault(problem)
    return "its reconstructions of noise are no better than its rate allows"
