"""Turns a request into runs, finding everything that is wrong with it before any training."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from bench import data
from bench.errors import BadInput, Problems, unknown
from bench.method import Strategy
from bench.metrics import load_extractor
from bench.records.rates import RATE
from bench.running import registry
from bench.running.folder_index import FolderIndex
from bench.running.from_python.methods import methods_of
from bench.running.from_python.sequence import sequence_file
from bench.running.registry import NamedMethod
from bench.running.run import Run
from bench.running.setup import Setup
from bench.spec import budgets
from bench.spec.request import MOST_RUNS, Request, seeds_of
from bench.spec.run_spec import RunSpec
from bench.spec.sequence import TaskSequence, load_sequence, sequence_names
from bench.spec.settings import HarnessSettings, listed, pairs, unset


class Planner:
    """Reads no image file until `runs` is called. What is wrong goes into `problems`."""

    def __init__(self, request: Request, problems: Problems) -> None:
        self.problems, self.out = problems, Path(request.out).expanduser()
        self.data_dir = Path(request.data_dir or data.default_data_dir()).expanduser().resolve()
        self.seeds = [0]
        with problems.gather():
            self.seeds = seeds_of(request.seeds)
        self.sequence: TaskSequence | None = None
        self.notices: list[str] = []
        """What was read of each task, and why a run starts afresh."""
        with problems.gather():
            name = str(sequence_file(request.sequence, self.data_dir))
            self.sequence = load_sequence(name)
            self.where = name.lower() if name.lower() in sequence_names() else str(Path(name).expanduser().resolve())
        given = pairs(request.set, "--set KEY=VALUE", problems)
        sweep = {
            key: listed(values) if isinstance(values, str) else values
            for key, values in pairs(request.sweep, "--sweep KEY=A,B", problems).items()
        }
        stand_ins = pairs(request.substitute, "--substitute DATASET=PATH", problems)
        self.substitutes = {name: Path(path).expanduser().absolute() for name, path in stand_ins.items()}
        self.budget = (request.budget or (self.sequence.budget if self.sequence else "paper")).lower()
        if self.budget not in budgets.BUDGETS:
            problems.add(unknown("budget", self.budget, budgets.BUDGETS))
        self.methods, self.named = _methods(request.methods, self.sequence, self.data_dir, problems)
        points = list(itertools.islice(itertools.product(*sweep.values()), MOST_RUNS + 1))
        if not 0 < len(points) * max(1, len(self.methods)) * len(self.seeds) <= MOST_RUNS:
            problems.add(f"One command makes from 1 to {MOST_RUNS:,} runs. Change the seeds or the sweep.")
            points = []
        self.setups = [
            setup for point in points for setup in self._setups(given | dict(zip(sweep, point, strict=True)))
        ]
        """One for each method and point of the sweep."""
        if self.sequence and self.setups:
            first = self.setups[0]
            read = {
                *registry.every_threshold(first.world, self.budget, ""),
                *(key for s in self.setups for key in s.world.thresholds),
            }
            problems.add(
                *(f"{name}: {unknown('threshold', key, read)}" for key in self.sequence.thresholds if key not in read)
            )

    def _setups(self, settings: Mapping[str, Any]) -> list[Setup]:
        shared, own = _route(settings, self.methods, self.problems)
        if self.sequence is None:
            return []
        with self.problems.gather():
            budgets.settings_for(self.sequence, self.budget, shared)
        found, refused = [], []
        for method in self.methods:
            harness = (
                own[method.name].keys() & HarnessSettings.model_fields.keys() - method.kind.Settings.model_fields.keys()
            )
            harness -= {RATE}
            spec = RunSpec(
                sequence=self.where,
                method=method.name,
                method_file=method.file,
                budget=self.budget,
                overrides=shared | {key: own[method.name].pop(key) for key in harness},
                method_overrides=own[method.name],
                data_dir=self.data_dir,
                substitutes=self.substitutes,
            )
            with self.problems.gather():
                setup = Setup.of(spec, self.sequence, method)
                if not (refusal := setup.refusal()):
                    found.append(setup)
                elif method.name in self.named:
                    refused.append((method, refusal))
        # A file's strategy meets every backbone, and no sequence suits them all.
        served = {setup.method.file for setup in found} - {None}
        for method, refusal in refused:
            if not (issubclass(method.kind, Strategy) and method.file in served):
                self.problems.add(f"{method.name} cannot run on {self.sequence.name}: {refusal}.")
        return found

    def runs(self) -> list[Run]:
        """Each in the folder that already holds it, if one does."""
        if blocked := next((path for path in (self.out, *self.out.parents) if path.is_file()), None):
            self.problems.add(f"{blocked} is a file. Give --out a folder.")
        if self.sequence and not self.setups:
            with self.problems.gather():
                data.prepare(self.sequence, self.data_dir, self.substitutes, split="test", train_limit=2, test_limit=1)
        prepared: dict[tuple[object, ...], list[data.TaskData]] = {}
        folders, runs = FolderIndex(self.out), []
        for setup in self.setups:
            key = tuple(setup.data_options.values())
            if key not in prepared:
                prepared[key] = []
                with self.problems.gather():
                    prepared[key] = setup.prepare_data()
            for seed in self.seeds if prepared[key] else ():
                with self.problems.gather():
                    runs.append(run := Run(setup, seed, prepared[key], self.out))
                    run.folder = folders.of(run.blank_record)
                    run.evaluator.require_enough_images(setup.method.kind.ceiling)
        self.notices = [
            *dict.fromkeys(task.summary for tasks in prepared.values() for task in tasks),
            *folders.restarts(),
        ]
        return list({(run.folder, run.blank_record.command): run for run in runs}.values())


def load_extractors(wanted: Sequence[Setup], device: torch.device, problems: Problems) -> None:
    for name in dict.fromkeys(name for setup in wanted for name in setup.extractors()):
        with problems.gather():
            load_extractor(name, device)


def _methods(
    asked: Any, sequence: TaskSequence | None, data_dir: Path, problems: Problems
) -> tuple[list[NamedMethod], set[str]]:
    """The methods, and the names of those that were asked for one by one."""
    found: dict[str, NamedMethod] = {}
    named: set[str] = set()
    each = listed(asked) if isinstance(asked, str) else asked if isinstance(asked, Iterable) else [asked]
    words = [str(word).strip() if isinstance(word, str | PathLike) else word for word in each]
    given = list({word if isinstance(word, str) else id(word): word for word in words}.values())
    if not given:
        problems.add("Give one or more methods, or --methods all. `bench list` shows them.")
    for word in given:
        everything = isinstance(word, str) and word.lower() == "all"
        usual = (
            [name for name in [*registry.usual_names(), *sequence.methods] if name not in sequence.without_methods]
            if sequence
            else []
        )
        for name in usual if everything else [word]:
            with problems.gather():
                for method in registry.lookup(name) if isinstance(name, str) else methods_of(name, data_dir, given):
                    if found.setdefault(method.name, method) != method:
                        raise BadInput(f"Two different methods are named {method.name!r}. Rename one.")
                    named |= set() if everything else {method.name}
    return list(found.values()), named


def _route(
    settings: Mapping[str, Any], methods: Sequence[NamedMethod], problems: Problems
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """`epochs` reaches every method. `degm.KEY` reaches `degm` or else its presets; `flow.KEY` every `flow-...`."""
    shared: dict[str, Any] = {}
    own: dict[str, dict[str, Any]] = {method.name: {} for method in methods}
    for key, value in settings.items():
        name, _, setting = key.rpartition(".")
        name = name if name in own or any(method.kind.name == name for method in methods) else name.lower()
        targets = [name] if name in own else [method.name for method in methods if method.kind.name == name]
        targets = targets or [method.name for method in methods if name and method.name.startswith(f"{name}-")]
        if name and not targets:
            problems.add(f"--set {key} names no method of this command. {unknown('method', name, own)}")
        elif not name and key not in HarnessSettings.model_fields:
            of_methods = [f"{method.name}.{field}" for method in methods for field in method.kind.Settings.model_fields]
            problems.add(unknown("setting", key, [*HarnessSettings.model_fields, *of_methods]))
        elif not name:
            shared[key] = unset(value)
        for target in targets:
            own[target][setting] = unset(value)
    return shared, own
