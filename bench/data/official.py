"""The two kinds of official layout, and the readers of the official files."""

import gzip
import hashlib
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from bench.data.folders import list_images, nearby, walk
from bench.data.links import follow
from bench.data.sources import InFiles, InMemory, Part, Source

_SAMPLE = 64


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

    def release(self, root: Path) -> str:
        return ""

    def files(self, root: Path) -> list[Path]:
        return [root / name for name in self.checksums]

    def present(self, root: Path) -> bool:
        return all(path.is_file() for path in self.files(root))

    def check(self, root: Path) -> None:
        if wrong := [name for name, checksum in self.checksums.items() if not matches(root / name, checksum)]:
            raise ValueError(f"the checksum of {', '.join(wrong)} is not the official one")

    def read(self, root: Path) -> Source:
        self.check(root)
        return self.reader(root)


@dataclass(frozen=True)
class Look:
    """What tells a release from a copy with as many images, such as one that was resized or not aligned."""

    suffix: str
    size: tuple[int, int] | None = None
    """The width and height of most images. None for photographs of many sizes."""
    release: str = ""
    """Its name, where a dataset has several."""

    def fits(self, suffix: str, sizes: list[tuple[int, int]]) -> bool:
        is_sized = sizes.count(self.size) > len(sizes) / 2 if self.size else len(set(map(min, sizes))) > 1
        return is_sized and suffix == self.suffix

    def __str__(self) -> str:
        return f"{self.suffix} files of " + ("{}x{}".format(*self.size) if self.size else "many sizes, not resized")


def _suffix(path: str) -> str:
    return Path(path).suffix.lower().replace(".jpeg", ".jpg")


def _sample_sizes(paths: list[str]) -> list[tuple[int, int]]:
    sizes = []
    for path in paths[:: max(1, len(paths) // _SAMPLE)]:
        # A broken file is named when a task reads it.
        with (
            suppress(OSError, ValueError, Image.DecompressionBombError),
            Image.open(path, "r", ["JPEG", "PNG"]) as image,
        ):
            sizes.append(image.size)
    return sizes


@dataclass(frozen=True)
class Folder:
    names: tuple[str, ...]
    counts: tuple[int, int]
    """The fewest and most images in an official release."""

    def find(self, root: Path) -> Path | None:
        wanted = [name.lower() for name in self.names]
        if root.name.lower() in wanted:
            return root
        if (added := follow(root / self.names[0])).is_dir():
            return added
        # Kaggle's ImageNet has a `train` of annotations too, and both lie four levels down.
        named = (Path(entry.path) for entry in nearby(root, 5) if entry.name.lower() in wanted and entry.is_dir())
        return next((folder for folder in named if any(walk(folder))), None)

    def images(self, folder: Path) -> list[str]:
        paths = list_images(folder)
        if not self.counts[0] <= len(paths) <= self.counts[1]:
            expected = " to ".join(f"{count:,}" for count in sorted(set(self.counts)))
            raise ValueError(f"{folder} holds {len(paths):,} images, and the official release {expected}")
        return paths


@dataclass(frozen=True)
class Tree:
    """A dataset of image files, known by their number and look: one folder, or one to train on and one to test on."""

    folders: tuple[Folder, ...]
    crop: int | None = None
    looks: tuple[Look, ...] = ()
    """One for each release. Without any, the images need only hold the crop."""

    def release(self, root: Path) -> str:
        if len(self.looks) < 2:
            return ""
        suffix = _suffix(next(walk(self.find(root)[0])))
        return next((look.release for look in self.looks if look.suffix == suffix), "")

    def files(self, root: Path) -> list[Path]:
        """None, since a task reads only its share."""
        return []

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
        listings = [folder.images(path) for folder, path in zip(self.folders, self.find(root), strict=True)]
        for paths in listings:
            self._check_look(paths)
        train, *test = (Part.whole(InFiles(paths)) for paths in listings)
        notes = (f"the {release} release",) if (release := self.release(root)) else ()
        return Source(train, test[0] if test else None, crop=self.crop, notes=notes)

    def _check_look(self, paths: list[str]) -> None:
        suffix, sizes = _suffix(paths[0]), _sample_sizes(paths)
        if not sizes:
            raise ValueError(f"its images, such as {paths[0]}, cannot be read as JPEG or PNG")
        commonest = Counter(sizes).most_common(1)[0][0]
        found = f"it has images like {Look(suffix, commonest)}"
        if self.looks and not any(look.fits(suffix, sizes) for look in self.looks):
            raise ValueError(f"{found}, and the official release has {' or '.join(map(str, self.looks))}")
        if min(commonest) < (self.crop or 0):
            raise ValueError(f"{found}, and the official ones have at least {self.crop} pixels a side")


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
