"""A run's training losses, and their named terms."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from bench.records import Record
from bench.records.curves import Curve
from bench.reporting.figures.canvas import canvas, look, styled, wrapped
from bench.reporting.labels import brief_heading
from bench.reporting.runs import Entry, group

MOST_PANELS = 24


@styled
def loss_curves(entry: Entry, record: Record, curves: Sequence[Curve], width: float) -> Figure | None:
    """A panel for each phase and term, since their scales differ. A line breaks where a task ends."""
    every = list(group(curves, lambda curve: curve.phase + (f": {curve.term}" if curve.term else "")).items())
    if not (panels := every[:MOST_PANELS]):
        return None
    columns = min(len(panels), int(width / 1.6))
    rows = -(-len(panels) // columns)
    shown = f" ({len(panels)} of {len(every)})" * (len(panels) < len(every))
    title = f"Training losses{shown} of {entry.label}, seed {record.seed}; {brief_heading(record)}"
    figure = canvas(title, width, 0.5 + rows * (1.5 if columns == 1 else 1.1))
    ends = [max(curve.steps[-1] for curve in task) for task in group(curves, lambda curve: curve.task).values()]
    for place, (name, parts) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place, xlim=(0, ends[-1] * 1.02))
        for curve in parts:
            alone = len(curve.steps) == 1
            axes.plot(curve.steps, curve.means, color=look(bool(curve.term))["color"], lw=0.8, marker="." * alone)
        axes.vlines(ends[:-1], 0, 1, transform=axes.get_xaxis_transform(), color="0.85", lw=0.8, zorder=0)
        axes.set_title(wrapped(name, width / columns - 0.4))
        axes.locator_params(nbins=3)
        axes.ticklabel_format(useOffset=False)
    figure.supxlabel("steps; a grey line ends a task" if len(ends) > 1 else "steps", fontsize="medium")
    return figure
