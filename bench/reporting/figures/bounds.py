"""The bounds' terms over training."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bench.records import Record
from bench.reporting.figures.canvas import canvas, look, styled, wrapped
from bench.reporting.labels import brief_heading, method_label
from bench.reporting.runs import group

BOUND_PANELS = {
    "Terms": ("target_risk", "source_risk", "discrepancy", "discrepancy_max", "optimal_risk"),
    "Bounds on the target risk": ("target_risk", "bound", "bound_chain"),
    "Likelihood (nats)": ("target_nelbo", "lelbo", "source_nelbo"),
    "KL gap (nats)": ("kl_gap",),
}


def bound_terms(record: Record, task: str = "all") -> dict[str, list[tuple[float, float]]]:
    """Term -> its points, in training order."""
    terms = {term for panel in BOUND_PANELS.values() for term in panel}
    rows = group((row for row in record.measurements if row.task == task and row.metric in terms), lambda r: r.metric)
    return {term: sorted((row.after_task, row.value) for row in points) for term, points in rows.items()}


@styled
def bound_curves(records: Record | Sequence[Record], task: str = "all") -> Figure | None:
    """Risks, discrepancies and bounds over training: a row a run, on shared scales. None if no run measured any."""
    runs = [records] if isinstance(records, Record) else records
    measured = [(record, curves) for record in runs if (curves := bound_terms(record, task))]
    if not measured:
        return None
    present = {term for _, curves in measured for term in curves}
    panels = {name: terms for name, terms in BOUND_PANELS.items() if present & set(terms) - {"target_risk"}}
    panels = panels or {"Terms": ("target_risk",)}
    title = "; ".join(dict.fromkeys(brief_heading(record) for record, _ in measured))
    title = f"Estimated bounds{'' if task == 'all' else f' for {task}'}; {title}"
    figure = canvas(title, max(2.9 * len(panels), 4.5), 2.3 * len(measured) + 0.7)
    # Each legend has a cell of its own: hung from the axes above, it would push labels out of the figure.
    cells = figure.add_gridspec(2, 1, height_ratios=[2.3 * len(measured), 0.45])
    grid = cells[0].subgridspec(len(measured), len(panels)).subplots(squeeze=False, sharex=True, sharey="col")
    keys = cells[1].subgridspec(1, len(panels)).subplots(squeeze=False)[0]
    for column, key, (name, terms) in zip(grid.T, keys, panels.items(), strict=True):
        lines = {}
        for axes, (record, curves) in zip(column, measured, strict=True):
            for index, term in enumerate(terms):
                if term in curves:
                    [lines[term]] = axes.plot(
                        *zip(*curves[term], strict=True), **look(index, line=True), markersize=3, lw=1.2
                    )
            for boundary in range(1, len(record.tasks)):
                axes.axvline(boundary, color="0.85", lw=0.8, zorder=0)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.locator_params("y", nbins=5)  # or the ticks, and so the margins, change after the layout
        column[0].set_title(name)
        column[-1].set_xlabel("tasks learned")
        key.set_axis_off()
        key.legend(list(lines.values()), list(lines), loc="center", ncols=2).set_in_layout(False)
    for row, (record, _) in zip(grid, measured, strict=True):
        row[0].set_ylabel(wrapped(f"{method_label(record)}, seed {record.seed}", 1.6))
    return figure
