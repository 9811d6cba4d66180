"""Carries one run from wherever it stands to its finished record."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Protocol

import torch
from filelock import Timeout

from bench import provenance
from bench.data import Images
from bench.errors import BadInput, user_traceback
from bench.evaluation.bounds.generations import STATE_FILE, Effort
from bench.evaluation.bounds.observer import Bounds
from bench.evaluation.evaluator import SCORES_FILE, Evaluator, costs
from bench.evaluation.grids import save_grids
from bench.files import StorageError, copy_file, remove_leftovers, replacing, write_text
from bench.metrics import load_extractor
from bench.precision import describe
from bench.records import Record, write_record
from bench.running.folders import ERROR_FILE, SOURCE_FOLDER, lock
from bench.running.run import Run
from bench.running.tensorboard import Curves
from bench.running.verification import unverified
from bench.spec.run_spec import SPEC_FILE
from bench.training.checkpoint import MODEL_FILE, checksum_of, damaged, kept_model
from bench.training.losses import Diverged
from bench.training.sharing import Work
from bench.training.stepper import Engine
from bench.training.trainer import Observer, Trainer

TRAINING_SHARE = 0.9
"""Of a run's bar; the rest is the final scoring."""


class Reporter(Protocol):
    def update(self, run: str, activity: str, share: float) -> None: ...

    def finish(self, run: str, outcome: str) -> None: ...


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def execute(
    run: Run,
    device: torch.device,
    reporter: Reporter,
    neighbours: int = 0,
    rescore: bool = False,
    tensorboard: bool = False,
) -> Work[None]:
    """A fault in the run goes into its record. A full disk or Ctrl-C passes through, and leaves it to be resumed."""
    if not rescore and is_settled(run):
        reporter.finish(run.name, "already done")
        return
    try:
        held = lock(run.folder).acquire()
    except Timeout:
        reporter.finish(run.name, "skipped: another process is running it")
        return
    with held, ExitStack() as opened:
        record, started = run.record(), time.monotonic()
        remove_leftovers(run.folder)
        (run.folder / ERROR_FILE).unlink(missing_ok=True)
        watchers = [opened.enter_context(closing(Curves(run.folder, record)))] if tensorboard else []
        try:
            outcome = "already done"
            if not rescore:
                _keep_what_it_is_made_from(run)
            if rescore or not run.evaluator.is_complete(record):
                yield from _Execution(run, record, device, reporter, rescore, run.evaluator).go(neighbours, watchers)
                outcome = f"done in {duration(time.monotonic() - started)}"
            write_record(run.folder, record)
        except StorageError:
            raise
        except Exception as error:
            known = isinstance(error, Diverged | BadInput)
            outcome = f"FAILED. {error}" if known else f"FAILED.\n{user_traceback(error)}"
            write_text(run.folder / ERROR_FILE, outcome + "\n")
            # A failure to add a score must not cost a finished run the scores that it has.
            if record.status != "done":
                record.status, record.error = "failed", str(error) if known else f"{type(error).__name__}: {error}"
                write_record(run.folder, record)
        reporter.finish(run.name, outcome)


def is_settled(run: Run) -> bool:
    """Complete, and with nothing in its folder to bring up to date. A read-only folder is left as it is."""
    if not run.evaluator.is_complete(record := run.record()):
        return False
    stored, spec = run.stored_record(), run.folder / SPEC_FILE
    text = spec.read_text(encoding="utf-8") if spec.exists() else ""
    moved = (run.folder / MODEL_FILE).exists() and text != run.spec.model_dump_json(indent=1)
    same = stored is not None and all(
        getattr(stored, name) == getattr(record, name) for name in ("measurements", "other_spellings")
    )
    return (same and not moved) or not os.access(run.folder, os.W_OK)


def _keep_what_it_is_made_from(run: Run) -> None:
    write_text(run.folder / SPEC_FILE, run.spec.model_dump_json(indent=1))
    if source := run.setup.method.source:
        for path in [*source.files, *run.setup.files]:
            if path.is_relative_to(source.root):
                with replacing(run.folder / SOURCE_FOLDER / path.relative_to(source.root)) as scratch:
                    scratch.write_bytes(source.files[path] if path in source.files else path.read_bytes())


@dataclass
class _Execution(Observer):
    run: Run
    record: Record
    device: torch.device
    reporter: Reporter
    rescore: bool
    evaluator: Evaluator

    def go(self, neighbours: int, watchers: Sequence[Observer]) -> Work[None]:
        run, record, protocol = self.run, self.record, self.run.setup.protocol
        finished, end = record.status == "done", len(record.tasks)
        stages = [end] if record.ceiling else list(range(1, end + 1))
        if not finished:
            self._open(neighbours)
        trainer = open_model(run.folder, record, self._trainer, MODEL_FILE) if finished else self._trainer(MODEL_FILE)
        trainer.observers = [self, *watchers]
        if run.setup.needs_features and not finished:
            trainer.extractor = load_extractor(protocol.kds_extractor, self.device)
        if protocol.bound_points and not finished:
            effort = Effort(protocol.bound_points, protocol.bound_images, protocol.bound_steps, protocol.bound_samples)
            trainer.observers = [*trainer.observers, Bounds(trainer, run.tasks, effort, record, run.folder)]
        for stage, after_task in enumerate(stages, 1):
            if trainer.position.tasks_done < stage:
                self.progressed(stage, 0, 1, {})
                yield from trainer.learn(self._training_images(after_task))
            if trainer.position.tasks_done == stage:
                if protocol.keep_models and after_task < end:
                    copy_file(run.folder / MODEL_FILE, run.folder / kept_model(after_task))
                record.decisions = list(trainer.position.decisions)
                record.execution |= trainer.position.notes
                if after_task == end:
                    record.unverified = unverified(run.setup, trainer.method) or record.unverified
                yield from self._measure(trainer, after_task, MODEL_FILE)
            elif after_task in run.evaluator.kept_models(record) and run.evaluator.lacking(record, stage, self.rescore):
                earlier = open_model(run.folder, record, self._trainer, kept_model(stage), stage)
                yield from self._measure(earlier, stage, kept_model(stage))
        (run.folder / STATE_FILE).unlink(missing_ok=True)
        record.measure(costs(trainer.method, trainer.position, end))
        save_grids(trainer.method, list({task.name: task for task in run.tasks}.values()), run.folder, record.seed)
        record.status, record.model = "done", checksum_of(run.folder / MODEL_FILE)

    def progressed(self, task: int, step: int, steps: int, losses: dict[str, float]) -> None:
        stages = 1 if self.record.ceiling else len(self.record.tasks)
        self.reporter.update(
            self.run.name, f"task {task}/{stages}", TRAINING_SHARE * (task - 1 + step / steps) / stages
        )

    def _trainer(self, file: str) -> Trainer:
        protocol = self.run.setup.protocol
        engine = Engine(self.device, protocol.precision, protocol.compile, memory_cap=protocol.memory_cap)
        return Trainer(self.run.setup.build, self.run.seed, engine, self.run.folder, model_file=file)

    def _measure(self, trainer: Trainer, after_task: int, file: str) -> Work[None]:
        trained = TRAINING_SHARE * after_task / len(self.record.tasks)

        def report(share: float) -> None:
            last = after_task == len(self.record.tasks)
            self.reporter.update(self.run.name, "scoring", trained + last * (1 - TRAINING_SHARE) * share)

        weights = checksum_of(self.run.folder / file)
        yield from self.evaluator.measure(self.record, trainer.method, after_task, weights, self.rescore, report)
        write_record(self.run.folder, self.record)
        (self.run.folder / SCORES_FILE).unlink(missing_ok=True)

    def _training_images(self, after_task: int) -> list[Images]:
        tasks = self.run.tasks if self.record.ceiling else self.run.tasks[after_task - 1 : after_task]
        sets = {task.name: task.train for task in tasks}.values()
        return [each if self.run.setup.world.classes else Images(each.pixels) for each in sets]

    def _open(self, neighbours: int) -> None:
        record = self.record
        if not (self.run.folder / MODEL_FILE).exists():
            record.matrix, record.scorings, record.other_tests = None, [], []
        record.status, record.error = "running", None
        record.commit, record.versions, record.hardware = (
            provenance.commit(),
            provenance.versions(),
            describe(self.device),
        )
        record.execution |= {"device": self.device.type, "threads": torch.get_num_threads(), "neighbours": neighbours}
        write_record(self.run.folder, record)


def open_model(folder: Path, record: Record, load: Callable[[str], Trainer], file: str, stage: int = 0) -> Trainer:
    """A model of a finished run, checked to be the one that it should be. `stage` is the last unless given."""
    if not (folder / file).exists():
        raise BadInput(f"{folder} has no {file}. Train it again, with: {record.command} --out ANOTHER_FOLDER")
    trainer = load(file)
    if trainer.position.tasks_done != (stage or (1 if record.ceiling else len(record.tasks))):
        raise damaged(folder / file, f"it is a model from after task {trainer.position.tasks_done}")
    if not stage and record.model not in (None, checksum_of(folder / file)):
        raise damaged(folder / file, "it is not the model that this run trained")
    return trainer
