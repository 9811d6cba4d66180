"""Images as a dataset stores them, read a block at a time so that memory does not follow the dataset's size."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

MAX_IMAGES = 5_000_000
BLOCK = 128

Block = np.ndarray | list[str]
"""Images as stored, N x H x W x C, or the paths of image files."""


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

    def where(self, chosen: np.ndarray) -> "Part":
        return self.take(np.flatnonzero(chosen))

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
    validation: Part | None = None
    class_names: Mapping[str, int] = field(default_factory=dict)
    """The label that each named class has in the parts."""
    has_numbers: bool = True
    """False where the classes have only names, and a label is a name's place in sorted order."""
    pixel_max: float | None = None
    """The stored value that means white, where the dataset itself states it."""
    notes: tuple[str, ...] = ()
    """For the task's summary: what was passed over, or read in a way that a user may not expect."""

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.train, self.test, self.validation) if part is not None]

    @classmethod
    def of_roles(cls, parts: Mapping[str, Part], notes: list[str], **rest: Any) -> "Source":
        """From a user's train, val and test. Where there is no test, val takes its place."""
        if "val" in parts and "test" not in parts:
            return cls(parts["train"], parts["val"], notes=("its validation images are the test set", *notes), **rest)
        return cls(parts["train"], parts.get("test"), validation=parts.get("val"), notes=tuple(notes), **rest)


def listed(names: Iterable[object], most: int = 10) -> str:
    words = [str(name) for name in names]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")
