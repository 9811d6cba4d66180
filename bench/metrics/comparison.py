"""Every score of generated features against real ones, from one pass over three Gram matrices."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bench.errors import BadInput
from bench.metrics.frechet import Gaussian
from bench.metrics.gram import Points, tiles
from bench.metrics.inputs import check_features
from bench.metrics.kid import kernel_share
from bench.metrics.neighbours import Overlap, Radii

PRECISION_K = 3
DENSITY_K = 5


def kernel_distance(a: Tensor, b: Tensor) -> float:
    """KID on the whole of n x d and m x d features. It is unbiased, so it can be negative."""
    check_features(a=a, b=b)
    return Comparison(Reference(a), b).kid


def neighbour_scores(real: Tensor, fake: Tensor, k: int = DENSITY_K) -> dict[str, float]:
    """Precision, recall, density and coverage, all with balls that reach the k-th neighbour."""
    if not isinstance(k, int) or k < 1:
        raise BadInput(f"k must be a whole number of neighbours, 1 or more, not {k!r}.")
    comparison = Comparison(Reference(real), fake)
    comparison._precision_k = comparison._density_k = k
    return {name: getattr(comparison, name) for name in ("precision", "recall", "density", "coverage")}


class _Within(NamedTuple):
    kernel_mean: float
    radii: Radii


class _Between(NamedTuple):
    kernel_mean: float
    overlap: Overlap


def _one_pass(a: Points, b: Points, neighbours: Radii | Overlap) -> float:
    """Shows every tile to `neighbours`, and returns the kernel's mean."""
    kernel_mean = a.shifts.new_zeros(())
    for tile in tiles(a, b):
        kernel_mean += kernel_share(tile)
        neighbours.add(tile)
    return float(kernel_mean)


def _within(points: Points, depth: int) -> _Within:
    radii = Radii(points, depth)
    return _Within(_one_pass(points, points, radii), radii)


class Reference:
    """Real n x d features, and what one comparison computes of them that the next can use. They are not copied."""

    def __init__(self, features: Tensor) -> None:
        check_features(real=features)
        self.features = features
        self._by_depth: dict[int, _Within] = {}

    @cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.features)

    @cached_property
    def _points(self) -> Points:
        return Points(self.features, self._gaussian.mean.to(torch.promote_types(self.features.dtype, torch.float32)))

    def _within(self, depth: int) -> _Within:
        if depth not in self._by_depth:
            self._by_depth[depth] = _within(self._points, depth)
        return self._by_depth[depth]


class Comparison:
    """The scores of m x d fake features against a reference. Nothing is computed before it is read, or twice."""

    _precision_k = PRECISION_K
    _density_k = DENSITY_K

    def __init__(self, reference: Reference, fake: Tensor) -> None:
        check_features(real=reference.features, fake=fake)
        self.reference, self.fake = reference, fake

    @cached_property
    def fid(self) -> float:
        return self.reference._gaussian.distance(Gaussian(self.fake))

    @cached_property
    def kid(self) -> float:
        return self._within_real.kernel_mean + self._within_fake.kernel_mean - 2 * self._between.kernel_mean

    @cached_property
    def precision(self) -> float:
        _check_count("Precision", "real", self.reference.features, self._precision_k)
        return float(self._between.overlap.precise.double().mean())

    @cached_property
    def recall(self) -> float:
        _check_count("Recall", "generated", self.fake, self._precision_k)
        return float(self._between.overlap.recalled.double().mean())

    @cached_property
    def density(self) -> float:
        _check_count("Density", "real", self.reference.features, self._density_k)
        return int(self._between.overlap.fakes_in_ball.sum()) / (self._density_k * len(self.fake))

    @cached_property
    def coverage(self) -> float:
        return float(self.covered.double().mean())

    @cached_property
    def covered(self) -> Tensor:
        """For each reference row, whether its ball holds a fake row."""
        _check_count("Coverage", "real", self.reference.features, self._density_k)
        return self._between.overlap.fakes_in_ball > 0

    @cached_property
    def nearest(self) -> Tensor:
        """For each fake row, the index of the nearest reference row."""
        return self._between.overlap.nearest

    @cached_property
    def _points(self) -> Points:
        origin = self.reference._points.origin
        return Points(self.fake.to(origin.dtype), origin)

    @cached_property
    def _within_real(self) -> _Within:
        return self.reference._within(max(self._precision_k, self._density_k))

    @cached_property
    def _within_fake(self) -> _Within:
        return _within(self._points, self._precision_k)

    @cached_property
    def _between(self) -> _Between:
        overlap = Overlap(self._within_real.radii, self._within_fake.radii, self._precision_k, self._density_k)
        return _Between(_one_pass(self._points, self.reference._points, overlap), overlap)


def _check_count(score: str, side: str, features: Tensor, k: int) -> None:
    if len(features) <= k:
        raise BadInput(f"{score} with k = {k} needs at least {k + 1} {side} samples, and there are {len(features)}.")
