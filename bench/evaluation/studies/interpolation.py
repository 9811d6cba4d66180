"""Images between those of two tasks: D-TS Eq. 37, Table 3 and Fig. 6."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from bench.data import TaskData
from bench.errors import BadInput
from bench.evaluation.studies.latents import gaussian_components, held_out
from bench.method import Method, TeacherStudent
from bench.method.lesson import BLOCK
from bench.records import Measurement, Record
from bench.training.seeds import derive, reseed

PAIRS = 1000
TARGET_WEIGHT = 0.8
SCORED_TASKS = 4
"""Table 3 pairs the first task with the second and the third with the fourth, and its mean is over those alone."""


@torch.no_grad()
def interpolate(model: Method, source: Tensor, target: Tensor, weight: float, sampled: bool = False) -> Tensor:
    """Decodes (1 - weight) z(source) + weight z(target).

    A student infers its code from the blend. In another mixture, the target's component handles both images.
    """
    chosen, images = model.choose(target), torch.empty_like(target)
    for index, component in enumerate(gaussian_components(model)):
        if not (rows := chosen == index).any():
            continue
        posterior = component.encode(torch.cat([source[rows], target[rows]]))
        first, second = (posterior.draw(torch.randn_like(posterior.mean)) if sampled else posterior.mean).chunk(2)
        decoder = model.student if isinstance(model, TeacherStudent) and not model.world.classes else component
        images[rows] = model.pixels.mean(decoder.decode(first.lerp(second, weight)))
    return images


def interpolation_error(model: Method, source: TaskData, target: TaskData) -> float:
    """As `paper_mse`: from sampled latents, summed over the image, in the target's published range."""
    count = min(PAIRS, len(source.test), len(target.test))
    sources, targets = held_out(model, source, count), held_out(model, target, count, draw=1)
    blocks = zip(sources.split(BLOCK), targets.split(BLOCK), strict=True)
    unit, (low, high) = model.pixels.to_unit, target.paper_range
    errors = [(unit(interpolate(model, a, b, TARGET_WEIGHT, sampled=True)) - unit(b)).square().sum() for a, b in blocks]
    return torch.stack(errors).sum().item() * (high - low) ** 2 / count


def measure_interpolation(model: Method, tasks: Sequence[TaskData], record: Record) -> list[Measurement]:
    """Both directions of each pair, named `source>target`, and their mean."""
    gaussian_components(model)
    if len(tasks) < 2:
        raise BadInput(f"Interpolation needs two tasks, and {record.sequence} has one.")
    errors = {}
    for pair in zip(tasks[0:SCORED_TASKS:2], tasks[1:SCORED_TASKS:2], strict=False):
        for source, target in (pair, pair[::-1]):
            reseed(derive(record.seed, "interpolation", source.name, target.name), model.device)
            errors[f"{source.name}>{target.name}"] = interpolation_error(model, source, target)
    errors["mean"] = fmean(errors.values())
    return [Measurement(len(record.tasks), name, "interpolation_mse", error) for name, error in errors.items()]
