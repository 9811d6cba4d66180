"""The headline on every test set after every task, measured cheaply, and how far each task has fallen from its best."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from bench.evaluation.catalogue import declared
from bench.evaluation.scorers import accuracy, likelihood, reconstruction
from bench.evaluation.subject import Rows, Subject
from bench.records import Matrix, Measurement


def score(subject: Subject) -> Rows:
    record, metric, samples = subject.record, subject.settings.headline, subject.settings.forgetting_samples
    final = [row for row in record.measurements if subject.is_last and row.after_task == subject.after_task]
    if not (rows := [row for row in final if (row.metric, row.eval_samples) == (metric, samples)]):
        cheaply = {
            "ll": lambda: likelihood.score(subject, samples or 0),
            "mse": lambda: reconstruction.score(subject, only_mse=True),
            "accuracy": lambda: accuracy.score(subject),
        }
        rows = [row for row in (yield from cheaply[metric]()) if row.metric == metric]
    if not record.matrix or (record.matrix.metric, record.matrix.eval_samples) != (metric, samples):
        record.matrix = Matrix(metric=metric, eval_samples=samples)
    record.matrix.rows[subject.after_task] = {row.task: row.value for row in rows if row.task != "mean"}
    if not subject.is_last:
        return rows
    lost = {} if record.ceiling else losses(record.tasks, record.matrix.rows, metric)
    return [Measurement(subject.after_task, name, "forgetting", value, samples) for name, value in lost.items()]


def losses(tasks: Sequence[str], rows: Mapping[int, Mapping[str, float]], metric: str) -> dict[str, float]:
    """Each task's best score from when it was learned until before the end, less its final one; and their mean.

    The last task has had no time to be forgotten, even if it also came earlier.
    """
    end, sign = len(tasks), declared(metric).direction
    lost = {
        name: max(sign * rows[after][name] for after in range(tasks.index(name) + 1, end)) - sign * rows[end][name]
        for name in tasks
        if name != tasks[-1]
    }
    return lost | {"mean": fmean(lost.values())} if lost else {}
