"""From a rehearsal to a whole run: its time on a device, its memory and its disk."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bench.data import TaskData
from bench.data.catalogue import release
from bench.evaluation.catalogue import Score
from bench.method import Ability
from bench.running.estimate.counting import Count, Term, count_of
from bench.running.estimate.extraction import EXTRACTORS
from bench.running.estimate.rehearsal import Stage, rehearse
from bench.running.estimate.speeds import Speed
from bench.running.setup import Setup
from bench.spec.budgets import PAPER_TASK_IMAGES

PROCESS_BYTES, CUDA_BYTES = 0.6e9, 1e9
COMPILE_SECONDS = 27
SAVE_SECONDS, SAVED_BYTES_A_SECOND = 0.03, 3e8


class Size(NamedTuple):
    """Images."""

    train: int
    test: int


OFFICIAL_SIZES = {
    "caltech": Size(4100, 2307),
    "cifar10": Size(50_000, 10_000),
    "cub": Size(10_610, 1178),
    "fashion-sample": Size(3840, 600),
    "omniglot": Size(24_345, 8070),
    "omniglot-105": Size(19_280, 13_180),
    "svhn": Size(73_257, 26_032),
}
USUAL_SIZE, USUAL_CLASSES = Size(PAPER_TASK_IMAGES, 10_000), 10


def sizes_of(setup: Setup, prepared: Sequence[TaskData] = ()) -> list[Size]:
    """In the sequence's own order. Without the data, they are the official ones."""
    if prepared:
        return [Size(len(task.train), len(task.test)) for task in prepared]
    found, limits = [], (setup.protocol.train_limit, setup.protocol.test_limit)
    for task in setup.sequence.tasks:
        whole = OFFICIAL_SIZES.get(release(task.dataset, setup.sequence.size), USUAL_SIZE)
        share = min(1, len(task.labels) / USUAL_CLASSES) if task.labels else 1
        sides = zip(whole, (task.train_count, task.test_count), limits, strict=True)
        found.append(Size(*(min(count or round(full * share), limit or 10**9) for full, count, limit in sides)))
    return found


def prepared_bytes(setup: Setup, sizes: Sequence[Size]) -> int:
    distinct = dict(zip(setup.sequence.tasks, sizes, strict=True)).values()
    return sum(map(sum, distinct)) * prod(setup.world.shape)


@dataclass
class Needs:
    """Of one run. Sizes are in bytes."""

    steps: list[tuple[Count, float]] = field(default_factory=list)
    """Each task's, with their number."""
    gpu_steps: list[tuple[Count, float]] = field(default_factory=list)
    rest: Count = field(default_factory=count_of)
    remembered: Count = field(default_factory=count_of)
    """The part of `rest` that a CPU is spared, since it scores a frozen component once."""
    shared: Count = field(default_factory=count_of)
    """Scoring the real images, which only the first run does."""
    saving_seconds: float = 0
    memory: float = 0
    gpu_memory: float = 0
    disk: float = 0

    def seconds(self, speed: Speed) -> float:
        steps = self.gpu_steps if speed.is_gpu else self.steps
        training = [count @ (speed.compiled if n >= speed.compiles_from else speed.plain) for count, n in steps]
        compiles = any(n >= speed.compiles_from for _, n in steps)
        rest = self.rest if speed.is_gpu else self.rest - self.remembered
        return float(sum(training) + rest @ speed.plain + self.saving_seconds + compiles * COMPILE_SECONDS)


def needs_of(setup: Setup, sizes: Sequence[Size]) -> Needs | None:
    """None if the method cannot be rehearsed."""
    order = [place - 1 for place in setup.protocol.order] or range(len(sizes))
    tasks = [(setup.sequence.tasks[place].name, sizes[place]) for place in order]
    tests, pixels = dict(tasks), prod(setup.world.shape)
    ends = [len(tasks)] if setup.method.kind.ceiling else range(1, len(tasks) + 1)
    images = [sum(size.train for size in tests.values())] if len(ends) == 1 else [size.train for _, size in tasks]
    if not (stages := rehearse(setup, images)):
        return None
    stages += [_later(stages, images, place) for place in range(len(stages), len(images))]
    needs = Needs([(s.steps, s.step_count) for s in stages], [(s.gpu_steps, s.step_count) for s in stages])
    for end, before, stage in zip(ends, [None, *stages], stages, strict=False):
        due = [score for score in setup.scores if end == len(tasks) or score.when != "at the end"]
        needs.rest += stage.hooks
        needs.rest += sum(size.test for size in tests.values()) * sum(
            stage.scores[score.scorer] for score in due if not score.is_of_samples
        )
        if before and stage.has_frozen_components and "forgetting" in stage.scores:
            needs.remembered += sum(size.test for size in tests.values()) * before.scores["forgetting"] * (end > 2)
        if of_samples := [score for score in due if score.is_of_samples]:
            _add_samples(needs, setup, stage, of_samples, list(dict(tasks[:end]).values()))
        needs.saving_seconds += SAVE_SECONDS + stage.model_bytes / SAVED_BYTES_A_SECOND
    # A task's images are held alone, and again with its replay set.
    held = max(2 * count + stage.replayed for count, stage in zip(images, stages, strict=True)) * pixels
    held += sum(3 * EXTRACTORS[name].weight_bytes for name in setup.extractors())
    # Twice, for float32 in place of bfloat16, for the allocator's slack, and for a checkpoint on its way to disk.
    needs.memory = PROCESS_BYTES + prepared_bytes(setup, sizes) + held + 2 * max(stage.cpu_bytes for stage in stages)
    needs.gpu_memory = CUDA_BYTES + held + 2 * max(stage.gpu_bytes for stage in stages)
    needs.disk = sum(stage.model_bytes for stage in (stages if setup.protocol.keep_models else stages[-1:]))
    return needs


def _later(stages: Sequence[Stage], images: Sequence[int], place: int) -> Stage:
    """Each later task adds what the last rehearsed one added, and its training is in proportion to its images."""
    before, last = stages[-2:]
    rehearsed = len(stages) - 1

    def grown(old: Any, new: Any) -> Any:
        return new + np.maximum(new - old, 0) * (place - rehearsed)

    def for_its_images(old: Any, new: Any) -> Any:
        return grown(old / images[rehearsed - 1], new / images[rehearsed]) * images[place]

    return Stage(
        **{
            name: for_its_images(getattr(before, name), getattr(last, name))
            for name in ("steps", "gpu_steps", "step_count")
        },
        **{
            name: grown(getattr(before, name), getattr(last, name))
            for name in ("hooks", "replayed", "model_bytes", "cpu_bytes", "gpu_bytes")
        },
        has_frozen_components=last.has_frozen_components,
        scores={name: grown(before.scores[name], count) for name, count in last.scores.items()},
    )


def _add_samples(needs: Needs, setup: Setup, stage: Stage, scores: Sequence[Score], learned: Sequence[Size]) -> None:
    """The scores share one draw of the model's, and one of its teachers'."""
    extractor, tasks = EXTRACTORS[setup.protocol.fid_extractor], len(learned)
    images = tasks * min(max(2, setup.protocol.fid_images // tasks), *(size.test for size in learned))
    side = min(images, extractor.features)
    comparing = count_of(Term.DENSE, 4 * images**2 * extractor.features + 20 * side**3)
    draws = {Ability.TEACH in score.needs: stage.scores[score.scorer] for score in scores}
    needs.rest += sum(images * (draw + extractor.an_image) + comparing for draw in draws.values())
    needs.shared += 2 * images / tasks * extractor.an_image + comparing
    if any(score.scorer == "copies" for score in scores):
        searching = count_of(Term.DENSE, 2 * images * sum(size.train for size in learned) * prod(setup.world.shape))
        needs.rest += searching
        needs.shared += searching
