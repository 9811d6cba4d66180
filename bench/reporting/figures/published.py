"""Our values against the papers'."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from bench.reporting import seeds
from bench.reporting.figures.canvas import canvas, look, styled
from bench.reporting.published import LAYOUTS
from bench.reporting.verdicts import Comparison


@styled
def published_against_ours(comparisons: Sequence[Comparison]) -> Figure | None:
    """The gap of each summary cell of one table, in units of its tolerance."""
    shown = [(c, c.gap) for c in comparisons if c.gap is not None and c.cell.task in ("mean", "all")]
    if not shown:
        return None
    figure = canvas(f"{LAYOUTS[shown[0][0].cell.table].title}: ours less published", 5, 0.9 + 0.22 * len(shown))
    axes = figure.subplots()
    axes.axvspan(-1, 1, color="0.88")
    axes.axvline(0, color="0.5", lw=0.8)
    for place, (comparison, gap) in enumerate(shown):
        spread = (seeds.half_interval(comparison.values) or 0) / comparison.tolerance
        style = look(0 if comparison.verdict == "agrees" else 1)
        axes.errorbar(gap / comparison.tolerance, place, xerr=spread, **style, lw=0.8)
    axes.set_yticks(range(len(shown)), [f"{c.cell.method}, {c.cell.sequence}, {c.cell.metric}" for c, _ in shown])
    axes.set(xlabel="gap / tolerance (the grey band agrees)", ylim=(len(shown) - 0.5, -0.5))
    return figure
