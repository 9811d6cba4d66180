"""The columns that a ranking can fill, and their names."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bench.evaluation.catalogue import COSTS, SCORES, UNRANKED, Direction, declared, usual_columns
from bench.reporting.measures import Measure
from bench.reporting.runs import Ranking

_SHORT = {"stored_bytes": "stored", "train_seconds": "train (s)"}


class Column(NamedTuple):
    score: Measure
    stem: str
    """The metric, or in a table of one metric the task."""
    name: str
    """With its basis, where the table has more than one."""
    key: str
    """Its name in CSV, which has no notes to give the basis in."""
    spread: bool = True
    """False for a cost, which has no interval and is not ranked."""
    digits: int | None = None

    @property
    def direction(self) -> Direction:
        return declared(self.score.metric).direction if self.spread else UNRANKED

    @property
    def heading(self) -> str:
        return self.name + declared(self.score.metric).arrow * self.spread

    @property
    def spec(self) -> str:
        return self.score.spec if self.digits is None else f"{'' if self.spread else ','}.{self.digits}f"

    @property
    def names(self) -> list[str]:
        """What a user may call it, the most exact first."""
        return [name.lower() for name in (self.name, self.stem, self.score.metric)]


def columns_of(
    ranking: Ranking,
    metric: str | None,
    scores: Sequence[str] = tuple(usual_columns(SCORES)),
    costs: Sequence[str] = tuple(usual_columns(COSTS)),
) -> list[Column]:
    """The scores over all tasks, or else one metric task by task, and then the costs."""
    if metric is None:
        quality = ranking.overall(*scores)
    else:
        by_task = [score for score in ranking.scores if score.metric == metric and score.task not in ("mean", "all")]
        quality = by_task + ranking.overall(metric)
    versions = Counter(score[:2] for score in quality)
    sample_bases = {score[2:5] for score in quality if score.extractor}

    def column(score: Measure) -> Column:
        stem = score.task if metric and score.task != "all" else score.metric
        twins = [other for other in quality if other[:4] == score[:4]]
        parts = [
            score.basis,
            f"weights {score.weights or 'unknown'}" * any(twin.weights != score.weights for twin in twins),
            f"in {score.fall_in}" * any(twin.fall_in != score.fall_in for twin in twins),
        ]
        full, is_alone = f"{stem} ({', '.join(filter(None, parts))})", versions[score[:2]] == 1
        name = stem if is_alone and (not score.extractor or len(sample_bases) == 1) else full
        key = full if score.extractor else name
        # A task may be called anything, `seeds` included, so its key also carries the metric's name.
        return Column(
            score,
            stem,
            name,
            key if stem == score.metric and score.task in ("mean", "all") else f"{score.metric}:{key}",
        )

    spent = [(cost, _SHORT.get(cost.metric, cost.metric)) for cost in ranking.overall(*costs) if cost.metric != metric]
    return [*map(column, quality), *(Column(cost, name, name, cost.metric, spread=False) for cost, name in spent)]
