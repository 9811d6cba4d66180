"""The cases of `bench kernels` under pytest-benchmark: `pytest tests/kernels --benchmark-only`."""

from functools import lru_cache

import pytest
import torch

from bench.kernels.suite import select
from bench.kernels.timing import synchronise
from bench.training.stepper import Engine

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@lru_cache(maxsize=1)
def contest_of(case):
    return case.build(Engine(DEVICE))


@pytest.mark.parametrize("path", ["reference", "default", "float32"])
@pytest.mark.parametrize("case", select([], None, DEVICE), ids=lambda case: case.name)
def test_speed(benchmark, case, path):
    contest = contest_of(case)
    default, *others = contest.fast
    if path == "float32" and path not in others:
        pytest.skip(f"{default} is this kernel's only precision here")
    side = contest.reference if path == "reference" else contest.fast[default if path == "default" else path]

    def run():
        side.run()
        synchronise(DEVICE)

    run()
    benchmark.group = case.name
    benchmark.name += f" on {side.share:g} x the work"
    benchmark.extra_info.update(work=contest.work, share_of_work=side.share)
    benchmark(run)
