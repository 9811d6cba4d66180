"""Real images for the cases: the Fashion-MNIST sample inside the package."""

from importlib.resources import files

import numpy as np


def fashion(split: str) -> tuple[np.ndarray, np.ndarray]:
    """uint8 N x 1 x 28 x 28 images, and their classes."""
    with files("bench.data").joinpath("fashion-sample.npz").open("rb") as file, np.load(file) as arrays:
        return arrays[f"{split}_images"].transpose(0, 3, 1, 2), arrays[f"{split}_labels"]
