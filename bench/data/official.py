"""The two kinds of official layout, and the readers of the official files."""

import gzip
import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.data.folders import list_images, nearby, walk
from bench.data.sources import InFiles, InMemory, Part, Source


def matches(path: Path, checksum: str) -> bool:
    """Whether a file has an md5, a `git:` blob id, or an `idx:` md5 of its content, gzipped or not.

    Distributions compress IDX files afresh, so the gzip's own md5 would refuse a true copy.
    """
    kind, _, expected = checksum.rpartition(":")
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if kind == "git" else hashlib.md5(usedforsecurity=False)
    try:
        with gzip.open(path) if kind == "idx" and path.suffix.lower() == ".gz" else path.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest() == expected
    except (gzip.BadGzipFile, zlib.error, EOFError):
        return False


@dataclass(frozen=True)
class Files:
    """A dataset in a few files, known by their checksums. No reader sees a file before it has been checked."""

    checksums: dict[str, str]
    reader: Callable[[Path], Source]

    def present(self, root: Path) -> bool:
        return all((root / name).is_file() for name in self.checksums)

    def check(self, root: Path) -> None:
        if wrong := [name for name, checksum in self.checksums.items() if not matches(root / name, checksum)]:
            raise ValueError(f"the checksum of {', '.join(wrong)} is not the official one")

    def read(self, root: Path) -> Source:
        self.check(root)
        return self.reader(root)


@dataclass(frozen=True)
class Folder:
    names: tuple[str, ...]
    counts: tuple[int, int]
    """The fewest and most images in an official release."""

    def find(self, root: Path) -> Path | None:
        wanted = [name.lower() for name in self.names]
        if root.name.lower() in wanted:
            return root
        return next((Path(e.path) for e in nearby(root, 3) if e.name.lower() in wanted and e.is_dir()), None)

    def images(self, folder: Path) -> list[str]:
        paths = list_images(folder)
        if not self.counts[0] <= len(paths) <= self.counts[1]:
            expected = " to ".join(f"{count:,}" for count in sorted(set(self.counts)))
            raise ValueError(f"{folder} holds {len(paths):,} images, and the official release {expected}")
        return paths


@dataclass(frozen=True)
class Tree:
    """A dataset of image files, known by their number: one folder, or one to train on and one to test on."""

    folders: tuple[Folder, ...]
    crop: int | None = None

    def find(self, root: Path) -> list[Path]:
        found = [folder.find(root) for folder in self.folders]
        if absent := [folder.names[0] for folder, path in zip(self.folders, found, strict=True) if path is None]:
            if len(self.folders) == 1:
                return [root]
            raise ValueError(f"{root} has no folder {' or '.join(absent)}")
        return [path for path in found if path]

    def present(self, root: Path) -> bool:
        try:
            return root.is_dir() and all(any(walk(folder)) for folder in self.find(root))
        except ValueError:
            return False

    def check(self, root: Path) -> None:
        self.read(root)

    def read(self, root: Path) -> Source:
        train, *test = (
            Part.whole(InFiles(folder.images(path))) for folder, path in zip(self.folders, self.find(root), strict=True)
        )
        return Source(train, test[0] if test else None, crop=self.crop)


def read_idx(root: Path) -> Source:
    def values(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((root / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)

    train, test = (
        Part.whole(InMemory(values(f"{stem}-images-idx3", 16).reshape(-1, 28, 28, 1)), values(f"{stem}-labels-idx1", 8))
        for stem in ("train", "t10k")
    )
    return Source(train, test)


def read_cifar10(root: Path) -> Source:
    from torchvision.datasets import CIFAR10

    train, test = (CIFAR10(root, train=is_train) for is_train in (True, False))
    return Source(
        Part.whole(InMemory(train.data), np.array(train.targets)),
        Part.whole(InMemory(test.data), np.array(test.targets)),
        class_names=train.class_to_idx,
    )


def read_svhn(root: Path) -> Source:
    """torchvision gives digit 0 the label 0, where the files have 10."""
    from torchvision.datasets import SVHN

    splits = (SVHN(root, split=split) for split in ("train", "test"))
    train, test = (Part.whole(InMemory(split.data.transpose(0, 2, 3, 1)), split.labels) for split in splits)
    return Source(train, test)


def _from_matlab(rows: np.ndarray) -> InMemory:
    """28x28 images from rows of values in [0, 1], stored column by column."""
    return InMemory(np.rint(rows * np.float32(255)).astype(np.uint8).reshape(-1, 28, 28, 1).transpose(0, 2, 1, 3))


def read_caltech(root: Path) -> Source:
    from scipy.io import loadmat

    arrays = loadmat(root / "caltech101_silhouettes_28_split1.mat")
    train, test = (
        Part.whole(_from_matlab(arrays[f"{split}_data"]), arrays[f"{split}_labels"].ravel() - 1)
        for split in ("train", "test")
    )
    return Source(train, test)


def read_omniglot_28(root: Path) -> Source:
    from scipy.io import loadmat

    arrays = loadmat(root / "chardata.mat", variable_names=["data", "testdata"])
    return Source(Part.whole(_from_matlab(arrays["data"].T)), Part.whole(_from_matlab(arrays["testdata"].T)))
