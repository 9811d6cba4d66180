"""Chooses which images a task trains and is scored on. No choice depends on a run's seed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bench.data.sources import Part, Source
from bench.errors import BadInput
from bench.spec.sequence import Task

# RandomState, unlike Generator, promises the same stream in every release of NumPy.
_SPLIT_SEED, _VALIDATION_SEED, _LIMIT_SEED, _BINARY_SEED = range(4)


@dataclass(frozen=True)
class Request:
    split: Literal["test", "validation"]
    train_limit: int | None
    test_limit: int | None


@dataclass(frozen=True)
class Choice:
    train: Part
    test: Part
    test_positions: np.ndarray
    """Of the chosen test images, among all that there would be without a limit."""

    def binary_thresholds(self, pixels_an_image: int) -> np.ndarray:
        """A test pixel of grey level g is on where g exceeds its threshold, which has probability g / 255."""
        shape = (self.test_positions[-1] + 1, pixels_an_image)
        return np.random.RandomState(_BINARY_SEED).randint(0, 255, shape, np.uint8)[self.test_positions]


def _shuffled(part: Part, seed: int) -> np.ndarray:
    return np.random.RandomState(seed).permutation(len(part))


def _hold_out(part: Part, seed: int, at_most: int | None = None, keep: int | None = None) -> tuple[Part, Part]:
    """Sets a tenth aside, or `at_most` if that is less. A smaller `keep` gives a subset of a larger one."""
    order = _shuffled(part, seed)
    held = min(max(1, len(part) // 10), at_most or len(part))
    return part.take(order[held:][:keep]), part.take(order[:held])


def _of_classes(part: Part, labels: tuple[int, ...] | None) -> Part:
    return part if labels is None or part.labels is None else part.take(np.flatnonzero(np.isin(part.labels, labels)))


def choose(source: Source, task: Task, request: Request) -> Choice:
    if source.test is None:
        train, test = _hold_out(source.train, _SPLIT_SEED, task.test_count, task.train_count)
        train, test = _of_classes(train, task.labels), _of_classes(test, task.labels)
    else:
        train, test = _of_classes(source.train, task.labels), _of_classes(source.test, task.labels)
        train = train.take(_shuffled(train, _SPLIT_SEED)[: task.train_count])
        test = test.take(_shuffled(test, _SPLIT_SEED)[: task.test_count])
    if request.split == "validation":
        train, test = _hold_out(train, _VALIDATION_SEED)
    if not len(train) or not len(test):
        among = f" of the classes {list(task.labels)}" if task.labels else ""
        raise BadInput(
            f"Task {task.name!r} has {len(train)} training and {len(test)} {request.split} images{among}. "
            "It needs at least one of each."
        )
    positions = np.sort(_shuffled(test, _LIMIT_SEED)[: request.test_limit])
    return Choice(train.take(_shuffled(train, _LIMIT_SEED)[: request.train_limit]), test.take(positions), positions)
