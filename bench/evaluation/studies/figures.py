"""D-TS Fig. 3, 5 and 6, for any run."""

import textwrap
from collections.abc import Sequence
from itertools import cycle, pairwise

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.utils import make_grid

from bench.data import TaskData
from bench.errors import BadInput
from bench.evaluation.studies.interpolation import interpolate
from bench.evaluation.studies.latents import gaussian_components, held_out
from bench.method import CodedComponent, GaussianComponent, Method

STEPS = 11
STRIPS = 3
COORDINATES = 5
REACH = 3
BATCH = 64

_as_text = rc_context({"text.parse_math": False, "font.size": 8, "axes.titlesize": 8})


def _figure(title: str, height: float) -> Figure:
    figure = Figure(figsize=(7, height + 0.6), layout="constrained")
    figure.suptitle(textwrap.fill(title, 100, break_on_hyphens=False))
    return figure


def _sheet(model: Method, title: str, panels: dict[str, Tensor]) -> Figure:
    """Each panel is rows x columns of images, under its caption."""
    figure = _figure(title, sum(7 * len(rows) / rows.shape[1] + 0.3 for rows in panels.values()))
    for axes, (caption, rows) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels.items(), strict=True):
        grid = make_grid(model.pixels.to_bytes(rows.flatten(0, 1)), rows.shape[1], padding=1, pad_value=255)
        axes.imshow(grid.permute(1, 2, 0).cpu().numpy(), interpolation="nearest")
        axes.set_title(caption)
        axes.set_axis_off()
    return figure


@_as_text
def strips(model: Method, tasks: Sequence[TaskData], title: str) -> Figure:
    panels = {}
    for source, target in pairwise(tasks):
        count = min(STRIPS, len(source.test), len(target.test))
        first, last = held_out(model, source, count), held_out(model, target, count, draw=1)
        between = [interpolate(model, first, last, step / (STEPS - 1)) for step in range(STEPS)]
        caption = f"{source.name} to {target.name}; the images at each end are real"
        panels[caption] = torch.stack([first, *between, last], 1)
    return _sheet(model, f"Interpolation. {title}", panels)


@torch.no_grad()
def traverse(component: GaussianComponent, images: Tensor) -> tuple[list[int], Tensor]:
    """The coordinates whose means vary most among the images, and the first image with each moved across the prior."""
    means = component.encode(images).mean
    coordinates = means.var(0, correction=0).topk(min(COORDINATES, component.latent)).indices.tolist()
    z = means[0].repeat(len(coordinates), STEPS, 1)
    for row, coordinate in enumerate(coordinates):
        z[row, :, coordinate] = component.prior_mean + torch.linspace(-REACH, REACH, STEPS, device=z.device)
    return coordinates, component.pixels.mean(component.decode(z.flatten(0, 1))).unflatten(0, z.shape[:2])


@_as_text
@torch.no_grad()
def traversals(model: Method, tasks: Sequence[TaskData], title: str) -> Figure:
    components, panels = gaussian_components(model), {}
    for task in tasks:
        images = held_out(model, task, BATCH)
        coordinates, rows = traverse(components[int(model.choose(images[:1]))], images)
        caption = f"{task.name}: a real image, then coordinates {', '.join(map(str, coordinates))}, one a row"
        panels[caption] = torch.cat([images[:1].expand(len(rows), 1, -1, -1, -1), rows], 1)
    return _sheet(model, f"One latent coordinate from -{REACH} to +{REACH} about the prior's mean. {title}", panels)


@_as_text
@torch.no_grad()
def projection(model: Method, tasks: Sequence[TaskData], title: str) -> Figure:
    components = gaussian_components(model)
    if len(components) > 1 and not all(isinstance(component, CodedComponent) for component in components):
        raise BadInput(f"{model.name}'s components share no latent space to project. Choose a method such as d-ts-kfd.")
    means = [components[0].encode(held_out(model, task, BATCH)).mean.cpu() for task in tasks]
    centre = torch.cat(means).mean(0)
    directions = torch.linalg.svd(torch.cat(means) - centre).Vh[:2]
    figure = _figure(f"Posterior means of up to {BATCH} test images a task. {title}", 3.4)
    line, plane = figure.subplots(1, 2)
    for row, (task, z, marker) in enumerate(zip(tasks, means, cycle("os^DvPX<>ph*"))):
        look = {"marker": marker, "s": 12, "alpha": 0.6, "linewidths": 0}
        line.scatter(z.mean(1), row + torch.linspace(-0.25, 0.25, len(z)), **look)
        plane.scatter(*(directions @ (z - centre).T), label=task.name, **look)
    line.set_yticks(range(len(tasks)), [task.name for task in tasks])
    line.set(xlabel="z*, the average of the latent's coordinates", ylim=(len(tasks) - 0.5, -0.5))
    plane.set(xlabel="first principal component", ylabel="second principal component")
    figure.legend(loc="outside lower center", ncols=min(len(tasks), 6), frameon=False, markerscale=1.6)
    return figure
