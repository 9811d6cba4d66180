"""LIMix: a new branch for a task that no branch's loss fits, else the closest is retrained with its own samples."""

from typing import Any, ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from bench.method import Lesson, Plan, SharedTrunk, TrainSet, Vae, VaeSettings, World, draw_in_blocks
from bench.methods.thresholds import usual_threshold

REPLAY_IMAGES = 50_000


class LimixSettings(VaeSettings):
    threshold: NonNegativeFloat | None = None
    """None takes the sequence's threshold for DEGM."""
    always_expand: bool = False


class Limix(SharedTrunk[LimixSettings]):
    name = "limix"
    source = "Ye and Bors, Lifelong Infinite Mixture Model Based on Knowledge-Driven Dirichlet Process, ICCV 2021"
    departures = ("It uses DEGM's threshold.",)
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "limix-iwelbo-50": {"importance_samples": 50, "always_expand": True}
    }

    @classmethod
    def expansion_thresholds(
        cls, settings: LimixSettings, world: World, budget: str, extractor: str
    ) -> dict[str, float]:
        return usual_threshold("degm", settings.threshold, world, budget, extractor)

    def gap(self, branch: Vae, images: Tensor) -> float:
        on_own = self.settings.mean_bound(branch, draw_in_blocks(branch.sample, len(images)), self.world)
        return abs(on_own - self.settings.mean_bound(branch, images, self.world))

    def plan(self, train: TrainSet) -> Plan:
        expand = super().plan(train)
        if not self.branches or self.settings.always_expand:
            return expand
        images = train.take(self.world.kds_images).images
        gaps = [self.gap(branch, images) for branch in self.members()]
        threshold = self.world.thresholds["degm"] if self.settings.threshold is None else self.settings.threshold
        choice = expand if min(gaps) > threshold else {"action": "reuse", "expert": gaps.index(min(gaps))}
        return {**choice, "scores": gaps, "threshold": threshold}

    def grow(self, plan: Plan) -> None:
        super().grow(plan)
        self.reusing = plan["action"] == "reuse"

    def begin_task(self, train: TrainSet) -> Lesson:
        if self.reusing:
            return Lesson(self.members()[self.active].sample, self.world.scaled(REPLAY_IMAGES))
        return super().begin_task(train)
