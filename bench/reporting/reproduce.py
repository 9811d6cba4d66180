"""The papers' tables with our numbers beside theirs, and how much of each is covered."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

from bench.evaluation.catalogue import declared
from bench.reporting import seeds
from bench.reporting.formats import Cell, Table
from bench.reporting.published import LAYOUTS, TOLERANCES, Printed, errata
from bench.reporting.runs import group
from bench.reporting.verdicts import VERDICTS, Comparison

LINES = ("published", "ours", "gap", "verdict")


def coverage(comparisons: Sequence[Comparison]) -> Table:
    parts = {**group(comparisons, lambda comparison: comparison.cell.table), "all": list(comparisons)}
    data: list[dict[str, Any]] = []
    for name, part in parts.items():
        counts = Counter(comparison.verdict for comparison in part)
        sequences = "" if name == "all" else ", ".join(dict.fromkeys(comparison.cell.sequence for comparison in part))
        data.append({"table": name, "sequences": sequences, "cells": len(part)} | {v: counts[v] for v in VERDICTS})
    rows = [[Cell(str(value), value if isinstance(value, int) else None) for value in row.values()] for row in data]
    total = data[-1]
    notes = [
        f"{total['agrees'] + total['differs']} of {total['cells']} published cells were reproduced, "
        f"and {total['agrees']} of those agree. Only paper-budget runs with default settings on the real data count."
    ]
    return Table("Published cells covered", list(total), rows, notes, data, label_columns=2)


def panels(comparisons: Sequence[Comparison]) -> list[Table]:
    """Each table in its paper's rows and columns. One that prints several metrics side by side has a panel for each."""
    parts = group(comparisons, lambda comparison: (comparison.cell.table, _panel_metric(comparison.cell)))
    return [_panel(part) for part in parts.values()]


def _panel_metric(cell: Printed) -> str:
    return cell.our_metric.removeprefix("student_")


def _place(cell: Printed) -> tuple[str, str]:
    layout = LAYOUTS[cell.table]
    student = " student" if cell.metric == "student_parameters" else ""
    return getattr(cell, layout.rows), getattr(cell, layout.columns) + student


def _panel(comparisons: list[Comparison]) -> Table:
    first = comparisons[0].cell
    layout = LAYOUTS[first.table]
    placed = {_place(comparison.cell): comparison for comparison in comparisons}
    columns = list(dict.fromkeys(column for _, column in placed))
    reasons = dict.fromkeys("; ".join(comparison.obstacles) for comparison in comparisons if comparison.obstacles)
    letters = {reason: ascii_lowercase[i % 26] * (1 + i // 26) for i, reason in enumerate(reasons)}
    rows = []
    for name in dict.fromkeys(row for row, _ in placed):
        texts = [_lines(placed[name, column], letters) if (name, column) in placed else {} for column in columns]
        links = [anchor(placed[name, column].cell) if (name, column) in placed else "" for column in columns]
        rows += [
            [Cell(name if line == LINES[0] else ""), Cell(line), *map(_cell, (t.get(line, "") for t in texts), links)]
            for line in LINES
            if any(line in text for text in texts)
        ]
    sequences = ", ".join(dict.fromkeys(comparison.cell.sequence for comparison in comparisons))
    title = f"{layout.title} ({first.table}): {_panel_metric(first)} on {sequences}"
    data = [_fields(comparison) for comparison in comparisons]
    return Table(title, [layout.rows, "", *columns], rows, _notes(comparisons, letters), data, label_columns=2)


def anchor(cell: Printed) -> str:
    """Where the site explains the cells of one table that one method's runs on one sequence fill."""
    return f"{cell.table}_{cell.sequence}_{cell.method}"


def _cell(text: str, link: str) -> Cell:
    return Cell(text, link=link if text == "differs" else "")


def _spec(cell: Printed) -> str:
    return ".2e" if "parameters" in cell.metric else declared(cell.metric).spec


def _lines(comparison: Comparison, letters: dict[str, str]) -> dict[str, str]:
    cell = comparison.cell
    published = f"{cell.value} ± {cell.sd}" if cell.sd else cell.value
    if not comparison.values:
        return {"published": published, "ours": "not run"}
    ours = f"{seeds.describe(comparison.values, _spec(cell))} (n={len(comparison.values)})"
    if comparison.gap is None:
        letter = letters["; ".join(comparison.obstacles)]
        return {"published": published, "ours": f"{ours} [{letter}]", "verdict": f"not comparable [{letter}]"}
    gap = f"{comparison.gap:+{_spec(cell)}}"
    return {"published": published, "ours": ours, "gap": gap, "verdict": comparison.verdict}


def _notes(comparisons: list[Comparison], letters: dict[str, str]) -> list[str]:
    cells = [comparison.cell for comparison in comparisons]
    notes = [f"A cell agrees within {TOLERANCES[cells[0].metric]}."]
    if any(comparison.values for comparison in comparisons):
        notes[0] += " Ours: mean ± half of the 95% t-interval over n seeds. Gap: ours less published."
    if any(cell.sd for cell in cells):
        notes[0] += " Published: value ± sd."
    notes += [f"[{letter}] Not comparable: {reason}." for reason, letter in letters.items()]
    differing = [(c.entry.first, c.cell.task) for c in comparisons if c.entry and c.verdict == "differs"]
    for same in group(differing, lambda pair: pair[0].run).values():
        record = same[0][0]
        notes.append(
            f"Differs: {record.method} on {record.sequence} ({', '.join(dict.fromkeys(task for _, task in same))}); "
            f"paper budget, default settings, method version {record.method_version}; "
            f"every setting is in the record of {record.run}."
        )
    notes += dict.fromkeys(remark for comparison in comparisons for remark in comparison.remarks)
    return notes + errata(cells)


def _fields(comparison: Comparison) -> dict[str, Any]:
    cell, values = comparison.cell, comparison.values
    return {
        "table": cell.table,
        "sequence": cell.sequence,
        "method": cell.method,
        "task": cell.task,
        "metric": cell.our_metric,
        "published": float(cell.value),
        "published_sd": float(cell.sd) if cell.sd else None,
        "ours": seeds.mean(values) if values else None,
        "ci95": seeds.half_interval(values),
        "seeds": len(values),
        "gap": comparison.gap,
        "tolerance": comparison.tolerance,
        "verdict": comparison.verdict,
        "reason": "; ".join(comparison.obstacles + comparison.remarks),
        "configuration": comparison.entry.first.configuration if comparison.entry else None,
    }
