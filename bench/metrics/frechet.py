"""The Frechet distance between Gaussians fitted to two sets of features."""

import torch
from torch import Tensor

from bench.errors import BadInput

BLOCK_ROWS = 4096


@torch.no_grad()
def frechet_distance(a: Tensor, b: Tensor) -> float:
    """|mean_a - mean_b|^2 + tr(S_a + S_b - 2 sqrt(S_a S_b)) for n x d and m x d features, in float64.

    With S = R^T R, the eigenvalues of S_a S_b are those of the symmetric (R_a R_b^T)(R_a R_b^T)^T. The centred features
    are such an R, so the one decomposition has side min(n, m, d), and its result is real however few the samples.
    """
    _check_features(a, b)
    (mean_a, root_a), (mean_b, root_b) = (_mean_and_root(features) for features in sorted((a, b), key=len))
    cross = root_a @ root_b.T
    overlap = torch.linalg.eigvalsh(cross @ cross.T).clamp(min=0).sqrt().sum()
    spread = root_a.norm().square() + root_b.norm().square()
    return max(0.0, float((mean_a - mean_b).square().sum() + spread - 2 * overlap))


def _mean_and_root(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and a matrix R of min(n, d) rows for which R^T R is the unbiased covariance."""
    count, width = features.shape
    blocks = features.split(BLOCK_ROWS)
    mean = torch.stack([block.sum(0, dtype=torch.float64) for block in blocks]).sum(0) / count
    if not mean.isfinite().all():
        raise BadInput("The features hold a value that is NaN or infinite.")
    if count <= width:
        return mean, features.to(torch.float64, copy=True).sub_(mean).mul_((count - 1) ** -0.5)
    covariance = mean.new_zeros(width, width)
    for block in blocks:
        centred = block - mean
        covariance.addmm_(centred.T, centred, alpha=1 / (count - 1))
    root, singular = torch.linalg.cholesky_ex(covariance, upper=True)
    if singular:
        variances, axes = torch.linalg.eigh(covariance)
        root = (axes * variances.clamp(min=0).sqrt()).T
    return mean, root


def _check_features(a: Tensor, b: Tensor) -> None:
    problems = []
    for name, features in (("a", a), ("b", b)):
        if not isinstance(features, Tensor) or not features.is_floating_point():
            problems.append(f"{name} must be a floating-point tensor. Convert it with torch.as_tensor({name}).float().")
        elif features.ndim != 2 or len(features) < 2 or not features.shape[1]:
            problems.append(f"{name} must be n x d features with n at least 2, not shape {tuple(features.shape)}.")
    if problems:
        raise BadInput(*problems)
    if a.shape[1] != b.shape[1]:
        raise BadInput(f"a has {a.shape[1]} features a sample and b has {b.shape[1]}. Use one extractor for both.")
    if a.device != b.device:
        raise BadInput(f"a and b must be on the same device, not {a.device} and {b.device}.")
