"""Carries one run from wherever it stands to its finished record."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import torch
from filelock import Timeout

from bench.data import Images
from bench.errors import BadInput
from bench.evaluation.bounds.generations import STATE_FILE, Effort
from bench.evaluation.bounds.observer import Bounds
from bench.evaluation.evaluator import Evaluation, costs
from bench.evaluation.grids import save_grids
from bench.evaluation.scores import SCORES_FILE
from bench.files import write_text
from bench.metrics import load_extractor
from bench.precision import describe
from bench.records import RECORD_FILE, Measurement, Record, read_record, write_record
from bench.running import provenance
from bench.running.folders import ERROR_FILE, lock
from bench.running.progress import duration
from bench.running.registry import user_traceback
from bench.running.run import JOB_FILE, Run
from bench.running.tensorboard import Curves
from bench.training.checkpoint import MODEL_FILE
from bench.training.sharing import Work
from bench.training.stepper import Diverged, Engine
from bench.training.trainer import Observer, Trainer

TRAINING_SHARE = 0.9
"""Of a run's bar; the rest is the final scoring."""


class Reporter(Protocol):
    def update(self, run: str, activity: str, share: float) -> None: ...

    def finish(self, run: str, outcome: str) -> None: ...


@dataclass
class _Progress(Observer):
    report: Callable[[str, float], None]
    tasks: int

    def progressed(self, task: int, step: int, steps: int, losses: dict[str, float]) -> None:
        self.report(f"task {task}/{self.tasks}", TRAINING_SHARE * (task - 1 + step / steps) / self.tasks)


def current_record(run: Run) -> Record:
    return read_record(run.folder) if (run.folder / RECORD_FILE).exists() else run.blank_record.model_copy(deep=True)


def is_complete(run: Run, record: Record) -> bool:
    """Done, with every score that this command asks for."""
    protocol = run.setup.protocol
    same_fid = all(record.protocol[key] == getattr(protocol, key) for key in ("fid_extractor", "fid_images"))
    scored = all(record.final(metric) is not None and (metric != "fid" or same_fid) for metric in protocol.metrics)
    return record.status == "done" and scored


def execute(
    run: Run,
    device: torch.device,
    reporter: Reporter,
    neighbours: int = 0,
    rescore: bool = False,
    tensorboard: bool = False,
) -> Work[None]:
    """A fault in the run goes into its record. A full disk or Ctrl-C passes through, and leaves it to be resumed."""
    if not rescore and is_complete(run, current_record(run)):
        reporter.finish(run.name, "already done")
        return
    try:
        held = lock(run.folder).acquire()
    except Timeout:
        reporter.finish(run.name, "skipped: another process is running it")
        return
    with held, ExitStack() as opened:
        record, started = current_record(run), time.monotonic()
        if not rescore and is_complete(run, record):
            reporter.finish(run.name, "already done")
            return
        finished_before = record.status == "done"
        (run.folder / ERROR_FILE).unlink(missing_ok=True)
        watchers = [opened.enter_context(closing(Curves(run.folder, record)))] if tensorboard else []
        try:
            yield from _Execution(run, record, device, reporter, neighbours).go(rescore, watchers)
            record.status, outcome = "done", f"done in {duration(time.monotonic() - started)}"
        except Exception as error:
            if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                raise
            known = isinstance(error, Diverged | BadInput)
            record.status, record.error = "failed", str(error) if known else f"{type(error).__name__}: {error}"
            outcome = f"FAILED. {error}" if known else f"FAILED.\n{user_traceback(error)}"
            write_text(run.folder / ERROR_FILE, outcome + "\n")
        # A failure to add a score must not cost a finished run the scores that it has.
        if record.status == "done" or not finished_before:
            write_record(run.folder, record)
        reporter.finish(run.name, outcome)


class _Execution:
    def __init__(self, run: Run, record: Record, device: torch.device, reporter: Reporter, neighbours: int) -> None:
        self.run, self.record, self.device, self.reporter, self.neighbours = run, record, device, reporter, neighbours
        self.setup = run.setup
        self.eval_seconds = record.final("eval_seconds", "all") or 0.0

    def go(self, rescore: bool, watchers: Sequence[Observer]) -> Work[None]:
        run, record, setup = self.run, self.record, self.setup
        stages = self._stages()
        if record.status != "done" or not (run.folder / MODEL_FILE).exists():
            self._open()
        needs_features = setup.entry.kind.needs_features(setup.settings)
        trainer = Trainer(
            setup.build,
            record.seed,
            Engine(self.device, setup.protocol.precision, setup.protocol.compile),
            run.folder,
            [*self._observers(len(stages)), *watchers],
            load_extractor(setup.protocol.kds_extractor, self.device) if needs_features else None,
        )
        if (asked := setup.protocol).bound_points and record.status != "done":
            effort = Effort(asked.bound_points, asked.bound_images, asked.bound_steps, asked.bound_samples)
            trainer.observers = [*trainer.observers, Bounds(trainer, run.tasks, effort, record, run.folder)]
        evaluation = Evaluation(run, record, trainer.method, lambda share: None)
        for stage, (after_task, images) in enumerate(stages, 1):
            if trainer.position.tasks_done < stage:
                self._report(f"task {stage}/{len(stages)}", TRAINING_SHARE * (stage - 1) / len(stages))
                yield from trainer.learn(images())
            if trainer.position.tasks_done == stage and record.status != "done":
                yield from self._timed(evaluation.matrix_row(after_task))
                record.decisions = list(trainer.position.decisions)
                record.execution |= trainer.position.notes
                write_record(run.folder, record)
        (run.folder / STATE_FILE).unlink(missing_ok=True)
        self._drop_stale_scores(rescore)
        evaluation.report = lambda share: self._report("scoring", TRAINING_SHARE + (1 - TRAINING_SHARE) * share)
        yield from self._timed(evaluation.final())
        record.measure(costs(trainer.method, trainer.position, len(record.tasks)))
        save_grids(trainer.method, evaluation.tests, run.folder, record.seed)
        evaluation.scorer.forget()

    def _stages(self) -> Sequence[tuple[int, Callable[[], Images]]]:
        """What to train on in turn, each with the number of tasks learned after it."""
        tasks = self.run.tasks
        if not self.record.ceiling:
            return [(place, partial(getattr, task, "train")) for place, task in enumerate(tasks, 1)]
        sets = list({task.name: task.train for task in tasks}.values())
        labels = [each.labels for each in sets if each.labels is not None]

        def everything() -> Images:
            return Images(np.concatenate([each.pixels for each in sets]), np.concatenate(labels) if labels else None)

        return [(len(tasks), everything)]

    def _open(self) -> None:
        run, record = self.run, self.record
        if not (run.folder / MODEL_FILE).exists():
            if record.status == "done":
                raise BadInput(f"It has no {MODEL_FILE} to score. Train it again, into another --out folder.")
            record.matrix = None
            (run.folder / SCORES_FILE).unlink(missing_ok=True)
        record.status, record.error = "running", None
        record.commit, record.versions = provenance.commit(), provenance.versions()
        record.hardware = describe(self.device)
        record.execution |= {
            "device": self.device.type,
            "threads": torch.get_num_threads(),
            "neighbours": self.neighbours,
        }
        write_text(run.folder / JOB_FILE, run.setup.job.model_dump_json(indent=1))
        write_record(run.folder, record)

    def _observers(self, stages: int) -> list[Observer]:
        return [_Progress(self._report, stages)]

    def _drop_stale_scores(self, rescore: bool) -> None:
        record, protocol, end = self.record, self.setup.protocol, len(self.record.tasks)
        stale = {"ll", "ll_task", "mse", "accuracy"} if rescore else set()
        if "fid" in protocol.metrics:
            asked = protocol.model_dump(include={"fid_extractor", "fid_images"})
            stale |= {"fid"} if rescore or not asked.items() <= record.protocol.items() else set()
            record.protocol |= asked
        if not self.setup.world.binary and "ll" not in protocol.metrics:
            stale -= {"ll", "ll_task"}
        record.protocol["metrics"] = sorted({*record.protocol["metrics"], *protocol.metrics})
        record.measurements = [row for row in record.measurements if row.after_task != end or row.metric not in stale]

    def _timed(self, work: Work[None]) -> Work[None]:
        started = time.monotonic()
        yield from work
        self.eval_seconds += time.monotonic() - started
        self.record.measure([Measurement(len(self.record.tasks), "all", "eval_seconds", round(self.eval_seconds, 2))])

    def _report(self, activity: str, share: float) -> None:
        self.reporter.update(self.run.name, activity, share)
