"""Interleaved timing, and the statistic that survives a busy machine."""

from collections.abc import Callable
from time import perf_counter

import numpy as np
import torch
from scipy import stats

TURN_SECONDS = 0.03
MIN_ROUNDS = 3
FEW_ROUNDS = 8
SETTLED_ROUNDS = 15
SETTLED_NOISE = 0.01


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds_a_call(run: Callable[[], object], device: torch.device, at_least: float = 0) -> float:
    synchronise(device)
    start, calls = perf_counter(), 0
    while not calls or perf_counter() - start < at_least:
        run()
        synchronise(device)
        calls += 1
    return (perf_counter() - start) / calls


def interleave(runs: list[Callable[[], object]], device: torch.device, seconds: float) -> np.ndarray:
    """Seconds a call, rounds x runs, until every ratio to the first run has settled or `seconds` have passed.

    Each turn outlasts the scheduler's time slice, so other processes slow a short call as much as a long one.
    """
    rounds: list[list[float]] = []
    deadline = perf_counter() + seconds
    while len(rounds) < MIN_ROUNDS or (perf_counter() < deadline and not _settled(np.array(rounds))):
        order = -1 if len(rounds) % 2 else 1
        rounds.append([seconds_a_call(run, device, TURN_SECONDS) for run in runs[::order]][::order])
    return np.array(rounds)


def _settled(rounds: np.ndarray) -> bool:
    return len(rounds) >= SETTLED_ROUNDS and all(
        ratio_and_noise(rounds[:, 0], fast)[1] < SETTLED_NOISE for fast in rounds.T[1:]
    )


def ratio_and_noise(reference: np.ndarray, fast: np.ndarray) -> tuple[float, float]:
    """The median of the rounds' ratios, and the standard error of its logarithm from their median deviation."""
    logs = np.log(reference / fast)
    count = len(logs)
    # The median deviation of a few values runs low: n / (n - 0.8) mends it (Croux and Rousseeuw, 1992).
    spread = stats.median_abs_deviation(logs, scale="normal") * count / (count - 0.8)
    if count < FEW_ROUNDS:  # Two rounds that happen to agree must not pass for a quiet machine.
        spread = max(spread, logs.std(ddof=1))
    return float(np.exp(np.median(logs))), float(spread * np.sqrt(np.pi / 2 / count))
