"""Statistics over seeds. Values are keyed by seed, so that two methods can be paired."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Literal

from bench.evaluation.catalogue import Direction

BySeed = Mapping[int, float]
Mark = Literal["best", "tied", "untested", ""]


@cache
def _critical_t(degrees_of_freedom: int) -> float:
    from scipy.special import stdtrit  # a quarter of a second, which a table of single seeds need not pay

    return float(stdtrit(degrees_of_freedom, 0.975))


def mean(values: BySeed) -> float:
    return fmean(values.values())


def half_interval(values: BySeed) -> float | None:
    """Half the width of Student's 95% interval for the mean. One seed has none."""
    count = len(values)
    if count < 2:
        return None
    variance = math.dist(list(values.values()), [mean(values)] * count) ** 2 / (count - 1)
    return _critical_t(count - 1) * math.sqrt(variance / count)


def gaps(first: BySeed, second: BySeed, direction: int = 1) -> BySeed:
    """By how much the first is the better, on the seeds that both have."""
    return {seed: direction * (first[seed] - second[seed]) for seed in first.keys() & second.keys()}


def differ(first: BySeed, second: BySeed) -> bool | None:
    """The two-sided paired t-test at 5%. None with fewer than two seeds in common."""
    half = half_interval(paired := gaps(first, second))
    return None if half is None else abs(mean(paired)) > half


def marks(rivals: Sequence[BySeed], direction: Direction) -> list[Mark]:
    """How each rival stands to the best mean. An empty rival takes no part, and one rival alone is no contest."""
    present = [values for values in rivals if values]
    if not direction or len(present) < 2:
        return [""] * len(rivals)
    best = max(present, key=lambda values: direction * mean(values))
    testable = any(len(values) > 1 for values in present)

    def mark(values: BySeed) -> Mark:
        if mean(values) == mean(best):
            return "best"
        different = differ(values, best)
        if different is None:
            return "untested" if testable else ""
        return "" if different else "tied"

    return [mark(values) if values else "" for values in rivals]


def describe(values: BySeed, spec: str) -> str:
    half = half_interval(values)
    if half is None:
        return format(mean(values), spec)
    return f"{mean(values):{spec}} ± {half:{'.2g' if spec.endswith('g') and half < 10 else spec}}"
