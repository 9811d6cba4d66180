"""Scores after each task, from an entry's finished seeds."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bench.records import Measurement, Record
from bench.reporting.measures import Measure, measure_of
from bench.reporting.runs import Entry

Rows = dict[int, dict[str, float]]
"""Tasks learned -> task's name -> value."""


def _rows_like(entry: Entry, record: Record, score: Measure) -> list[Measurement]:
    """The reference grows with the tasks, so earlier rows are matched by their scoring's basis, not by their count."""
    own = [(row, scoring) for row, scoring in entry.rows_of(record) if scoring and row.metric == score.metric]
    fitting = [(row, scoring) for row, scoring in own if measure_of(row, scoring)[3:5] == score[3:5]]
    last = len(record.tasks)
    final = [scoring.basis for row, scoring in fitting if (row[0], row.eval_samples) == (last, score.eval_samples)]
    # Samples from outside may stop before the last task.
    if not final and (not fitting or any(row.after_task == last for row, _ in fitting)):
        return []
    basis = final[0] if final else fitting[-1][1].basis
    return [row for row, scoring in fitting if scoring.basis == basis]


def _has_learned(record: Record, task: str, after_task: int) -> bool:
    return record.ceiling or task in record.tasks[:after_task]


def curve(entry: Entry, score: Measure) -> dict[int, dict[int, float]]:
    """Tasks learned -> seed -> the score over the tasks learned so far."""
    points: dict[int, dict[int, float]] = defaultdict(dict)
    for record in entry.done:
        if score.extractor:
            for row in _rows_like(entry, record, score):
                if row.task == "mean":
                    points[int(row.after_task)][record.seed] = row.value
        elif score in entry.scores and record.matrix and record.matrix.metric == score.metric:
            for after, row_of_tasks in record.matrix.rows.items():
                learned = [value for task, value in row_of_tasks.items() if _has_learned(record, task, after)]
                points[after][record.seed] = fmean(learned)
    return dict(sorted(points.items()))


class TaskScores(NamedTuple):
    """Every task's score after every task, averaged over seeds."""

    entry: Entry
    metric: str
    basis: str
    seeds: int
    stages: list[int]
    tasks: list[str]
    values: np.ndarray
    """Stages x tasks, NaN where nothing was measured."""
    seen: np.ndarray


def task_scores(entry: Entry) -> TaskScores | None:
    """From the records' matrices, or else from each task's `coverage`."""
    if matrices := [record.matrix for record in entry.done if record.matrix and record.matrix.rows]:
        metric, samples = matrices[0].metric, matrices[0].eval_samples
        alike = [matrix.rows for matrix in matrices if (matrix.metric, matrix.eval_samples) == (metric, samples)]
        return _averaged(entry, metric, f"{samples} samples" if samples else "", alike)
    current = [
        measure_of(row, scoring)
        for record in entry.done[:1]
        for row, scoring in record.every_measurement()
        if row.metric == "coverage" and scoring and scoring.shelved is None
    ]
    if not current:
        return None
    score, by_seed = max(current, key=lambda measure: measure.eval_samples or 0), []
    for record in entry.done:
        rows: Rows = defaultdict(dict)
        for row in _rows_like(entry, record, score):
            rows[int(row.after_task)][row.task] = row.value
        by_seed += [rows] if rows else []
    return _averaged(entry, "coverage", score.extractor, by_seed) if by_seed else None


def _averaged(entry: Entry, metric: str, basis: str, by_seed: list[Rows]) -> TaskScores:
    stages, tasks = sorted({stage for rows in by_seed for stage in rows}), list(dict.fromkeys(entry.first.tasks))
    cells = [[[rows.get(stage, {}).get(task, np.nan) for task in tasks] for stage in stages] for rows in by_seed]
    values = np.ma.masked_invalid(cells).mean(axis=0).filled(np.nan)
    seen = np.array([[_has_learned(entry.first, task, stage) for task in tasks] for stage in stages])
    return TaskScores(entry, metric, basis, len(by_seed), stages, tasks, values, seen)
