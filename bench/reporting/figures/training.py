"""Curves over training, with a line for each configuration, as the papers draw them."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bench.records import Record
from bench.reporting.figures.canvas import canvas, legend_below, look, styled, wrapped
from bench.reporting.runs import Entry, group

Points = list[tuple[float, float]]
"""Tasks learned, and a value."""
Curve = Callable[[Record], Points]


def _errors(record: Record, tasks: Callable[[int], Sequence[str]]) -> Points:
    """The squared error of an image, summed over those of the tasks learned that `tasks` names."""
    if not record.matrix or record.matrix.metric != "mse":
        return []
    pixels, rows = record.world["size"] ** 2 * record.world["channels"], sorted(record.matrix.rows.items())
    return [(after, pixels * sum(row[task] for task in tasks(after))) for after, row in rows if tasks(after)]


def accumulated_error(record: Record) -> Points:
    return _errors(record, lambda after: record.tasks[:after])


def error_on(task: str) -> Curve:
    """From when it is learned."""
    return lambda record: _errors(record, lambda after: [task] * (task in record.tasks[:after]))


@styled
def training_curves(title: str, lines: Mapping[str, Entry], panels: Mapping[str, Curve]) -> Figure | None:
    """`panels` are keyed by what their y axis shows. A line is the mean over its seeds."""
    figure = canvas(title, max(4.4, 3.2 * len(panels)), 2.6)
    handles: dict[str, Artist] = {}
    row = figure.subplots(1, len(panels), squeeze=False, sharex=True)[0]
    colours = list(dict.fromkeys(entry.label for entry in lines.values()))
    orders = list(dict.fromkeys(tuple(entry.first.tasks) for entry in lines.values()))
    for axes, (meaning, curve) in zip(row, panels.items(), strict=True):
        for label, entry in lines.items():
            points = group(sorted(point for record in entry.done for point in curve(record)), lambda point: point[0])
            # Earlier markers are larger, and so show from under an equal line.
            style = look(place := colours.index(entry.label), line=True) | {"markersize": max(3, 5 - place)}
            if len(orders) > 1:
                style["linestyle"] = look(orders.index(tuple(entry.first.tasks)), line=True)["linestyle"]
            if points:
                means = [fmean(value for _, value in same) for same in points.values()]
                [handles[label]] = axes.plot(list(points), means, **style, lw=1.2)
        axes.xaxis.set_major_locator(MaxNLocator(integer=axes.dataLim.width > 1))
        axes.set(xlabel="tasks learned", ylabel=wrapped(meaning, 2))
    if not handles:
        return None
    legend_below(figure, handles)
    return figure
