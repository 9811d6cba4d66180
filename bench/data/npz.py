"""Reads a user's .npz, without unpickling and without holding its images in memory."""

import math
import tokenize
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from bench.data.pixels import MAX_PIXELS, to_bytes
from bench.data.sources import BLOCK, MAX_IMAGES, Block, InMemory, Joined, Part, Source
from bench.errors import BadInput

_BLOCK_BYTES = 8 << 20
_MAX_WHOLE_BYTES = 1 << 30
_TRAIN_KEYS = {"train_images": "train_labels", "x_train": "y_train", "images": "labels"}
_TEST_KEYS = {"test_images": "test_labels", "x_test": "y_test"}
_LAST_TRAINING_DRAWER = 15


@contextmanager
def _opened(path: Path, key: str = "") -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except BadInput:
        raise
    except (BadZipFile, zlib.error, EOFError, RuntimeError, tokenize.TokenError) as error:
        raise BadInput(f"{path} is damaged or not an .npz ({error}). Save it again with numpy.savez.") from None
    except ValueError as error:
        raise BadInput(f"{path}: {key}: {error}.") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.kind not in "buif":
        raise ValueError(f"must be an array of numbers, not of {dtype}")
    return shape, fortran, dtype


class _InArchive:
    """One array of images in an .npz."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self.key = path, key
        with _opened(path, key) as archive, archive.open(f"{key}.npy") as file:
            self.shape, self.fortran, self.dtype = _header(file)
            sides = self.shape[1:]
            self.channels_first = len(sides) == 3 and sides[0] in (1, 3) and sides[2] not in (1, 3, 4)
            channels = 1 if len(sides) != 3 else sides[0 if self.channels_first else 2]
            if len(sides) not in (2, 3) or channels not in (1, 3, 4) or min(self.shape) < 1:
                raise ValueError(f"has shape {self.shape}, not (N, H, W) or (N, H, W, C) with 1, 3 or 4 channels")
            if math.prod(sides) // channels > MAX_PIXELS or len(self) > MAX_IMAGES:
                raise ValueError(f"{self.shape} is over the limit of {MAX_IMAGES:,} images of {MAX_PIXELS:,} pixels")
            self.image_bytes = math.prod(sides) * self.dtype.itemsize
            if file.tell() + len(self) * self.image_bytes > archive.getinfo(f"{key}.npy").file_size:
                raise EOFError(f"{key} is cut short")
            if self.fortran and len(self) * self.image_bytes > _MAX_WHOLE_BYTES:
                raise ValueError("over 1 GiB, an array must be in C order: save numpy.ascontiguousarray(images)")

    def __len__(self) -> int:
        return self.shape[0]

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        with _opened(self.path, self.key) as archive, archive.open(f"{self.key}.npy") as file:
            for block in InMemory(npy.read_array(file)).blocks(rows) if self.fortran else self._stream(file, rows):
                images = to_bytes(np.asarray(block))
                if self.channels_first:
                    images = images.transpose(0, 2, 3, 1)
                yield images if images.ndim == 4 else images[..., None]

    def _stream(self, file: IO[bytes], rows: np.ndarray) -> Iterator[np.ndarray]:
        # Reads to the end whatever the rows, since that is where the archive's checksum is tested.
        _header(file)
        step = max(1, min(BLOCK, _BLOCK_BYTES // self.image_bytes))
        for start in range(0, len(self), step):
            stored = file.read(min(step, len(self) - start) * self.image_bytes)
            low, high = np.searchsorted(rows, [start, start + step])
            if low < high:
                yield np.frombuffer(stored, self.dtype).reshape(-1, *self.shape[1:])[rows[low:high] - start]


def _keys(path: Path) -> list[str]:
    with _opened(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _integers(path: Path, key: str, count: int) -> np.ndarray | None:
    """One whole number an image, or None where the array is absent or something else, such as names."""
    if key not in _keys(path):
        return None
    with _opened(path, key) as archive, archive.open(f"{key}.npy") as file:
        try:
            shape, _, dtype = _header(file)
        except ValueError:
            return None
        if shape[:1] != (count,):
            raise ValueError(f"has shape {shape}, for {count:,} images")
        if math.prod(shape) != count:
            return None
        values = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
    return values if np.isfinite(values).all() and (values == values.astype(np.int64)).all() else None


def _part(path: Path, names: dict[str, str]) -> Part | None:
    key = next((key for key in names if key in _keys(path)), None)
    if key is None:
        return None
    store = _InArchive(path, key)
    return Part.whole(store, _integers(path, names[key], len(store)))


def read_npz(path: Path) -> Source:
    train = _part(path, _TRAIN_KEYS)
    if train is None:
        raise BadInput(
            f"{path} needs the arrays train_images and test_images, or images alone for a seeded split. "
            f"It has: {', '.join(_keys(path)[:10]) or 'none'}."
        )
    test = _part(path, _TEST_KEYS)
    if test is None and (unread := [key for key in _keys(path) if "test" in key.lower()]):
        raise BadInput(f"{path} has {', '.join(unread[:10])} but no test_images. Give its test images that name.")
    return Source(train, test)


def read_omniglot_npz(path: Path) -> Source:
    """A stand-in for the 28 px Omniglot. One that names its drawers is split by them, and made white on black."""
    source = read_npz(path)
    if source.test is None:
        return source
    first = _integers(path, "train_drawers", len(source.train))
    second = _integers(path, "test_drawers", len(source.test))
    if first is None or second is None:
        return source
    everything = Part.whole(Joined(source.train.store, source.test.store))
    trains = np.concatenate([first, second]) <= _LAST_TRAINING_DRAWER
    on_white = bool(np.asarray(next(source.train.blocks())).mean() > 127)
    return Source(everything.take(np.flatnonzero(trains)), everything.take(np.flatnonzero(~trains)), invert=on_white)
