"""The terms of each inequality, and their sums."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bench.evaluation.bounds.likelihood import likelihood_terms
from bench.evaluation.bounds.losses import Loss
from bench.evaluation.bounds.samples import Sample, block_rows
from bench.method import Method

INEQUALITIES = {
    "bound": "target_risk",
    "bound_tasks": "target_risk",
    "bound_chain": "target_risk",
    "lelbo": "target_nelbo",
    "lelbo_tasks": "target_nelbo",
}
"""A right-hand side -> what it should not be less than."""
ROUNDING = 1e-7
"""Relative. Sums of error rates can meet a bound exactly."""


class Side(NamedTuple):
    """A distribution: a sample of it, and the model that was fitted to it."""

    sample: Sample
    best: nn.Module


class Distance(NamedTuple):
    """What separates a target from a source, whatever the method's model does."""

    widest_gap: float
    sampling_slack: float
    optimal_risk: float


@torch.no_grad()
def means(loss: Loss, sample: Sample, score: Callable[[Tensor, Tensor], Mapping[str, Tensor]]) -> dict[str, float]:
    """Of the per-image values that `score` makes from images and their true outputs."""
    tables, names = [], []
    for block in sample.blocks(block_rows(loss.world, sample.stored.device)):
        x = loss.pixels.from_bytes(block.stored)
        columns = score(x, loss.truth(x, block.labels))
        names = list(columns)
        tables.append(torch.stack(list(columns.values())).double())
    return dict(zip(names, torch.cat(tables, 1).mean(1).tolist(), strict=True))


def distance(loss: Loss, target: Side, source: Side) -> Distance:
    """The two best models are compared on the target in DEGM Eq. 5, and on the source in D-TS Eq. 25."""

    def errors(x: Tensor, truth: Tensor) -> dict[str, Tensor]:
        of_target, of_source = loss.of_network(target.best, x), loss.of_network(source.best, x)
        return {"own": loss.between(of_target, truth), "apart": loss.between(of_target, of_source)}

    on_target = means(loss, target.sample, errors)
    apart = (means(loss, source.sample, errors) if loss.world.classes else on_target)["apart"]
    return Distance(*loss.widest_gap(target.sample, source.sample), on_target["own"] + apart)


def scores(
    loss: Loss, method: Method, sample: Sample, rivals: Mapping[str, nn.Module], samples: int | None
) -> dict[str, float]:
    """The method's `risk`, its loss against each rival and, given a number of samples, its `nelbo` and `kl`."""

    def score(x: Tensor, truth: Tensor) -> dict[str, Tensor]:
        answer = loss.of_method(method, x)
        columns = {key: loss.between(answer, loss.of_network(rival, x)) for key, rival in rivals.items()}
        likelihood = likelihood_terms(method, x, samples) if samples and not loss.world.classes else {}
        return columns | likelihood | {"risk": loss.between(answer, truth)}

    return means(loss, sample, score)


class Comparisons:
    """`scored` holds `scores` on each side, against the best model of each source that it is compared with."""

    def __init__(
        self, loss: Loss, scored: Mapping[str, Mapping[str, float]], distances: Mapping[tuple[str, str], Distance]
    ) -> None:
        self.world, self.scored, self.distances = loss.world, scored, distances

    def risk_terms(self, target: str, source: str) -> dict[str, float]:
        """DEGM Eq. 3, 5 and 7; D-TS Eq. 24."""
        on_target, on_source, apart = self.scored[target], self.scored[source], self.distances[target, source]
        pair = abs(on_target[source] - on_source[source])
        widest = max(pair, apart.widest_gap)
        return {
            "target_risk": on_target["risk"],
            "source_risk": on_source["risk"],
            "source_disagreement": on_source[source],
            "discrepancy": pair,
            "discrepancy_max": widest,
            "optimal_risk": apart.optimal_risk,
            "sampling_slack": apart.sampling_slack,
            "bound": on_source[source] + widest + apart.optimal_risk,
        }

    def likelihood_terms(self, target: str, source: str) -> dict[str, float]:
        """DEGM Eq. 8 to 10. Only a Gaussian decoder turns a risk into nats."""
        on_target, on_source, world = self.scored[target], self.scored[source], self.world
        if "nelbo" not in on_target:
            return {}
        kl_gap = abs(on_target["kl"] - on_source["kl"])
        terms = {"target_nelbo": on_target["nelbo"], "source_nelbo": on_source["nelbo"], "kl_gap": kl_gap}
        if world.binary:
            return terms
        low, high = world.pixel_range
        nats_a_unit = math.prod(world.shape) * (high - low) ** 2 / (2 * world.variance)
        return terms | {"lelbo": on_source["nelbo"] + kl_gap + nats_a_unit * self._price(target, source)}

    def of_task(self, chain: list[str]) -> dict[str, float]:
        """From a task's test set through its generations: DEGM Eq. 12 to 14; D-TS Eq. 24 and 28."""
        terms = self.risk_terms(chain[0], chain[-1]) | self.likelihood_terms(chain[0], chain[-1])
        total = terms["source_disagreement"] + sum(self._price(*link) for link in pairwise(chain))
        return _judged(terms | {"bound_chain": total, "generations": len(chain) - 2})

    def of_all(self, target: str, source: str, tasks: Iterable[Mapping[str, float]]) -> dict[str, float]:
        """With the means over tasks: DEGM Eq. 11 and 15; D-TS Eq. 33 and 34."""
        terms, tasks = self.risk_terms(target, source) | self.likelihood_terms(target, source), list(tasks)
        for name, part in {"bound_tasks": "bound", "bound_chain": "bound_chain", "lelbo_tasks": "lelbo"}.items():
            if part in tasks[0]:
                terms[name] = fmean(task[part] for task in tasks)
        return _judged(terms)

    def _price(self, target: str, source: str) -> float:
        """DEGM's R_A."""
        terms = self.risk_terms(target, source)
        return terms["discrepancy_max"] + terms["optimal_risk"]


def _judged(terms: dict[str, float]) -> dict[str, float]:
    return terms | {
        f"{right}_held": float(terms[left] <= terms[right] + ROUNDING * abs(terms[right]))
        for right, left in INEQUALITIES.items()
        if right in terms
    }
