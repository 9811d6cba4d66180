"""Finds out before training whether a method can give what a measurement needs."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

from bench.data import Images
from bench.method import Method, World
from bench.training.feed import TaskImages
from bench.training.seeds import random_state_kept

TRIAL_IMAGES = 8


def noise_images(world: World, count: int) -> Images:
    pixels = np.random.default_rng(0).integers(0, 256, (count, *world.shape), np.uint8)
    return Images(pixels, np.zeros(count, np.int64) if world.classes else None)


def grown_on_noise(build: Callable[[], Method]) -> Method | None:
    """Untrained, but with the parts that a first task gives it."""
    device = torch.device("cpu")
    # A fault is the run's to report, with its traceback; it may also come of the made-up task.
    with random_state_kept(device), torch.no_grad(), suppress(Exception):
        method = build().eval()
        method.grow(method.plan(TaskImages(noise_images(method.world, TRIAL_IMAGES), method.world, device)))
        return method.eval()
    return None
