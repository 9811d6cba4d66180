"""A run's specification with its names looked up and its settings checked. Needs no data."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from bench import data
from bench.errors import BadInput, Problems
from bench.evaluation import catalogue
from bench.evaluation.samples import shape_problem
from bench.method import Ability, Method, Settings, World
from bench.method.base import abilities_of, draw_samples
from bench.metrics.extractors import uses_usual_weights, weights_digest
from bench.records.rates import RATE
from bench.running import registry
from bench.spec import budgets
from bench.spec.run_spec import RunSpec
from bench.spec.sequence import TaskSequence, load_sequence
from bench.spec.settings import EXECUTION, HarnessSettings, as_json, checked, tagged
from bench.training.seeds import random_state_kept
from bench.training.trial import grown_on_noise


@dataclass
class Setup:
    """It serves every seed."""

    spec: RunSpec
    sequence: TaskSequence
    method: registry.NamedMethod
    protocol: HarnessSettings
    settings: Settings
    world: World
    asked: list[catalogue.Score]

    @classmethod
    def of(
        cls, spec: RunSpec, sequence: TaskSequence | None = None, method: registry.NamedMethod | None = None
    ) -> "Setup":
        sequence, problems = sequence or load_sequence(spec.sequence), Problems()
        method = method or registry.one_of(spec.method, spec.method_file)
        given = method.preset | spec.method_overrides
        tuned = (
            {RATE: given.pop(RATE)} if RATE in spec.method_overrides.keys() - method.kind.Settings.model_fields else {}
        )
        with problems.gather():
            protocol = budgets.settings_for(sequence, spec.budget, spec.overrides)
            in_force = budgets.settings_for(sequence, spec.budget, spec.overrides | tuned)
            asked = catalogue.wanted(protocol.headline, protocol.metrics)
        with problems.gather():
            settings = checked(method.kind.Settings, given, f"{method.name} setting")
        problems.report()
        world = World(
            **sequence.model_dump(include=set(World.model_fields)),
            **in_force.model_dump(include=set(World.model_fields)),
            latent=256 if sequence.size >= 64 else 100,
            replay_scale=min(1, (protocol.train_limit or budgets.PAPER_TASK_IMAGES) / budgets.PAPER_TASK_IMAGES),
        )
        # Labels go only to a method that is scored on them.
        scored_on_labels = Ability.CLASSIFY in catalogue.declared(protocol.headline).needs
        if scored_on_labels and not world.classes:
            raise BadInput(f"headline={protocol.headline} needs a sequence with `classes`, such as msfi.")
        if not scored_on_labels and Ability.SAMPLE_CLASS not in method.kind.abilities(settings, world):
            world = world.model_copy(update={"classes": None})
        job = world, spec.budget, protocol.kds_extractor
        own, usual = method.kind.expansion_thresholds(settings, *job), registry.every_threshold(*job)
        borrows = method.source and "thresholds" in method.source.code
        world = world.model_copy(update={"thresholds": (world.thresholds | usual if borrows else {}) | own})
        return cls(spec, sequence, method, protocol, settings, world, asked)

    def build(self) -> Method:
        return self.method.kind(self.settings, self.world)

    @cached_property
    def scores(self) -> list[catalogue.Score]:
        """Those that its class can get. The others are dashes."""
        abilities = self.method.kind.abilities(self.settings, self.world)
        return [score for score in self.asked if abilities.issuperset(score.needs)]

    @cached_property
    def files(self) -> dict[Path, str]:
        """What the method declares that it loads, with a hash of each."""
        hashes = {}
        for path in map(Path, self.method.kind.loaded_files(self.settings)):
            if not path.is_file():
                raise BadInput(f"{self.method.name} says that it loads {path}, and there is no such file.")
            with path.open("rb") as file:
                hashes[path.resolve()] = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        return hashes

    @property
    def needs_features(self) -> bool:
        return self.method.kind.needs_features(self.settings)

    @property
    def kds_features(self) -> str | None:
        name = self.protocol.kds_extractor
        return (
            None if not self.needs_features else name if uses_usual_weights(name) else f"{name}@{weights_digest(name)}"
        )

    def refusal(self) -> str | None:
        if reason := self.method.kind.refusal(self.settings, self.world):
            return reason
        needs = dict.fromkeys(catalogue.declared(self.protocol.headline).needs, f"`{self.protocol.headline}`")
        if self.protocol.bound_points:
            needs.setdefault(Ability.CLASSIFY if self.world.classes else Ability.RECONSTRUCT, "the bounds")
        abilities = self.method.kind.abilities(self.settings, self.world)
        # A user's class may leave reconstruction to components that do not exist yet.
        if self.method.source and Ability.RECONSTRUCT in needs and (model := grown_on_noise(self.build)):
            abilities = abilities_of(model)
        for need, job in needs.items():
            if need not in abilities:
                other = Ability.SAMPLE in abilities and not self.protocol.bound_points
                return f"it cannot {need}, as it must for {job}" + ". To rank samples, add --set headline=fid" * other
        return self._misshapen_samples() if self.method.source and any(s.is_of_samples for s in self.scores) else None

    def _misshapen_samples(self) -> str | None:
        """An untrained model may be unable to sample. One that can shows what shape its samples will have."""
        with random_state_kept(torch.device("cpu")), torch.no_grad(), suppress(Exception):
            if model := grown_on_noise(self.build):
                images = draw_samples(model, 2)
                return shape_problem(images, 2, model) if len(images) else None
        return None

    def extractors(self) -> Sequence[str]:
        for_scores = any(score.is_of_samples for score in self.scores)
        return [self.protocol.kds_extractor] * self.needs_features + [self.protocol.fid_extractor] * for_scores

    @property
    def data_options(self) -> dict[str, Any]:
        return self.protocol.model_dump(include={"split", "train_limit", "test_limit", "enlarge"})

    def prepare_data(self) -> list[data.TaskData]:
        """In the sequence's own order."""
        return data.prepare(self.sequence, self.spec.data_dir, self.spec.substitutes, **self.data_options)

    @cached_property
    def changed_settings(self) -> dict[str, Any]:
        """Keyed as `--set` takes them."""
        usual = as_json(budgets.settings_for(self.sequence, self.spec.budget, {}))
        changed = {
            key: value for key, value in tagged(self.protocol.in_force(), ~EXECUTION).items() if value != usual[key]
        }
        if "order" in changed:
            changed["order"] = "-".join(map(str, changed["order"]))
        if not self.needs_features:
            changed.pop("kds_extractor", None)
        preset = as_json(self.method.kind.Settings.model_construct(**self.method.preset))
        own = {key: value for key, value in as_json(self.settings).items() if value != preset.get(key)}
        if self.world.learning_rate != self.protocol.learning_rate:
            own[RATE] = self.world.learning_rate
        return changed | {f"{self.method.name}.{key}": value for key, value in own.items()}

    def command(self, seed: int) -> str:
        """Repeats this run alone. Files go by their names, so a published record shows nobody's folders."""
        spec = self.spec
        words = ["bench", "run", "--sequence", Path(spec.sequence).name]
        words += ["--methods", spec.method_file.name if spec.method_file else spec.method]
        words += ["--seeds", str(seed), "--budget", spec.budget]
        for key, value in self.changed_settings.items():
            value = ",".join(value) if key == "metrics" else value
            words += ["--set", f"{key}={json.dumps(value) if isinstance(value, list | dict) else value}"]
        for dataset, path in spec.substitutes.items():
            words += ["--substitute", f"{dataset}={path.name}"]
        return shlex.join(words)
