"""Finds out before training whether a method can give what a measurement needs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bench.data import Images
from bench.errors import BadInput
from bench.method import Method, World
from bench.training.feed import TaskImages
from bench.training.seeds import random_state_kept

TRIAL_IMAGES = 8


def noise_images(world: World, count: int) -> Images:
    pixels = np.random.default_rng(0).integers(0, 256, (count, *world.shape), np.uint8)
    return Images(pixels, np.zeros(count, np.int64) if world.classes else None)


def what_it_lacks(build: Callable[[], Method], ask: Callable[[Method, Tensor], object]) -> str | None:
    """Grows the method for a first task of noise, and returns its reason if `ask` is refused."""
    device = torch.device("cpu")
    with random_state_kept(device), torch.no_grad():
        try:
            method = build().eval()
            task = TaskImages(noise_images(method.world, TRIAL_IMAGES), method.world, device)
            method.grow(method.plan(task))
            ask(method, task.take(2).images)
        except (NotImplementedError, BadInput) as error:
            return str(error).removesuffix(".")
        except Exception:
            # Any other fault is the run's to report, with its traceback; it may also come of the made-up task.
            return None
    return None
