"""Pictures of what a finished model makes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.data import TaskData
from bench.files import replacing
from bench.method import Ability, Method
from bench.method.base import abilities_of, draw_samples, lacks_a_sampler
from bench.training.feed import on_device
from bench.training.seeds import derive, reseed

COLUMNS = 12
STRIP = 20


def save_grid(path: Path, rows: Sequence[Tensor]) -> None:
    """Each row is uint8 N x C x H x W."""
    # Importing torchvision takes over a second, which a command that only hands runs to workers is spared.
    from torchvision.transforms.functional import to_pil_image
    from torchvision.utils import make_grid

    grid = make_grid(torch.cat([row.cpu() for row in rows]), len(rows[0]), pad_value=128)
    with replacing(path) as scratch:
        to_pil_image(grid).save(scratch)


def save_strip(folder: Path, after_task: int, samples: Tensor) -> None:
    """Evenly spaced among the samples that were scored after this task."""
    save_grid(folder / "samples" / f"after-{after_task}.png", [samples[torch.arange(STRIP) * len(samples) // STRIP]])


@torch.no_grad()
def save_grids(model: Method, tests: Sequence[TaskData], folder: Path, seed: int) -> None:
    """`samples.png` has a row an expert or class; `reconstructions.png` has test images above their copies."""
    reseed(derive(seed, "grids"), model.device)
    generators = model.generators()
    if Ability.SAMPLE_CLASS in abilities_of(model):
        classes = np.unique(np.concatenate([task.test.labels for task in tests if task.test.labels is not None]))
        generators = [partial(_of_class, model, int(label)) for label in classes]
    if generators and not lacks_a_sampler(model):
        save_grid(folder / "samples.png", [model.pixels.to_bytes(generate(COLUMNS)) for generate in generators])
    if Ability.RECONSTRUCT in abilities_of(model):
        rows = []
        for task in tests:
            stored = on_device(task.test.pixels[np.arange(COLUMNS) * len(task.test) // COLUMNS], model.device)
            rows += [stored, model.pixels.to_bytes(model.reconstruct(model.pixels.from_bytes(stored)))]
        save_grid(folder / "reconstructions.png", rows)


def _of_class(model: Method, label: int, count: int) -> Tensor:
    return draw_samples(model, count, torch.full((count,), label, device=model.device))
