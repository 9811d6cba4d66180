"""Seconds for each term of a `Count`: on this processor from a short trial, and on an H100 from recorded timings."""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from bench.precision import has_fast_bfloat16
from bench.training.stepper import COMPILE_PAYS_FROM

TRIAL_FACTORS = np.array([4, 6.8, 12, 1.15, 1, 1.7, 1.45])
"""Each term's time in real work over its time in the trial: a fit to 37 steps and passes on one Zen 5 core."""


class Speed(NamedTuple):
    plain: np.ndarray
    compiled: np.ndarray
    compiles_from: float = np.inf
    """Steps in a task."""
    is_gpu: bool = False


_H100_PRODUCTS = [1 / 60e12, 1 / 220e12, 1 / 100e12, 1 / 220e12]
H100 = Speed(
    np.array([2.5e-6, 0, 0.7e-12, *_H100_PRODUCTS]),
    np.array([1e-6, 0, 0.1e-12, *_H100_PRODUCTS]),
    COMPILE_PAYS_FROM["cuda"],
    is_gpu=True,
)
"""Chosen to give the steps' times in docs/performance.md."""


@cache
def this_processor() -> Speed:
    """With torch's present number of threads. What compiling would gain is left out."""
    kinds = torch.float32, torch.bfloat16 if has_fast_bfloat16(torch.device("cpu")) else torch.float32
    small, large = torch.ones(8), torch.ones(2**20)
    times = [
        _fastest(lambda: [small + small for _ in range(100)]) / 100,
        _fastest(_convolution(1, 8, 4, kinds[1])),
        _fastest(lambda: large.mul_(1)) / (2 * large.nbytes),
        *(_fastest(_product(kind)) / (2 * 256 * 512**2) for kind in kinds),
        *(_fastest(_convolution(16, 64, 16, kind)) / (2 * 16 * 16**2 * 9 * 64**2) for kind in kinds),
    ]
    return Speed(seconds := np.array(times) * TRIAL_FACTORS, seconds)


def _product(kind: torch.dtype) -> Callable[[], object]:
    a, b = torch.ones(256, 512, dtype=kind), torch.ones(512, 512, dtype=kind)
    return lambda: a @ b


def _convolution(images: int, channels: int, side: int, kind: torch.dtype) -> Callable[[], object]:
    shapes = (images, channels, side, side), (channels, channels, 3, 3)
    x, weight = (torch.ones(shape, dtype=kind).contiguous(memory_format=torch.channels_last) for shape in shapes)
    return lambda: F.conv2d(x, weight, padding=1)


def _fastest(work: Callable[[], object]) -> float:
    """The least of several times, since a login node is busy with other people's work."""
    times = []
    for _ in range(8):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
