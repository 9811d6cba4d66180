"""Gives a sequence that was written in Python a file, which workers and later commands read as they do any other."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w
import torch

from bench.data import objects
from bench.data.pixels import Conversion
from bench.errors import BadInput, Problems
from bench.running.from_python.files import keep, kept_in
from bench.spec.request import GivenSequence
from bench.spec.sequence import MOST_TASKS, SIZES, Task, own_sequence, parse_sequence
from bench.training.seeds import random_state_kept, reseed

WHERE = "sequence"
CPU = torch.device("cpu")


def sequence_file(given: GivenSequence, data_dir: Path) -> str | Path:
    """A name or a path stays as it is. A dict has a sequence file's keys, and a list is its `tasks`."""
    if isinstance(given, str | os.PathLike):
        return given
    table = dict(given) if isinstance(given, Mapping) else {"tasks": given}
    if not (isinstance(table.get("tasks"), list | tuple) and 0 < len(table["tasks"]) <= MOST_TASKS):
        raise BadInput(
            f"A sequence is a name, a file, or a dict with a list of 1 to {MOST_TASKS} tasks, as in "
            '{"size": 48, "channels": 3, "tasks": [{"name": "cats", "dataset": cats}]}.'
        )
    tasks = [_keys(task, place) for place, task in enumerate(table["tasks"], 1)]
    datasets = [None if isinstance(task.get("dataset", ""), str) else task.pop("dataset") for task in tasks]
    splits, problems = {}, Problems()
    for keys, dataset in zip(tasks, datasets, strict=True):
        if dataset is not None and id(dataset) not in splits:
            with _reading(keys["name"], problems):
                splits[id(dataset)] = objects.splits_of(dataset)
    problems.report()
    shapes = {shape for each in splits.values() for items in each.values() for shape in items.shapes}
    table = {"name": "own", **_common_form(shapes), **table}
    sequence = own_sequence(parse_sequence(table | {"tasks": tasks}, WHERE, Path()), WHERE)

    saved: dict[object, Path] = {}
    final: list[Task] = []
    for keys, dataset in zip(tasks, datasets, strict=True):
        parts = parse_sequence(table | {"tasks": [keys]}, WHERE, Path()).tasks
        if dataset is not None:
            task = parts[0]
            conversion = Conversion(sequence.size, sequence.channels, task.crop, pixel_max=task.pixel_max)
            needs_labels = bool(sequence.classes or task.labels or task.split_by_class)
            if (key := (id(dataset), conversion, needs_labels)) not in saved:
                with _reading(keys["name"], problems):
                    saved[key] = objects.save(splits[id(dataset)], conversion, kept_in(data_dir), needs_labels)
            done = {"path": saved.get(key), "crop": None, "pixel_max": task.pixel_max and 255.0}
            parts = [part.model_copy(update=done) for part in parts]
        final += parts
    problems.report()
    sequence = sequence.model_copy(update={"tasks": final, "crop": None})
    name, written = Path(f"{sequence.name}.toml"), sequence.model_dump(mode="json", exclude_defaults=True)
    # What the file would fill in otherwise.
    written["binary"] = sequence.binary
    for keys, task in zip(written["tasks"], final, strict=True):
        keys["paper_range"] = task.paper_range
    try:
        return keep({name: tomli_w.dumps(written).encode()}, data_dir) / name
    except TypeError:
        raise BadInput(f"{WHERE}: a setting is None. Leave it out, or lift a limit with `set=`.") from None


def _keys(task: Any, place: int) -> dict[str, Any]:
    """A dataset alone stands for a task."""
    is_task = isinstance(task, Mapping) and not task.keys().isdisjoint(Task.model_fields.keys() - {"labels"})
    keys = {key: value for key, value in task.items() if value is not None} if is_task else {"dataset": task}
    dataset = keys.get("dataset", "")
    if "path" in keys and not isinstance(dataset, str):
        raise BadInput(f"{WHERE}: task {place} has both a `path` and a dataset object. Remove one.")
    if isinstance(dataset, os.PathLike):
        keys["path"] = keys.pop("dataset")
    return {"name": (isinstance(dataset, str) and dataset) or f"task {place}"} | keys


def _common_form(shapes: set[tuple[int, ...]]) -> dict[str, int]:
    """The size and the channels, where all images agree on them."""
    sides, colours = {side for shape in shapes for side in shape[:2]}, {1 if shape[2] < 3 else 3 for shape in shapes}
    form = {"size": min(sides)} if len(sides) == 1 and min(sides) in SIZES else {}
    return form | ({"channels": min(colours)} if len(colours) == 1 else {})


@contextmanager
def _reading(task: str, problems: Problems) -> Iterator[None]:
    """Under one seed, so that randomness too rare to be noticed still gives the same images each time."""
    with problems.gather(f"Task {task!r}: its dataset "), random_state_kept(CPU):
        reseed(0, CPU)
        yield
