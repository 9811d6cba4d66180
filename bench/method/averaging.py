"""The moving average of a network's weights."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from bench.method.lesson import Batch


def averaging_step(averages: Iterable[Tensor], weights: Iterable[Tensor], decay: float) -> Callable[[Batch], object]:
    """For `Phase.after_step`. In a short task the average spans a tenth of the steps, so that it forgets the start."""
    behind, ahead = list(averages), list(weights)
    return lambda batch: torch._foreach_lerp_(behind, ahead, max(1 - decay, min(1, 10 / batch.steps)))
