"""The budgets: how much data, training and scoring a run gets."""

from collections.abc import Mapping
from typing import Any, get_args

from bench.errors import BadInput
from bench.spec.sequence import Budget, TaskSequence
from bench.spec.settings import HarnessSettings, checked

BUDGETS = get_args(Budget)
PAPER_TASK_IMAGES = 60_000


def defaults(sequence: TaskSequence, budget: str) -> dict[str, Any]:
    dense = sequence.size < 32
    paper = {
        "epochs": 500 if dense else 20,
        "learning_rate": 1e-4 if dense else 2e-4,
        "elbo_samples": 50 if sequence.binary else 1,
        "headline": "accuracy" if sequence.classes else "ll" if sequence.binary else "mse",
    } | sequence.settings
    reduced = paper | {"learning_rate": 1e-3, "elbo_samples": 1, "kds_extractor": "pixels", "fid_extractor": "pixels"}
    reduced |= {"bound_images": 2000, "bound_steps": 4 if budget == "smoke" else 300 if dense else 100}
    if budget == "small":
        sizes = {"epochs": 30} if dense else {"epochs": 16, "batch_size": 16, "width": 1 / 8}
        scoring = {"test_limit": 2000, "eval_samples": 1000, "fid_extractor": "resnet-64", "fid_images": 2000}
        return reduced | sizes | scoring | {"train_limit": 12_000}
    if budget == "quick":
        sizes = {"epochs": 10, "train_limit": 2000} if dense else {"epochs": 5, "train_limit": 1000, "width": 1 / 8}
        # A GAN needs some hundreds of steps, and small batches give it those for the same arithmetic.
        sizes |= {} if dense else {"batch_size": 16}
        return reduced | sizes | {"test_limit": 200, "eval_samples": 500, "matrix_samples": 10, "kds_images": 500}
    if budget == "smoke":
        sizes = {"epochs": 1, "train_limit": 256, "test_limit": 32, "width": 1 if dense else 1 / 16}
        return reduced | sizes | {"eval_samples": 20, "matrix_samples": 5, "kds_images": 64}
    return paper


def settings_for(sequence: TaskSequence, budget: str, overrides: Mapping[str, Any]) -> HarnessSettings:
    own = next((values for name, values in sequence.budgets.items() if name == budget), {})
    settings = checked(HarnessSettings, defaults(sequence, budget) | own | dict(overrides), "setting")
    places = tuple(range(1, len(sequence.tasks) + 1))
    if settings.order and tuple(sorted(settings.order)) != places:
        raise BadInput(f"order must name each task's place once, as in order={'-'.join(map(str, places[::-1]))}.")
    return settings.model_copy(update={"order": ()}) if settings.order == places else settings
