"""Gram matrices and squared distances, a tile at a time, so that memory does not grow with the square of the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.errors import BadInput


def tile_side(device: torch.device) -> int:
    return 640 if device.type == "cpu" else 4096


def inner_products(a: Tensor, b: Tensor) -> Tensor:
    """a b^T in float32 or better, whatever autocast and the TF32 and bfloat16 switches say."""
    onednn: Any = torch.backends.mkldnn
    full_precision = onednn.is_available() and onednn.matmul.fp32_precision in ("none", "ieee")
    if not (full_precision and a.device.type == "cpu" and a.dtype == b.dtype == torch.float32):
        return a.double() @ b.double().T
    with torch.autocast("cpu", enabled=False):
        # On AMD processors oneDNN is half as fast again as the BLAS behind `@`.
        return F.linear(a.to_mkldnn(), b).to_dense()


class Points:
    """Features as offsets from an origin among them, so that a large common part does not round the distances away."""

    def __init__(self, features: Tensor, origin: Tensor) -> None:
        self.origin = origin
        self.offsets = (features.detach() - origin).contiguous()
        blocks = (block.double() for block in self.offsets.split(tile_side(origin.device)))
        parts = [(torch.linalg.vector_norm(block, dim=1).square(), block @ origin.double()) for block in blocks]
        squared_norms, along_origin = map(torch.cat, zip(*parts, strict=True))
        self.squared_norms = squared_norms.to(self.offsets.dtype)
        if not (4 * self.squared_norms).isfinite().all():
            raise BadInput("The features are too large to square. Scale them down.")
        self.shifts = along_origin + origin.double().square().sum() / 2
        """The inner product of two features is that of their offsets, plus the shift of each."""

    def __len__(self) -> int:
        return len(self.offsets)


@dataclass(frozen=True)
class Tile:
    """The inner products of the offsets a[rows] and b[columns]."""

    a: Points
    b: Points
    rows: slice
    columns: slice
    products: Tensor

    @property
    def on_diagonal(self) -> bool:
        return self.a is self.b and self.rows == self.columns

    @property
    def mirrored(self) -> bool:
        """Whether it also stands for its transpose, which `tiles` skips."""
        return self.a is self.b and self.rows != self.columns

    def squared_distances(self) -> Tensor:
        norms = self.a.squared_norms[self.rows, None] + self.b.squared_norms[self.columns]
        return norms.sub_(self.products, alpha=2)


def tiles(a: Points, b: Points) -> Iterator[Tile]:
    """Covers a b^T, or its upper triangle when they are one set."""
    side = tile_side(a.origin.device)
    for top in range(0, len(a), side):
        for left in range(top if a is b else 0, len(b), side):
            rows, columns = slice(top, top + side), slice(left, left + side)
            yield Tile(a, b, rows, columns, inner_products(a.offsets[rows], b.offsets[columns]))
