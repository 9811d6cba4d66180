"""The comparison table: one ranking for each set of conditions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from rich import filesize

from bench.errors import BadInput, unknown
from bench.evaluation.catalogue import COSTS, SCORES, UNRANKED, Direction, declared, usual_columns
from bench.records import Record
from bench.reporting import seeds
from bench.reporting.formats import Cell, Table, write
from bench.reporting.notes import UNVERIFIED, departure_notes, is_unverified, table_notes, unverified
from bench.reporting.runs import Entry, Measure, Ranking, RealImages, assignments, overrides, rankings

GAP = "-"
_COST_HEADINGS = {"stored_bytes": "stored", "train_seconds": "train (s)"}


class Column(NamedTuple):
    name: str
    key: str
    """Its name in CSV, which has no notes to give the basis in."""
    score: Measure
    direction: Direction
    spread: bool = True

    @property
    def heading(self) -> str:
        return (
            self.name + declared(self.score.metric).arrow if self.spread else _COST_HEADINGS.get(self.name, self.name)
        )


def render(records: list[Record], format: str = "terminal", metric: str | None = None, departures: bool = True) -> str:
    """Every ranking among the records. With `metric`, that one task by task in place of the usual means."""
    check_metric(records, metric)
    return write([leaderboard(ranking, metric, departures) for ranking in rankings(records)], format)


def check_metric(records: Iterable[Record], metric: str | None) -> None:
    if metric is None:
        return
    measured = {row.metric for record in records for row, _ in record.every_measurement()}
    if measured and metric not in measured:
        raise BadInput(f"{unknown('metric', metric, measured)} These runs did not measure it.")


def leaderboard(ranking: Ranking, metric: str | None = None, departures: bool = True) -> Table:
    columns = choose_columns(ranking, metric)
    lead = next(iter(ranking.overall(metric)), None) if metric else ranking.headline

    def standing(entry: Entry) -> tuple[bool, bool, float]:
        values = entry.scores.get(lead) if lead else None
        if not lead or not values:
            return entry.first.ceiling, True, 0
        return entry.first.ceiling, False, -declared(lead.metric).direction * seeds.mean(values)

    title = f"{ranking.title}: {metric}" if metric else ranking.title
    ordered = sorted(ranking.entries, key=standing)
    table = score_table(title, [*ordered, *real_rows(ranking, columns)], columns, ranked=True)
    if metric and not any(score.metric == metric for score in ranking.scores):
        table.notes.append(f"None of these runs measured {metric}.")
    if departures:
        table.notes += departure_notes(ordered)
    return table


def choose_columns(ranking: Ranking, metric: str | None, costs: Sequence[str] = ()) -> list[Column]:
    if metric is None:
        quality = ranking.overall(*usual_columns(SCORES))
    else:
        by_task = [score for score in ranking.scores if score.metric == metric and score.task not in ("mean", "all")]
        quality = by_task + ranking.overall(metric)
    versions, namesakes = Counter(score[:2] for score in quality), Counter(score[:4] for score in quality)
    sample_bases = {score[2:5] for score in quality if score.extractor}

    def column(score: Measure) -> Column:
        stem = score.task if metric and score.task != "all" else score.metric
        twins = [other for other in quality if other[:4] == score[:4]] if namesakes[score[:4]] > 1 else []
        parts = [
            score.basis,
            f"weights {score.weights or 'unknown'}" * any(twin.weights != score.weights for twin in twins),
            f"in {score.fall_in}" * any(twin.fall_in != score.fall_in for twin in twins),
        ]
        full, is_alone = f"{stem} ({', '.join(filter(None, parts))})", versions[score[:2]] == 1
        name = stem if is_alone and (not score.extractor or len(sample_bases) == 1) else full
        return Column(name, full if score.extractor else name, score, declared(score.metric).direction)

    return [*map(column, quality)] + [
        Column(score.metric, score.metric, score, UNRANKED, spread=False)
        for score in ranking.overall(*costs or usual_columns(COSTS))
        if score.metric != metric
    ]


def real_rows(ranking: Ranking, columns: Sequence[Column]) -> list[RealImages]:
    return [real for real in ranking.real if any(column.score in real.scores for column in columns)]


def score_table(title: str, entries: Sequence[Entry], columns: Sequence[Column], ranked: bool) -> Table:
    rows = [[Cell(entry.label), _seed_cell(entry)] for entry in entries]
    data = [_identity(title, entry) for entry in entries]
    for column in columns:
        rivals = [entry.scores.get(column.score, {}) if entry.is_ranked else {} for entry in entries]
        marks = seeds.marks(rivals, column.direction if ranked else UNRANKED)
        for entry, mark, row, fields in zip(entries, marks, rows, data, strict=True):
            if values := entry.scores.get(column.score):
                row.append(_score_cell(values, column, entry, mark))
                fields |= _score_fields(values, column, mark)
            else:
                is_unknown = not column.spread and entry.first.outside and not isinstance(entry, RealImages)
                row.append(Cell("unknown" if is_unknown else GAP))
    header = ["method", "seeds", *(column.heading for column in columns)]
    notes = table_notes(entries, [column.score for column in columns])
    references = len(list(takewhile(lambda entry: not entry.is_ranked, reversed(entries))))
    return Table(title, header, rows, notes, data, references=references)


def _seed_cell(entry: Entry) -> Cell:
    if isinstance(entry, RealImages):
        return Cell(GAP)
    done, asked = len(entry.done), len(entry.records)
    return Cell(str(done) if done == asked else f"{done} of {asked}", done)


def _score_cell(values: seeds.BySeed, column: Column, entry: Entry, mark: seeds.Mark) -> Cell:
    score, mean = column.score, seeds.mean(values)
    text = seeds.describe(values, score.spec) if column.spread else _cost_text(score.metric, mean)
    if not isinstance(entry, RealImages):
        text += f" (n={len(values)})" * (len(values) != len(entry.done)) + UNVERIFIED * is_unverified(entry, score)
    return Cell(text, mean, mark)


def _cost_text(metric: str, value: float) -> str:
    if metric == "stored_bytes":
        return filesize.decimal(round(value))
    return format(value, declared(metric).spec)


def _identity(title: str, entry: Entry) -> dict[str, Any]:
    record = entry.first
    shared = {
        "table": title,
        "sequence": record.sequence,
        "budget": record.budget,
        "substituted": assignments(record.substituted, ";"),
    }
    if isinstance(entry, RealImages):
        return shared | {"method": entry.label}
    return shared | {
        "method": record.method,
        "settings": assignments(overrides(record), ";"),
        "configuration": record.configuration,
        "ceiling": record.ceiling,
        "outside": record.outside,
        "unverified": unverified(entry),
        "seeds": len(entry.done),
        "gaps": "; ".join(entry.gaps()),
    }


def _score_fields(values: seeds.BySeed, column: Column, mark: seeds.Mark) -> dict[str, Any]:
    metric, task = column.score[:2]
    # A task may be called anything, `seeds` included, so its column also carries the metric's name.
    name = column.key if column.key.startswith(metric) and task in ("mean", "all") else f"{metric}:{column.key}"
    fields: dict[str, Any] = {name: seeds.mean(values)}
    if column.spread:
        fields |= {f"{name}_ci95": seeds.half_interval(values), f"{name}_n": len(values), f"{name}_mark": mark}
    return fields
