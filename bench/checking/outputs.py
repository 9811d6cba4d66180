"""Shapes and ranges of everything that scoring asks of a method."""

from contextlib import suppress

import torch
from torch import Tensor

from bench.checking.trial import Trial
from bench.checking.verdict import Fault
from bench.method import Method
from bench.training.seeds import reseed

SAMPLES = 3


@torch.no_grad()
def outputs(method: Method, x: Tensor) -> dict[str, Tensor]:
    """Named by the call that made them. Raises `Fault` at the first of the wrong form."""
    world, found = method.world, {}
    reseed(0, method.device)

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

    def expect_images(call: str, value: Tensor, count: int) -> None:
        expect(call, value, count, *world.shape, within=world.pixel_range)

    for index, generate in enumerate(method.generators()):
        expect_images(f"generators()[{index}]({SAMPLES})", generate(SAMPLES), SAMPLES)
    if world.classes:
        expect("classify(x)", method.classify(x), len(x), world.classes)
        return found
    components = method.components()
    if not components:
        raise Fault("components() is empty, so there is nothing to score.")
    expect("log_shares()", method.log_shares(), len(components))
    if abs((total := method.log_shares().exp().sum().item()) - 1) > 1e-4:
        raise Fault(f"The shares of log_shares() add up to {total:.4g}, not 1.")
    for index, component in enumerate(components):
        noise, name = component.noise(x, SAMPLES), f"components()[{index}].log_weights"
        rows = SAMPLES if component.noise_size else len(component.log_weights(x, noise))
        expect(f"{name}(x, noise)", component.log_weights(x, noise), rows, len(x))
    expect_images(f"sample({SAMPLES})", method.sample(SAMPLES), SAMPLES)
    expect("choose(x)", chosen := method.choose(x), len(x), within=(0, len(components) - 1))
    # Binary sequences are scored by likelihood alone.
    with suppress(*[NotImplementedError] * world.binary):
        expect_images("reconstruct(x)", method.reconstruct(x, chosen=chosen), len(x))
        expect_images("reconstruct(x, sampled=True)", method.reconstruct(x, sampled=True, chosen=chosen), len(x))
        expect("rate(x)", method.rate(x, chosen), len(x))
    return found


def check_shapes(trial: Trial) -> str:
    method = trial.reference.method
    count = len(outputs(method, trial.test_images(method)))
    actions = dict.fromkeys(str(decision.plan.get("action")) for decision in trial.reference.position.decisions)
    return f"shapes and ranges of {count} outputs, after plans to {', '.join(actions)}"
