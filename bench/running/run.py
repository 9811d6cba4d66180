"""One run: a setup with its seed, its data and its folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench import data
from bench.data.cache import Cache
from bench.errors import BadInput
from bench.evaluation.catalogue import COSTS
from bench.evaluation.evaluator import Evaluator
from bench.records import RECORD_FILE, Record, read_record
from bench.records.identity import Identity
from bench.records.rates import remember_spellings
from bench.running import registry
from bench.running.setup import Setup
from bench.spec.run_spec import RunSpec
from bench.spec.settings import as_json

_OF_A_TEST_SET = ("measurements", "matrix", "scorings")
_OF_A_COMMAND = (
    "data",
    "training_data",
    "releases",
    "paper_ranges",
    "code_hash",
    "method_file",
    "settings",
    "protocol",
    "command",
)


@dataclass
class Run:
    setup: Setup
    seed: int
    prepared: list[data.TaskData]
    folder: Path

    @classmethod
    def rebuild(cls, spec: RunSpec, method: registry.NamedMethod | None = None, to_score: bool = False) -> "Run":
        """The run in `spec.folder`, unless what it is made from has changed.

        A finished run that is only opened `to_score` may have been trained by an earlier version of its method.
        """
        assert spec.folder
        setup = Setup.of(spec, method=method)
        run = cls(setup, spec.seed, setup.prepare_data(), spec.folder)
        if stored := run.stored_record():
            now = run.blank_record
            if to_score and stored.status == "done" and stored.method_version <= now.method_version:
                world = now.world | {"thresholds": stored.world.get("thresholds", {})}
                now = now.model_copy(update={"method_version": stored.method_version, "world": world})
            changes = Identity(stored).differences(Identity(now))
        else:
            changes = ["its method or its data"] * (not run.name.startswith(run.blank_record.run))
        if changes:
            raise BadInput(f"Changed since it was started: {', '.join(changes)}. `bench run` trains that as a new run.")
        return run

    @property
    def spec(self) -> RunSpec:
        return self.setup.spec.model_copy(update={"seed": self.seed, "folder": self.folder.absolute()})

    @property
    def name(self) -> str:
        return self.folder.name

    @cached_property
    def tasks(self) -> list[data.TaskData]:
        """In training order."""
        return [self.prepared[place - 1] for place in self.setup.protocol.order] or self.prepared

    @property
    def evaluator(self) -> Evaluator:
        return Evaluator(
            self.setup.scores, self.setup.protocol, self.tasks, self.folder, Cache(self.setup.spec.data_dir).root
        )

    def stored_record(self) -> Record | None:
        return read_record(self.folder) if (self.folder / RECORD_FILE).exists() else None

    def record(self) -> Record:
        """As it stands, with this command's test sets and options in front."""
        blank, record = self.blank_record.model_copy(update={"run": self.name}, deep=True), self.stored_record()
        if record is None:
            return blank
        if (record.data, record.paper_ranges) != (blank.data, blank.paper_ranges):
            views = [record.model_copy(update={"other_tests": []}), *record.other_tests]
            record.other_tests = [v for v in views if (v.data, v.paper_ranges) != (blank.data, blank.paper_ranges)]
            scored = next((view for view in views if view not in record.other_tests), blank)
            scored.measure(row for row in record.measurements if row.metric in [cost.name for cost in COSTS])
            record = record.model_copy(update={name: getattr(scored, name) for name in _OF_A_TEST_SET})
        blank.protocol["metrics"] = sorted({*record.protocol.get("metrics", ()), *blank.protocol["metrics"]})
        earlier, record = record, record.model_copy(update={name: getattr(blank, name) for name in _OF_A_COMMAND})
        remember_spellings(record, [earlier])
        for score in self.setup.scores:
            basis = self.evaluator.basis(score)
            if any(record.has(score.scorer, place, basis) for place in range(1, len(record.tasks) + 1)):
                record.bring_forward(score.scorer, basis)
        return record

    def is_complete(self) -> bool:
        return self.evaluator.is_complete(self.record())

    @cached_property
    def blank_record(self) -> Record:
        setup, spec, kind, source = self.setup, self.setup.spec, self.setup.method.kind, self.setup.method.source
        record = Record(
            run="",
            configuration="",
            sequence=setup.sequence.name,
            sequence_version=setup.sequence.version,
            tasks=[task.name for task in self.tasks],
            data={task.name: task.fingerprint for task in self.tasks},
            training_data={task.name: task.train_fingerprint for task in self.tasks},
            withheld={task.name: task.withheld for task in self.tasks if task.withheld},
            substituted={dataset: path.name for dataset, path in spec.substitutes.items()},
            releases={task.name: task.release for task in self.tasks if task.release},
            pixel_range=setup.sequence.pixel_range,
            paper_ranges={task.name: task.paper_range for task in self.tasks},
            method=setup.method.name,
            method_version=kind.version_in(setup.settings, setup.world),
            method_hash=source.file_hash if source else None,
            code_hash=source.code_hash if source else None,
            method_file=source.file.relative_to(source.root).as_posix() if source else None,
            files=[(path.name, digest) for path, digest in setup.files.items()],
            kds_features=setup.kds_features,
            departures=list(kind.departures),
            ceiling=kind.ceiling,
            own_networks=kind.own_networks,
            seed=self.seed,
            budget=spec.budget,
            settings=setup.changed_settings,
            protocol=setup.protocol.in_force(),
            method_settings=as_json(setup.settings),
            world=as_json(setup.world),
            command=setup.command(self.seed),
        )
        record.configuration = Identity(record).configuration
        record.run = f"{record.sequence}_{record.method}_seed{self.seed}_{record.configuration}"
        return record
