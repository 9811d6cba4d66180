"""Methods on one plot: against tasks learned, against cost, and along a sweep."""

from collections.abc import Callable

from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from bench.evaluation.catalogue import LOWER, declared
from bench.reporting import seeds
from bench.reporting.figures.canvas import canvas, legend_below, look, styled
from bench.reporting.formats import one_line
from bench.reporting.history import curve
from bench.reporting.labels import brief_heading, setting_text
from bench.reporting.measures import Measure
from bench.reporting.runs import Entry, Ranking, RealImages, group, unequal_times
from bench.reporting.sweep import Sweep


def _point(values: seeds.BySeed) -> tuple[float, float]:
    return seeds.mean(values), seeds.half_interval(values) or 0


def _costs(ranking: Ranking, *metrics: str) -> list[Measure]:
    """With training time, where the times compare."""
    return ranking.overall(*metrics, *["train_seconds"] * (not unequal_times(ranking.entries)))


def _spread_out(axis: Axis, low: float, high: float, set_scale: Callable[[str], None]) -> None:
    """Logarithmic, where one large value would flatten the rest."""
    if 0 < 10 * low < high:
        set_scale("log")
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _title(ranking: Ranking, entries: list[Entry], score: Measure) -> str:
    counts = sorted({len(entry.done) for entry in entries if not isinstance(entry, RealImages)})
    means = f"mean of {counts[0]}{f' to {counts[-1]}' if counts[1:] else ''} seeds" if counts[-1] > 1 else "one seed"
    features = f"; {score.extractor} features" if score.extractor else ""
    return f"{brief_heading(ranking.first)}{features}; {means}"


@styled
def score_curves(ranking: Ranking, score: Measure, width: float) -> Figure | None:
    """A score after each task. A ceiling has only its last point. None where no method has two."""
    curves = [(entry, curve(entry, score)) for entry in [*ranking.entries, *ranking.real]]
    if not any(len(points) > 1 for _, points in curves[: len(ranking.entries)]):
        return None
    figure = canvas(_title(ranking, [entry for entry, points in curves if points], score), width, 0.62 * width)
    axes, handles = figure.subplots(), dict[str, Artist]()
    for index, (entry, points) in enumerate(curves):
        style = look(index, line=not entry.first.ceiling)
        style.update(markersize=7 if entry.first.ceiling else 4, lw=1.2)
        if isinstance(entry, RealImages):
            style = {"color": "0.7", "lw": 3, "zorder": 1}
        if points:
            [handles[entry.label]] = axes.plot(list(points), [seeds.mean(at) for at in points.values()], **style)
    if declared(score.metric).direction == LOWER:
        means = [seeds.mean(at) for entry, points in curves if entry in ranking.entries for at in points.values()]
        if axes.dataLim.ymin > 0:
            _spread_out(axes.yaxis, min(means), max(means), axes.set_yscale)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="tasks learned", ylabel=ranking.axis_label(score.metric))
    legend_below(figure, handles)
    return figure


@styled
def quality_against_cost(ranking: Ranking, width: float) -> Figure | None:
    quality, costs = ranking.headline, _costs(ranking, "parameters")
    shown = [entry for entry in ranking.entries if quality in entry.scores and not entry.first.outside]
    if not quality or not costs or len(shown) < 2:
        return None
    figure = canvas(_title(ranking, shown, quality), width, min(0.62 * width, 2.8))
    handles: dict[str, Artist] = {}
    for axes, cost in zip(figure.subplots(1, len(costs), squeeze=False, sharey=True)[0], costs, strict=True):
        for index, entry in enumerate(ranking.entries):
            if entry in shown and cost in entry.scores:
                spent, score = seeds.mean(entry.scores[cost]), _point(entry.scores[quality])
                handles[entry.label] = axes.errorbar(spent, *score, **look(index), markersize=5, lw=0.8)[0]
        low, high = axes.dataLim.intervalx
        _spread_out(axes.xaxis, low, high, axes.set_xscale)
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if low >= 1000 else "{x:g}")
        axes.set(
            xlabel=ranking.name(cost.metric), ylabel=ranking.axis_label(quality.metric) if cost is costs[0] else ""
        )
    legend_below(figure, handles)
    return figure


@styled
def sweep_curves(sweep: Sweep) -> Figure | None:
    """Quality, components, parameters and time at each value of the setting."""
    if not sweep.headline:
        return None
    scores = [*sweep.overall(sweep.headline.metric)[:1], *_costs(sweep, "components", "parameters")]
    values = list(dict.fromkeys(setting_text(sweep.value(entry.first)) for entry in sweep.entries))
    figure = canvas(sweep.title, max(2.4 * len(scores), 4.4) + 0.06 * max(map(len, values)), 1 + 0.3 * len(values))
    handles: dict[str, Artist] = {}
    row = figure.subplots(1, len(scores), squeeze=False, sharey=True)[0]
    for axes, score in zip(row, scores, strict=True):
        for index, (label, members) in enumerate(group(sweep.entries, lambda entry: entry.label).items()):
            if measured := [entry for entry in members if score in entry.scores]:
                means, spreads = zip(*(_point(entry.scores[score]) for entry in measured), strict=True)
                places = [values.index(setting_text(sweep.value(entry.first))) for entry in measured]
                style = look(index)
                handles[label] = axes.errorbar(means, places, xerr=spreads, **style, lw=0.8)[0]
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=score.metric == "components", min_n_ticks=1))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if score.metric == "parameters" else "{x:g}")
        axes.grid(axis="y", color="0.9")
        axes.set_xlabel(declared(score.metric).axis_label)
    row[0].set_yticks(range(len(values)), [one_line(value) for value in values])
    row[0].set(ylabel=sweep.setting, ylim=(len(values) - 0.5, -0.5))
    legend_below(figure, handles)
    return figure
