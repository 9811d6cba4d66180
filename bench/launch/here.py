"""Runs in this process."""

from collections.abc import Sequence

import torch

from bench.running.execution import Reporter, execute
from bench.running.run import Run
from bench.training.allocator import settle_allocator
from bench.training.seeds import random_state_kept
from bench.training.sharing import MOST_LANES, run_together


def run_here(
    runs: Sequence[Run], device: torch.device, reporter: Reporter, processes: int = 1, **options: bool
) -> None:
    """Leaves the caller's random state as it was. `processes` share the device; `options` are those of `execute`."""
    settle_allocator()
    lanes = max(1, min(len(runs), _lanes_for(runs, device) // processes))
    with random_state_kept(device):
        run_together([execute(run, device, reporter, lanes * processes - 1, **options) for run in runs], device, lanes)


def _lanes_for(runs: Sequence[Run], device: torch.device) -> int:
    """How many runs share a GPU: as many as fit in half of its free memory."""
    if device.type != "cuda":
        return 1

    def need(each: Run) -> float:
        world, sizes = each.setup.world, [task.train.pixels.nbytes for task in each.tasks]
        networks = world.width * (world.size / 32) ** 2 * world.batch_size / 64 if world.convolutional else 0
        return 1.5e9 + 3e9 * networks + 2 * max(sum(sizes), 3 * max(sizes))

    return max(1, min(MOST_LANES, int(torch.cuda.mem_get_info(device)[0] / 2 / max(map(need, runs), default=1))))
