"""Images as a dataset stores them, read a block at a time so that memory does not follow the dataset's size."""

import filecmp
import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

MAX_IMAGES = 5_000_000
BLOCK = 128

Block = np.ndarray | list[str]
"""uint8 images, N x H x W x C, or the paths of image files."""


class Store(Protocol):
    def __len__(self) -> int: ...

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        """The images at the given rows, which ascend."""


@dataclass(frozen=True)
class InMemory:
    images: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        for start in range(0, len(rows), BLOCK):
            yield self.images[rows[start : start + BLOCK]]


@dataclass(frozen=True)
class InFiles:
    paths: list[str]

    def __len__(self) -> int:
        return len(self.paths)

    def blocks(self, rows: np.ndarray) -> Iterator[list[str]]:
        for start in range(0, len(rows), BLOCK):
            yield [self.paths[row] for row in rows[start : start + BLOCK]]


@dataclass(frozen=True)
class Joined:
    first: Store
    second: Store

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        edge = len(self.first)
        yield from self.first.blocks(rows[rows < edge])
        yield from self.second.blocks(rows[rows >= edge] - edge)


@dataclass(frozen=True)
class Part:
    """Some rows of a store, with their labels."""

    store: Store
    rows: np.ndarray
    labels: np.ndarray | None

    @classmethod
    def whole(cls, store: Store, labels: np.ndarray | None = None) -> "Part":
        return cls(store, np.arange(len(store)), None if labels is None else labels.astype(np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray) -> "Part":
        kept = np.sort(positions)
        return replace(self, rows=self.rows[kept], labels=None if self.labels is None else self.labels[kept])

    def blocks(self) -> Iterator[Block]:
        return self.store.blocks(self.rows)

    def paths(self) -> list[str]:
        return [self.store.paths[row] for row in self.rows] if isinstance(self.store, InFiles) else []


@dataclass(frozen=True)
class Source:
    train: Part
    test: Part | None = None
    """None where the dataset has no split of its own."""
    crop: int | None = None
    """The side of the central square that is kept."""
    invert: bool = False


def contents(part: Part) -> Counter[bytes]:
    """How often each distinct image occurs, by a hash of its stored bytes."""
    return Counter(
        hashlib.sha1(Path(image).read_bytes() if isinstance(image, str) else image.tobytes()).digest()
        for block in part.blocks()
        for image in block
    )


def has_copy(path: str, among: list[str]) -> bool:
    """Reads only the files of the same size."""
    return any(filecmp.cmp(path, other, shallow=False) for other in among)
