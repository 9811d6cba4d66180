"""The comparison table: one ranking for each set of conditions."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from rich import filesize

from bench.errors import BadInput, unknown
from bench.evaluation.catalogue import UNRANKED
from bench.records import Record
from bench.reporting import seeds
from bench.reporting.columns import Column, columns_of
from bench.reporting.formats import Cell, Table, write
from bench.reporting.labels import assignments, overrides
from bench.reporting.notes import (
    UNVERIFIED,
    common_seeds,
    departure_notes,
    is_unverified,
    lead_note,
    table_notes,
    unverified,
)
from bench.reporting.runs import REAL, Entry, Ranking, RealImages, rankings
from bench.reporting.selection import Selection

GAP = "-"


def render(
    records: list[Record],
    format: str = "terminal",
    metric: str | None = None,
    departures: bool = True,
    selection: Selection | None = None,
) -> str:
    return write(leaderboards(records, metric, departures, selection or Selection()), format)


def leaderboards(records: list[Record], metric: str | None, departures: bool, selection: Selection) -> list[Table]:
    """Every ranking among the records. With `metric`, that one task by task in place of the usual means."""
    check_metric(records, metric)
    chosen = selection.apply(rankings(records), metric)
    return [leaderboard(ranking, metric, departures, selection) for ranking in chosen]


def check_metric(records: Iterable[Record], metric: str | None) -> None:
    if metric is None:
        return
    measured = {row.metric for record in records for row, _ in record.every_measurement()}
    if measured and metric not in measured:
        raise BadInput(f"{unknown('metric', metric, measured)} These runs did not measure it.")


def leaderboard(
    ranking: Ranking, metric: str | None = None, departures: bool = True, selection: Selection | None = None
) -> Table:
    selection = selection or Selection()
    columns = selection.choose(ranking, metric, columns_of(ranking, metric))
    headline = next(iter(ranking.overall(metric)), None) if metric else ranking.headline
    ranked = [column for column in columns if column.direction]
    lead = next((column for column in ranked if column.score == headline), ranked[0] if ranked else None)

    def standing(entry: Entry) -> tuple[bool, bool, float]:
        if not lead or lead.score not in entry.scores:
            return entry.first.ceiling, True, 0
        return entry.first.ceiling, False, -lead.direction * seeds.mean(entry.scores[lead.score])

    ordered = sorted(ranking.entries, key=standing)
    title = f"{ranking.title}: {ranking.name(metric)}" if metric else ranking.title
    rows = with_real_images(ranking.entries if selection.methods else ordered, ranking, columns)
    table = score_table(ranking, title, rows, columns, selection, ranked=True)
    rivals = [entry for entry in ordered if entry.is_ranked and lead and lead.score in entry.scores]
    if lead and len(rivals) > 1:
        best, second = rivals[:2]
        gaps = seeds.gaps(best.scores[lead.score], second.scores[lead.score], lead.direction)
        table.notes.insert(1, lead_note(best, second, lead, gaps))
        if gaps:
            fields = {"lead": seeds.mean(gaps), "lead_ci95": seeds.half_interval(gaps), "lead_n": len(gaps)}
            table.data[rows.index(best)] |= fields | {"lead_in": lead.key, "lead_over": second.label}
    if metric and not any(score.metric == metric for score in ranking.scores):
        table.notes.append(f"None of these runs measured {metric}.")
    if departures:
        table.notes += departure_notes(ordered)
    return table


def with_real_images(entries: Sequence[Entry], ranking: Ranking, columns: Sequence[Column]) -> list[Entry]:
    return [*entries, *(real for real in ranking.real if any(column.score in real.scores for column in columns))]


def score_table(
    ranking: Ranking,
    title: str,
    entries: Sequence[Entry],
    columns: Sequence[Column],
    selection: Selection,
    ranked: bool,
) -> Table:
    header, rows = [ranking.name("method")], [[Cell(entry.label)] for entry in entries]
    counts = [_seed_cell(entry) for entry in entries]
    # Where every row has the same seeds, a note gives their number.
    if not selection.columns or "seeds" in map(str.lower, selection.columns) or not common_seeds(entries):
        header, rows = [*header, ranking.name("seeds")], [[*row, n] for row, n in zip(rows, counts, strict=True)]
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
    header += [column.heading for column in columns]
    references = len(list(takewhile(lambda entry: not entry.is_ranked, reversed(entries))))
    return Table(title, header, rows, table_notes(entries, columns), data, references=references)


def _seed_cell(entry: Entry) -> Cell:
    if isinstance(entry, RealImages):
        return Cell(GAP)
    done, asked = len(entry.done), len(entry.records)
    return Cell(str(done) if done == asked else f"{done} of {asked}", done)


def _score_cell(values: seeds.BySeed, column: Column, entry: Entry, mark: seeds.Mark) -> Cell:
    score, mean = column.score, seeds.mean(values)
    text = seeds.describe(values, column.spec) if column.spread else _cost_text(column, mean)
    if not isinstance(entry, RealImages):
        text += f" (n={len(values)})" * (len(values) != len(entry.done)) + UNVERIFIED * is_unverified(entry, score)
    return Cell(text, mean, mark)


def _cost_text(column: Column, value: float) -> str:
    if column.score.metric == "stored_bytes":
        return filesize.decimal(round(value), precision=1 if column.digits is None else column.digits)
    return format(value, column.spec)


def _identity(title: str, entry: Entry) -> dict[str, Any]:
    record = entry.first
    shared = {
        "table": title,
        "sequence": record.sequence,
        "budget": record.budget,
        "substituted": assignments(record.substituted, ";"),
    }
    if isinstance(entry, RealImages):
        return shared | {"method": REAL, "label": entry.label}
    return shared | {
        "method": record.method,
        "label": entry.label,
        "settings": assignments(overrides(record), ";"),
        "configuration": record.configuration,
        "ceiling": record.ceiling,
        "outside": record.outside,
        "unverified": unverified(entry),
        "seeds": len(entry.done),
        "gaps": "; ".join(entry.gaps()),
    }


def _score_fields(values: seeds.BySeed, column: Column, mark: seeds.Mark) -> dict[str, Any]:
    name = column.key
    fields: dict[str, Any] = {name: seeds.mean(values)}
    if column.spread:
        fields |= {f"{name}_ci95": seeds.half_interval(values), f"{name}_n": len(values), f"{name}_mark": mark}
    return fields
