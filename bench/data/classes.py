"""Gives each named class one number in a whole sequence, and finds the classes that a task keeps."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from unicodedata import normalize

import numpy as np

from bench.data.sources import Part, Source, listed
from bench.errors import BadInput
from bench.spec.sequence import Task


def _is_number(name: str) -> bool:
    return name.isdecimal() and len(name) < 10


def number_names(names: Iterable[str]) -> tuple[dict[str, int], bool]:
    """A dataset's `class_names` and `has_numbers`."""
    distinct = sorted(set(names))
    if all(map(_is_number, distinct)):
        return {name: int(name) for name in distinct}, True
    return {name: place for place, name in enumerate(distinct)}, False


def present(*parts: Part) -> list[int]:
    return sorted({label for part in parts if part.labels is not None for label in np.unique(part.labels).tolist()})


def numbering(sources: Mapping[Task, Source], is_supervised: bool) -> dict[str, int]:
    """A dataset's own numbers stand. Classes that have only names take the free numbers, in sorted order."""
    numbers: dict[str, int] = {}
    named: dict[int, str] = {}
    taken: set[int] = set()
    for task, source in sources.items():
        if source.has_numbers and is_supervised:
            used = set(kept(task, source, {}) or present(*source.parts))
            taken |= used
            for name, number in source.class_names.items():
                if number not in used or _is_number(name):
                    continue
                if numbers.setdefault(name, number) != number or named.setdefault(number, name) != name:
                    raise BadInput(
                        f"Task {task.name!r} gives the class {name!r} the number {number}, and the class_names of an "
                        "earlier task disagree. Store the names themselves as the labels, or remove class_names if "
                        "the numbers are meant."
                    )
    numbers = {str(number): number for number in taken} | numbers
    names = {name for source in sources.values() if not source.has_numbers for name in source.class_names}
    free = (number for number in count() if number not in taken)
    return numbers | dict(zip(sorted(names - numbers.keys()), free, strict=False))


def kept(task: Task, source: Source, numbers: Mapping[str, int]) -> list[int] | None:
    """The dataset's own labels of the classes that the task keeps."""
    if source.train.labels is None:
        return None
    labels = _named(task, source, numbers)
    if not (task.split_by_class and task.part):
        return labels
    dealt = np.array(list(dict.fromkeys(labels or present(source.train))))
    if len(dealt) < task.split_by_class:
        raise BadInput(f"{task.dataset}: split_by_class is {task.split_by_class}, and it has {len(dealt)} classes.")
    if task.class_seed is not None:
        dealt = np.random.RandomState(task.class_seed).permutation(dealt)
    return np.array_split(dealt, task.split_by_class)[task.part - 1].tolist()


def _named(task: Task, source: Source, numbers: Mapping[str, int]) -> list[int] | None:
    if task.labels is None:
        return None
    names, known, labels = {label: name for name, label in source.class_names.items()}, present(source.train), []
    label: int | None
    for given in (normalize("NFC", each) if isinstance(each, str) else each for each in task.labels):
        if isinstance(given, str) and given in source.class_names:
            label = source.class_names[given]
        else:
            label = given if isinstance(given, int) else int(given) if _is_number(given) else None
            if not source.has_numbers and label in names and numbers[names[label]] != label:
                raise BadInput(
                    f"Task {task.name!r}: labels: {label} is ambiguous, since the sequence's tasks have different "
                    f"classes. Give names, such as labels = [{names[label]!r}]."
                )
        if label is None or label not in known:
            choices = listed(names.get(each, each) for each in known)
            raise BadInput(
                f"Task {task.name!r}: labels: there is no training image of class {given!r}, only of {choices}."
            )
        labels.append(label)
    return labels


def renumbered(part: Part, source: Source, numbers: Mapping[str, int]) -> Part:
    if source.has_numbers or part.labels is None:
        return part
    return replace(part, labels=np.array([numbers[name] for name in source.class_names], np.int64)[part.labels])
