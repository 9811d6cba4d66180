"""Turns a request into runs, finding everything that is wrong with it before any training."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from bench import data
from bench.errors import BadInput, Problems, unknown
from bench.metrics import load_extractor
from bench.running import registry
from bench.running.run import Job, Run, Setup, protocol_of
from bench.spec import budgets
from bench.spec.budgets import HarnessSettings
from bench.spec.sequence import TaskSequence, load_sequence, sequence_names

MOST_RUNS = 10_000


@dataclass
class Request:
    sequence: str
    methods: Sequence[str]
    seeds: Sequence[int]
    budget: str | None
    data_dir: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    substitutes: Mapping[str, Path] = field(default_factory=dict)
    sweep: Mapping[str, Sequence[Any]] = field(default_factory=dict)


def setups(request: Request, problems: Problems) -> tuple[TaskSequence | None, list[Setup]]:
    """One for each method, point of the sweep and seed."""
    sequence = None
    with problems.gather():
        sequence = load_sequence(request.sequence)
    budget = request.budget or ("quick" if request.sequence == "demo" else "paper")
    if budget not in budgets.BUDGETS:
        problems.add(unknown("budget", budget, budgets.BUDGETS))
        budget = "paper"
    if not request.seeds or min(request.seeds) < 0:
        problems.add("Give one or more seeds, each 0 or more, as in --seeds 0,1,2.")
    entries, named = _entries(request.methods, sequence, problems)
    points = list(itertools.islice(itertools.product(*request.sweep.values()), MOST_RUNS + 1))
    if not 0 < len(points) * max(1, len(entries)) * max(1, len(request.seeds)) <= MOST_RUNS:
        problems.add(f"One command makes from 1 to {MOST_RUNS:,} runs. Change the seeds or the sweep.")
        return sequence, []
    found = []
    for point in points:
        shared, own = _route({**request.settings, **dict(zip(request.sweep, point, strict=True))}, entries, problems)
        if sequence is None:
            continue
        with problems.gather():
            protocol_of(sequence, budget, shared)
        for entry in entries:
            job = Job(
                sequence=sequence.name
                if request.sequence in sequence_names()
                else str(Path(request.sequence).resolve()),
                method=entry.name,
                method_file=entry.file,
                budget=budget,
                overrides=shared | {key: value for key, value in own[entry.name].items() if _is_protocol(key, entry)},
                method_overrides={key: value for key, value in own[entry.name].items() if not _is_protocol(key, entry)},
                data_dir=request.data_dir.resolve(),
                substitutes={name: path.absolute() for name, path in request.substitutes.items()},
            )
            with problems.gather():
                setup = Setup.of(job, sequence)
                if not (refusal := setup.refusal()):
                    found += [replace(setup, job=job.model_copy(update={"seed": seed})) for seed in request.seeds]
                elif entry.name in named:
                    problems.add(f"{entry.name} cannot run on {sequence.name}: {refusal}.")
    return sequence, found


def plan(request: Request, out: Path, device: torch.device, problems: Problems) -> list[Run]:
    """Raises `BadInput` with every problem, those already gathered included."""
    sequence, wanted = setups(request, problems)
    if blocked := next((path for path in (out, *out.parents) if path.exists() and not path.is_dir()), None):
        problems.add(f"{blocked} is a file. Give --out a folder.")
    if sequence and not wanted:
        with problems.gather():
            substitutes = dict(request.substitutes)
            data.prepare(sequence, request.data_dir, substitutes, split="test", train_limit=2, test_limit=1)
    prepared: dict[tuple[object, ...], list[data.TaskData]] = {}
    runs: dict[str, Run] = {}
    for setup in wanted:
        key = setup.protocol.split, setup.protocol.train_limit, setup.protocol.test_limit
        if key not in prepared:
            prepared[key] = []
            with problems.gather():
                prepared[key] = setup.prepare_data()
        if prepared[key]:
            run = Run(setup, prepared[key], out)
            runs.setdefault(run.name, run)
    if runs:
        load_extractors(wanted, device, problems)
    problems.report()
    return list(runs.values())


def load_extractors(wanted: Sequence[Setup], device: torch.device, problems: Problems) -> None:
    for name in dict.fromkeys(name for setup in wanted for name in setup.extractors()):
        with problems.gather():
            load_extractor(name, device)


def _entries(
    methods: Sequence[str], sequence: TaskSequence | None, problems: Problems
) -> tuple[list[registry.Entry], set[str]]:
    """The methods, and the names of those that were asked for one by one."""
    found: dict[str, registry.Entry] = {}
    named: set[str] = set()
    if not methods:
        problems.add("Give one or more methods, or --methods all. `bench list` shows them.")
    for method in methods:
        for name in [*registry.ALWAYS, *(sequence.methods if sequence else [])] if method == "all" else [method]:
            with problems.gather():
                for entry in registry.from_file(Path(name)) if name.lower().endswith(".py") else [registry.find(name)]:
                    if found.setdefault(entry.name, entry) != entry:
                        raise BadInput(f"Two different methods are named {entry.name!r}. Rename one.")
                    named |= set() if method == "all" else {entry.name}
    return list(found.values()), named


def _route(
    settings: Mapping[str, Any], entries: Sequence[registry.Entry], problems: Problems
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """`epochs` reaches every method. `degm.threshold` reaches `degm` or, where that is not run, its presets."""
    shared: dict[str, Any] = {}
    own: dict[str, dict[str, Any]] = {entry.name: {} for entry in entries}
    for key, given in settings.items():
        value = None if isinstance(given, str) and given.lower() in ("none", "null") else given
        method, _, setting = key.rpartition(".")
        targets = [method] if method in own else [entry.name for entry in entries if entry.kind.name == method]
        if method and not targets:
            problems.add(f"--set {key} names no method of this command. {unknown('method', method, own)}")
        elif not method and key not in HarnessSettings.model_fields:
            of_methods = [f"{entry.name}.{name}" for entry in entries for name in entry.kind.Settings.model_fields]
            problems.add(unknown("setting", key, [*HarnessSettings.model_fields, *of_methods]))
        elif not method:
            shared[key] = value
        for name in targets:
            own[name][setting] = value
    return shared, own


def _is_protocol(key: str, entry: registry.Entry) -> bool:
    return key in HarnessSettings.model_fields and key not in entry.kind.Settings.model_fields
