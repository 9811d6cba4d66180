"""The comparison table: one ranking for each set of conditions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rich import filesize

from bench.errors import BadInput, unknown
from bench.evaluation.catalogue import COSTS, SCORES, UNRANKED, Direction, declared, usual_columns
from bench.records import Record
from bench.reporting import seeds
from bench.reporting.formats import Cell, Table, write
from bench.reporting.runs import Entry, Measure, Ranking, assignments, group, overrides, rankings

GAP = "-"
_COST_HEADINGS = {"stored_bytes": "stored", "train_seconds": "train (s)"}


class Column(NamedTuple):
    name: str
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

    ordered = sorted(ranking.entries, key=standing)
    table = score_table(f"{ranking.title}: {metric}" if metric else ranking.title, ordered, columns, ranked=True)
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

    def name(score: Measure) -> str:
        stem = score.task if metric and score.task != "all" else score.metric
        weights = f", weights {score.weights or 'unknown'}" if namesakes[score[:4]] > 1 else ""
        return f"{stem} ({score.basis}{weights})" if versions[score[:2]] > 1 or score.extractor else stem

    return [Column(name(score), score, declared(score.metric).direction) for score in quality] + [
        Column(score.metric, score, UNRANKED, spread=False)
        for score in ranking.overall(*costs or usual_columns(COSTS))
        if score.metric != metric
    ]


def score_table(title: str, entries: Sequence[Entry], columns: Sequence[Column], ranked: bool) -> Table:
    rows = [[Cell(entry.label), _seed_cell(entry)] for entry in entries]
    data = [_identity(title, entry) for entry in entries]
    for column in columns:
        rivals = [{} if entry.first.ceiling else entry.scores.get(column.score, {}) for entry in entries]
        marks = seeds.marks(rivals, column.direction if ranked else UNRANKED)
        for entry, mark, row, fields in zip(entries, marks, rows, data, strict=True):
            values = entry.scores.get(column.score)
            row.append(_score_cell(values, column, entry, mark) if values else Cell(GAP))
            if values:
                fields |= _score_fields(values, column, mark)
    header = ["method", "seeds", *(column.heading for column in columns)]
    return Table(title, header, rows, _notes(entries, columns), data)


def _seed_cell(entry: Entry) -> Cell:
    done, asked = len(entry.done), len(entry.records)
    return Cell(str(done) if done == asked else f"{done} of {asked}", done)


def _score_cell(values: seeds.BySeed, column: Column, entry: Entry, mark: seeds.Mark) -> Cell:
    metric, mean, matrix = column.score.metric, seeds.mean(values), entry.done[0].matrix
    spec = declared(matrix.metric if metric == "forgetting" and matrix else metric).spec
    text = seeds.describe(values, spec) if column.spread else _cost_text(metric, mean)
    return Cell(text if len(values) == len(entry.done) else f"{text} (n={len(values)})", mean, mark)


def _cost_text(metric: str, value: float) -> str:
    if metric == "stored_bytes":
        return filesize.decimal(round(value))
    return format(value, declared(metric).spec)


def _identity(title: str, entry: Entry) -> dict[str, Any]:
    record = entry.first
    return {
        "table": title,
        "sequence": record.sequence,
        "budget": record.budget,
        "substituted": assignments(record.substituted, ";"),
        "method": record.method,
        "settings": assignments(overrides(record), ";"),
        "configuration": record.configuration,
        "ceiling": record.ceiling,
        "seeds": len(entry.done),
        "gaps": "; ".join(entry.gaps()),
    }


def _score_fields(values: seeds.BySeed, column: Column, mark: seeds.Mark) -> dict[str, Any]:
    metric, task = column.score[:2]
    # A task may be called anything, `seeds` included, so its column also carries the metric's name.
    name = column.name if column.name.startswith(metric) and task in ("mean", "all") else f"{metric}:{column.name}"
    fields: dict[str, Any] = {name: seeds.mean(values)}
    if column.spread:
        fields |= {f"{name}_ci95": seeds.half_interval(values), f"{name}_n": len(values), f"{name}_mark": mark}
    return fields


def _notes(entries: Sequence[Entry], columns: Sequence[Column]) -> list[str]:
    notes = []
    if any(len(entry.done) > 1 for entry in entries):
        notes.append("Mean ± half of the 95% t-interval over seeds. Costs are means.")
    elif columns:
        notes.append("One seed a row: no interval and no test, so the order may be chance.")
    counts = dict.fromkeys(f"{column.score.metric} {column.score.basis}" for column in columns if column.score.basis)
    if counts:
        notes.append(f"Samples behind each estimate: {'; '.join(counts)}.")
    if any(entry.first.ceiling for entry in entries):
        notes.append("A ceiling trains on all tasks at once, and is not ranked.")
    if len({record.hardware for entry in entries for record in entry.done}) > 1:
        notes.append("These runs were made on different hardware, so their times do not compare.")
    elif any(record.execution.get("neighbours") for entry in entries for record in entry.done):
        notes.append("These runs shared their device with others, so their times do not compare.")
    return notes + [gap for entry in entries for gap in entry.gaps()]


def departure_notes(entries: Iterable[Entry]) -> list[str]:
    """Each departure from a method's source once, with the methods that share it."""
    pairs = dict.fromkeys((text, entry.first.method) for entry in entries for text in entry.first.departures)
    owners = {text: ", ".join(method for _, method in same) for text, same in group(pairs, lambda p: p[0]).items()}
    return [
        f"Departures of {methods}: {' '.join(text.rstrip('.') + '.' for text in texts)}"
        for methods, texts in group(owners, owners.__getitem__).items()
    ]
