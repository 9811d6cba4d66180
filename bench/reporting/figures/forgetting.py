"""Each task's score after each task, as a heat map."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.evaluation.catalogue import declared
from bench.reporting.figures.canvas import canvas, just_learned, name_ticks, styled, wrapped
from bench.reporting.history import TaskScores
from bench.reporting.labels import brief_heading
from bench.reporting.runs import Ranking

_WIDEST_LINEAR = 5
"""The shades are logarithmic once the worst fall is this many times the median."""
_MOST_NAMED = 10
"""More tasks are numbered."""


def _falls(scores: TaskScores) -> np.ma.MaskedArray:
    """Tasks differ in difficulty, and unseen ones score far worse, so raw values would hide the forgetting."""
    merit = np.ma.masked_invalid(_learned(scores) * (declared(scores.metric).direction or 1))
    return np.fmax.accumulate(merit.filled(np.nan)) - merit


def _learned(scores: TaskScores) -> np.ndarray:
    return np.where(scores.seen, scores.values, np.nan)


def shared_scale(maps: Sequence[TaskScores]) -> Normalize:
    """One scale for a ranking, on which a method that collapses leaves the others' falls visible."""
    falls = [fall for scores in maps for fall in _falls(scores).compressed() if fall > 0] or [1]
    usual, worst = float(np.median(falls)), max(falls)
    if worst <= _WIDEST_LINEAR * usual:
        return Normalize(0, worst)
    return SymLogNorm(10 ** np.floor(np.log10(max(usual, worst / 1000))), linscale=0.5, vmin=0, vmax=worst)


@styled
def heat_map(ranking: Ranking, scores: TaskScores, scale: Normalize, width: float) -> Figure:
    """Darker is worse. Coverage has its own scale, from 0 to 1."""
    score, record = declared(scores.metric), scores.entry.first
    basis = f" ({scores.basis})" if scores.basis else ""
    title = f"{scores.entry.label}: {ranking.axis_label(score.name)}{basis}, n={scores.seeds}; {brief_heading(record)}"
    figure = canvas(title, width, 1.35 + min(0.26 * len(scores.stages), width))
    axes = figure.subplots()
    if scores.metric == "coverage":
        shades, label = axes.imshow(_learned(scores), cmap="Blues_r", aspect="auto", vmin=0, vmax=1), "coverage"
    else:
        shades, label = (
            axes.imshow(_falls(scores), cmap="Blues", aspect="auto", norm=scale),
            "fall from the task's best so far",
        )
    bar = figure.colorbar(shades, location="top", label=label, aspect=35, format="{x:g}")
    bar.minorlocator = NullLocator()
    bar.update_ticks()
    texts = {place: f"{value:{score.spec}}" for place, value in np.ndenumerate(scores.values) if not np.isnan(value)}
    size = min(7.5, 100 * (width - 1.1) / len(scores.tasks) / max(map(len, texts.values())))
    colours = shades.to_rgba(np.ma.asarray(shades.get_array()))
    for (y, x), text in texts.items() if size >= 3 else ():
        ink = "0.45" if not scores.seen[y, x] else "white" if colours[y, x, 1] < 0.55 else "black"
        axes.text(x, y, text, ha="center", va="center", size=size, color=ink, in_layout=False)
    if len(record.tasks) <= _MOST_NAMED:
        name_ticks(axes, [ranking.name(task) for task in scores.tasks])
        axes.set_yticks(
            range(len(scores.stages)), [wrapped(just_learned(ranking, record, s), 1) for s in scores.stages]
        )
    else:
        for axis, places in ((axes.xaxis, range(1, len(scores.tasks) + 1)), (axes.yaxis, scores.stages)):
            every = len(places) // _MOST_NAMED + 1
            axis.set_ticks(range(0, len(places), every), [str(place) for place in places[::every]])
    axes.set(xlabel="test set", ylabel="after learning" if len(scores.stages) > 2 else "")
    return figure
