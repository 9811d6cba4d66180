"""A method trained for a few steps on three made-up tasks: two unlike each other, then a mixture of both."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.data import Images
from bench.evaluation.catalogue import declared
from bench.method import Ability, Method, Plan, Settings, TrainSet, World
from bench.method.base import abilities_of
from bench.metrics import load_extractor
from bench.training.checkpoint import tensors_of
from bench.training.feed import on_device
from bench.training.sharing import Work, run_together
from bench.training.stepper import Engine
from bench.training.trainer import Trainer

IMAGES = 48
THRESHOLDS = (0.0, 0.0, 1e9)
"""For each task. A method that tests for novelty then expands for the second task and reuses for the third."""

_SMALL = World(batch_size=12, epochs=1, learning_rate=1e-3, replay_scale=IMAGES / 60_000, kds_images=16)
BINARY = _SMALL.model_copy(update={"epochs": 2})
COLOUR = _SMALL.model_copy(update={"size": 32, "channels": 3, "binary": False, "pixel_range": (-1, 1), "width": 1 / 32})
LABELLED = COLOUR.model_copy(update={"pixel_range": (0, 1), "classes": 10})


@dataclass(frozen=True)
class Subject:
    name: str
    kind: type[Method]
    settings: Settings
    device: torch.device
    usual_thresholds: Callable[[World, str, str], dict[str, float]] | None = None
    """Those of the built-in methods, which it may borrow."""

    def abilities(self, world: World) -> set[Ability]:
        """Those that its class declares, and that such images give it a use for."""
        return self.kind.abilities(self.settings, world) - (set() if world.classes else {Ability.CLASSIFY})


def made_up_images(world: World, task: int, seed: int = 0) -> Images:
    """Bright on the left, bright on the right, or either. Pixels are 0 or 255, so a stored copy can be recognised."""
    random = np.random.default_rng([seed, task])
    sides = np.full(IMAGES, task) if task < 2 else np.arange(IMAGES) % 2
    bright = (np.arange(world.size) < world.size // 2) != sides[:, None, None, None]
    pixels = random.random((IMAGES, *world.shape)) < np.where(bright, 0.85, 0.15)
    labels = 2 * random.integers(0, world.classes // 2, IMAGES) + sides if world.classes else None
    return Images(pixels.astype(np.uint8) * 255, labels)


@dataclass
class Trial:
    subject: Subject
    world: World

    @cached_property
    def tasks(self) -> list[Images]:
        return [made_up_images(self.world, task) for task in range(len(THRESHOLDS))]

    @cached_property
    def reference(self) -> Trainer:
        """Trained without a break or a look."""
        return self.train()

    @cached_property
    def abilities(self) -> set[Ability]:
        return self.abilities_of(self.reference.method)

    def abilities_of(self, method: Method) -> set[Ability]:
        return abilities_of(method) & self.subject.abilities(self.world)

    def can_get(self, score: str) -> bool:
        return self.abilities.issuperset(declared(score).needs)

    def test_images(self, method: Method) -> Tensor:
        return method.pixels.from_bytes(on_device(made_up_images(self.world, 2, seed=1).pixels[:7], method.device))

    def trainer(self, seed: int = 0, folder: Path | None = None) -> Trainer:
        engine = Engine(self.subject.device, "float32", "off", capture=False)
        wanted = self.subject.kind.needs_features(self.subject.settings)
        return Trainer(
            self._build, seed, engine, folder, (), load_extractor("pixels", engine.device) if wanted else None
        )

    def train(self, seed: int = 0, after_task: Callable[[Method], object] = lambda method: None) -> Trainer:
        trainer = self.trainer(seed)
        for images in self.tasks:
            self.finish(trainer.learn(images))
            with torch.no_grad():
                after_task(trainer.method)
        return trainer

    def finish(self, work: Work[None]) -> None:
        run_together([work], self.subject.device)

    def _build(self) -> Method:
        kind, job = self.subject.kind, (self.world, "smoke", "pixels")
        usual = self.subject.usual_thresholds(*job) if self.subject.usual_thresholds else {}
        thresholds = usual | kind.expansion_thresholds(self.subject.settings, *job)
        method = kind(self.subject.settings, self.world.model_copy(update={"thresholds": thresholds}))
        plan = method.plan

        def steered_plan(train: TrainSet) -> Plan:
            world, settings, threshold = method.world, method.settings, THRESHOLDS[min(method.tasks_done, 2)]
            method.world = world.model_copy(update={"thresholds": dict.fromkeys(world.thresholds, threshold)})
            if "threshold" in type(settings).model_fields:
                method.settings = settings.model_copy(update={"threshold": threshold})
            try:
                return plan(train)
            finally:
                method.world, method.settings = world, settings

        method.plan = steered_plan  # type: ignore[method-assign]
        return method


def differences(first: dict[str, Tensor], second: dict[str, Tensor]) -> str:
    """Names some of the tensors that are not the same, bit for bit; empty if all are."""

    def same(a: Tensor, b: Tensor) -> bool:
        return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())

    names = [
        name for name in first | second if not (name in first and name in second and same(first[name], second[name]))
    ]
    return some_of(names)


def some_of(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def weights(method: Method) -> dict[str, Tensor]:
    return {name: value.detach().clone() for name, value in tensors_of(method).items()}
