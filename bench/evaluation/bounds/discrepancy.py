"""The widest gap that a bounded class of hypotheses opens between two samples, each N x D in [0, 1]."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

DIRECTIONS = 8
ITERATIONS = 20
PRINCIPAL_AXES = 64
RIDGE = 1e-3
DELTA = 0.05

Witness = Callable[[Tensor], Tensor]
"""The loss between two hypotheses on each row, with the sign that makes its mean larger on the first sample."""


def held_out_gap(fit: Callable[[Tensor, Tensor], Witness], first: Tensor, second: Tensor) -> float:
    """Fits on alternate rows and scores on the others, both ways round. Two equal hypotheses give the floor of 0."""
    if min(len(first), len(second)) < 2:
        return 0.0
    gaps = []
    for half in (0, 1):
        witness = fit(first[half::2], second[half::2])
        gaps.append(witness(first[1 - half :: 2]).mean() - witness(second[1 - half :: 2]).mean())
    return max(0.0, torch.stack(gaps).mean().item())


def linear_witness(first: Tensor, second: Tensor) -> Witness:
    """For h'(x) = h(x) + Ax with |A|_F <= 1, under squared loss a pixel.

    The best A projects on the leading eigenvector of the difference of second moments (Mansour et al., 2009).
    Subspace iteration finds it without forming that D x D matrix.
    """

    def difference_times(basis: Tensor) -> Tensor:
        return first.T @ (first @ basis) / len(first) - second.T @ (second @ basis) / len(second)

    basis = torch.randn(first.shape[1], min(DIRECTIONS, first.shape[1]), device=first.device)
    for _ in range(ITERATIONS):
        basis = torch.linalg.qr(difference_times(basis)).Q
    values, vectors = torch.linalg.eigh(basis.T @ difference_times(basis))
    top = values.abs().argmax()
    direction, factor = basis @ vectors[:, top], values[top].sign() / first.shape[1]
    return lambda x: factor * (x @ direction).square()


def half_space_witness(first: Tensor, second: Tensor) -> Witness:
    """For an h' that changes h's label on a half-space, under the 0-1 loss: Fisher's direction, with the best cut."""
    shift = first.mean(0) - second.mean(0)
    centred = torch.cat([first - first.mean(0), second - second.mean(0)])
    axes = torch.svd_lowrank(centred, min(PRINCIPAL_AXES, *centred.shape))[2]
    basis = torch.linalg.qr(torch.cat([axes, shift[:, None]], 1)).Q
    reduced = centred @ basis
    spread = reduced.T @ reduced / len(reduced) + RIDGE * torch.eye(basis.shape[1], device=basis.device)
    direction = basis @ torch.linalg.solve(spread, shift @ basis)
    scores, order = torch.cat([first @ direction, second @ direction]).sort()
    mass = torch.cat([shift.new_full((len(first),), -1 / len(first)), shift.new_full((len(second),), 1 / len(second))])
    cut = mass[order].cumsum(0)[:-1].argmax()
    threshold = (scores[cut] + scores[cut + 1]) / 2
    return lambda x: (x @ direction > threshold).float()


def linear_complexity(x: Tensor) -> float:
    """Bounds the Rademacher complexity of the maps of Frobenius norm 1/2, whose differences are the A above."""
    return 0.5 * torch.linalg.vector_norm(x).item() / len(x)


def half_space_complexity(x: Tensor) -> float:
    """Bounds the Rademacher complexity of half-spaces, by their VC dimension."""
    count, dimension = len(x), x.shape[1] + 1
    return min(1, math.sqrt(2 * dimension * math.log(math.e * max(count / dimension, 1)) / count))


def sampling_slack(complexity: Callable[[Tensor], float], first: Tensor, second: Tensor) -> float:
    """What DEGM Eq. 3 adds to an empirical discrepancy, for a loss of at most 1."""
    return sum(8 * complexity(x) + 3 * math.sqrt(math.log(4 / DELTA) / (2 * len(x))) for x in (first, second))
