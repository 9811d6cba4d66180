"""What `bench bounds` prints and draws. Needs no torch."""

from collections.abc import Sequence
from pathlib import Path

from bench.records import Record
from bench.reporting import figures
from bench.reporting.formats import Cell, Table, write
from bench.reporting.labels import heading, method_label
from bench.reporting.runs import group

KINDS = {
    "target_risk": "sample mean",
    "source_risk": "sample mean",
    "source_disagreement": "estimate",
    "discrepancy": "lower estimate",
    "discrepancy_max": "lower estimate",
    "optimal_risk": "estimate",
    "bound": "estimate",
    "bound_tasks": "estimate",
    "bound_chain": "estimate",
    "sampling_slack": "formula; in no sum",
    "target_nelbo": "sample mean, nats",
    "source_nelbo": "sample mean, nats",
    "kl_gap": "sample means, nats",
    "lelbo": "estimate, nats",
    "lelbo_tasks": "estimate, nats",
}
ESTIMATES = "Estimates rest on fitted models and a supremum found from below, so an inequality can fail."
MOST_ROWS_DRAWN = 8


def measured(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if figures.bound_terms(record)]


def table(record: Record) -> Table:
    """Each term at the end of each task, and how often each inequality held."""
    terms = group((row for row in record.measurements if row.task == "all"), lambda row: row.metric)
    points = sorted(row.after_task for row in terms["bound"])
    shown = [point for point in points if point % 1 == 0 or point == points[-1]]
    rows = []
    for metric in filter(terms.__contains__, KINDS):
        values = {row.after_task: row.value for row in terms[metric]}
        checks = [row.value for row in terms.get(f"{metric}_held", [])]
        verdict = f"{sum(checks):.0f} of {len(checks)}" if checks else ""
        rows.append([*map(Cell, (metric, KINDS[metric], *(_number(values[point]) for point in shown), verdict))])
    supervised, binary = record.world.get("classes"), record.world.get("binary")
    notes = [f"Risks are {'error rates' if supervised else 'squared errors a pixel, on [0, 1]'}.", ESTIMATES]
    if binary and not supervised:
        notes.append("lelbo is derived for Gaussian decoders: with binary pixels its likelihood terms stand alone.")
    if record.execution.get("bound_source") == "assumed":
        notes.append(
            "It defines no student_batch, so its source is taken as equal shares of its generators and the task."
        )
    header = ["term", "kind", *(f"task {point:g}" for point in shown), "points held"]
    return Table(f"{method_label(record)}, seed {record.seed}; {heading(record)}", header, rows, notes, label_columns=2)


def render(records: Sequence[Record]) -> str:
    return write([table(record) for record in measured(records)])


def draw(records: Sequence[Record], out: Path) -> list[Path]:
    """Each run's curves in its folder and, for a few runs, all together in `out`."""
    runs = measured(records)
    stems = {out / record.run / "bounds": [record] for record in runs}
    if 1 < len(runs) <= MOST_ROWS_DRAWN:
        stems[out / f"bounds_{runs[0].sequence}_{runs[0].budget}"] = runs
    drawn = ((stem, figures.bound_curves(shown)) for stem, shown in stems.items())
    return [path for stem, figure in drawn if figure for path in figures.save(figure, stem)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
