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
    meaning: str = ""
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

# fmt: off
SCORES = [
    Score("accuracy", HIGHER, ".2f", "%", "accuracy", (Ability.CLASSIFY,), goes_with=("accuracy",),
        meaning="The share of test images that are classified rightly."),
    _reconstruction("mse", LOWER, ".5f",
        meaning="The mean squared error of a reconstructed test image, with pixels on [0, 1]."),
    _reconstruction("psnr", HIGHER, ".2f", "dB", meaning="The peak signal-to-noise ratio of a reconstruction."),
    _reconstruction("ssim", HIGHER, ".3f",
        meaning="The structural similarity of a reconstruction to its image; 1 is perfect."),
    _reconstruction("rate", UNRANKED, ".1f", "nats",
        meaning="The information that a reconstruction is given. More lowers any method's error, so it is not ranked."),
    _reconstruction("paper_mse", LOWER, ".2f", column=False,
        meaning="The squared error summed over an image, as the papers print it."),
    _reconstruction("paper_psnr", HIGHER, ".2f", "dB", column=False,
        meaning="PSNR with its peak taken from the reconstruction, as in D-TS."),
    _reconstruction("paper_psnr_target", HIGHER, ".2f", "dB", column=False,
        meaning="PSNR with its peak taken from the test image, as in DEGM."),
    _reconstruction("paper_ssim", HIGHER, ".3f", column=False, meaning="SSIM by the papers' convention."),
    _likelihood("ll", HIGHER, ".2f", "nats",
        meaning="The log-likelihood of a test image, or a lower bound on it. The model is not told the image's task."),
    _likelihood("ll_task", HIGHER, ".2f", "nats",
        meaning="The same when a mixture may pick its component for each whole test set, as in the papers."),
    _samples("fid", LOWER, ".1f", scorer="fid",
        meaning="The Frechet distance between the features of samples and of test images of the tasks learned."),
    _samples("kid", LOWER, ".4f", scorer="kid",
        meaning="A kernel distance between the same features, without the bias that fid has at small counts."),
    _neighbours("precision", HIGHER, ".3f",
        meaning="The share of samples that lie near a test image: how real they look."),
    _neighbours("recall", HIGHER, ".3f",
        meaning="The share of test images that lie near a sample: how varied the samples are."),
    _neighbours("density", HIGHER, ".3f",
        meaning="As precision, but less swayed by outliers. Real images score about 1."),
    _neighbours("coverage", HIGHER, ".3f",
        meaning="The share of test images that have a sample among their neighbours. It shows which task is lost."),
    _samples("balance", LOWER, ".3f", "nats", scorer="balance", fewest_images=6,
        meaning="How far the tasks' shares of the samples are from equal; 0 is equal."),
    _samples("copies", UNRANKED, ".3f", scorer="copies",
        meaning="The share of samples that copy a training image. Not ranked."),
    _samples("label_accuracy", HIGHER, ".1f", "%", scorer="label_accuracy", needs=(Ability.SAMPLE_CLASS,),
        meaning="How often a classifier agrees with the class that a sample was asked to have."),
    _samples("teacher_fid", LOWER, ".1f", scorer="teacher_fid", needs=(Ability.TEACH,),
        meaning="The fid of the generators that a method replays from."),
    _samples("fid_incremental", LOWER, ".1f", scorer="fid_incremental", when="at the end", builds_on=("fid",),
        meaning="The mean of fid after each task."),
    _samples("sample_forgetting", LOWER, ".3f", scorer="sample_forgetting",
        when="at the end", builds_on=("fid", "coverage"),
        meaning="How far a task's coverage, or for a conditional model its fid, ends from its best."),
    Score("interpolation_mse", LOWER, ".2f", scorer="interpolation", needs=(Ability.LATENTS,),
        meaning="The squared error of an image decoded from its latent, mixed with one of another task."),
    Score("forgetting", LOWER, scorer="forgetting", options=("headline", "forgetting_samples"),
        when="after all tasks or none", goes_with=("accuracy", "mse", "ll"),
        meaning="How far each earlier task's ll, mse or accuracy ends from its best, on average."),
]
COSTS = [
    Score("components", LOWER, ".3g", meaning="The experts or nodes that the model has grown."),
    Score("parameters", LOWER, ",.0f", meaning="The weights of every network that the method keeps."),
    Score("student_parameters", LOWER, ",.0f", column=False, meaning="The weights of the student alone."),
    Score("stored_bytes", LOWER, ",.0f", meaning="The size of all that the method keeps, stored images included."),
    Score("steps", LOWER, ",.0f", meaning="Training steps over all tasks."),
    Score("train_seconds", LOWER, ",.1f", meaning="Training time, without scoring."),
    Score("eval_seconds", LOWER, ",.1f", column=False, meaning="Scoring time."),
]
# fmt: on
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
