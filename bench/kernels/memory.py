"""The most memory that a call holds at once, beyond what was held before it."""

import os
import tracemalloc
from collections.abc import Callable
from itertools import accumulate

import torch
from torch.autograd.profiler import profile


def numpy_peak(run: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def cpu_peak(run: Callable[[], object]) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler otherwise logs each start and stop.
    with profile(profile_memory=True) as trace:
        run()
    changes = sorted((e.start_ns(), e.nbytes()) for e in trace.kineto_results.events() if e.name() == "[memory]")
    return max(accumulate((size for _, size in changes), initial=0))


def cuda_peak(run: Callable[[], object], device: torch.device) -> int:
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    run()
    return torch.cuda.max_memory_allocated(device) - before
