"""Chooses cases and runs them one after another."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from bench.errors import BadInput, unknown
from bench.kernels import likelihood_cases, metric_cases, sampling_cases, step_cases
from bench.kernels.baseline import judge
from bench.kernels.case import Case
from bench.kernels.measure import measure
from bench.kernels.results import Result
from bench.training.stepper import Engine

CASES: list[Case] = [*metric_cases.CASES, *likelihood_cases.CASES, *step_cases.CASES, *sampling_cases.CASES]
RETRIES = 2


def select(filters: Sequence[str], size: str | None, device: torch.device) -> list[Case]:
    """The cases that any filter names: a kernel, a case or a family such as `step`. Large ones come first."""
    cases = [case for case in CASES if device.type == "cuda" or not case.gpu_only]
    prefixes = tuple(name.lower().replace("/", "-").rstrip("-") + "-" for name in filters)
    problems = [
        unknown(f"{device.type} kernel", prefix[:-1], {case.kernel for case in cases})
        for prefix in prefixes
        if not any(_key(case).startswith(prefix) for case in cases)
    ]
    chosen = [case for case in cases if _key(case).startswith(prefixes or "") and size in (None, case.size)]
    if problems or not chosen:
        raise BadInput(*problems or [f"None of these kernels has the size {size}. See `bench kernels --list`."])
    return sorted(chosen, key=lambda case: case.size != "large")


def _key(case: Case) -> str:
    return f"{case.kernel}-{case.size}-"


def run_cases(
    cases: Sequence[Case], engine: Engine, seconds: float, baseline: dict[str, Result] | None = None
) -> Iterator[Result]:
    """Yields each result as soon as it is known."""
    timer = measure
    for case in cases:
        attempt = partial(timer, case, engine)
        result = attempt(seconds) if baseline is None else _compared(attempt, seconds, baseline)
        yield result
        if result.error and engine.device.type == "cuda":
            timer = measure_in_new_process  # After a CUDA error, every later call of this process may fail too.


def measure_in_new_process(case: Case, engine: Engine, seconds: float) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, case, engine, seconds).result()


def _compared(attempt: Callable[[float], Result], seconds: float, baseline: dict[str, Result]) -> Result:
    """A regression or a doubt is timed again, for longer and on fresh inputs. The last word stands."""
    for retry in range(RETRIES + 1):
        result = attempt(seconds * (1 + retry))
        judge(result, baseline)
        if not any(timing.verdict in ("regressed", "too noisy") for timing in result.timings.values()):
            break
    return result
