"""Pictures of what a finished model makes."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from bench.data import TaskData
from bench.files import replacing
from bench.method import Method
from bench.training.feed import on_device
from bench.training.seeds import derive, reseed

COLUMNS = 12


def save_grid(path: Path, rows: Sequence[Tensor]) -> None:
    """Each row is uint8 N x C x H x W."""
    longest = max(map(len, rows))
    padded = torch.stack([F.pad(row.cpu(), (1, 1, 1, 1, 0, 0, 0, longest - len(row)), value=128) for row in rows])
    picture = padded.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1).squeeze(2)
    with replacing(path) as scratch:
        Image.fromarray(picture.contiguous().numpy()).save(scratch)


@torch.no_grad()
def save_grids(model: Method, tests: Sequence[TaskData], folder: Path, seed: int) -> None:
    """`samples.png` has a row an expert; `reconstructions.png` has each task's test images above their copies."""
    reseed(derive(seed, "grids"), model.device)
    if generators := model.generators():
        save_grid(folder / "samples.png", [model.pixels.to_bytes(generate(COLUMNS)) for generate in generators])
    # Classifiers and exact densities have nothing to reconstruct with.
    with suppress(NotImplementedError):
        rows = []
        for task in tests:
            stored = on_device(task.test.pixels[:: max(1, len(task.test) // COLUMNS)][:COLUMNS], model.device)
            rows += [stored, model.pixels.to_bytes(model.reconstruct(model.pixels.from_bytes(stored)))]
        save_grid(folder / "reconstructions.png", rows)
