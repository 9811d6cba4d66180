"""One run: its description, which another process can take up, and all that follows from it."""

import hashlib
import json
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bench import data
from bench.errors import BadInput, Problems, explain, unknown
from bench.evaluation.bounds import needs
from bench.evaluation.studies.latents import gaussian_components
from bench.method import Ability, Method, Settings, World
from bench.records import Record
from bench.running import registry
from bench.spec import budgets
from bench.spec.budgets import HarnessSettings
from bench.spec.sequence import TaskSequence, load_sequence
from bench.training.trial import what_it_lacks

JOB_FILE = "job.json"


class Job(BaseModel):
    """Kept in the run's folder. Unlike the record, it holds this machine's paths."""

    sequence: str
    method: str
    method_file: Path | None = None
    seed: int = 0
    budget: str = "paper"
    overrides: dict[str, Any] = {}
    method_overrides: dict[str, Any] = {}
    data_dir: Path
    substitutes: dict[str, Path] = {}

    def entry(self) -> registry.Entry:
        if self.method_file is None:
            return registry.find(self.method)
        entries = {entry.name: entry for entry in registry.from_file(self.method_file)}
        if self.method not in entries:
            raise BadInput(f"{self.method_file}: {unknown('method', self.method, entries)}")
        return entries[self.method]


@dataclass
class Setup:
    """A job with its names looked up and its settings checked. Needs no data."""

    job: Job
    sequence: TaskSequence
    entry: registry.Entry
    protocol: HarnessSettings
    settings: Settings
    world: World

    @classmethod
    def of(cls, job: Job, sequence: TaskSequence | None = None) -> "Setup":
        sequence, entry, problems = sequence or load_sequence(job.sequence), job.entry(), Problems()
        with problems.gather():
            protocol = protocol_of(sequence, job.budget, job.overrides)
        with problems.gather():
            settings = checked(entry.kind.Settings, entry.preset | job.method_overrides, f"{entry.name} setting")
        problems.report()
        world = World(
            **sequence.model_dump(include={"size", "channels", "binary", "pixel_range", "variance", "classes"}),
            **protocol.model_dump(include=set(World.model_fields)),
            latent=256 if sequence.size >= 64 else 100,
            replay_scale=min(1, (protocol.train_limit or budgets.PAPER_TASK_IMAGES) / budgets.PAPER_TASK_IMAGES),
            thresholds=budgets.thresholds(sequence, job.budget, protocol),
        )
        return cls(job, sequence, entry, protocol, settings, world)

    def build(self) -> Method:
        return self.entry.kind(self.settings, self.world)

    def refusal(self) -> str | None:
        reason = self.entry.kind.refusal(self.settings, self.world)
        if self.world.classes and Ability.CLASSIFY not in self.entry.kind.abilities(self.settings, self.world):
            return reason or "it cannot classify"
        if not reason and "interpolation_mse" in self.protocol.metrics:
            if len(self.sequence.tasks) < 2:
                return "interpolation needs two tasks"
            reason = what_it_lacks(self.build, lambda method, _: gaussian_components(method))
        if not reason and self.world.classes and {"ll", "fid"} & set(self.protocol.metrics):
            return "ll and fid are not scored on a supervised sequence"
        return reason or (needs.refusal(self.build) if self.protocol.bound_points else None)

    def extractors(self) -> list[str]:
        names = [self.protocol.kds_extractor] if self.entry.kind.needs_features(self.settings) else []
        return [*names, *([self.protocol.fid_extractor] if "fid" in self.protocol.metrics else [])]

    def prepare_data(self) -> list[data.TaskData]:
        """In the sequence's own order."""
        limits = self.protocol.model_dump(include={"split", "train_limit", "test_limit"})
        return data.prepare(self.sequence, self.job.data_dir, self.job.substitutes, **limits)

    def changed_settings(self) -> dict[str, Any]:
        """Keyed as `--set` takes them."""
        protocol = _changes(self.protocol, protocol_of(self.sequence, self.job.budget, {}))
        method = _changes(self.settings, self.entry.kind.Settings.model_construct(**self.entry.preset))
        if "order" in protocol:
            protocol["order"] = "-".join(map(str, protocol["order"]))
        kept = self.protocol.in_force().keys() - budgets.ONLY_MEASURES
        trained = {key: value for key, value in protocol.items() if key in kept}
        return trained | {f"{self.entry.name}.{key}": value for key, value in method.items()}


@dataclass
class Run:
    setup: Setup
    prepared: list[data.TaskData]
    out: Path

    @classmethod
    def of(cls, job: Job, out: Path) -> "Run":
        setup = Setup.of(job)
        return cls(setup, setup.prepare_data(), out)

    @cached_property
    def tasks(self) -> list[data.TaskData]:
        """In training order."""
        return [self.prepared[place - 1] for place in self.setup.protocol.order] or self.prepared

    @property
    def name(self) -> str:
        return self.blank_record.run

    @property
    def folder(self) -> Path:
        return self.out / self.name

    @cached_property
    def blank_record(self) -> Record:
        setup, job, kind = self.setup, self.setup.job, self.setup.entry.kind
        identity: dict[str, Any] = {
            "sequence": setup.sequence.name,
            "sequence_version": setup.sequence.version,
            "tasks": [task.name for task in self.tasks],
            "data": {task.name: task.fingerprint for task in self.tasks},
            "paper_ranges": {task.name: task.paper_range for task in self.tasks},
            "method": setup.entry.name,
            "method_version": kind.version,
            "method_hash": setup.entry.source_hash,
            "budget": job.budget,
            "method_settings": setup.settings.model_dump(mode="json"),
            "world": setup.world.model_dump(mode="json"),
        }
        protocol = setup.protocol.in_force()
        trained = {key: value for key, value in protocol.items() if key not in budgets.ONLY_MEASURES}
        text = json.dumps([identity, trained, sorted(job.substitutes)], sort_keys=True)
        configuration = hashlib.sha256(text.encode()).hexdigest()[:10]
        return Record(
            **identity,
            run=f"{setup.sequence.name}_{setup.entry.name}_seed{job.seed}_{configuration}",
            configuration=configuration,
            substituted={dataset: path.name for dataset, path in job.substitutes.items()},
            pixel_range=setup.sequence.pixel_range,
            departures=list(kind.departures),
            ceiling=kind.ceiling,
            own_networks=kind.own_networks,
            seed=job.seed,
            settings=setup.changed_settings(),
            protocol={key: value for key, value in protocol.items() if key not in budgets.BOUND_EFFORT},
            execution={key: value for key, value in protocol.items() if key in budgets.BOUND_EFFORT},
            command=self._command(),
        )

    def _command(self) -> str:
        """Repeats this run alone. Files go by their names, so a published record shows nobody's folders."""
        job = self.setup.job
        method = job.method_file.name if job.method_file else job.method
        words = ["bench", "run", "--sequence", Path(job.sequence).name, "--methods", method]
        words += ["--seeds", str(job.seed), "--budget", job.budget]
        for key, value in self.setup.changed_settings().items():
            words += ["--set", f"{key}={value}"]
        for dataset, path in job.substitutes.items():
            words += ["--substitute", f"{dataset}={path.name}"]
        return shlex.join(words)


def protocol_of(sequence: TaskSequence, budget: str, overrides: dict[str, Any]) -> HarnessSettings:
    protocol = checked(HarnessSettings, budgets.defaults(sequence, budget) | overrides, "setting")
    places = tuple(range(1, len(sequence.tasks) + 1))
    if protocol.order and tuple(sorted(protocol.order)) != places:
        raise BadInput(f"order must name each task's place once, as in order={'-'.join(map(str, places[::-1]))}.")
    return protocol.model_copy(update={"order": ()}) if protocol.order == places else protocol


def checked(model: Any, values: dict[str, Any], what: str) -> Any:
    """An instance of a pydantic model, or every reason why the values make none."""
    problems = [unknown(what, key, model.model_fields) for key in values if key not in model.model_fields]
    try:
        made = model(**{key: value for key, value in values.items() if key in model.model_fields})
    except ValidationError as error:
        problems += explain(error, f"Bad {what}")
    if problems:
        raise BadInput(*problems)
    return made


def _changes(now: BaseModel, usual: BaseModel) -> dict[str, Any]:
    return {
        key: value
        for key, value in now.model_dump(mode="json").items()
        if getattr(now, key) != getattr(usual, key, None)
    }
