"""Finds runs, and decides which may share a cell (an entry) and which a ranking."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bench.errors import BadInput
from bench.records import RECORD_FILE, Record, read_records
from bench.reporting.quantities import HEADLINES

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

EXECUTION_KEYS = frozenset({"precision", "compile", "metrics", "bound_points", "fid_extractor", "fid_images"})
"""Settings that say how to execute or what else to measure. They split no ranking."""


def find_runs(*folders: str | PathLike[str], allow_none: bool = False) -> list[tuple[Path, Record]]:
    """Each run once, by name. Of several copies the furthest along wins, then the one in the folder given first."""
    found = read_records(*(Path(folder).expanduser() for folder in folders))
    if not found and not allow_none:
        places = ", ".join(map(str, folders)) or "no folder"
        raise BadInput(f"No {RECORD_FILE} under {places}. Give the folder that `bench run --out` wrote.")
    if damaged := [folder for folder, record in found if not math.isfinite(sum(row[3] for row in record.measurements))]:
        raise BadInput(*(f"{folder / RECORD_FILE} is damaged: a measurement is not finite." for folder in damaged))
    copies = group(found, lambda pair: pair[1].run)
    return [max(copies[run], key=lambda pair: _progress(pair[1])) for run in sorted(copies)]


def load_records(*folders: str | PathLike[str], allow_none: bool = False) -> list[Record]:
    return [record for _, record in find_runs(*folders, allow_none=allow_none)]


def _progress(record: Record) -> tuple[bool, int]:
    return record.status == "done", len(record.measurements)


def group(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def setting_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(setting_text, value))
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def assignments(settings: Mapping[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{key}={setting_text(value)}" for key, value in sorted(settings.items()))


def overrides(record: Record) -> dict[str, Any]:
    """The changed settings that bear on the result."""
    return {key: value for key, value in record.settings.items() if key not in EXECUTION_KEYS}


def stand_ins(record: Record) -> str:
    return ", ".join(f"{source} for {dataset}" for dataset, source in sorted(record.substituted.items()))


def conditions(record: Record) -> dict[str, Any]:
    """All that two runs must share to be ranked against each other."""
    return {
        "sequence": record.sequence,
        "budget": record.budget,
        "sequence_version": record.sequence_version,
        "tasks": record.tasks,
        "data": record.data,
        "substituted": record.substituted,
        "pixel_range": [float(end) for end in record.pixel_range],
        **{key: value for key, value in record.protocol.items() if key not in EXECUTION_KEYS},
    }


def heading(record: Record, without: Iterable[str] = ()) -> str:
    """Names the conditions, so that no reduced budget or stand-in goes unlabelled."""
    changed = {key: value for key, value in overrides(record).items() if "." not in key and key not in without}
    parts = [
        record.sequence,
        "paper budget" if record.budget == "paper" else f"{record.budget} budget (reduced)",
        assignments(changed),
        f"substituted data: {stand_ins(record)}" if record.substituted else "",
    ]
    return ", ".join(filter(None, parts))


def method_label(record: Record, without: Iterable[str] = ()) -> str:
    changed = {
        key.rpartition(".")[2]: value for key, value in overrides(record).items() if "." in key and key not in without
    }
    remarks = [assignments(changed), "ceiling" * record.ceiling, "own networks" * record.own_networks]
    remark = ", ".join(filter(None, remarks))
    return f"{record.method} ({remark})" if remark else record.method


class Score(NamedTuple):
    """What a column holds. Estimates from different sample counts or extractors are different scores."""

    metric: str
    task: str
    eval_samples: int | None
    extractor: str

    @property
    def basis(self) -> str:
        return ", ".join(str(part) for part in (self.eval_samples, self.extractor) if part)


@dataclass
class Entry:
    """The seeds of one configuration."""

    label: str
    records: list[Record]

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def done(self) -> list[Record]:
        return [record for record in self.records if record.status == "done"]

    @cached_property
    def scores(self) -> dict[Score, dict[int, float]]:
        """Final values by seed, from finished runs only."""
        scores: dict[tuple[str, str, int | None, str], dict[int, float]] = defaultdict(dict)
        for record in self.done:
            last, seed = len(record.tasks), record.seed
            for after_task, task, metric, value, eval_samples in record.measurements:
                if after_task == last:
                    extractor = str(record.protocol.get("fid_extractor", "")) if metric == "fid" else ""
                    scores[metric, task, eval_samples, extractor][seed] = value
        return {Score(*key): values for key, values in scores.items()}

    def gaps(self) -> list[str]:
        """Why each missing seed is missing."""
        return [
            f"{self.label}, seed {record.seed}: "
            + (f"failed: {record.error or 'no reason recorded'}" if record.status == "failed" else "not finished")
            for record in self.records
            if record.status != "done"
        ]


def entries(records: Iterable[Record], label: Callable[[Record], str] = method_label) -> list[Entry]:
    configurations = group(records, lambda record: (record.method, record.configuration))
    found = [
        Entry(label(seeds[0]), sorted(seeds, key=lambda record: record.seed))
        for _, seeds in sorted(configurations.items())
    ]
    uses = Counter(entry.label for entry in found)
    for entry in found:
        if uses[entry.label] > 1:
            record = entry.first
            precision = f"{record.settings['precision']}, " if "precision" in record.settings else ""
            entry.label += f" [v{record.method_version}, {precision}{record.configuration}]"
    return found


@dataclass
class Ranking:
    """Entries that met the same conditions."""

    title: str
    entries: list[Entry]

    @property
    def first(self) -> Record:
        return self.entries[0].first

    @cached_property
    def scores(self) -> list[Score]:
        return list(dict.fromkeys(score for entry in self.entries for score in entry.scores))

    def overall(self, *metrics: str) -> list[Score]:
        """The scores over all tasks that exist of these metrics, in that order, the most samples first."""
        found = [score for score in self.scores if score.metric in metrics and score.task in ("mean", "all")]
        return sorted(found, key=lambda score: (metrics.index(score.metric), -(score.eval_samples or 0)))

    @property
    def headline(self) -> Score | None:
        return next(iter(self.overall(*HEADLINES)), None)


def rankings(records: Iterable[Record]) -> list[Ranking]:
    alike = group(records, lambda record: json.dumps(conditions(record), sort_keys=True))
    found = [Ranking(heading(runs[0]), entries(runs)) for _, runs in sorted(alike.items())]
    retitle_namesakes(found)
    return sorted(found, key=lambda ranking: (ranking.first.budget != "paper", ranking.title))


def retitle_namesakes(found: Iterable[Ranking]) -> None:
    """Adds to equal titles the conditions that differ."""
    for namesakes in group(found, lambda ranking: ranking.title).values():
        if len(namesakes) > 1:
            _tell_apart(namesakes)


def _tell_apart(namesakes: list[Ranking]) -> None:
    spelt = [
        {**conditions(ranking.first), "data": None}
        | {f"data of {task}": fingerprint[:12] for task, fingerprint in ranking.first.data.items()}
        for ranking in namesakes
    ]
    keys = {key for facts in spelt for key in facts}
    varying = {key for key in keys if any(facts.get(key) != spelt[0].get(key) for facts in spelt)}
    for ranking, facts in zip(namesakes, spelt, strict=True):
        ranking.title += f" [{assignments({key: facts[key] for key in varying & facts.keys()})}]"
