"""Prepared images, as the harness receives them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray
    """uint8, N x C x H x W, in the dataset's order. May be a read-only memory map."""
    labels: np.ndarray | None = None
    """int64, on supervised sequences."""

    def __len__(self) -> int:
        return len(self.pixels)


@dataclass(frozen=True)
class TaskData:
    name: str
    train: Images
    test: Images
    fingerprint: str
    """A hash of the pixels and labels above."""
    paper_range: tuple[float, float]
    train_fingerprint: str = ""
    """A hash of the training pixels and labels alone."""
    withheld: int = 0
    """Training images that are left out because they are also test images."""
    summary: str = ""
    """One line that starts with the task's name and says what was read."""
    release: str = ""
    """Which one was read, where an official dataset has several."""
