"""What is measured after each task and at the end, and how it enters the record."""

import math
from collections.abc import Callable
from statistics import fmean

from bench.data import TaskData
from bench.evaluation.scores import Scorer
from bench.evaluation.studies.interpolation import measure_interpolation
from bench.method import Method
from bench.metrics.likelihood import Estimator
from bench.records import Matrix, Measurement, Record
from bench.running.run import Run
from bench.training.checkpoint import Position, tensors_of
from bench.training.sharing import Work
from bench.training.stepper import Diverged


class Evaluation:
    def __init__(self, run: Run, record: Record, model: Method, report: Callable[[float], None]) -> None:
        self.record, self.model, self.report = record, model, report
        self.protocol, self.world = run.setup.protocol, run.setup.world
        self.tests = list({task.name: task for task in run.tasks}.values())
        self.scorer = Scorer(model, record.seed, run.folder)
        self.headline = "accuracy" if self.world.classes else "ll" if self.world.binary else "mse"

    def matrix_row(self, after_task: int) -> Work[None]:
        """The headline metric on every test set, cheaply."""
        samples = min(self.protocol.matrix_samples, self.protocol.eval_samples) if self.headline == "ll" else None
        matrix = self.record.matrix or Matrix(metric=self.headline, eval_samples=samples)
        if after_task in matrix.rows:
            return
        if samples:
            estimator = self._estimator(samples)
            rows = yield from self._each(after_task, lambda t: self.scorer.likelihood(t, samples, estimator), samples)
        elif self.world.classes:
            rows = yield from self._each(after_task, self.scorer.accuracy)
        else:
            rows = yield from self._each(after_task, lambda t: self.scorer.reconstruction(t, headline_only=True))
        rows = [row for row in rows if row.metric == self.headline]
        matrix.rows[after_task] = {row.task: row.value for row in rows if row.task != "mean"}
        self.record.matrix = matrix
        if after_task < len(self.record.tasks):
            self.record.measure(rows)

    def final(self) -> Work[None]:
        """Whatever the record still lacks."""
        record, end, samples = self.record, len(self.record.tasks), self.protocol.eval_samples
        if self.world.classes:
            if record.final("accuracy") is None:
                record.measure((yield from self._each(end, self.scorer.accuracy)))
        elif not self.world.binary and record.final("mse") is None:
            record.measure((yield from self._each(end, self.scorer.reconstruction)))
        if (self.headline == "ll" or "ll" in self.protocol.metrics) and record.final("ll") is None:
            estimator = self._estimator(samples)
            record.measure(
                (yield from self._each(end, lambda t: self.scorer.likelihood(t, samples, estimator), samples))
            )
            record.execution["likelihood"] = {"precision": estimator.precision, "compiled": estimator.compile}
        if "fid" in self.protocol.metrics and record.final("fid") is None:
            distance, images = yield from self.scorer.fid(
                self.tests, self.protocol.fid_extractor, self.protocol.fid_images
            )
            record.measure([Measurement(end, "mean", "fid", distance, images)])
        if "interpolation_mse" in self.protocol.metrics and record.final("interpolation_mse") is None:
            record.measure(measure_interpolation(self.model, self.tests, record))
        record.measure(forgetting(record))

    def _estimator(self, samples: int) -> Estimator:
        draws = samples * sum(len(task.test) for task in self.tests)
        return Estimator.for_job(
            self.model.device, draws, self.protocol.precision, self.protocol.compile, self.record.seed
        )

    def _each(
        self, after_task: int, score: Callable[[TaskData], Work[dict[str, float]]], samples: int | None = None
    ) -> Work[list[Measurement]]:
        rows = []
        for index, task in enumerate(self.tests):
            self.scorer.on_chunk = lambda share, index=index: self.report((index + share) / len(self.tests))  # type: ignore[misc]
            for metric, value in (yield from score(task)).items():
                if not math.isfinite(value):
                    raise Diverged(f"After task {after_task}, {metric} on {task.name} is {value}.")
                rows.append(Measurement(after_task, task.name, metric, value, samples))
        means = {row.metric: fmean(other.value for other in rows if other.metric == row.metric) for row in rows}
        return rows + [Measurement(after_task, "mean", metric, value, samples) for metric, value in means.items()]


def forgetting(record: Record) -> list[Measurement]:
    """For each task but the last: its best score from when it was learned until before the end, less its final one."""
    end = len(record.tasks)
    if record.matrix is None or record.ceiling or end == 1:
        return []
    rows, sign = record.matrix.rows, -1 if record.matrix.metric == "mse" else 1
    lost = {
        name: max(sign * rows[after][name] for after in range(record.tasks.index(name) + 1, end))
        - sign * rows[end][name]
        for name in record.tasks[:-1]
    }
    lost["mean"] = fmean(lost.values())
    return [Measurement(end, name, "forgetting", value, record.matrix.eval_samples) for name, value in lost.items()]


def costs(model: Method, position: Position, after_task: int) -> list[Measurement]:
    values = {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "stored_bytes": sum(value.nbytes for value in tensors_of(model).values()),
        "components": max(1, len(model.generators())),
        "steps": position.total_steps,
        "train_seconds": round(position.seconds, 2),
    }
    if (student := model.deployed()) is not None:
        values["student_parameters"] = sum(parameter.numel() for parameter in student.parameters())
    return [Measurement(after_task, "all", metric, value) for metric, value in values.items()]
