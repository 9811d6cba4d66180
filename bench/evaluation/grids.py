"""Pictures of what a finished model makes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid

from bench.data import TaskData
from bench.files import replacing
from bench.method import Ability, Method
from bench.method.base import abilities_of
from bench.training.feed import on_device
from bench.training.seeds import derive, reseed

COLUMNS = 12


def save_grid(path: Path, rows: Sequence[Tensor]) -> None:
    """Each row is uint8 N x C x H x W."""
    grid = make_grid(torch.cat([row.cpu() for row in rows]), len(rows[0]), pad_value=128)
    with replacing(path) as scratch:
        to_pil_image(grid).save(scratch)


@torch.no_grad()
def save_grids(model: Method, tests: Sequence[TaskData], folder: Path, seed: int) -> None:
    """`samples.png` has a row an expert; `reconstructions.png` has each task's test images above their copies."""
    reseed(derive(seed, "grids"), model.device)
    if generators := model.generators():
        save_grid(folder / "samples.png", [model.pixels.to_bytes(generate(COLUMNS)) for generate in generators])
    if Ability.RECONSTRUCT in abilities_of(model):
        rows = []
        for task in tests:
            stored = on_device(task.test.pixels[np.arange(COLUMNS) * len(task.test) // COLUMNS], model.device)
            rows += [stored, model.pixels.to_bytes(model.reconstruct(model.pixels.from_bytes(stored)))]
        save_grid(folder / "reconstructions.png", rows)
