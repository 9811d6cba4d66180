"""Which samples are copies of training images."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from bench.errors import BadInput
from bench.metrics.gram import inner_products, tile_side

DISTANCE_RATIO = 3
EXACT_PIXELS = 1024
"""So many products of bytes centred on 128 sum to at most 2^24, up to which float32 holds every integer."""


def copied(samples: Tensor | np.ndarray, training: Sequence[np.ndarray]) -> Tensor:
    """For each sample, whether its nearest training image is under a third as far as the second nearest.

    All are uint8 N x C x H x W, and the distances are exact. Duplicates in `training` count as one image.
    """
    samples = samples if isinstance(samples, Tensor) else torch.tensor(samples)
    _check_images(samples, training)
    side = tile_side(samples.device)
    blocks = samples.flatten(1).split(side)
    norms = [_squared_norms(_centred(block)) for block in blocks]
    nearest_two = torch.full((len(samples), 2), torch.inf, dtype=torch.float64, device=samples.device)
    for images in _distinct(training, side):
        known = _centred(torch.from_numpy(images).to(samples.device))
        known_norms = _squared_norms(known)
        for block, norm, best in zip(blocks, norms, nearest_two.split(side), strict=True):
            distances = norm[:, None] + known_norms
            for a, b in zip(_centred(block), known, strict=True):
                distances.sub_(inner_products(a, b), alpha=2)
            best.copy_(torch.cat([best, distances], 1).topk(2, largest=False).values)
    first, second = nearest_two.T
    return torch.where(second.isfinite(), DISTANCE_RATIO**2 * first < second, first == 0)


def _centred(pixels: Tensor) -> list[Tensor]:
    return [part.float().sub_(128) for part in pixels.split(EXACT_PIXELS, 1)]


def _squared_norms(parts: list[Tensor]) -> Tensor:
    return torch.stack([part.square().sum(1) for part in parts]).sum(0, dtype=torch.float64)


def _distinct(training: Sequence[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Blocks of flattened images, without those that came before."""
    seen: set[bytes] = set()
    for images in training:
        for start in range(0, len(images), size):
            fresh = []
            for image in np.ascontiguousarray(images[start : start + size]):
                if (digest := hashlib.sha256(image).digest()) not in seen:
                    seen.add(digest)
                    fresh.append(image.ravel())
            if fresh:
                yield np.stack(fresh)


def _check_images(samples: Tensor, training: Sequence[np.ndarray]) -> None:
    shape = tuple(samples.shape)
    if samples.dtype != torch.uint8 or len(shape) != 4 or 0 in shape:
        raise BadInput(f"samples must be one or more uint8 images, N x C x H x W, not {samples.dtype} of {shape}.")
    for images in training:
        if not isinstance(images, np.ndarray) or images.dtype != np.uint8 or images.shape[1:] != shape[1:]:
            raise BadInput(
                f"training must be a list of uint8 NumPy arrays of N x {' x '.join(map(str, shape[1:]))}, like the "
                f"samples. It holds {getattr(images, 'dtype', type(images).__name__)} of shape {np.shape(images)}."
            )
    if not any(map(len, training)):
        raise BadInput("training holds no image to compare the samples with.")
