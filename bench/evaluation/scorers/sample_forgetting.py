"""As `forgetting`, from each task's `coverage`, or from its `fid` where the model is conditional."""

from bench.evaluation.scorers.forgetting import losses
from bench.evaluation.subject import Rows, Subject


def score(subject: Subject) -> Rows:
    yield None
    if not (history := subject.history(metric := "fid" if subject.conditional else "coverage")):
        return []
    values = {after: {task: row.value for task, row in rows.items()} for after, rows in history.items()}
    last, lost = history[subject.after_task]["mean"], losses(subject.record.tasks, values, metric)
    return [last._replace(task=task, metric="sample_forgetting", value=value) for task, value in lost.items()]
