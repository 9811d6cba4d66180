"""Holds each published cell against our runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bench.records import Record
from bench.reporting import seeds
from bench.reporting.labels import assignments, overrides, stand_ins
from bench.reporting.measures import Measure
from bench.reporting.published import BATCH_SIZE, LIKELIHOOD_SAMPLES, TOLERANCES, Printed, averaged_tasks, z_scored
from bench.reporting.runs import Entry, entries, group, views

Verdict = Literal["agrees", "differs", "not comparable", "not run"]
VERDICTS: tuple[Verdict, ...] = ("agrees", "differs", "not comparable", "not run")
_Z_SCORED = "the published cell appears to use z-scored CIFAR-10 pixels"


@dataclass
class Comparison:
    cell: Printed
    entry: Entry | None = None
    values: dict[int, float] = field(default_factory=dict)
    obstacles: list[str] = field(default_factory=list)
    """Why our value cannot be held against the published one."""
    remarks: list[str] = field(default_factory=list)

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.cell.metric].width(self.cell)

    @property
    def gap(self) -> float | None:
        return seeds.mean(self.values) - self.cell.target if self.values and not self.obstacles else None

    @property
    def verdict(self) -> Verdict:
        if self.gap is None:
            return "not comparable" if self.values else "not run"
        return "agrees" if round(abs(self.gap) - self.tolerance, 9) <= 0 else "differs"


def compare(cells: Sequence[Printed], records: Iterable[Record]) -> list[Comparison]:
    wanted = {(cell.sequence, cell.method) for cell in cells}
    runs = group(views(records), lambda record: (record.sequence, record.method))
    candidates = {pair: entries(runs.get(pair, [])) for pair in wanted}
    return [_compare(cell, candidates[cell.sequence, cell.method]) for cell in cells]


def _compare(cell: Printed, candidates: list[Entry]) -> Comparison:
    attempts = [
        Comparison(cell, entry, values, _off_protocol(entry.first) + _off_measure(cell, entry, score))
        for entry in candidates
        for score, values in entry.scores.items()
        if score.task == cell.task and score.metric == cell.our_metric
    ]
    gaps = [gap for entry in candidates if not _off_protocol(entry.first) for gap in entry.gaps()]
    if not attempts:
        return Comparison(cell, remarks=gaps)
    chosen = min(attempts, key=_preference)
    assert chosen.entry
    chosen.remarks = gaps
    if z_scored(cell):
        chosen.obstacles.append(_Z_SCORED)
    if not chosen.obstacles:
        chosen.remarks += _range_remarks(cell, chosen.entry.first)
        if sum(not attempt.obstacles for attempt in attempts) > 1:
            chosen.remarks.append(f"{cell.method} has several comparable configurations; shown: {chosen.entry.label}.")
    return chosen


def _preference(attempt: Comparison) -> tuple[int, ...]:
    """Nearest the protocol, then newest, then most seeds. Closeness to the published value plays no part."""
    assert attempt.entry
    record = attempt.entry.first
    distance = bool(attempt.obstacles), record.budget != "paper", len(attempt.obstacles)
    return *distance, -record.sequence_version, -record.method_version, -len(attempt.values)


def _off_protocol(record: Record) -> list[str]:
    changed = overrides(record)
    for key, standard in (("batch_size", BATCH_SIZE), ("split", "test")):
        if record.protocol.get(key, standard) != standard:
            changed[key] = record.protocol[key]
    reasons = [
        f"{record.budget} budget" if record.budget != "paper" else "",
        f"substituted data ({stand_ins(record)})" if record.substituted else "",
        f"changed settings ({assignments(changed)})" if changed else "",
        "a method from the user's own file" if record.method_hash else "",
    ]
    return list(filter(None, reasons))


def _off_measure(cell: Printed, entry: Entry, score: Measure) -> list[str]:
    reasons = []
    if cell.metric == "ll_task" and score.eval_samples != LIKELIHOOD_SAMPLES:
        reasons.append(f"{score.eval_samples} importance samples, not {LIKELIHOOD_SAMPLES}")
    if cell.task == "mean" and (printed := averaged_tasks(cell.sequence, cell.metric)):
        ours = {other.task for other in entry.scores if other.metric == score.metric} - {"mean"}
        if ours != printed:
            reasons.append("a mean over other tasks")
    return reasons


def _range_remarks(cell: Printed, record: Record) -> list[str]:
    rescaled = [task for task, span in record.paper_ranges.items() if span != record.pixel_range]
    if not cell.metric.startswith("paper_") or not rescaled or cell.task not in [*rescaled, "mean"]:
        return []
    low, high = record.pixel_range
    return [f"Trained on pixels in [{low:g}, {high:g}]; the paper used another range for {', '.join(rescaled)}."]
