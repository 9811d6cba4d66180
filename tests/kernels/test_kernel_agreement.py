import pytest
import torch

from bench.kernels.measure import answer_of
from bench.kernels.suite import select
from bench.training.stepper import Engine

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("case", select([], "small", DEVICE), ids=lambda case: case.name)
def test_the_fast_path_gives_the_references_answer(case):
    contest = case.build(Engine(DEVICE))
    expected = answer_of(contest.reference)
    for side in contest.fast.values():
        found = answer_of(side)
        assert found.shape == expected.shape
        assert contest.difference(found, expected) <= side.tolerance
        assert contest.difference(found / 2, expected) > side.tolerance
    notes = contest.notes()
    assert all(notes[name] <= limit for name, limit in contest.limits.items())
