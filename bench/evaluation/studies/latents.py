"""Test images and Gaussian latents, whatever the method."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from bench.data import TaskData
from bench.errors import BadInput
from bench.method import GaussianComponent, Method
from bench.training.feed import on_device


def gaussian_components(model: Method) -> list[GaussianComponent]:
    with suppress(NotImplementedError):
        components: list[Any] = list(model.components())
        if all(isinstance(component, GaussianComponent) for component in components):
            return components
    raise BadInput(f"{model.name} has no Gaussian latent space to study here. Choose a method such as d-ts-kfd.")


def held_out(model: Method, task: TaskData, count: int, draw: int = 0) -> Tensor:
    """Up to `count` test images, the same for every method and seed. Each `draw` has an order of its own."""
    rows = torch.randperm(len(task.test), generator=torch.Generator().manual_seed(draw))[:count]
    return model.pixels.from_bytes(on_device(task.test.pixels[rows.numpy()], model.device))
