"""Importance noise as a function of a seed, an image's key and a sample's number, at a third of the cost of drawing it.

Each sample takes one window from each of two tables of random bits. Their exclusive or picks quantiles of the normal
distribution. Two samples that share one window are still independent (this is tabulation hashing), so a test set can
use every window thousands of times. With one table, or the sum of two, the table's own error would reach every image.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor

WINDOW_BITS = 16
QUANTILES = 2**16
BLOCKS_HASHED_TOGETHER = 10
GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64


def _mix(state: Tensor) -> Tensor:
    """SplitMix64's rounds, on signed integers that wrap around. The high bits of the result are the best."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)):
        state = (state ^ ((state >> shift) & (2 ** (64 - shift) - 1))) * factor
    return state


@lru_cache(maxsize=8)
def _tables(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """2 x windows x size, and the quantiles. They are the same for every seed and on every device."""
    generator, shape = torch.Generator().manual_seed(0), (2, 2**WINDOW_BITS + size)
    bits = torch.randint(-QUANTILES // 2, QUANTILES // 2, shape, generator=generator, dtype=torch.int16, device="cpu")
    quantiles = torch.special.ndtri((torch.arange(QUANTILES, dtype=torch.float64, device="cpu") + 0.5) / QUANTILES)
    return bits.to(device).unfold(1, size, 1), quantiles.to(device, torch.float32)


def streams_of(seed: int, keys: Tensor) -> Tensor:
    """One stream of noise for each key. `seed` is below 2^63."""
    return _mix(keys * GOLDEN_GAMMA + seed)


def noise_blocks(streams: Tensor, samples: int, block: int, size: int) -> Iterator[Tensor]:
    """block x streams x size at a time, until there are at least `samples`. Each block overwrites the last."""
    windows, quantiles = _tables(size, streams.device)
    noise = quantiles.new_empty(block, len(streams), size)
    picks = torch.empty_like(noise, dtype=torch.int32).view(-1)
    for start in range(0, samples, block * BLOCKS_HASHED_TOGETHER):
        count = block * min(BLOCKS_HASHED_TOGETHER, math.ceil((samples - start) / block))
        numbers = torch.arange(start, start + count, device=streams.device)
        hashes = _mix(streams + numbers[:, None] * GOLDEN_GAMMA).view(-1, block * len(streams))
        offsets = ((hashes >> (64 - part * WINDOW_BITS)) & (2**WINDOW_BITS - 1) for part in (1, 2))
        for first, second in zip(*offsets, strict=True):
            bits = windows[0].index_select(0, first).bitwise_xor_(windows[1].index_select(0, second))
            picks.copy_(bits.view(-1)).bitwise_and_(QUANTILES - 1)
            yield torch.index_select(quantiles, 0, picks, out=noise.view(-1)).view_as(noise)
