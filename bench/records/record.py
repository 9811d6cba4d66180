"""The record of a run: what was trained, on what, and how it scored."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat

FORMAT = 2


class Measurement(NamedTuple):
    after_task: int | float
    """Tasks learned so far. A fraction is a point inside a task, as on a bound's curve."""
    task: str
    """A task's name, `mean` or `all`."""
    metric: str
    value: FiniteFloat
    eval_samples: int | None = None
    """Importance samples behind a likelihood, or images behind a Frechet distance."""


class Decision(BaseModel):
    """What `plan` or `review` returned.

    By convention a plan has `action`, and where a test decided it, `scores` (one a component) and `threshold`.
    """

    task: int
    """Counts from 1."""
    step: int = 0
    """Steps into the task: 0 for the plan that opens it."""
    plan: dict[str, Any]


class Matrix(BaseModel):
    """Every test set scored after every task, all with one sample count."""

    metric: str
    eval_samples: int | None = None
    rows: dict[int, dict[str, float]] = {}
    """Tasks learned -> task's name -> value."""


class Scoring(BaseModel):
    """When, and on what, one scorer measured the model that had learned `after_task` tasks."""

    scorer: str
    after_task: int
    metrics: list[str] = []
    basis: dict[str, Any] = {}
    """The options that its values depend on. Values on different bases stand side by side."""
    at: str | None = None
    commit: str | None = None
    hardware: str | None = None
    model: str | None = None
    """The checksum of the weights."""
    real: list[Measurement] = []
    """The same scores of training images in the samples' place."""
    shelved: list[Measurement] | None = None
    """Its rows, while those on another basis have their place in `Record.measurements`."""


class Spelling(NamedTuple):
    """How a command gave a run its learning rate; see `rates.py`."""

    shared_rate: float | None
    settings: dict[str, Any]


class Record(BaseModel):
    format: int = FORMAT
    run: str
    """The folder's name: `SEQUENCE_METHOD_seedN_CONFIGURATION`."""
    status: Literal["queued", "running", "failed", "done"] = "queued"
    error: str | None = None
    configuration: str
    """A hash of what decided the weights, but for the seed. `identity.py` says which runs are the same."""

    sequence: str
    sequence_version: int
    tasks: list[str]
    """In training order. A name that repeats is one test set."""
    data: dict[str, str]
    """Task's name -> fingerprint of the images trained and scored on."""
    training_data: dict[str, str] = {}
    """The same, of the training images alone."""
    withheld: dict[str, int] = {}
    """Task's name -> training images that were left out, since they are also test images."""
    substituted: dict[str, str] = {}
    """Dataset -> the name of the file or folder that stood in for it."""
    releases: dict[str, str] = {}
    """Task's name -> the release that it read, where an official dataset has several."""
    pixel_range: tuple[float, float] = (0, 1)
    paper_ranges: dict[str, tuple[float, float]] = {}
    """Task's name -> the range that its published `paper_*` figures use."""

    method: str
    method_version: int
    method_hash: str | None = None
    """Of the source file, for a method that is not built in."""
    code_hash: str | None = None
    """The same without its comments and layout."""
    method_file: str | None = None
    """Its place in the folder's copy of the source."""
    files: list[tuple[str, str]] = []
    """The name and hash of each file that the method declares."""
    kds_features: str | None = None
    """The extractor that the method decides by, if it uses one."""
    departures: list[str] = []
    ceiling: bool = False
    """Trained on all tasks at once: a reference, never ranked."""
    outside: bool = False
    """Its samples were made elsewhere, so nothing is known of its training or its costs."""
    unverified: str | None = None
    """Why its likelihood could not be verified, where it could not."""
    own_networks: bool = False
    """Brings its own networks or schedule in place of the sequence's."""

    seed: int
    budget: str
    settings: dict[str, Any] = {}
    """What differs from the budget's and the method's defaults, keyed as `--set` takes it."""
    protocol: dict[str, Any]
    """Every harness setting, resolved."""
    other_spellings: list[Spelling] = []
    method_settings: dict[str, Any] = {}
    world: dict[str, Any] = {}
    """What the method was built with."""

    command: str = ""
    commit: str | None = None
    versions: dict[str, str] = {}
    hardware: str = ""
    execution: dict[str, Any] = {}
    """Precision, threads, compilation, graph capture, and how many runs shared the device."""

    model: str | None = None
    """The checksum of the final weights."""
    decisions: list[Decision] = []
    measurements: list[Measurement] = []
    """Each score on the basis that was last asked for."""
    matrix: Matrix | None = None
    scorings: list[Scoring] = []
    other_tests: list["Record"] = []
    """This run as it was scored on other test sets."""
    remarks: list[str] = Field([], exclude=True)
    """What a reader has found to say of it, for a table's notes."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """One line in IPython, where its fields would fill screens."""
        printer.text(f"<Record {self.run}: {self.status}>")

    def final(self, metric: str, task: str = "mean") -> float | None:
        """The value after the last task."""
        wanted = (len(self.tasks), task, metric)
        return next((row.value for row in self.measurements if row[:3] == wanted), None)

    def measure(self, rows: Iterable[Measurement]) -> None:
        """Adds measurements, each in place of any earlier one of the same point, task and metric."""
        latest = {row[:3]: row for row in [*self.measurements, *rows]}.values()
        # Format 1 had `fid` only at the end, so its readers take the first that they find for the final one.
        self.measurements = sorted(latest, key=lambda row: row.metric == "fid" and row.after_task < len(self.tasks))

    def has(self, scorer: str, after_task: int, basis: dict[str, Any]) -> bool:
        return any((s.scorer, s.after_task, s.basis) == (scorer, after_task, basis) for s in self.scorings)

    def bring_forward(self, scorer: str, basis: dict[str, Any]) -> None:
        """Puts a scorer's rows on this basis in `measurements`, and shelves its others."""
        own = [scoring for scoring in self.scorings if scoring.scorer == scorer]
        for scoring in own:
            if scoring.basis != basis and scoring.shelved is None:
                scoring.shelved = self._take_rows(scoring)
        for scoring in own:
            if scoring.basis == basis and scoring.shelved is not None:
                self.measure(scoring.shelved)
                scoring.shelved = None

    def store(self, scoring: Scoring, rows: list[Measurement]) -> None:
        """In place of the same scoring, and beside those on another basis."""
        self.bring_forward(scoring.scorer, scoring.basis)
        for old in list(self.scorings):
            if (old.scorer, old.after_task, old.basis) == (scoring.scorer, scoring.after_task, scoring.basis):
                self.discard(old)
        scoring.metrics = list(dict.fromkeys(row.metric for row in rows))
        self.scorings.append(scoring)
        self.measure(rows)

    def discard(self, scoring: Scoring) -> None:
        """With its rows."""
        if scoring.shelved is None:
            self._take_rows(scoring)
        self.scorings.remove(scoring)

    def every_measurement(self) -> Iterator[tuple[Measurement, Scoring | None]]:
        """The shelved ones, then the current. Costs and bounds belong to no scoring."""
        yield from ((row, scoring) for scoring in self.scorings for row in scoring.shelved or ())
        owners = {(s.after_task, metric): s for s in self.scorings if s.shelved is None for metric in s.metrics}
        yield from ((row, owners.get((row.after_task, row.metric))) for row in self.measurements)  # type: ignore[arg-type]

    def real_measurements(self) -> list[Measurement]:
        return [row for scoring in self.scorings if scoring.shelved is None for row in scoring.real]

    def _take_rows(self, scoring: Scoring) -> list[Measurement]:
        rows = [r for r in self.measurements if r.after_task == scoring.after_task and r.metric in scoring.metrics]
        self.measurements = [row for row in self.measurements if row not in rows]
        return rows
