"""The Frechet distance between Gaussians fitted to two sets of features, in float64."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache, cached_property

import numpy as np
import torch
from scipy.linalg import blas, eigvalsh, lapack
from threadpoolctl import ThreadpoolController
from torch import Tensor

from bench.metrics.inputs import check_features

BLOCK_ROWS = 512
THREADS_PAY_FROM = 1024


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """|mean_a - mean_b|^2 + tr(S_a + S_b - 2 sqrt(S_a S_b)) for n x d and m x d features."""
    check_features(a=a, b=b)
    return Gaussian(a).distance(Gaussian(b))


class Gaussian:
    """The mean and unbiased covariance of some features. Its factors are kept for the next distance."""

    def __init__(self, features: Tensor) -> None:
        self.features = features.detach()
        self.count, self.width = features.shape
        self.mean = torch.stack([block.sum(0) for block in self._blocks()]).sum(0) / self.count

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
        factor, order, rank = self._cholesky
        covariance = other._covariance.numpy()
        if order is not None:
            covariance = (covariance + np.triu(covariance, 1).T).take(order, 0).take(order, 1)
        with _blas_threads(self.width):
            product, _ = lapack.dsygst(covariance.T, factor, itype=2, lower=True)
            eigenvalues = eigvalsh(product[:rank, :rank], driver="ev", overwrite_a=True, check_finite=False)
        return torch.from_numpy(eigenvalues)

    @cached_property
    def _cholesky(self) -> tuple[np.ndarray, np.ndarray | None, int]:
        """The factor, an order of the features if the covariance is singular and needs one, and the rank."""
        with _blas_threads(self.width):
            factor, singular = lapack.dpotrf(self._covariance.numpy().T, lower=True, clean=False)
            if not singular:
                return factor, None, self.width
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
            variances, axes = torch.linalg.eigh(self._covariance, UPLO="U")
            root = (axes * variances.clamp(min=0).sqrt()).T
        return root

    @cached_property
    def _covariance(self) -> Tensor:
        """Only its upper triangle may be read."""
        total, weight = self.mean.new_zeros(self.width, self.width), 1 / (self.count - 1)
        if total.device.type != "cpu":
            for block in (block.sub_(self.mean) for block in self._blocks()):
                total.addmm_(block.T, block, alpha=weight)
            return total
        # NumPy centres them, so that torch's threads stay asleep.
        features = self.features if self.features.dtype == torch.float64 else self.features.float()
        with _blas_threads(self.width):
            for block in features.split(BLOCK_ROWS):
                centred = block.numpy() - self.mean.numpy()
                blas.dsyrk(weight, centred.T, beta=1, c=total.numpy().T, lower=True, overwrite_c=True)
        return total

    def _blocks(self) -> Iterator[Tensor]:
        """The features in float64, each block overwriting the last."""
        buffer = self.features.new_empty(min(self.count, BLOCK_ROWS), self.width, dtype=torch.float64)
        return (buffer[: len(block)].copy_(block) for block in self.features.split(BLOCK_ROWS))


def _blas_threads(width: int) -> AbstractContextManager:
    """SciPy would take every core, in every worker. On small matrices its threads only fight with torch's."""
    return _thread_pools().limit(limits=torch.get_num_threads() if width >= THREADS_PAY_FROM else 1, user_api="blas")


_thread_pools = cache(ThreadpoolController)
