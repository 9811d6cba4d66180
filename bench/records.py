"""The record of a run: what was trained, on what, and how it scored."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, FiniteFloat, ValidationError

from bench.errors import BadInput, Problems, explain
from bench.files import write_text

FORMAT = 1
RECORD_FILE = "record.json"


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


class Record(BaseModel):
    format: int = FORMAT
    run: str
    """The folder's name: `SEQUENCE_METHOD_seedN_CONFIGURATION`."""
    status: Literal["queued", "running", "failed", "done"] = "queued"
    error: str | None = None
    configuration: str
    """A hash of everything but the seed that decides the result. Only runs that share it share a table cell."""

    sequence: str
    sequence_version: int
    tasks: list[str]
    """In training order. A name that repeats is one test set."""
    data: dict[str, str]
    """Task's name -> fingerprint of the images trained and scored on."""
    substituted: dict[str, str] = {}
    """Dataset -> the name of the file or folder that stood in for it."""
    pixel_range: tuple[float, float] = (0, 1)
    paper_ranges: dict[str, tuple[float, float]] = {}
    """Task's name -> the range that its published `paper_*` figures use."""

    method: str
    method_version: int
    method_hash: str | None = None
    """Of the source file, for a method that is not built in."""
    departures: list[str] = []
    ceiling: bool = False
    """Trained on all tasks at once: a reference, never ranked."""
    own_networks: bool = False
    """Brings its own networks or schedule in place of the sequence's."""

    seed: int
    budget: str
    settings: dict[str, Any] = {}
    """What differs from the budget's and the method's defaults, keyed as `--set` takes it."""
    protocol: dict[str, Any]
    """Every harness setting, resolved."""
    method_settings: dict[str, Any] = {}
    world: dict[str, Any] = {}
    """What the method was built with."""

    command: str = ""
    commit: str | None = None
    versions: dict[str, str] = {}
    hardware: str = ""
    execution: dict[str, Any] = {}
    """Precision, threads, compilation, graph capture, and how many runs shared the device."""

    decisions: list[Decision] = []
    measurements: list[Measurement] = []
    matrix: Matrix | None = None

    def final(self, metric: str, task: str = "mean") -> float | None:
        """The value after the last task."""
        wanted = (len(self.tasks), task, metric)
        return next((row.value for row in self.measurements if row[:3] == wanted), None)

    def measure(self, rows: Iterable[Measurement]) -> None:
        """Adds measurements, each in place of any earlier one of the same point, task and metric."""
        self.measurements = list({row[:3]: row for row in [*self.measurements, *rows]}.values())


def write_record(folder: Path, record: Record) -> None:
    """One line a field and one a measurement, so that a record reads and diffs well."""
    fields = record.model_dump(mode="json")
    rows = ",\n".join(f"  {json.dumps(row, allow_nan=False)}" for row in record.measurements)
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items() if key != "measurements"]
    write_text(folder / RECORD_FILE, "{\n" + ",\n".join([*lines, f' "measurements": [\n{rows}\n ]']) + "\n}\n")


def read_record(folder: Path) -> Record:
    path = folder / RECORD_FILE
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise BadInput(f"{path} has format {fields['format']}; this release reads up to {FORMAT}. Upgrade it.")
        return Record.model_validate(fields)
    except BadInput:
        raise
    except ValidationError as error:
        raise BadInput(explain(error, f"{path} is damaged")[0]) from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is damaged ({error}). Restore it, or delete its folder and run again.") from error


def read_records(*roots: Path) -> list[tuple[Path, Record]]:
    """Every run at or below the roots, with its folder. A record that cannot be read is an error, never skipped."""
    problems = Problems()
    found: dict[Path, Record] = {}
    for root in roots:
        if not root.is_dir():
            problems.add(f"{root} is not a folder. Give the folder that `bench run --out` wrote.")
        for path in sorted(root.rglob(RECORD_FILE)):
            with problems.gather():
                found[path.parent] = read_record(path.parent)
    problems.report()
    return list(found.items())
