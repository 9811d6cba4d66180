"""Test images and Gaussian latents, whatever the method."""

from typing import cast

import torch
from torch import Tensor

from bench.data import TaskData
from bench.errors import BadInput
from bench.method import Ability, GaussianComponent, Method
from bench.method.base import abilities_of
from bench.training.feed import on_device


def gaussian_components(model: Method) -> list[GaussianComponent]:
    if Ability.LATENTS in abilities_of(model):
        return cast(list[GaussianComponent], list(model.components()))
    raise BadInput(f"{model.name} has no Gaussian latent space to study here. Choose a method such as d-ts-kfd.")


def held_out(model: Method, task: TaskData, count: int, draw: int = 0) -> Tensor:
    """Up to `count` test images, the same for every method and seed. Each `draw` has an order of its own."""
    rows = torch.randperm(len(task.test), generator=torch.Generator().manual_seed(draw))[:count]
    return model.pixels.from_bytes(on_device(task.test.pixels[rows.numpy()], model.device))
