"""Reads a user's .npz, without unpickling and without holding its images in memory."""

import math
import tokenize
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO
from unicodedata import normalize
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from bench.data.classes import number_names
from bench.data.decoders import MAX_PIXELS
from bench.data.roles import role_of
from bench.data.sources import BLOCK, MAX_IMAGES, Block, InMemory, Joined, Part, Source, listed
from bench.errors import BadInput

_BLOCK_BYTES = 8 << 20
_MAX_WHOLE_BYTES = 1 << 30
_IMAGE_KEYS = {
    "train": ("train_images", "x_train", "images"),
    "val": ("val_images",),
    "test": ("test_images", "x_test"),
}
_LABEL_WORDS = ("labels", "label", "y", "targets")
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


def _header(file: IO[bytes], kinds: str = "buif") -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.kind not in kinds:
        raise ValueError(f"must be an array of numbers, not of {dtype}")
    return shape, fortran, dtype


def _aspect(sides: tuple[int, ...]) -> float:
    return max(sides) / min(sides)


def layout(shape: tuple[int, ...], is_counted: bool) -> tuple[tuple[int, ...], bool]:
    """The shape of one image, and whether its channels come first. `is_counted`: labels vouch for the first axis."""
    sides = shape[1:]
    length = math.prod(sides)
    if min(shape, default=0) > 0 and length > 4 and length in sides and math.isqrt(length) ** 2 == length:
        return (math.isqrt(length), math.isqrt(length), 1), False
    channels_first = len(sides) == 3 and sides[0] in (1, 3) and sides[2] not in (1, 3, 4)
    *plane, channels = (*sides[1:], sides[0]) if channels_first else sides if len(sides) == 3 else (*sides, 1)
    if len(plane) != 2 or channels not in (1, 3, 4) or min(shape) < 1 or min(plane) <= 4 < _aspect(tuple(plane)):
        raise ValueError(f"has shape {shape}, not (N, H, W) or (N, H, W, C) with 1, 3 or 4 channels. Reshape it")
    looks_last = (
        len(sides) == 2 and _aspect(sides) > _aspect(shape[:2]) and (shape[0] == shape[1] or _aspect(sides) > 2)
    )
    if looks_last and not is_counted:
        raise ValueError(
            f"has shape {shape}, which may be (H, W, N) or (N, H, W). "
            "Save numpy.moveaxis(images, -1, 0)[..., None] for the first, or images[..., None] for the second"
        )
    return (sides if channels_first else (*plane, channels)), channels_first


class InArchive:
    """One array of images in an .npz."""

    def __init__(self, path: Path, key: str, label_count: int | None) -> None:
        self.path, self.key = path, key
        with _opened(path, key) as archive, archive.open(f"{key}.npy") as file:
            self.shape, self.fortran, self.dtype = _header(file)
            self.sides, self.channels_first = layout(self.shape, self.shape[:1] == (label_count,))
            size = math.prod(self.sides)
            if size // self.sides[0 if self.channels_first else 2] > MAX_PIXELS or len(self) > MAX_IMAGES:
                raise ValueError(f"{self.shape} is over the limit of {MAX_IMAGES:,} images of {MAX_PIXELS:,} pixels")
            self.image_bytes = size * self.dtype.itemsize
            if file.tell() + len(self) * self.image_bytes > archive.getinfo(f"{key}.npy").file_size:
                raise EOFError(f"{key} is cut short")
            if self.fortran and len(self) * self.image_bytes > _MAX_WHOLE_BYTES:
                raise ValueError("over 1 GiB, an array must be in C order: save numpy.ascontiguousarray(images)")

    def __len__(self) -> int:
        return self.shape[0]

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        with _opened(self.path, self.key) as archive, archive.open(f"{self.key}.npy") as file:
            for block in InMemory(npy.read_array(file)).blocks(rows) if self.fortran else self._stream(file, rows):
                images = np.reshape(block, (-1, *self.sides))
                yield images.transpose(0, 2, 3, 1) if self.channels_first else images

    def _stream(self, file: IO[bytes], rows: np.ndarray) -> Iterator[np.ndarray]:
        # Reads to the end whatever the rows, since that is where the archive's checksum is tested.
        _header(file)
        step = max(1, min(BLOCK, _BLOCK_BYTES // self.image_bytes))
        for start in range(0, len(self), step):
            stored = file.read(min(step, len(self) - start) * self.image_bytes)
            low, high = np.searchsorted(rows, [start, start + step])
            if low < high:
                yield np.frombuffer(stored, self.dtype).reshape(-1, *self.shape[1:])[rows[low:high] - start]


def keys_in(path: Path) -> list[str]:
    with _opened(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _column(path: Path, key: str | None) -> np.ndarray | None:
    """A list of numbers or of names, or None where the array is absent or something else. One-hot rows are numbers."""
    if key not in keys_in(path):
        return None
    with _opened(path, str(key)) as archive, archive.open(f"{key}.npy") as file:
        try:
            shape, fortran, dtype = _header(file, "buifUS")
        except ValueError:
            return None
        count = math.prod(shape)
        is_table = count not in (shape or (1,))
        if (is_table and (len(shape) > 2 or dtype.kind in "US")) or not 0 < count * dtype.itemsize <= _MAX_WHOLE_BYTES:
            return None
        values = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
        if is_table:
            rows = values.reshape(shape, order="F" if fortran else "C")
            return rows.argmax(1) if ((np.count_nonzero(rows, 1) == 1) & (rows.max(1) == 1)).all() else None
        return np.char.decode(values, "utf-8") if dtype.kind == "S" else values


def read_labels(path: Path, key: str | None) -> np.ndarray | None:
    """Whole numbers or names."""
    values = _column(path, key)
    if values is None or values.dtype.kind == "U":
        return values
    return values if np.isfinite(values).all() and (values == values.astype(np.int64)).all() else None


def _names(keys: list[str], role: str) -> tuple[str | None, str | None]:
    """The arrays that hold a split's images and its labels."""
    spelled = [key for key in keys if role_of(key) in ((role, ""), (role, "x"))]
    images = next((key for key in (*_IMAGE_KEYS[role], *spelled) if key in keys), None)
    prefix = "" if images == "images" else role
    labels = (key for word in _LABEL_WORDS for key in keys if role_of(key) == (prefix, word))
    return images, next(labels, None)


def read_npz(path: Path, also_read: tuple[str, ...] = ()) -> Source:
    keys = keys_in(path)
    stores, labels, read = {}, {}, {"class_names", "pixel_max", *also_read}
    for role in _IMAGE_KEYS:
        images_key, labels_key = _names(keys, role)
        if images_key is None:
            continue
        column = read_labels(path, labels_key)
        stores[role] = InArchive(path, images_key, None if column is None else len(column))
        read.add(images_key)
        if column is not None:
            if len(column) != len(stores[role]):
                raise BadInput(f"{path}: {labels_key}: has {len(column):,} labels, for {len(stores[role]):,} images.")
            labels[role] = column
            read.add(str(labels_key))
    if "train" not in stores:
        raise BadInput(
            f"{path} needs the arrays train_images and test_images, or images alone for a seeded split. "
            f"It has: {listed(keys) or 'none'}."
        )
    unread = [key for key in keys if key not in read]
    for key in unread if "test" not in stores else ():
        role = role_of(key)[0]
        is_flag = "split" in key.lower() or (role == "train" and "images" in read)
        if "test" in key.lower() or (role and role not in stores) or (is_flag and "val" not in stores):
            raise BadInput(f"{path} has {key} but no test_images. Give its test images that name, or remove {key}.")
    notes = [f"passed over: {listed(unread)}"] if unread else []

    if any(column.dtype.kind == "U" for column in labels.values()):
        names = {role: [normalize("NFC", str(name)) for name in column] for role, column in labels.items()}
        numbers, has_numbers = number_names(name for each in names.values() for name in each)
        labels = {role: np.array([numbers[name] for name in each]) for role, each in names.items()}
    else:
        stated = _column(path, "class_names")
        numbers, has_numbers = (
            {} if stated is None else {normalize("NFC", str(name)): at for at, name in enumerate(stated)},
            True,
        )
    parts = {role: Part.whole(store, labels.get(role)) for role, store in stores.items()}
    return Source.of_roles(parts, notes, class_names=numbers, has_numbers=has_numbers, pixel_max=_pixel_max(path))


def _pixel_max(path: Path) -> float | None:
    if "pixel_max" not in keys_in(path):
        return None
    stated = _column(path, "pixel_max")
    if stated is None or len(stated) != 1 or stated.dtype.kind == "U" or not 0 < stated[0] < np.inf:
        raise BadInput(f"{path}: pixel_max must be one positive number, such as 4095.")
    return float(stated[0])


def read_omniglot_npz(path: Path) -> Source:
    """A stand-in for the 28 px Omniglot. One that names its drawers is split by them, and made white on black."""
    keys = ("train_drawers", "test_drawers")
    source, drawers = read_npz(path, keys), [each for key in keys if (each := read_labels(path, key)) is not None]
    if source.test is None or len(drawers) < 2:
        return source
    if [len(each) for each in drawers if each.dtype.kind != "U"] != [len(source.train), len(source.test)]:
        raise BadInput(f"{path}: train_drawers and test_drawers must hold one number an image.")
    everything = Part.whole(Joined(source.train.store, source.test.store))
    trains = np.concatenate(drawers) <= _LAST_TRAINING_DRAWER
    first = np.asarray(next(source.train.blocks()))
    return replace(
        source,
        train=everything.where(trains),
        test=everything.where(~trains),
        invert=bool(first.mean() > first.max() / 2),
        notes=("split by drawer", *source.notes),
    )
