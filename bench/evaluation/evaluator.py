"""Works out from the catalogue what a record still lacks, and measures it."""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from bench import provenance
from bench.data import TaskData
from bench.data.cache import key_of
from bench.errors import BadInput
from bench.evaluation.catalogue import Score
from bench.evaluation.grids import save_strip
from bench.evaluation.remembering import Memory
from bench.evaluation.samples import share_of
from bench.evaluation.subject import Draw, Rows, Subject
from bench.method import Ability, Method
from bench.method.base import abilities_of
from bench.metrics.extractors import weights_digest
from bench.precision import describe
from bench.records import Measurement, Record, Scoring
from bench.spec.settings import HarnessSettings
from bench.training import checkpoint
from bench.training.checkpoint import MODEL_FILE, Position, kept_model
from bench.training.losses import Diverged
from bench.training.sharing import Work

SCORES_FILE = "scores.safetensors"
MOST_DRIFT = 0.05
"""Relative. How far the headline of weights that have no checksum may move when they are scored again."""


@dataclass
class Evaluator:
    scores: Sequence[Score]
    settings: HarnessSettings
    tasks: Sequence[TaskData]
    folder: Path
    cache: Path
    memory: Memory = field(default_factory=dict)

    def basis(self, score: Score) -> dict[str, Any]:
        basis = {option: getattr(self.settings, option) for option in score.options}
        weights = weights_digest(basis["fid_extractor"]) if score.is_of_samples else ""
        return basis | {"weights": weights} if weights else basis

    def lacking(self, record: Record, after_task: int, again: bool = False) -> list[Score]:
        """What to measure of the model that has learned this many tasks. `again` includes what the record has."""
        earlier = () if record.ceiling else range(1, after_task)

        def is_due(score: Score) -> bool:
            basis = self.basis(score)
            if score.when == "at the end" and after_task < len(record.tasks):
                return False
            if score.when == "after all tasks or none" and not all(record.has(score.scorer, t, basis) for t in earlier):
                return False
            return again or not record.has(score.scorer, after_task, basis)

        return list(filter(is_due, self.scores))

    def kept_models(self, record: Record) -> list[int]:
        return [place for place in range(1, len(record.tasks)) if (self.folder / kept_model(place)).exists()]

    def is_complete(self, record: Record) -> bool:
        """Done, with every score that is asked for and can still be had."""
        stages = [*self.kept_models(record), len(record.tasks)]
        return record.status == "done" and not any(self.lacking(record, stage) for stage in stages)

    def require_enough_images(self, ceiling: bool) -> None:
        tests = list({task.name: task for task in self.tasks}.values())
        counts = range(len(tests) if ceiling else 1, len(tests) + 1)
        shares = {count: share_of(self.settings.fid_images, tests[:count]) for count in counts}
        for score in (score for score in self.scores if score.is_of_samples):
            if any(each < 2 or count * each < score.fewest_images for count, each in shares.items()):
                raise BadInput(
                    f"{score.name} needs at least {score.fewest_images} reference images, and 2 of each task. Here "
                    f"fid_images is {self.settings.fid_images}, and the smallest test set has "
                    f"{min(len(task.test) for task in tests)}. Raise fid_images or test_limit, or add test images."
                )

    def measure(
        self,
        record: Record,
        model: Method,
        after_task: int,
        weights: str | None,
        again: bool = False,
        report: Callable[[float], None] = lambda share: None,
        outside: Draw | None = None,
    ) -> Work[None]:
        """`weights` is the checksum of what is scored. Unfinished chunks are saved in the folder."""
        timer, started, header = checkpoint.Timer(), time.monotonic(), {"of": f"{weights} after {after_task}"}

        def on_chunk(share: float) -> None:
            if timer.due():
                checkpoint.save_tensors(self.folder / SCORES_FILE, subject.chunks, header)
            report(share)

        tests = list({task.name: task for task in self.tasks}.values())
        subject = Subject(
            model, after_task, tests, self.settings, record, self.cache, outside, memory=self.memory, on_chunk=on_chunk
        )
        real = replace(subject, is_real=True, outside=None, shared={})
        with suppress(FileNotFoundError, BadInput):
            chunks, found = checkpoint.load_tensors(self.folder / SCORES_FILE)
            subject.chunks = chunks if found == header else {}
        for score in self.lacking(record, after_task, again):
            able, basis = abilities_of(model).issuperset(score.needs), self.basis(score)
            rows = (yield from _scorer(score)(subject)) if able else []
            if fault := next((row for row in rows if not math.isfinite(row.value)), None):
                raise Diverged(f"After task {after_task}, {fault.metric} on {fault.task} is {fault.value}.")
            if not weights and not score.is_of_samples and record.has(score.scorer, after_task, basis):
                self._require_the_old_headline(record, rows)
            if score.when == "after all tasks or none":
                record.scorings = [old for old in record.scorings if old.scorer != score.scorer or old.basis == basis]
            made = scoring(score.scorer, after_task, basis, model, weights)
            if rows and score.is_of_samples and Ability.TEACH not in score.needs:
                made.real = yield from self._of_real_images(score, real)
            record.store(made, rows)
        if samples := subject.shared.get("samples"):
            save_strip(self.folder, after_task, torch.cat(samples.images))
        seconds = (record.final("eval_seconds", "all") or 0) + time.monotonic() - started
        record.measure([Measurement(len(record.tasks), "all", "eval_seconds", round(seconds, 2))])

    def _of_real_images(self, score: Score, real: Subject) -> Rows:
        """The same for every method and seed, so it is measured once."""
        if min(len(task.train) for task in real.learned) < score.fewest_images:
            return []
        if score.builds_on:
            return (yield from _scorer(score)(real))
        data = [(task.name, task.fingerprint) for task in real.tests]
        key = "real", score.scorer, self.basis(score), data, real.record.tasks[: real.after_task], real.conditional
        path = self.cache / "scoring" / f"{key_of(*key)[:32]}.json"
        with suppress(FileNotFoundError, ValueError):
            return [Measurement(*row) for row in json.loads(path.read_bytes())]
        rows = yield from _scorer(score)(real)
        # Runs race only to write the same text, and one cut short is not JSON.
        path.write_text(json.dumps(rows), encoding="utf-8")
        return rows

    def _require_the_old_headline(self, record: Record, rows: Sequence[Measurement]) -> None:
        for row in rows:
            old = record.final(row.metric) if row[:3] == (len(record.tasks), "mean", self.settings.headline) else None
            if old is not None and abs(row.value - old) > MOST_DRIFT * abs(old):
                raise checkpoint.damaged(
                    self.folder / MODEL_FILE, f"its {row.metric} was {old:.4g}, now {row.value:.4g}"
                )


def _scorer(score: Score) -> Callable[[Subject], Rows]:
    return import_module(f"bench.evaluation.scorers.{score.scorer}").score


def scoring(scorer: str, after_task: int, basis: dict[str, Any], model: Method, weights: str | None) -> Scoring:
    """Made here and now."""
    now, commit, hardware = datetime.now(UTC).isoformat(timespec="seconds"), provenance.commit(), describe(model.device)
    return Scoring(
        scorer=scorer, after_task=after_task, basis=basis, at=now, commit=commit, hardware=hardware, model=weights
    )


def _parameter_count(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if not torch.nn.parameter.is_lazy(parameter))


def costs(model: Method, position: Position, after_task: int) -> list[Measurement]:
    values = {
        "parameters": _parameter_count(model),
        "stored_bytes": sum(value.nbytes for value in checkpoint.tensors_of(model).values()),
        "components": max(1, len(model.generators())),
        "steps": position.total_steps,
        "train_seconds": round(position.seconds, 2),
    }
    if (student := model.deployed()) is not None:
        values["student_parameters"] = _parameter_count(student)
    return [Measurement(after_task, "all", metric, value) for metric, value in values.items()]
