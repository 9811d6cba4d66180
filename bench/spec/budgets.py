"""The harness's settings, and the three budgets that fill them in."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt

from bench.spec.sequence import TaskSequence

BUDGETS = ("paper", "quick", "smoke")
Extractor = Literal["inception-fid", "inception-tv", "pixels"]
PAPER_TASK_IMAGES = 60_000
BINARY_THRESHOLDS = {"degm": 100.0, "nll": 120.0, "kfd": 7.0}
QUICK_THRESHOLDS = {"degm": 80.0, "nll": 80.0, "kfd": 6.0}
SMOKE_THRESHOLDS = {"degm": 40.0, "nll": 320.0, "kfd": 15.0}


def _split_at(mark: str) -> BeforeValidator:
    return BeforeValidator(
        lambda given: [p.strip() for p in given.split(mark) if p] if isinstance(given, str) else given
    )


class HarnessSettings(BaseModel):
    """What `--set KEY=VALUE` changes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(ge=1, le=100_000)
    batch_size: int = Field(64, ge=1, le=65_536)
    learning_rate: PositiveFloat
    train_limit: int | None = Field(None, ge=2)
    test_limit: PositiveInt | None = None
    split: Literal["test", "validation"] = "test"
    order: Annotated[tuple[PositiveInt, ...], _split_at("-")] = ()
    """The tasks' places in the sequence, such as `3-1-2`."""
    width: float = Field(1, gt=0, le=8)
    elbo_samples: int = Field(1, ge=1, le=5000)
    eval_samples: int = Field(5000, ge=1, le=10_000_000)
    matrix_samples: int = Field(50, ge=1, le=10_000_000)
    kds_extractor: Extractor = "inception-tv"
    kds_images: int = Field(1000, ge=2, le=100_000)
    metrics: Annotated[tuple[Literal["ll", "fid", "interpolation_mse"], ...], _split_at(",")] = ()
    """Scores that are given only on request."""
    fid_extractor: Extractor = "inception-fid"
    fid_images: int = Field(10_000, ge=2, le=100_000)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: Literal["auto", "on", "off"] = "auto"
    bound_points: int = Field(0, ge=0, le=1000)
    """Points in each task at which the bounds are measured. At 0 the other `bound_` settings do nothing."""
    bound_images: int = Field(10_000, ge=2, le=100_000)
    bound_steps: int = Field(1500, ge=2, le=100_000)
    bound_samples: int = Field(1, ge=1, le=1000)

    def in_force(self) -> dict[str, Any]:
        """As JSON, without the settings of bounds that are not measured."""
        settings = self.model_dump(mode="json")
        return {key: value for key, value in settings.items() if self.bound_points or not key.startswith("bound_")}


BOUND_EFFORT = frozenset({"bound_images", "bound_steps", "bound_samples"})
"""Kept beside a record's protocol, not in it, so that they split no ranking."""
ONLY_MEASURES = frozenset({"metrics", "fid_extractor", "fid_images", "compile"})
"""Settings that may change without making another run."""


def defaults(sequence: TaskSequence, budget: str) -> dict[str, Any]:
    dense = sequence.size < 32
    paper = {
        "epochs": 500 if dense else 20,
        "learning_rate": 1e-4 if dense else 2e-4,
        "elbo_samples": 50 if sequence.binary else 1,
    } | sequence.settings
    reduced = paper | {"learning_rate": 1e-3, "elbo_samples": 1, "kds_extractor": "pixels"}
    reduced |= {"bound_images": 2000, "bound_steps": 4 if budget == "smoke" else 300 if dense else 100}
    if budget == "quick":
        sizes = {"epochs": 10, "train_limit": 2000} if dense else {"epochs": 5, "train_limit": 1000, "width": 1 / 8}
        # A GAN needs some hundreds of steps, and small batches give it those for the same arithmetic.
        sizes |= {} if dense else {"batch_size": 16}
        return reduced | sizes | {"test_limit": 200, "eval_samples": 500, "matrix_samples": 10, "kds_images": 500}
    if budget == "smoke":
        sizes = {"epochs": 1, "train_limit": 256, "test_limit": 32, "width": 1 if dense else 1 / 16}
        return reduced | sizes | {"eval_samples": 20, "matrix_samples": 5, "kds_images": 64}
    return paper


def thresholds(sequence: TaskSequence, budget: str, protocol: HarnessSettings) -> dict[str, float]:
    """The papers' thresholds suit their networks, budget and extractor; docs/protocol.md derives the others."""
    chosen = {str(name): value for name, value in sequence.thresholds.items()}
    if sequence.binary:
        reduced, scale = BINARY_THRESHOLDS, 1.0
    else:
        reduced = SMOKE_THRESHOLDS if budget == "smoke" else QUICK_THRESHOLDS
        # A gap between Gaussian log-likelihoods grows with the pixels and their range, and falls with the variance.
        low, high = sequence.pixel_range
        scale = sequence.size**2 * sequence.channels / 3072 * (high - low) ** 2 * 0.5 / sequence.variance
    if budget != "paper":
        chosen |= {"degm": scale * reduced["degm"], "nll": scale * reduced["nll"]}
    if protocol.kds_extractor == "pixels":
        chosen["kfd"] = reduced["kfd"]
    return chosen
