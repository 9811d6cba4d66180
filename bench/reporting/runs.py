"""Finds runs, and decides which may share a cell (an entry) and which a ranking."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from bench.errors import BadInput
from bench.evaluation.catalogue import HEADLINES, declared
from bench.records import RECORD_FILE, Record, read_records
from bench.records.identity import configurations, digest, training_conditions
from bench.records.rates import RATE, remember_spellings, respelt, spelling_of
from bench.reporting.labels import (
    assignments,
    heading,
    method_label,
    setting_text,
)
from bench.reporting.measures import Measure, ScoredRows, final_values

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

REAL = "real images"
AGREEMENT = 1e-6
"""Relative. Two copies of a run whose scores differ by more are named."""


def find_runs(*folders: str | PathLike[str], allow_none: bool = False) -> list[tuple[Path, Record]]:
    """Each run once, by name. Of copies that agree, the furthest along wins; else the one in the folder given first."""
    found = read_records(*(Path(folder).expanduser() for folder in folders))
    if not found and not allow_none:
        places = ", ".join(map(str, folders)) or "no folder"
        raise BadInput(f"No {RECORD_FILE} under {places}. Give the folder that `bench run --out` wrote.")
    chosen = []
    for copies in group(found, lambda pair: pair[1].run).values():
        if len(copies) == 1:
            chosen += copies
            continue
        place, first = max(copies, key=lambda pair: pair[1].status == "done")
        gaps = {other: _disagreement(first, record, place, other) for other, record in copies}
        place, best = max((pair for pair in copies if not gaps[pair[0]]), key=lambda pair: _progress(pair[1]))
        best.remarks = list(filter(None, gaps.values()))
        remember_spellings(best, (record for _, record in copies))
        chosen.append((place, best))
    return chosen


def _disagreement(shown: Record, other: Record, here: object, there: object) -> str:
    if shown is other or other.status != "done" or shown.data != other.data:
        return ""
    values = final_values(shown)
    for measure, value in final_values(other).items():
        if measure.task == "mean" and not math.isclose(values.get(measure, value), value, rel_tol=AGREEMENT):
            return (
                f"Two copies of one run disagree: {measure.metric} is {values[measure]:.6g} in {here}, which is shown, "
                f"and {value:.6g} in {there}."
            )
    return ""


def load_records(*folders: str | PathLike[str], allow_none: bool = False) -> list[Record]:
    return [record for _, record in find_runs(*folders, allow_none=allow_none)]


def _progress(record: Record) -> tuple[bool, int]:
    return record.status == "done", len(record.measurements)


def group(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def conditions(record: Record) -> dict[str, Any]:
    """All that two runs must share to be ranked against each other."""
    return training_conditions(record) | {"data": record.data, "paper_ranges": record.paper_ranges}


@dataclass(eq=False)
class Entry:
    """The seeds of one configuration."""

    label: str
    copies: list[Record]
    """Releases that name a run differently give a seed more than one. The first has precedence."""

    @cached_property
    def name(self) -> str:
        """The start of the label."""
        return self.first.method

    @cached_property
    def records(self) -> list[Record]:
        seeds = sorted(group(self.copies, lambda record: record.seed).items())
        return [max(copies, key=lambda record: record.status == "done") for _, copies in seeds]

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def done(self) -> list[Record]:
        return [record for record in self.records if record.status == "done"]

    @property
    def is_ranked(self) -> bool:
        return not self.first.ceiling

    def rows_of(self, record: Record) -> ScoredRows:
        return record.every_measurement()

    @cached_property
    def scores(self) -> dict[Measure, dict[int, float]]:
        """Final values by seed, from finished runs only."""
        scores: dict[Measure, dict[int, float]] = defaultdict(dict)
        for record in (record for record in self.copies if record.status == "done" and not self._gap(record)):
            for measure, value in final_values(record).items():
                scores[measure].setdefault(record.seed, value)
        return dict(scores)

    def gaps(self) -> list[str]:
        """Why each missing seed is missing, and which copies are not shown."""
        missing = [
            f"{self.label}, seed {record.seed}: "
            + (f"failed: {record.error or 'no reason recorded'}" if record.status == "failed" else "not finished")
            for record in self.records
            if record.status != "done"
        ]
        return missing + [remark for record in self.copies for remark in [*record.remarks, self._gap(record)] if remark]

    def _gap(self, other: Record) -> str:
        shown = next(record for record in self.records if record.seed == other.seed)
        return _disagreement(shown, other, shown.run, other.run)


class RealImages(Entry):
    """Training images in the samples' place. Every run on the same data holds the same values."""

    @cached_property
    def name(self) -> str:
        return self.label

    @property
    def is_ranked(self) -> bool:
        return False

    @property
    def done(self) -> list[Record]:
        return self.copies

    def rows_of(self, record: Record) -> ScoredRows:
        return ((row, scoring) for scoring in record.scorings for row in scoring.real)

    @cached_property
    def scores(self) -> dict[Measure, dict[int, float]]:
        finals = (final_values(record, self.rows_of(record)) for record in reversed(self.copies))
        return {measure: {0: value} for values in finals for measure, value in values.items()}


def unequal_times(entries: Iterable[Entry]) -> str:
    """Why the training times do not compare. Empty where they do."""
    records = [record for entry in entries for record in entry.done if not record.outside]
    if len({record.hardware for record in records}) > 1:
        return "were made on different hardware"
    return "shared their device with others" * any(record.execution.get("neighbours") for record in records)


def _test_set(record: Record) -> Hashable:
    return frozenset(record.data.items()), frozenset(record.paper_ranges.items())


def entries(records: Iterable[Record], label: Callable[[Record], str] = method_label) -> list[Entry]:
    alike = group(records, _test_set)
    found = [Entry(label(copies[0]), copies) for runs in alike.values() for copies in configurations(runs)]
    found.sort(key=lambda entry: (entry.first.method, entry.first.configuration))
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
    names: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """What the user calls a row, a score or a task, by our name in lower case."""

    def name(self, ours: str) -> str:
        return self.names.get(ours.lower(), ours)

    def axis_label(self, metric: str) -> str:
        return declared(metric)._replace(name=self.name(metric)).axis_label

    @property
    def first(self) -> Record:
        return self.entries[0].first

    def keep(self, entries: list[Entry]) -> None:
        self.entries = entries
        vars(self).pop("scores", None)

    @cached_property
    def scores(self) -> list[Measure]:
        return list(dict.fromkeys(score for entry in self.entries for score in entry.scores))

    @cached_property
    def real(self) -> list[RealImages]:
        """One row, or in a sweep over the data or their order, one for each."""
        done = (record for entry in self.entries for record in entry.copies if record.status == "done")
        scored = [record for record in done if any(scoring.real for scoring in record.scorings)]
        alike = group(scored, lambda record: json.dumps([record.data, record.tasks], sort_keys=True))
        return [RealImages(REAL, records) for records in alike.values()]

    def overall(self, *metrics: str) -> list[Measure]:
        """The scores over all tasks that exist of these metrics, in that order, the most samples first."""
        found = [score for score in self.scores if score.metric in metrics and score.task in ("mean", "all")]
        return sorted(found, key=lambda score: (metrics.index(score.metric), -(score.eval_samples or 0)))

    @property
    def headline(self) -> Measure | None:
        named = {record.protocol.get("headline") for entry in self.entries for record in entry.records}
        found = self.overall(*(name for name in HEADLINES if name in named)) or self.overall(*HEADLINES)
        return max(found, key=lambda measure: sum(measure in entry.scores for entry in self.entries), default=None)


def views(records: Iterable[Record]) -> list[Record]:
    """Each run once for each test set that it was scored on, and each way that its learning rate was given."""
    found: dict[Hashable, Record] = {}
    for record in records:
        spellings = sorted([spelling_of(record), *record.other_spellings], key=lambda each: len(each.settings))
        for scored in [record, *(other for other in record.other_tests if other.status == "done")]:
            for view in (respelt(scored, spelling) for spelling in spellings):
                found.setdefault(view_key(view), view)
    return list(found.values())


def view_key(record: Record) -> Hashable:
    return record.run, _test_set(record), record.protocol.get(RATE)


def rankings(records: Iterable[Record]) -> list[Ranking]:
    alike = group(views(records := list(records)), lambda record: digest(conditions(record)))
    latest, found = {(record.run, record.protocol.get(RATE)) for record in records}, []
    for _, runs in sorted(alike.items()):
        # A rate that only one method had, and has since been given as its own, leaves no table behind.
        moved = all(RATE in record.settings and (record.run, record.protocol[RATE]) not in latest for record in runs)
        if moved and len({record.method for record in runs}) == 1:
            continue
        # Where several methods all bring their own networks, one note says so in place of every label.
        trained = {(record.method, record.own_networks) for record in runs if not record.outside}
        is_shared = len(trained) > 1 and all(own for _, own in trained)
        label = partial(method_label, without=["own_networks"] * is_shared)
        found.append(Ranking(heading(runs[0]), entries(runs, label)))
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
        usual = ranking.first.world | ranking.first.protocol
        values = {key: facts.get(key, usual.get(key, "default")) for key in varying}
        if "variance" in values:
            ranking.title += f", pixel variance {setting_text(values.pop('variance'))}"
        ranking.title += f" [{assignments(values)}]" if values else ""
