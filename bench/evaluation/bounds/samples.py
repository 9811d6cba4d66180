"""Samples of the distributions that a bound compares."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bench.data import Images
from bench.method import Batch, Examples, Method, World, equal_shares
from bench.training.feed import Feed, TaskImages, on_device


class Sample(NamedTuple):
    """Images as bytes, in random order."""

    stored: Tensor
    labels: Tensor | None = None

    @property
    def size(self) -> int:
        return len(self.stored)

    def rows(self, which: Tensor | slice) -> "Sample":
        return Sample(self.stored[which], None if self.labels is None else self.labels[which])

    def blocks(self, rows: int) -> list["Sample"]:
        return [self.rows(slice(start, start + rows)) for start in range(0, self.size, rows)]


def block_rows(world: World, device: torch.device) -> int:
    return (100 if world.convolutional else 1000) * (10 if device.type == "cuda" else 1)


def join(parts: Sequence[Sample]) -> Sample:
    labels = [part.labels for part in parts if part.labels is not None]
    return Sample(torch.cat([part.stored for part in parts]), torch.cat(labels) if labels else None)


def mix(parts: Sequence[Sample], weights: Sequence[int], most: int) -> Sample:
    """The largest sample in these proportions, part after part, so that alternate rows make two equal halves."""
    unit = min(most / sum(weights), *(part.size / weight for part, weight in zip(parts, weights, strict=True)))
    return join([part.rows(slice(max(1, round(unit * weight)))) for part, weight in zip(parts, weights, strict=True)])


def take(images: Images, count: int, seed: int, device: torch.device, for_fitting: bool = False) -> Sample:
    """Rows to fit on and rows to score come from opposite ends of one shuffle, and overlap only in a small set."""
    order = np.random.default_rng(seed).permutation(len(images))
    rows = order[-count:] if for_fitting else order[:count]
    labels = None if images.labels is None else on_device(images.labels[rows], device)
    return Sample(on_device(images.pixels[rows], device), labels)


def states_its_batch(method: Method) -> bool:
    return type(method).student_batch is not Method.student_batch


def source_is_assumed(method: Method) -> bool:
    """A student that does not say what it trains on is taken to learn from every generator and the task alike."""
    return not states_its_batch(method) and method.tasks_done > 0 and method.deployed() is not None


@torch.no_grad()
def source(method: Method, task: TaskImages, feed: Feed, step: int, count: int, order: Tensor) -> Sample:
    """What the scored model trains on now. `order` is a permutation of the feed, of which the start is used."""
    taught = source_is_assumed(method)
    # A hook is given batches of the size, and at both parities of the step, that it meets in training.
    rows = method.world.batch_size if states_its_batch(method) or taught else count
    parts = []
    for index, block in enumerate(order[:count].split(rows)):
        batch = Batch(*feed.examples(block), order.new_full((), max(0, step - 1 - index % 2)), feed.steps)
        drawn = _from_teachers(method, task, len(block)) if taught else method.student_batch(batch)
        labels = drawn.labels
        if method.world.classes and (labels is None or labels.min() < 0):
            guesses = torch.cat([method.classify(x).argmax(1) for x in drawn.images.split(method.world.batch_size)])
            labels = guesses if labels is None else labels.where(labels >= 0, guesses)
        parts.append(Sample(method.pixels.to_bytes(drawn.images), labels))
    return join(parts)


def _from_teachers(method: Method, task: TaskImages, count: int) -> Examples:
    def as_examples(generate: Callable[[int], Tensor]) -> Callable[[int], Examples]:
        def draw(rows: int) -> Examples:
            return Examples(generate(rows), None if task.labels is None else task.labels.new_full((rows,), -1))

        return draw

    return equal_shares([*map(as_examples, method.generators()), task.draw], count)
