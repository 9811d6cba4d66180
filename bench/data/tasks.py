"""Prepares the tasks of a sequence: checks them all, then decodes each once into the cache."""

import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from rich.console import Console
from rich.progress import Progress

from bench.data.cache import Cache, Stored, key_of
from bench.data.images import Images, TaskData
from bench.data.origins import Origin, data_folder, locate
from bench.data.pixels import Conversion
from bench.data.sources import Block, Part
from bench.data.splits import Choice, Request, choose
from bench.errors import BadInput, Problems, unknown
from bench.spec.sequence import Task, TaskSequence

MAX_TASK_BYTES = 8 << 30
_PREPARATION_VERSION = 1
_FEW_IMAGES = 5_000
_BROKEN_FILES_NAMED = 20
_THREADS = min(8, os.cpu_count() or 1)


def prepare(
    sequence: TaskSequence,
    data_dir: Path,
    substitutes: Mapping[str, Path],
    *,
    split: Literal["test", "validation"] = "test",
    train_limit: int | None = None,
    test_limit: int | None = None,
) -> list[TaskData]:
    """The images of each task, in order. Raises BadInput with every problem found, and downloads nothing.

    With `split="validation"`, `test` is a seeded tenth held out of the training set. On a binary sequence training
    pixels stay grey, and test pixels are drawn once as 0 or 255.
    """
    if any(limit is not None and limit < 1 for limit in (train_limit, test_limit)):
        raise BadInput("train_limit and test_limit must be at least 1.")
    problems = Problems()
    problems.add(*_stray_substitutes(sequence, substitutes))
    cache, request = Cache(data_folder(data_dir)), Request(split, train_limit, test_limit)
    stored: dict[Task, Stored] = {}
    pending = []
    for task, origin in locate(sequence, data_dir, substitutes, problems).items():
        job = _Job(sequence, task, origin, request, cache)
        with problems.gather():
            try:
                if found := cache.load(job.key):
                    stored[task] = found
                else:
                    job.check()
                    pending.append(job)
            except (PermissionError, FileNotFoundError) as error:
                problems.add(f"{error.filename} cannot be opened: {error.strerror}. Mend or remove it.")
    for job in pending:
        # Once the run is refused anyway, only small tasks are worth searching for broken images.
        if not problems.found or job.count <= _FEW_IMAGES:
            with problems.gather():
                stored[job.task] = job.run()
    problems.report()
    return [_task_data(task, *stored[task]) for task in sequence.tasks]


def _task_data(task: Task, train: Images, test: Images, fingerprint: str, train_fingerprint: str) -> TaskData:
    summary = f"{task.name}: {len(train):,} training and {len(test):,} test images"
    return TaskData(task.name, train, test, fingerprint, task.paper_range, train_fingerprint, summary=summary)


def _stray_substitutes(sequence: TaskSequence, substitutes: Iterable[str]) -> Iterator[str]:
    made_from = {task.name: task.dataset for task in sequence.tasks}
    for name in substitutes:
        if name in made_from.values():
            continue
        if name in made_from:
            yield f"--substitute {name}: that task is made from {made_from[name]}, so substitute {made_from[name]}."
        else:
            yield f"--substitute on {sequence.name}: {unknown('dataset', name, set(made_from.values()))}"


@dataclass(frozen=True)
class _Job:
    sequence: TaskSequence
    task: Task
    origin: Origin
    request: Request
    cache: Cache

    @property
    def shape(self) -> list[int]:
        return [self.sequence.channels, self.sequence.size, self.sequence.size]

    @property
    def count(self) -> int:
        return len(self.choice.train) + len(self.choice.test)

    @cached_property
    def choice(self) -> Choice:
        source = self.origin.source
        needs_labels = self.task.labels or self.sequence.classes
        if needs_labels and any(part.labels is None for part in (source.train, source.test) if part is not None):
            raise BadInput(
                f"Task {self.task.name!r} needs labels, and {self.origin.path} has none. An .npz holds them as whole "
                "numbers in train_labels and test_labels; a folder keeps each image in a subfolder for its class."
            )
        choice = choose(source, self.task, self.request)
        needed = (len(choice.train) + len(choice.test)) * int(np.prod(self.shape))
        if needed > MAX_TASK_BYTES:
            raise BadInput(
                f"Task {self.task.name!r} would take {needed / 2**30:.1f} GiB, over the limit of "
                f"{MAX_TASK_BYTES / 2**30:g} GiB a task. Use a smaller size, or `--set train_limit=N`."
            )
        return choice

    @cached_property
    def key(self) -> str:
        content: list[object]
        if self.origin.files:
            content = [self.cache.digest(self.origin.files)]
        else:
            parts = (self.choice.train, self.choice.test)
            content = [self.cache.digest(part.paths()) for part in parts]
            content += [None if part.labels is None else part.labels.tolist() for part in parts]
            content += [self.choice.test_positions.tolist()]
        recipe = self.task.model_dump(include={"labels", "transform", "train_count", "test_count"})
        kind = (self.shape, self.sequence.binary, self.sequence.classes)
        return key_of(_PREPARATION_VERSION, self.origin.form, content, recipe, kind, asdict(self.request))

    def check(self) -> None:
        parts, classes = (self.choice.train, self.choice.test), self.sequence.classes
        if self.origin.tests_on_training_images:
            raise BadInput(
                f"{self.origin.path}: every test image is also a training image. "
                "Give it a test set of its own, or none for a seeded split."
            )
        for labels in (part.labels for part in parts if classes and part.labels is not None):
            if not 0 <= labels.min() <= labels.max() < classes:
                raise BadInput(
                    f"Task {self.task.name!r}: {self.origin.path} has labels from {labels.min()} to {labels.max()}, "
                    f"and the sequence has {classes} classes, numbered from 0."
                )

    def run(self) -> Stored:
        console = Console(stderr=True)
        slow = self.count > _FEW_IMAGES and not self.origin.files
        if slow and not console.is_terminal:
            print(f"Preparing {self.task.name}: {self.count:,} images, once", file=sys.stderr)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            return self.cache.fill(self.key, self.shape, lambda: self._files(progress))

    def _files(self, progress: Progress) -> dict[str, Iterable[np.ndarray]]:
        bar = progress.add_task("Preparing images", total=self.count)
        broken: list[str] = []

        def pixels(part: Part, is_last: bool) -> Iterator[np.ndarray]:
            for block in self._convert(part, broken):
                progress.advance(bar, len(block))
                yield block
            if len(broken) > _BROKEN_FILES_NAMED:
                raise BadInput(*broken[:_BROKEN_FILES_NAMED], f"More files in {self.origin.path} cannot be read.")
            if broken and is_last:
                raise BadInput(*broken)

        train, test = self.choice.train, self.choice.test
        scored = pixels(test, is_last=True)
        files: dict[str, Iterable[np.ndarray]] = {
            "train.pixels": pixels(train, is_last=False),
            "test.pixels": self._binarise(scored) if self.sequence.binary else scored,
        }
        if self.sequence.classes and train.labels is not None and test.labels is not None:
            files |= {"train.labels": [train.labels.astype("<i8")], "test.labels": [test.labels.astype("<i8")]}
        return files

    def _convert(self, part: Part, broken: list[str]) -> Iterator[np.ndarray]:
        source = self.origin.source
        for decoded in _in_parallel(Conversion(self.sequence.size, self.sequence.channels, source.crop), part.blocks()):
            try:
                block = decoded.result()
            except BadInput as error:
                broken += error.problems
                if len(broken) > _BROKEN_FILES_NAMED:
                    return
                continue
            if source.invert != (self.task.transform == "invert"):
                block = 255 - block
            yield block[..., ::-1] if self.task.transform == "mirror" else block

    def _binarise(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        thresholds = self.choice.binary_thresholds(int(np.prod(self.shape))).reshape(-1, *self.shape)
        for block in blocks:
            yield (block > thresholds[: len(block)]) * np.uint8(255)
            thresholds = thresholds[len(block) :]


def _in_parallel(convert: Conversion, blocks: Iterable[Block]) -> Iterator[Future[np.ndarray]]:
    """Pillow releases the GIL. Unlike Executor.map, this reads only a few blocks ahead."""
    with ThreadPoolExecutor(_THREADS) as pool:
        ahead: deque[Future[np.ndarray]] = deque()
        for block in blocks:
            ahead.append(pool.submit(convert, block))
            if len(ahead) > _THREADS:
                yield ahead.popleft()
        yield from ahead
