"""What a column of a table holds, and a run's final values by it."""

from collections.abc import Iterator
from typing import NamedTuple

from bench.evaluation.catalogue import declared
from bench.records import Measurement, Record, Scoring

ScoredRows = Iterator[tuple[Measurement, Scoring | None]]


class Measure(NamedTuple):
    """What a column holds. Estimates from different sample counts or extractors are different measures."""

    metric: str
    task: str
    eval_samples: int | None
    extractor: str = ""
    weights: str = ""
    fall_in: str = ""
    """The score whose fall this is, for a measure of forgetting."""

    @property
    def spec(self) -> str:
        return declared(self.fall_in or self.metric).spec

    @property
    def basis(self) -> str:
        return ", ".join(str(part) for part in (self.eval_samples, self.extractor) if part)


def measure_of(row: Measurement, scoring: Scoring | None) -> Measure:
    basis = scoring.basis if scoring else {}
    return Measure(row.metric, row.task, row.eval_samples, basis.get("fid_extractor", ""), basis.get("weights", ""))


def is_conditional(record: Record) -> bool:
    """Only a model that is asked for each task's classes has a `fid` for each task."""
    return any(row.metric == "fid" and row.task != "mean" for row, _ in record.every_measurement())


def final_values(record: Record, rows: ScoredRows | None = None) -> dict[Measure, float]:
    last, values = len(record.tasks), {}
    for row, scoring in record.every_measurement() if rows is None else rows:
        if row.after_task == last:
            measure = measure_of(row, scoring)
            if row.metric == "sample_forgetting":
                measure = measure._replace(fall_in="fid" if is_conditional(record) else "coverage")
            elif row.metric == "forgetting" and record.matrix:
                measure = measure._replace(fall_in=record.matrix.metric)
            values[measure] = row.value
    return values
