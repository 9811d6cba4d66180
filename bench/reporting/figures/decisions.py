"""How a model grew."""

from typing import Any

from matplotlib.figure import Figure

from bench.records import Record
from bench.reporting.figures.canvas import canvas, look, name_ticks, run_title, styled, wrapped


def _numbers(value: Any) -> list[float]:
    """A user's method may put anything in a plan."""
    items = value if isinstance(value, list) else [value]
    return items if all(isinstance(item, int | float) for item in items) else []


@styled
def expansion_scores(record: Record) -> Figure | None:
    """Each component's score on each new task, against the threshold that decides whether the model grows."""
    plans = {decision.task: decision.plan for decision in record.decisions if not decision.step}
    scores = {task: found for task, plan in plans.items() if (found := _numbers(plan.get("scores")))}
    if not scores:
        return None
    figure = canvas(run_title(record), max(4.4, 2 + 0.5 * len(record.tasks)), 2.9)
    axes = figure.subplots()
    for component in range(max(map(len, scores.values()))):
        points = [(task, row[component]) for task, row in scores.items() if component < len(row)]
        style = look(component)
        axes.plot(*zip(*points, strict=True), **style, label=f"component {component + 1}")
    limits = [(task, limit) for task in scores for limit in _numbers(plans[task].get("threshold"))]
    if limits:
        at, heights = zip(*limits, strict=True)
        axes.hlines(heights, [x - 0.5 for x in at], [x + 0.5 for x in at], "0.3", "dashed", label="threshold", lw=1)
    actions = [plans.get(index, {}).get("action") for index in range(1, len(record.tasks) + 1)]
    name_ticks(axes, [f"{t}: {a}" if a else t for t, a in zip(record.tasks, actions, strict=True)], start=1)
    axes.set(xlim=(0.5, len(record.tasks) + 0.5), ylabel="score on the new task")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.4)
    return figure


@styled
def node_graph(record: Record) -> Figure | None:
    """DEGM's graph: basic nodes above, specific nodes below, and the weight of each edge."""
    nodes = [decision for decision in record.decisions if decision.plan.get("action") in ("basic", "specific")]
    if not nodes:
        return None
    figure = canvas(run_title(record), max(4.4, 0.8 + 0.8 * len(nodes)), 2.5)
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
        style = look(0 if top else 1)
        axes.plot([node.task], [float(top)], **style, markersize=16)
        axes.text(node.task, float(top), str(node.task), color="white", ha="center", va="center_baseline")
        name = wrapped(record.tasks[node.task - 1], 0.8)
        axes.text(node.task, 1.17 if top else -0.17, name, ha="center", va="bottom" if top else "top", size=8)
    axes.set(xlim=(0.5, len(record.tasks) + 0.5), ylim=(-0.45, 1.45), xticks=[])
    axes.set_yticks([0, 1], ["specific", "basic"])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure
