"""Precision and recall (Kynkaanniemi et al., 2019), and density and coverage (Naeem et al., 2020).

All four ask which rows of one set lie in the balls that reach from each row of the other to its k-th neighbour.
Distances and radii are squared throughout.
"""

import torch
from torch import Tensor

from bench.metrics.gram import Points, Tile

TIE_EPSILONS = 4


class Radii:
    """The distances from each row of a set to its `depth` nearest other rows, gathered from the set's own tiles."""

    def __init__(self, points: Points, depth: int) -> None:
        self.squared_norms = points.squared_norms
        self.smallest = self.squared_norms.new_full((len(points), min(depth, len(points))), torch.inf)

    def add(self, tile: Tile) -> None:
        distances = tile.squared_distances()
        if tile.on_diagonal:
            distances.fill_diagonal_(torch.inf)
        self._keep_smallest(tile.rows, distances)
        if tile.mirrored:
            self._keep_smallest(tile.columns, distances.T)

    def _keep_smallest(self, rows: slice, distances: Tensor) -> None:
        candidates = torch.cat([self.smallest[rows], distances], 1)
        self.smallest[rows] = candidates.topk(self.smallest.shape[1], largest=False).values

    def at(self, k: int, closed: bool) -> Tensor:
        """Moved by a rounding error, so that a duplicate of the k-th neighbour is in a closed ball and not an open."""
        radii = self.smallest[:, :k][:, -1]
        rounding = TIE_EPSILONS * torch.finfo(radii.dtype).eps * (self.squared_norms + radii)
        return radii + rounding if closed else radii - rounding


class Overlap:
    """Who lies in whose ball, gathered from the tiles of fake rows against real columns.

    As in their papers' code, the balls of precision and recall are closed and those of density and coverage open.
    """

    def __init__(self, real: Radii, fake: Radii, precision_k: int, density_k: int) -> None:
        self._real_radii, self._fake_radii = real.at(precision_k, closed=True), fake.at(precision_k, closed=True)
        self._density_radii = real.at(density_k, closed=False)
        self.precise = torch.zeros_like(self._fake_radii, dtype=torch.bool)
        self.recalled = torch.zeros_like(self._real_radii, dtype=torch.bool)
        self.fakes_in_ball = torch.zeros_like(self._real_radii, dtype=torch.long)
        self.nearest = torch.zeros_like(self._fake_radii, dtype=torch.long)
        self._nearest_distance = torch.full_like(self._fake_radii, torch.inf)

    def add(self, tile: Tile) -> None:
        fake, real, distances = tile.rows, tile.columns, tile.squared_distances()
        self.precise[fake] |= (distances - self._real_radii[real]).amin(1) <= 0
        self.recalled[real] |= (distances - self._fake_radii[fake, None]).amin(0) <= 0
        least, column = distances.min(1)
        closer = least < self._nearest_distance[fake]
        self.nearest[fake] = torch.where(closer, column + real.start, self.nearest[fake])
        self._nearest_distance[fake] = torch.where(closer, least, self._nearest_distance[fake])
        self.fakes_in_ball[real] += distances.lt_(self._density_radii[real]).sum(0).long()
