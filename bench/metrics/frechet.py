"""The Frechet distance between Gaussians fitted to two sets of features, in float64."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache, cached_property

import numpy as np
import torch
from scipy.linalg import blas, lapack
from threadpoolctl import ThreadpoolController
from torch import Tensor

from bench.metrics.inputs import check_features

BLOCK_ROWS = 1024


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """|mean_a - mean_b|^2 + tr(S_a + S_b - 2 sqrt(S_a S_b)) for n x d and m x d features."""
    check_features(a=a, b=b)
    return Gaussian(a).distance(Gaussian(b))


class Gaussian:
    """The mean and unbiased covariance of some features. Its factors are kept for the next distance."""

    def __init__(self, features: Tensor) -> None:
        self.features = features.detach()
        self.count, self.width = features.shape
        sums = [block.sum(0, dtype=torch.float64) for block in self.features.split(BLOCK_ROWS)]
        self.mean = torch.stack(sums).sum(0) / self.count

    def distance(self, other: "Gaussian") -> float:
        """With S = R^T R, the eigenvalues of S_a S_b are those of the symmetric R_a S_b R_a^T.

        The centred features are such an R, so the one decomposition has side min(n, m, d), and its result is real
        however few the samples.
        """
        fewer, more = sorted((self, other), key=lambda gaussian: gaussian.count)
        if fewer.count > self.width and self.features.device.type == "cpu":
            eigenvalues = self._eigenvalues_by_lapack(other)
        else:
            cross = fewer._root @ more._root.T
            eigenvalues = torch.linalg.eigvalsh(cross @ cross.T)
        overlap = eigenvalues.clamp(min=0).sqrt().sum()
        return max(0.0, float((self.mean - other.mean).square().sum() + self._trace + other._trace - 2 * overlap))

    def _eigenvalues_by_lapack(self, other: "Gaussian") -> Tensor:
        """LAPACK has symmetric and triangular products, which torch lacks, at a quarter to a half of the cost."""
        factor, order, rank = self._pivoted_cholesky
        with _torch_threads():
            covariance = other._covariance.numpy().take(order, 0).take(order, 1)
            product, _ = lapack.dsygst(covariance.T, factor, itype=2, lower=True, overwrite_a=True)
            return torch.from_numpy(np.linalg.eigvalsh(product[:rank, :rank]))

    @cached_property
    def _pivoted_cholesky(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Pivoting lets the covariance be singular, as it is with a dead or a repeated feature."""
        with _torch_threads():
            factor, pivots, rank, _ = lapack.dpstrf(self._covariance.numpy().T, lower=True)
        factor[rank:, rank:] = 0
        return factor, pivots - 1, rank

    @cached_property
    def _trace(self) -> Tensor:
        return self._root.norm().square() if self.count <= self.width else self._covariance.trace()

    @cached_property
    def _root(self) -> Tensor:
        """A matrix R of min(n, d) rows for which R^T R is the covariance."""
        if self.count <= self.width:
            return self.features.to(torch.float64, copy=True).sub_(self.mean).mul_((self.count - 1) ** -0.5)
        root, singular = torch.linalg.cholesky_ex(self._covariance, upper=True)
        if singular:
            variances, axes = torch.linalg.eigh(self._covariance)
            root = (axes * variances.clamp(min=0).sqrt()).T
        return root

    @cached_property
    def _covariance(self) -> Tensor:
        total, weight = self.mean.new_zeros(self.width, self.width), 1 / (self.count - 1)
        if total.device.type != "cpu":
            for block in self._centred_blocks():
                total.addmm_(block.T, block, alpha=weight)
            return total
        with _torch_threads():
            for block in self._centred_blocks():
                blas.dsyrk(weight, block.numpy().T, beta=1, c=total.numpy().T, overwrite_c=True)
        return total.add_(total.tril(-1).T)

    def _centred_blocks(self) -> Iterator[Tensor]:
        buffer = self.mean.new_empty(min(self.count, BLOCK_ROWS), self.width)
        return (buffer[: len(block)].copy_(block).sub_(self.mean) for block in self.features.split(BLOCK_ROWS))


def _torch_threads() -> AbstractContextManager:
    """NumPy and SciPy would otherwise take every core, in every worker."""
    return _thread_pools().limit(limits=torch.get_num_threads(), user_api="blas")


_thread_pools = cache(ThreadpoolController)
