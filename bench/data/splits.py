"""Chooses which images a task trains and is scored on. No choice depends on a run's seed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bench.data.sources import Part, Source
from bench.spec.sequence import Task
from bench.spec.settings import Enlargement

# RandomState, unlike Generator, promises the same stream in every release of NumPy.
_SPLIT_SEED, _VALIDATION_SEED, _LIMIT_SEED, _BINARY_SEED = range(4)


@dataclass(frozen=True)
class Selection:
    """Which of a task's images a run asks for, and how small ones are enlarged."""

    split: Literal["test", "validation"]
    train_limit: int | None
    test_limit: int | None
    enlarge: Enlargement = "bilinear"


@dataclass(frozen=True)
class Split:
    train: Part
    test: Part
    is_seeded: bool
    """Whether we drew it. Then both parts are rows of one store."""
    test_count: int | None = None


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


def shuffled(part: Part, seed: int = _SPLIT_SEED) -> np.ndarray:
    return np.random.RandomState(seed).permutation(len(part))


def limited(part: Part, limit: int | None) -> Part:
    """A smaller limit gives a subset of a larger one."""
    return part.take(shuffled(part, _LIMIT_SEED)[:limit])


def _tenth(part: Part) -> int:
    return max(1, len(part) // 10)


def _in_classes(part: Part, labels: list[int] | None) -> np.ndarray:
    return np.ones(len(part), bool) if labels is None or part.labels is None else np.isin(part.labels, labels)


def _subset(part: Part, labels: list[int] | None, count: int | None) -> Part:
    part = part.where(_in_classes(part, labels))
    return part.take(shuffled(part)[:count])


def for_testing(source: Source, task: Task, labels: list[int] | None, *, at_most_a_tenth: bool) -> Split:
    if source.test is not None:
        train, test = _subset(source.train, labels, task.train_count), _subset(source.test, labels, task.test_count)
        return Split(train, test, is_seeded=False)
    # The tenth is drawn before classes are, so that tasks cut from one dataset agree on it.
    order = shuffled(source.train)
    wanted = _in_classes(source.train, labels)[order]
    order, tenth = order[wanted], int(wanted[: _tenth(source.train)].sum())
    held = min(task.test_count or tenth, tenth if at_most_a_tenth else len(order))
    train, test = source.train.take(order[held:][: task.train_count]), source.train.take(order[:held])
    return Split(train, test, is_seeded=True, test_count=task.test_count)


def for_validation(train: Part, source: Source, labels: list[int] | None) -> Split:
    if source.validation is not None:
        return Split(train, _subset(source.validation, labels, None), is_seeded=False)
    order = shuffled(train, _VALIDATION_SEED)
    return Split(train.take(order[_tenth(train) :]), train.take(order[: _tenth(train)]), is_seeded=True)


def choose(split: Split, selection: Selection) -> Choice:
    positions = np.sort(shuffled(split.test, _LIMIT_SEED)[: selection.test_limit])
    return Choice(limited(split.train, selection.train_limit), split.test.take(positions), positions)
