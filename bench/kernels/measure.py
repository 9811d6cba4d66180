"""Checks and times one case."""

import gc
import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from bench.kernels.case import Case, Contest, Side
from bench.kernels.hardware import hardware_name, product_rate
from bench.kernels.memory import cpu_peak, cuda_peak, numpy_peak
from bench.kernels.results import Result, Timing
from bench.kernels.timing import interleave, ratio_and_noise
from bench.training.allocator import settle_allocator
from bench.training.stepper import Engine


def measure(case: Case, engine: Engine, seconds: float) -> Result:
    """A case that raises gives a result with its error, so that the cases after it still run."""
    start, device = perf_counter(), engine.device
    result = Result(case=case.name, hardware=hardware_name(device), torch=torch.__version__, reference=case.reference)
    gc.collect()  # The last case's graphs must not be freed in the middle of this one's capture.
    settle_allocator()
    try:
        with _one_thread() if case.size == "small" and device.type == "cpu" else nullcontext():
            _fill(result, case.build(engine), device, seconds)
    except Exception as error:
        traceback.print_exc()
        result.error = f"{type(error).__name__}: {error}"
    result.wall_seconds = perf_counter() - start
    return result


@contextmanager
def _one_thread() -> Iterator[None]:
    """On small inputs, the two sides' idle threads fight for the cores, and that would be what is timed."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


def answer_of(side: Side) -> Tensor:
    return torch.as_tensor((side.answer or side.run)()).detach().cpu().double()


def _fill(result: Result, contest: Contest, device: torch.device, seconds: float) -> None:
    sides = [contest.reference, *contest.fast.values()]
    # Last to first, so that each fast side starts up while its own memory is watched.
    answers, peaks = zip(*[_warm_up(side, device) for side in sides[::-1]][::-1], strict=True)
    rounds = interleave([side.run for side in sides], device, seconds) / [side.share for side in sides]
    result.work, result.rounds = contest.work, len(rounds)
    result.notes, result.limits = contest.notes(), contest.limits
    result.reference_seconds = float(np.median(rounds[:, 0]))
    result.reference_share, result.reference_peak_bytes = contest.reference.share, peaks[0]
    for column, (precision, side) in enumerate(contest.fast.items(), start=1):
        ratio, noise = ratio_and_noise(rounds[:, 0], rounds[:, column])
        difference = contest.difference(answers[column], answers[0])
        timing = result.timings[precision] = Timing(
            seconds=float(np.median(rounds[:, column])),
            ratio=ratio,
            noise=noise,
            peak_bytes=peaks[column],
            difference=difference if math.isfinite(difference) else None,
            tolerance=side.tolerance,
        )
        if contest.flops:
            timing.flops_a_second = contest.flops() / timing.seconds
            timing.share_of_limit = timing.flops_a_second / product_rate(device, precision, torch.get_num_threads())


def _warm_up(side: Side, device: torch.device) -> tuple[Tensor, int]:
    """The side's answer and peak memory, from the calls that also compile it and fill its caches."""
    answers: list[Tensor] = []

    def first_call() -> None:
        answers.append(answer_of(side))

    if side.uses_numpy:
        peak = numpy_peak(first_call)
    elif device.type == "cuda":
        # Replaying a CUDA graph allocates nothing, so the first call, which captures it, is watched too.
        peak = max(cuda_peak(first_call, device), cuda_peak(side.run, device))
    else:
        first_call()
        peak = cpu_peak(side.run)
    return answers[0], peak
