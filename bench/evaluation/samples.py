"""A model's samples beside the reference: equal shares of the test sets of the tasks that it has learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from bench.data import Images, TaskData
from bench.errors import BadInput
from bench.evaluation.features import chosen_rows, real_features
from bench.evaluation.subject import Draw, Subject
from bench.method import Method
from bench.method.base import draw_samples
from bench.metrics import Comparison, Reference, load_extractor, weights_digest
from bench.records import Measurement
from bench.training.feed import on_device
from bench.training.sharing import Work

MARGIN, MOST_STRAYS = 0.25, 0.05
"""Samples are clamped, unless over this share of their pixels lies more than this part of the range outside it."""


@dataclass
class Samples:
    """Each list has a part for each task learned. Only a conditional model's parts have to do with their tasks."""

    subject: Subject
    images: list[Tensor]
    """uint8."""
    labels: list[Tensor | None]
    """Those that a conditional model was asked for."""
    fake: list[Tensor]
    real: list[Tensor]

    @cached_property
    def whole(self) -> Comparison:
        return self._compare(self.real, self.fake)

    @cached_property
    def by_task(self) -> dict[str, Comparison]:
        """Empty unless the model is conditional."""
        sides = zip(self.subject.learned, self.real, self.fake, strict=True) if self.subject.conditional else ()
        return {task.name: self._compare([real], [fake]) for task, real, fake in sides}

    def row(self, metric: str, value: float, task: str = "mean") -> Measurement:
        return Measurement(self.subject.after_task, task, metric, float(value), sum(map(len, self.real)))

    def rows(self, metric: str) -> list[Measurement]:
        """An attribute of `Comparison`, for each task where that means something, and for the whole."""
        return [
            self.row(metric, getattr(each, metric), task)
            for task, each in (self.by_task | {"mean": self.whole}).items()
        ]

    def _compare(self, real: list[Tensor], fake: list[Tensor]) -> Comparison:
        device = self.subject.model.device
        return Comparison(Reference(torch.cat(real).to(device)), torch.cat(fake).to(device))


def share_of(images: int, learned: Sequence[TaskData]) -> int:
    """Reference images a task."""
    return min(max(2, images // len(learned)), *(len(task.test) for task in learned))


def drawn(subject: Subject, what: str = "samples", draw: Draw | None = None) -> Work[Samples]:
    """Drawn and extracted once, however many scorers ask. `draw` gives other images than the model's."""
    if what in subject.shared:
        return subject.shared[what]
    each = share_of(subject.settings.fid_images, subject.learned)
    found = Samples(subject, [], [], [], [])
    for place, task in enumerate(subject.learned):
        found.real.append((yield from _features(subject, task, "test", each)))
        source = task.train if subject.is_real else task.test
        rows, labels = chosen_rows(source, each), None
        if subject.conditional and source.labels is not None:
            labels = on_device(source.labels[rows], subject.model.device)
        if subject.is_real:
            images = _real_bytes(subject.model, source, rows)
            fake = yield from _features(subject, task, "train", len(rows))
        else:
            make = partial(_draw, subject.model, draw or subject.outside, place * each, labels)
            images = yield from subject.in_chunks(what, task, each, subject.block, make)
            extractor = f"{what} by {subject.settings.fid_extractor}{weights_digest(subject.settings.fid_extractor)}"
            fake = yield from subject.in_chunks(
                extractor, task, each, subject.block, partial(_extract, subject, images)
            )
        found.images.append(images)
        found.labels.append(labels)
        found.fake.append(fake)
    subject.shared[what] = found
    return found


def _draw(model: Method, other: Draw | None, first: int, labels: Tensor | None, span: slice) -> Tensor:
    places, asked = range(first + span.start, first + span.stop), None if labels is None else labels[span]
    return other(places, asked) if other else as_bytes(draw_samples(model, len(places), asked), len(places), model)


def shape_problem(images: object, count: int, model: Method) -> str | None:
    wanted = (count, *model.world.shape)
    if isinstance(images, Tensor) and images.shape == wanted and images.is_floating_point():
        return None
    given = f"{images.dtype} of shape {tuple(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
    return f"sample({count}) gave {given}; it must give floats of shape {wanted}, as world.shape says"


def as_bytes(images: Tensor, count: int, model: Method) -> Tensor:
    """Samples are scored as the 8-bit images that one would save, as the real ones are."""
    if problem := shape_problem(images, count, model):
        raise BadInput(f"{problem}.")
    if not images.isfinite().all():
        raise BadInput(f"After task {model.tasks_done}, the samples have pixels that are NaN or infinite.")
    if ((model.pixels.to_unit(images) - 0.5).abs() > 0.5 + MARGIN).float().mean() > MOST_STRAYS:
        low, high = model.world.pixel_range
        raise BadInput(
            f"After task {model.tasks_done}, the samples span [{images.min():.3g}, {images.max():.3g}], and this "
            f"sequence's pixels lie in [{low:g}, {high:g}]. Map them to world.pixel_range, and clamp them to it."
        )
    return model.pixels.to_bytes(images.float())


def _real_bytes(model: Method, images: Images, rows: np.ndarray) -> Tensor:
    """On a binary sequence, grey training images are drawn as they are for a model."""
    stored = torch.from_numpy(images.pixels[rows])
    if not model.world.binary:
        return stored
    levels = torch.randint(255, stored.shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return (levels < stored).to(torch.uint8) * 255


def _extract(subject: Subject, images: Tensor, span: slice) -> Tensor:
    device = subject.model.device
    return load_extractor(subject.settings.fid_extractor, device)(images[span].to(device) / 255)


def _features(subject: Subject, task: TaskData, split: str, count: int) -> Work[Tensor]:
    name, images, blocks = subject.settings.fid_extractor, getattr(task, split), []
    stored = cache(lambda: _real_bytes(subject.model, images, chosen_rows(images, count)))
    key = [name, weights_digest(name), task.fingerprint, split]
    for block in real_features(subject.cache, key, count, lambda span: _extract(subject, stored(), span)):
        blocks.append(block)
        yield None
    return torch.cat(blocks)
