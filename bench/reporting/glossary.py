"""What the site's names mean, for a reader who has not opened the manual."""

from collections.abc import Sequence

from bench.evaluation.catalogue import COSTS, SCORES, usual_columns
from bench.records import Record
from bench.reporting.runs import Ranking
from bench.spec.sequence import load_sequence, sequence_names

BUDGETS = {
    "paper": "Full-size networks, the full schedule and whole datasets. Only these runs are held against the papers.",
    "small": "Reduced: narrower networks and fewer images and epochs, enough for legible samples on a CPU.",
    "quick": "Reduced: at most a few thousand images a task. It shows the trends, not the final numbers.",
    "smoke": "Reduced to seconds. It shows that a method runs, and its scores mean nothing.",
}
_LINEAGE = (
    "This project's own method, from neither paper: one small frozen node a task. It brings its own networks and "
    "schedule, so part of any lead may be theirs."
)

Terms = dict[str, dict[str, str]]
"""Kind -> name -> meaning."""


def sequence_meaning(record: Record) -> str:
    described = f"{load_sequence(record.sequence).description}. " if record.sequence in sequence_names() else ""
    return f"{described}Tasks: {', '.join(record.tasks)}."


def score_terms(metrics: Sequence[str]) -> dict[str, str]:
    return {score.axis_label: score.meaning for score in [*SCORES, *COSTS] if score.name in metrics}


def terms_of(rankings: Sequence[Ranking]) -> Terms:
    """Only those that these rankings' tables use."""
    runs = [entry.first for ranking in rankings for entry in ranking.entries]
    shown = [score.metric for ranking in rankings for score in ranking.overall(*usual_columns([*SCORES, *COSTS]))]
    methods = {
        "lineage": _LINEAGE * any(run.method == "lineage" and not run.method_hash for run in runs),
        "own networks": "The method replaces the sequence's networks or schedule with its own."
        * any(run.own_networks for run in runs),
        "ceiling": "Trained on all tasks at once, so it has nothing to forget." * any(run.ceiling for run in runs),
    }
    return {
        "Sequences of tasks": {ranking.first.sequence: sequence_meaning(ranking.first) for ranking in rankings},
        "Budgets": {name: text for name, text in BUDGETS.items() if any(run.budget == name for run in runs)},
        "Methods": {name: text for name, text in methods.items() if text},
        "Scores and costs (↑ higher is better, ↓ lower is better)": score_terms(shown),
    }
