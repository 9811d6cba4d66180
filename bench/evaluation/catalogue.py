"""Every score, declared once. The evaluator, `--dry-run`, `bench check`, the tables and the help all read this.

It needs no torch. A score's `scorer` names its file in `scorers/`; scores that share one are measured together.
"""

from collections.abc import Iterable
from functools import partial
from typing import Literal, NamedTuple

from bench.errors import BadInput, unknown
from bench.spec.abilities import Ability

Direction = Literal[1, -1, 0]
HIGHER: Direction = 1
LOWER: Direction = -1
UNRANKED: Direction = 0

HEADLINES = ("accuracy", "mse", "ll", "fid")
"""The scores that can order a table."""
ALL_OF_SAMPLES = "samples"
"""As a metric, it asks for every score of samples."""


class Score(NamedTuple):
    name: str
    direction: Direction = UNRANKED
    spec: str = ".4g"
    """How its values are printed."""
    unit: str = ""
    scorer: str = ""
    needs: tuple[Ability, ...] = ()
    options: tuple[str, ...] = ()
    """The settings that its value depends on."""
    when: Literal["at the end", "after each task", "after all tasks or none"] = "at the end"
    goes_with: tuple[str, ...] = ()
    """The headlines beside which it is measured unasked."""
    builds_on: tuple[str, ...] = ()
    """Scores that it sums up. Asking for it asks for them."""
    fewest_images: int = 2
    """In the reference of a score of samples."""
    column: bool = True
    """False keeps it out of the usual table."""

    @property
    def is_of_samples(self) -> bool:
        return "fid_extractor" in self.options

    @property
    def arrow(self) -> str:
        return {HIGHER: " ↑", LOWER: " ↓", UNRANKED: ""}[self.direction]

    @property
    def axis_label(self) -> str:
        return self.name + (f" ({self.unit})" if self.unit else "") + self.arrow


_likelihood = partial(
    Score, scorer="likelihood", needs=(Ability.DENSITY,), options=("eval_samples",), goes_with=("ll",)
)
_reconstruction = partial(Score, scorer="reconstruction", needs=(Ability.RECONSTRUCT, Ability.RATE), goes_with=("mse",))
_samples = partial(
    Score, needs=(Ability.SAMPLE,), options=("fid_extractor", "fid_images"), when="after each task", goes_with=("fid",)
)
_neighbours = partial(_samples, scorer="neighbours", fewest_images=6)

SCORES = [
    Score("accuracy", HIGHER, ".2f", "%", "accuracy", (Ability.CLASSIFY,), goes_with=("accuracy",)),
    _reconstruction("mse", LOWER, ".5f"),
    _reconstruction("psnr", HIGHER, ".2f", "dB"),
    _reconstruction("ssim", HIGHER, ".3f"),
    _reconstruction("rate", UNRANKED, ".1f", "nats"),
    _reconstruction("paper_mse", LOWER, ".2f", column=False),
    _reconstruction("paper_psnr", HIGHER, ".2f", "dB", column=False),
    _reconstruction("paper_psnr_target", HIGHER, ".2f", "dB", column=False),
    _reconstruction("paper_ssim", HIGHER, ".3f", column=False),
    _likelihood("ll", HIGHER, ".2f", "nats"),
    _likelihood("ll_task", HIGHER, ".2f", "nats"),
    _samples("fid", LOWER, ".1f", scorer="fid"),
    _samples("kid", LOWER, ".4f", scorer="kid"),
    _neighbours("precision", HIGHER, ".3f"),
    _neighbours("recall", HIGHER, ".3f"),
    _neighbours("density", HIGHER, ".3f"),
    _neighbours("coverage", HIGHER, ".3f"),
    _samples("balance", LOWER, ".3f", "nats", scorer="balance", fewest_images=6),
    _samples("copies", UNRANKED, ".3f", scorer="copies"),
    _samples("label_accuracy", HIGHER, ".1f", "%", scorer="label_accuracy", needs=(Ability.SAMPLE_CLASS,)),
    _samples("teacher_fid", LOWER, ".1f", scorer="teacher_fid", needs=(Ability.TEACH,)),
    _samples("fid_incremental", LOWER, ".1f", scorer="fid_incremental", when="at the end", builds_on=("fid",)),
    _samples(
        "sample_forgetting", LOWER, ".3f", scorer="sample_forgetting", when="at the end", builds_on=("fid", "coverage")
    ),
    Score("interpolation_mse", LOWER, ".2f", scorer="interpolation", needs=(Ability.LATENTS,)),
    Score(
        "forgetting",
        LOWER,
        scorer="forgetting",
        options=("headline", "forgetting_samples"),
        when="after all tasks or none",
        goes_with=("accuracy", "mse", "ll"),
    ),
]
COSTS = [
    Score("components", LOWER, ".3g"),
    Score("parameters", LOWER, ",.0f"),
    Score("student_parameters", LOWER, ",.0f", column=False),
    Score("stored_bytes", LOWER, ",.0f"),
    Score("steps", LOWER, ",.0f"),
    Score("train_seconds", LOWER, ",.1f"),
    Score("eval_seconds", LOWER, ",.1f", column=False),
]
_BY_NAME = {score.name: score for score in [*SCORES, *COSTS]}


def declared(name: str) -> Score:
    """Plain and unranked for a name that is not here, such as a bound's term."""
    return _BY_NAME.get(name) or Score(name)


def usual_columns(scores: Iterable[Score]) -> list[str]:
    return [score.name for score in scores if score.column]


def wanted(headline: str, metrics: Iterable[str]) -> list[Score]:
    """One score for each scorer that these settings call for."""
    asked, names = set(metrics), [*(score.name for score in SCORES), ALL_OF_SAMPLES]
    problems = [unknown("metric", name, names) for name in sorted(asked) if name not in names]
    if problems := problems + [unknown("headline", headline, HEADLINES)] * (headline not in HEADLINES):
        raise BadInput(*problems)
    asked |= {name for score in SCORES if score.name in asked for name in score.builds_on}
    asked |= {score.name for score in SCORES if score.is_of_samples and ALL_OF_SAMPLES in asked}
    chosen = [score for score in SCORES if score.name in asked or headline in score.goes_with]
    return list({score.scorer: next(s for s in chosen if s.scorer == score.scorer) for score in chosen}.values())
