"""Takes a method through its first tasks on blank images, and counts one of each thing that a run repeats."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from bench.evaluation import catalogue
from bench.method import BLOCK, Ability, Examples, Lesson, Method, Plan, World, component
from bench.method.base import abilities_of, draw_samples
from bench.metrics import ssim
from bench.metrics.likelihood import SCREEN_SAMPLES, Estimator
from bench.running.estimate.counting import Count, Counter, count_of
from bench.running.estimate.extraction import EXTRACTORS
from bench.running.setup import Setup
from bench.training.checkpoint import tensors_of
from bench.training.feed import Feed, TaskImages
from bench.training.seeds import random_state_kept
from bench.training.stepper import Engine, Stepper
from bench.training.trainer import Trainer
from bench.training.trial import noise_images

T = TypeVar("T")

CPU = torch.device("cpu")
REHEARSED_TASKS = 3
HOOK_CALLS = 5000
"""A hook that makes more is counted on a smaller task."""
SMALL_TASK, FEW_ROWS = 256, 4
KEPT_COMPONENTS = 1.5
"""Of a mixture, after the likelihood's first pass."""


@dataclass
class Stage:
    """One task. Counts of scores are for one image."""

    hooks: Count = field(default_factory=count_of)
    steps: Count = field(default_factory=count_of)
    gpu_steps: Count = field(default_factory=count_of)
    scores: dict[str, Count] = field(default_factory=dict)
    step_count: float = 0
    has_frozen_components: bool = False
    replayed: float = 0
    model_bytes: float = 0
    cpu_bytes: float = 0
    gpu_bytes: float = 0


def rehearse(setup: Setup, images: list[int]) -> list[Stage] | None:
    """`images` has each task's size. None if the method fails on made-up images, which is the run's to report."""
    for passes_over, is_small in [(True, False), (True, True), (False, True)]:
        with random_state_kept(CPU), suppress(Exception), Counter(passes_over) as counter:
            rehearsal = _Rehearsal(setup, counter, is_small, images[0])
            return [rehearsal.count_task(size) for size in images[:REHEARSED_TASKS]]
    return None


class _Task(TaskImages):
    """A few images that pass for many."""

    def __init__(self, world: World, images: int, is_small: bool, on_features: Callable[[int], None]) -> None:
        super().__init__(noise_images(world, world.batch_size), world, CPU)
        self.images, self.is_small, self.on_features = images, is_small, on_features
        self.shortfall: float | None = None
        """How many times more rows a hook would have taken."""

    def __len__(self) -> int:
        return min(self.images, SMALL_TASK) if self.is_small else self.images

    def take(self, count: int) -> Examples:
        count = min(count, self.images)
        given = min(count, FEW_ROWS) if self.is_small else count
        self.shortfall = count / given
        return self.draw(given)

    def draw(self, count: int) -> Examples:
        return self._rows(torch.randint(self.world.batch_size, (count,)))

    def frechet_distance(self, images: Tensor) -> float:
        self.on_features(len(images) + self.world.kds_images)
        self.shortfall = self.shortfall or 1
        return 0


class _Rehearsal(Trainer):
    """Every task counts as new: no threshold holds, and what the first task decided midway is decided in each."""

    def __init__(self, setup: Setup, counter: Counter, is_small: bool, first_images: int) -> None:
        self.setup, self.counter, self.is_small = setup, counter, is_small
        scale = setup.world.replay_scale * (min(1, SMALL_TASK / first_images) if is_small else 1)
        never = dict.fromkeys(setup.world.thresholds, -1.0)
        world = setup.world.model_copy(update={"thresholds": never, "replay_scale": scale})
        # As on an H100. A CPU without bfloat16 prices those products as float32.
        self.fast = "bfloat16" if setup.protocol.precision == "auto" else setup.protocol.precision
        engine = Engine(CPU, self.fast if world.convolutional else setup.protocol.precision, "off")
        super().__init__(replace(setup, world=world).build, 0, engine)
        self.midway: list[Plan] = []

    def count_task(self, images: int) -> Stage:
        world, self.stage = self.method.world, Stage()
        self.task = task = _Task(world, images, self.is_small, self._count_features)
        lesson, feed = self.open_task(task)
        rows = images + self.stage.replayed
        steps = max(1, int(rows // world.batch_size)) * (world.epochs if lesson.epochs is None else lesson.epochs)
        if not self.method.tasks_done and lesson.review_every:
            self._find_midway_plans(feed, steps, lesson.review_every)
        else:
            for plan in self.midway:
                self._follow(plan, feed)
        self._count_steps(feed, steps)
        self._call("end", lambda: self.method.end_task(task))
        self.method.tasks_done = self.position.tasks_done = self.position.tasks_done + 1
        self.stage.model_bytes = sum(value.nbytes for value in tensors_of(self.method).values())
        self._count_scores()
        return self.stage

    def _call(self, purpose: str, hook: Callable[[], T]) -> T:
        counter, task, results = self.counter, self.task, []
        task.shortfall, call = None, super()._call
        counter.most_calls = np.inf if self.is_small else counter.total[0] + HOOK_CALLS
        count = self._count(lambda: results.append(call(purpose, hook)))
        counter.most_calls, result = np.inf, results[0]
        if purpose == "replay":
            self.stage.hooks += count * max(1, self.stage.replayed / BLOCK)
        elif purpose != "phases":
            self.stage.hooks += count * (task.shortfall or task.images / len(task))
        if isinstance(result, Lesson) and result.replay:
            self.stage.replayed = result.replay_count * task.images / len(task)
            return replace(result, replay_count=min(BLOCK, result.replay_count))
        return result

    def _decide(self, plan: Plan) -> None:
        """Blank images can give a score that is not finite."""
        super()._decide(json.loads(json.dumps(plan), parse_constant=lambda _: 0))

    def _count(self, work: Callable[[], object], gpu_blocks: float = 1) -> Count:
        """A GPU takes `gpu_blocks` times as many images at once."""
        counter, stage = self.counter, self.stage
        counter.peak = held = counter.held
        count = counter.count(work)
        stage.cpu_bytes = max(stage.cpu_bytes, counter.peak)
        stage.gpu_bytes = max(stage.gpu_bytes, held + gpu_blocks * (counter.peak - held))
        return count

    def _count_features(self, images: int) -> None:
        self.counter.total += images * EXTRACTORS[self.setup.protocol.kds_extractor].an_image

    def _start(self, feed: Feed, steps: int) -> Stepper:
        stepper = self._call("phases", lambda: Stepper(self.method, feed, steps + 2, 0, self.engine))
        self.modes.train()
        stepper.settle()
        return stepper

    def _count_steps(self, feed: Feed, steps: int) -> None:
        stepper = self._start(feed, steps)
        with patch.object(component, "resamples", wraps=component.resamples) as asked:
            self.stage.steps += steps * (count := self._count(lambda: stepper.advance(1)))
            if asked.called:  # A GPU differentiates every importance sample.
                asked.return_value = False
                count = self._count(lambda: stepper.advance(1))
        self.stage.gpu_steps += steps * count
        self.stage.step_count += steps
        stepper.learn_only(None)
        learning = {id(each) for optimiser in stepper.optimisers for each in optimiser.parameters}
        older = self.method.components()[:-1] if Ability.DENSITY in abilities_of(self.method) else ()
        self.stage.has_frozen_components = bool(older) and all(
            isinstance(part, nn.Module) and learning.isdisjoint(map(id, part.parameters())) for part in older
        )

    def _find_midway_plans(self, feed: Feed, steps: int, review_every: int) -> None:
        stepper, most_calls = self._start(feed, steps), self.counter.total[0] + HOOK_CALLS
        while stepper.done < steps and self.counter.total[0] < most_calls and not self.midway:
            stepper.advance(1)
            stepper.learn_only(None)
            reviewing = stepper.done % review_every == 0 or stepper.done == steps
            while reviewing and (plan := self._call("review", self.method.review)):
                self.midway.append(plan)
                self._follow(plan, feed)
                reviewing = "hold" in plan
            self.modes.train()

    def _follow(self, plan: Plan, feed: Feed) -> None:
        self._decide(plan)
        if hold := plan.get("hold"):
            self._count_steps(feed, hold)

    @torch.no_grad()
    def _count_scores(self) -> None:
        """By what each score needs of the model."""
        protocol, able = self.setup.protocol, abilities_of(self.method)
        each_need: dict[tuple[Ability, int | None], Count] = {}
        for score in self.setup.scores:
            needs, samples = score.needs, protocol.eval_samples
            if "headline" in score.options:
                needs, samples = catalogue.declared(protocol.headline).needs[:1], protocol.forgetting_samples or 0
            keys = [(need, samples if need is Ability.DENSITY else None) for need in needs if need in able]
            for need, draws in set(keys) - each_need.keys():
                each_need[need, draws] = self._likelihood(draws) if draws else self._use(need)
            self.stage.scores[score.scorer] = sum((each_need[key] for key in keys), count_of())

    def _use(self, need: Ability) -> Count:
        model = self.method
        x = self.task.draw(max(8, BLOCK * 32**2 // model.world.size**2)).images
        return self._count(lambda: _use(model, need, x), gpu_blocks=5) / len(x)

    def _likelihood(self, samples: int) -> Count:
        """From one of the estimator's blocks, with every component."""
        model, components = self.method, self.method.components()
        rows, gpu_blocks = (50, 40 * 32**2 / model.world.size**2) if model.world.convolutional else (2000, 125)
        few = min(samples, rows // 2, SCREEN_SAMPLES) if any(each.noise_size for each in components) else 1
        x = self.task.draw(min(rows // few, BLOCK)).images
        mixture, keys = Estimator(self.fast).mixture, torch.arange(len(x))
        count = self._count(lambda: mixture(components, model.log_shares(), x, keys, few), gpu_blocks) / len(x)
        if len(components) > 1 and samples > 2 * SCREEN_SAMPLES:
            samples = round(SCREEN_SAMPLES + samples * KEPT_COMPONENTS / len(components))
        return count * (samples / few if few > 1 else 1)


def _use(model: Method, need: Ability, x: Tensor) -> Any:
    if need is Ability.CLASSIFY:
        return model.classify(x)
    if need in (Ability.SAMPLE, Ability.SAMPLE_CLASS):
        return draw_samples(model, len(x))
    if need is Ability.TEACH:
        return model.generators()[-1](len(x))
    if need is Ability.RATE:
        # What the full score of a reconstruction adds to its error.
        first = torch.zeros(len(x), dtype=torch.long)
        return model.rate(x, first), model.reconstruct(x, True, first), ssim(x, x), ssim(x, x)
    return model.reconstruct(x)
