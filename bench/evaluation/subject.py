"""What a scorer is given: a model as it stood after a task, the test sets, and scoring in chunks that resume."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from bench.data import TaskData
from bench.evaluation.remembering import Memory, RememberingEstimator
from bench.method import Ability, Method
from bench.method.base import abilities_of
from bench.records import Measurement, Record
from bench.spec.settings import HarnessSettings
from bench.training.feed import on_device
from bench.training.seeds import derive, reseed
from bench.training.sharing import Work

Draw = Callable[[range, Tensor | None], Tensor]
"""uint8 images for these places among all the samples, and for these labels if they are conditional."""
Rows = Work[list[Measurement]]
"""What a scorer's `score(subject)` is: a generator that lets other runs go between chunks, and returns its rows."""


@dataclass
class Subject:
    model: Method
    after_task: int
    tests: list[TaskData]
    """Each task of the sequence once, learned or not."""
    settings: HarnessSettings
    record: Record
    cache: Path
    outside: Draw | None = None
    """Gives samples that were made elsewhere, in place of the model's."""
    is_real: bool = False
    """Training images stand in for the samples."""
    shared: dict[str, Any] = field(default_factory=dict)
    """What one scorer leaves for the next."""
    memory: Memory = field(default_factory=dict)
    """What outlasts a task."""
    chunks: dict[str, Tensor] = field(default_factory=dict)
    on_chunk: Callable[[float], None] = lambda share: None

    @property
    def is_last(self) -> bool:
        return self.after_task == len(self.record.tasks)

    @property
    def learned(self) -> list[TaskData]:
        return [task for task in self.tests if task.name in self.record.tasks[: self.after_task]]

    @property
    def conditional(self) -> bool:
        return Ability.SAMPLE_CLASS in self.model.abilities(self.model.settings, self.model.world)

    def history(self, metric: str) -> dict[int, dict[str, Measurement]]:
        """A metric's rows after every task, by task. Empty if it is missing after any."""
        rows = self.record.real_measurements() if self.is_real else self.record.measurements
        found: dict[int, dict[str, Measurement]] = {place: {} for place in range(1, len(self.record.tasks) + 1)}
        for row in rows:
            if row.metric == metric:
                found[int(row.after_task)][row.task] = row
        return found if all(found.values()) else {}

    @property
    def block(self) -> int:
        """Images that a network takes at once."""
        return max(8, (500 if self.model.device.type == "cuda" else 100) * 32**2 // self.model.world.size**2)

    def recall_into(self, estimator: RememberingEstimator) -> RememberingEstimator:
        """Gives it what is known of the model's unchanged components."""
        if Ability.DENSITY in abilities_of(self.model):
            probe = self.model.pixels.from_bytes(on_device(self.tests[0].test.pixels[:4], self.model.device))
            estimator.recognise(self.model.components(), probe, self.memory)
        return estimator

    def each_test(self, score: Callable[[TaskData], Work[dict[str, float]]], samples: int | None = None) -> Rows:
        """The rows of every test set, and their means."""
        rows = []
        for task in self.tests:
            values = yield from score(task)
            rows += [Measurement(self.after_task, task.name, *pair, samples) for pair in values.items()]
        means = {metric: fmean(row.value for row in rows if row.metric == metric) for metric in values}
        return rows + [Measurement(self.after_task, "mean", *pair, samples) for pair in means.items()]

    def each_image(
        self, what: str, task: TaskData, score: Callable[[Tensor, slice], Tensor], rows: int = 0, stream: str = ""
    ) -> Work[Tensor]:
        """A value, or several, for each test image. `stream` names the random numbers, and is `what` unless given."""

        def on_images(span: slice) -> Tensor:
            x = self.model.pixels.from_bytes(on_device(task.test.pixels[span], self.model.device))
            return _within_memory(score, x, span.start)

        return (yield from self.in_chunks(what, task, len(task.test), rows or self.block, on_images, stream)).double()

    def in_chunks(
        self, what: str, task: TaskData, count: int, rows: int, make: Callable[[slice], Tensor], stream: str = ""
    ) -> Work[Tensor]:
        """A chunk's seed is the same after every task, so what has not changed scores as it did."""
        stages, parts = 1 if self.record.ceiling else len(self.record.tasks), []
        for start in range(0, count, rows):
            span = slice(start, min(start + rows, count))
            key = f"{task.name}/{task.fingerprint}/{what}/{span.start}-{span.stop}"
            if key not in self.chunks:
                reseed(derive(self.record.seed, "score", stages, task.name, stream or what, start), self.model.device)
                with torch.no_grad():
                    self.chunks[key] = make(span).cpu()
                self.on_chunk(
                    ([test.name for test in self.tests].index(task.name) + span.stop / count) / len(self.tests)
                )
                yield None
            parts.append(self.chunks[key])
        return torch.cat(parts)


def _within_memory(score: Callable[[Tensor, slice], Tensor], x: Tensor, start: int) -> Tensor:
    try:
        return score(x, slice(start, start + len(x))).cpu()
    except torch.OutOfMemoryError:
        if len(x) == 1:
            raise
    half = len(x) // 2
    return torch.cat([_within_memory(score, x[:half], start), _within_memory(score, x[half:], start + half)])
