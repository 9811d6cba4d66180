"""Figures from records. Series differ in shape as well as colour, so each reads in grey and to colour-blind eyes."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from bench.evaluation.catalogue import declared
from bench.records import Matrix, Record
from bench.reporting import seeds
from bench.reporting.formats import one_line
from bench.reporting.published import LAYOUTS
from bench.reporting.runs import Entry, Measure, Ranking, group, heading, method_label, setting_text
from bench.reporting.sweep import Sweep
from bench.reporting.verdicts import Comparison

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a $ in a name stays text
}
_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^DvPX<>ph*"
_DASHES = ("-", "--", "-.", ":")

BOUND_PANELS = {
    "Terms": ("target_risk", "source_risk", "discrepancy", "discrepancy_max", "optimal_risk"),
    "Bounds on the target risk": ("target_risk", "bound", "bound_chain"),
    "Likelihood (nats)": ("target_nelbo", "lelbo", "source_nelbo"),
    "KL gap (nats)": ("kl_gap",),
}


@rc_context(_STYLE)
def save(figure: Figure, stem: Path) -> list[Path]:
    """Writes `stem`.png and `stem`.pdf, with no date in them, so that an unchanged figure is an unchanged file."""
    png, pdf = (stem.with_name(f"{stem.name}.{suffix}") for suffix in ("png", "pdf"))
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(png, dpi=150)
    figure.set_layout_engine(None)
    figure.savefig(pdf, metadata={"CreationDate": None})
    return [png, pdf]


def _figure(title: str, width: float, height: float) -> Figure:
    lines = textwrap.wrap(one_line(title), int(width * 13), break_on_hyphens=False)
    figure = Figure(figsize=(width, height + 0.16 * len(lines)), layout="constrained")
    figure.suptitle("\n".join(lines))
    return figure


def _title(record: Record) -> str:
    return f"{method_label(record)}, seed {record.seed}; {heading(record)}"


def _look(index: int, line: bool = False) -> dict[str, Any]:
    colour = _OKABE_ITO[index % len(_OKABE_ITO)]
    hollow = index // len(_MARKERS) % 2
    return {
        "color": colour,
        "marker": _MARKERS[index % len(_MARKERS)],
        "markerfacecolor": "white" if hollow else colour,
        "linestyle": _DASHES[index % len(_DASHES)] if line else "none",
    }


def _name_ticks(axes: Axes, names: Sequence[str], start: int = 0) -> None:
    labels = [one_line(name) for name in names]
    axes.set_xticks(range(start, start + len(names)), labels, rotation=30, ha="right", rotation_mode="anchor")


def bound_terms(record: Record, task: str = "all") -> dict[str, list[tuple[float, float]]]:
    """Term -> its points, in training order."""
    terms = {term for panel in BOUND_PANELS.values() for term in panel}
    rows = group((row for row in record.measurements if row.task == task and row.metric in terms), lambda r: r.metric)
    return {term: sorted((row.after_task, row.value) for row in points) for term, points in rows.items()}


@rc_context(_STYLE)
def bound_curves(records: Record | Sequence[Record], task: str = "all") -> Figure | None:
    """Risks, discrepancies and bounds over training: a row a run, on shared scales. None if no run measured any."""
    runs = [records] if isinstance(records, Record) else records
    measured = [(record, curves) for record in runs if (curves := bound_terms(record, task))]
    if not measured:
        return None
    present = {term for _, curves in measured for term in curves}
    panels = {name: terms for name, terms in BOUND_PANELS.items() if present & set(terms) - {"target_risk"}}
    panels = panels or {"Terms": ("target_risk",)}
    title = "; ".join(dict.fromkeys(heading(record) for record, _ in measured))
    title = f"Estimated bounds{'' if task == 'all' else f' for {task}'}; {title}"
    figure = _figure(title, max(2.9 * len(panels), 4.5), 2.3 * len(measured) + 0.7)
    grid = figure.subplots(len(measured), len(panels), squeeze=False, sharex=True, sharey="col")
    for column, (name, terms) in zip(grid.T, panels.items(), strict=True):
        lines = {}
        for axes, (record, curves) in zip(column, measured, strict=True):
            for index, term in enumerate(terms):
                if term in curves:
                    [lines[term]] = axes.plot(
                        *zip(*curves[term], strict=True), **_look(index, line=True), markersize=3, lw=1.2
                    )
            for boundary in range(1, len(record.tasks)):
                axes.axvline(boundary, color="0.85", lw=0.8, zorder=0)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        column[0].set_title(name)
        column[-1].set_xlabel("tasks learned")
        column[-1].legend(list(lines.values()), list(lines), loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=2)
    for row, (record, _) in zip(grid, measured, strict=True):
        row[0].set_ylabel(textwrap.fill(f"{one_line(method_label(record))}, seed {record.seed}", 30))
    return figure


class _MeanMatrix:
    """An entry's forgetting matrices, averaged over its seeds."""

    def __init__(self, record: Record, matrices: list[Matrix]) -> None:
        self.metric, self.samples, self.stages = matrices[0].metric, matrices[0].eval_samples, sorted(matrices[0].rows)
        alike = [matrix.rows for matrix in matrices if matrix.eval_samples == self.samples]
        self.seeds, self.tasks = len(alike), list(dict.fromkeys(record.tasks))
        cells = [[[rows.get(s, {}).get(t, np.nan) for t in self.tasks] for s in self.stages] for rows in alike]
        self.values = np.mean(cells, axis=0)
        self.seen = np.array([[record.ceiling or t in record.tasks[:s] for t in self.tasks] for s in self.stages])
        # Tasks differ in difficulty, and unseen ones score far worse, so raw values would hide the forgetting.
        merit = np.ma.masked_invalid(np.where(self.seen, self.values, np.nan) * (declared(self.metric).direction or 1))
        self.lost = merit.max(axis=0) - merit


def _mean_matrix(entry: Entry) -> _MeanMatrix | None:
    matrices = [record.matrix for record in entry.done if record.matrix and record.matrix.rows]
    return _MeanMatrix(entry.first, matrices) if matrices else None


def worst_forgetting(entries: Sequence[Entry]) -> float:
    return max((matrix.lost.filled(0).max() for entry in entries if (matrix := _mean_matrix(entry))), default=0)


@rc_context(_STYLE)
def forgetting_matrix(entry: Entry, darkest: float = 0) -> Figure | None:
    """Every test set after every task. Figures given the same `darkest`, such as `worst_forgetting`, share a scale."""
    matrix, record = _mean_matrix(entry), entry.first
    if not matrix:
        return None
    darkest = darkest or worst_forgetting([entry]) or 1
    spec, samples = declared(matrix.metric).spec, f", {matrix.samples} samples" if matrix.samples else ""
    title = f"{entry.label}: {declared(matrix.metric).axis_label}{samples}, n={matrix.seeds}; {heading(record)}"
    figure = _figure(title, max(4.4, 1.5 + 0.58 * len(matrix.tasks)), 1.2 + 0.34 * len(matrix.stages))
    axes = figure.subplots()
    axes.imshow(matrix.lost, cmap="Blues", aspect="auto", vmin=0, vmax=darkest)
    for (y, x), value in np.ndenumerate(matrix.values):
        if not np.isnan(value):
            ink = "0.5" if not matrix.seen[y, x] else "white" if matrix.lost[y, x] > 0.6 * darkest else "black"
            axes.text(x, y, f"{value:{spec}}", ha="center", va="center", size=7.5, color=ink, in_layout=False)
    _name_ticks(axes, matrix.tasks)
    learned = ["all at once" if record.ceiling else one_line(record.tasks[stage - 1]) for stage in matrix.stages]
    axes.set_yticks(range(len(learned)), learned)
    axes.set(xlabel=f"test set (darkest: {darkest:{spec}} from its best)", ylabel="after learning")
    return figure


def _numbers(value: Any) -> list[float]:
    """A user's method may put anything in a plan."""
    items = value if isinstance(value, list) else [value]
    return items if all(isinstance(item, int | float) for item in items) else []


@rc_context(_STYLE)
def expansion_scores(record: Record) -> Figure | None:
    """Each component's score on each new task, against the threshold that decides whether the model grows."""
    plans = {decision.task: decision.plan for decision in record.decisions if not decision.step}
    scores = {task: found for task, plan in plans.items() if (found := _numbers(plan.get("scores")))}
    if not scores:
        return None
    figure = _figure(_title(record), max(4.4, 2 + 0.5 * len(record.tasks)), 2.9)
    axes = figure.subplots()
    for component in range(max(map(len, scores.values()))):
        points = [(task, row[component]) for task, row in scores.items() if component < len(row)]
        look = _look(component)
        axes.plot(*zip(*points, strict=True), **look, label=f"component {component + 1}")
    limits = [(task, limit) for task in scores for limit in _numbers(plans[task].get("threshold"))]
    if limits:
        at, heights = zip(*limits, strict=True)
        axes.hlines(heights, [x - 0.5 for x in at], [x + 0.5 for x in at], "0.3", "dashed", label="threshold", lw=1)
    actions = [plans.get(index, {}).get("action") for index in range(1, len(record.tasks) + 1)]
    _name_ticks(axes, [f"{t}: {a}" if a else t for t, a in zip(record.tasks, actions, strict=True)], start=1)
    axes.set(xlim=(0.5, len(record.tasks) + 0.5), ylabel="score on the new task")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.4)
    return figure


@rc_context(_STYLE)
def node_graph(record: Record) -> Figure | None:
    """DEGM's graph: basic nodes above, specific nodes below, and the weight of each edge."""
    nodes = [decision for decision in record.decisions if decision.plan.get("action") in ("basic", "specific")]
    if not nodes:
        return None
    figure = _figure(_title(record), max(4.4, 0.8 + 0.8 * len(nodes)), 2.5)
    axes = figure.subplots()
    basic = [node.task for node in nodes if node.plan["action"] == "basic"]
    for index, node in enumerate(nodes):
        top = node.plan["action"] == "basic"
        weights = _numbers(node.plan.get("edge_weights"))
        for source, weight in zip(basic, weights, strict=False):
            if weight:
                axes.plot([source, node.task], [1, 0], color="0.45", lw=0.5 + 3 * min(abs(weight), 1), zorder=1)
                along = 0.3 + 0.16 * (sum(earlier.task not in basic for earlier in nodes[:index]) % 2)
                spot = source + along * (node.task - source), 1 - along
                box = {"fc": "white", "ec": "none", "pad": 0.8}
                axes.text(*spot, f"{weight:.2f}", ha="center", va="center", size=7.5, bbox=box)
        look = _look(0 if top else 1)
        axes.plot([node.task], [float(top)], **look, markersize=16)
        axes.text(node.task, float(top), str(node.task), color="white", ha="center", va="center_baseline")
        name = textwrap.fill(one_line(record.tasks[node.task - 1]), 12)
        axes.text(node.task, 1.17 if top else -0.17, name, ha="center", va="bottom" if top else "top", size=8)
    axes.set(xlim=(0.5, len(record.tasks) + 0.5), ylim=(-0.45, 1.45), xticks=[])
    axes.set_yticks([0, 1], ["specific", "basic"])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _point(entry: Entry, score: Measure) -> tuple[float, float]:
    values = entry.scores[score]
    return seeds.mean(values), seeds.half_interval(values) or 0


@rc_context(_STYLE)
def quality_against_cost(ranking: Ranking) -> Figure | None:
    quality, costs = ranking.headline, ranking.overall("parameters", "train_seconds")
    shown = [entry for entry in ranking.entries if quality in entry.scores]
    if not quality or not costs or len(shown) < 2:
        return None
    figure = _figure(ranking.title, 7.5, 2.9 + 0.19 * (len(shown) // 3 + 1))
    handles = {}
    for axes, cost in zip(figure.subplots(1, len(costs), squeeze=False, sharey=True)[0], costs, strict=True):
        for index, entry in enumerate(shown):
            if cost in entry.scores:
                spent, look = _point(entry, cost)[0], _look(index)
                handles[one_line(entry.label)] = axes.errorbar(spent, *_point(entry, quality), **look, lw=0.8)[0]
        low, high = axes.dataLim.intervalx
        if 0 < 10 * low < high:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if low >= 1000 else "{x:g}")
        axes.set(xlabel=cost.metric, ylabel=declared(quality.metric).axis_label if cost is costs[0] else "")
    figure.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=3)
    return figure


@rc_context(_STYLE)
def sweep_curves(sweep: Sweep) -> Figure | None:
    """Quality, components, parameters and time at each value of the setting."""
    if not sweep.headline:
        return None
    scores = [*sweep.overall(sweep.headline.metric)[:1], *sweep.overall("components", "parameters", "train_seconds")]
    values = list(dict.fromkeys(setting_text(sweep.value(entry.first)) for entry in sweep.entries))
    figure = _figure(sweep.title, max(2.4 * len(scores), 4.4) + 0.06 * max(map(len, values)), 1.5 + 0.3 * len(values))
    handles = {}
    row = figure.subplots(1, len(scores), squeeze=False, sharey=True)[0]
    for axes, score in zip(row, scores, strict=True):
        for index, (label, members) in enumerate(group(sweep.entries, lambda entry: entry.label).items()):
            if measured := [entry for entry in members if score in entry.scores]:
                means, spreads = zip(*(_point(entry, score) for entry in measured), strict=True)
                places = [values.index(setting_text(sweep.value(entry.first))) for entry in measured]
                look = _look(index)
                handles[one_line(label)] = axes.errorbar(means, places, xerr=spreads, **look, lw=0.8)[0]
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=score.metric == "components", min_n_ticks=1))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if score.metric == "parameters" else "{x:g}")
        axes.grid(axis="y", color="0.9")
        axes.set_xlabel(declared(score.metric).axis_label)
    row[0].set_yticks(range(len(values)), [one_line(value) for value in values])
    row[0].set(ylabel=sweep.setting, ylim=(len(values) - 0.5, -0.5))
    figure.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=4)
    return figure


@rc_context(_STYLE)
def published_against_ours(comparisons: Sequence[Comparison]) -> Figure | None:
    """The gap of each summary cell of one table, in units of its tolerance."""
    shown = [(c, c.gap) for c in comparisons if c.gap is not None and c.cell.task in ("mean", "all")]
    if not shown:
        return None
    figure = _figure(f"{LAYOUTS[shown[0][0].cell.table].title}: ours less published", 6.5, 0.9 + 0.22 * len(shown))
    axes = figure.subplots()
    axes.axvspan(-1, 1, color="0.88")
    axes.axvline(0, color="0.5", lw=0.8)
    for place, (comparison, gap) in enumerate(shown):
        spread = (seeds.half_interval(comparison.values) or 0) / comparison.tolerance
        look = _look(0 if comparison.verdict == "agrees" else 1)
        axes.errorbar(gap / comparison.tolerance, place, xerr=spread, **look, lw=0.8)
    axes.set_yticks(range(len(shown)), [f"{c.cell.method}, {c.cell.sequence}, {c.cell.metric}" for c, _ in shown])
    axes.set(xlabel="gap / tolerance (the grey band agrees)", ylim=(len(shown) - 0.5, -0.5))
    return figure
