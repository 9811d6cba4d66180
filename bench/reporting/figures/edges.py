"""DEGM's graph as an adjacency matrix."""

import numpy as np
from matplotlib.figure import Figure

from bench.records import Record
from bench.reporting.figures.canvas import canvas, name_ticks, run_title, styled


def adjacency(record: Record) -> np.ndarray:
    """Row i has the weight that node i gives to each basic node. A basic node uses itself alone."""
    weights, basic = np.zeros((len(record.tasks),) * 2), []
    for decision in record.decisions:
        node = decision.task - 1
        if decision.plan["action"] == "basic":
            basic.append(node)
            weights[node, node] = 1
        else:
            weights[node, basic] = decision.plan["edge_weights"]
    return weights


@styled
def edge_matrix(record: Record) -> Figure:
    weights = adjacency(record)
    figure = canvas(run_title(record), 2.4 + 0.4 * len(weights), 1 + 0.35 * len(weights))
    axes = figure.subplots()
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (y, x), weight in np.ndenumerate(weights):
        if weight:
            axes.text(x, y, f"{weight:.2f}", ha="center", va="center", color="white" if weight > 0.6 else "black")
    name_ticks(axes, record.tasks)
    kinds = [decision.plan["action"] for decision in record.decisions]
    axes.set_yticks(range(len(weights)), [f"{task} ({kind})" for task, kind in zip(record.tasks, kinds, strict=True)])
    axes.set(xlabel="draws on the node of", ylabel="the node of")
    return figure
