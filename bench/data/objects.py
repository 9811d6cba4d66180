"""Saves a dataset that lives in Python as an .npz, named by its content. From there on it is a file like any other."""

import filecmp
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import torch
from numpy.lib import format as npy
from PIL import Image

from bench.data import ranges
from bench.data.npz import layout
from bench.data.pixels import Conversion
from bench.data.roles import role_of
from bench.data.sources import MAX_IMAGES, listed
from bench.errors import BadInput, user_traceback

FORMS = (
    "Give a Dataset of images or of (image, label) pairs, an array, a pair of arrays (images, labels), a Hugging Face "
    'dataset, or {"train": ..., "test": ...} of those.'
)
_IMAGE_KEYS = ("image", "img", "pixel_values", "x")
_LABEL_KEYS = ("label", "labels", "fine_label", "target", "y")
_PROBES, _BLOCK = 32, 16

Picture = np.ndarray | Image.Image


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor)


def _array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def _picture(value: Any) -> Picture:
    """An array becomes H x W x C."""
    if isinstance(value, Image.Image):
        return value
    if (values := _array(value)).dtype.kind not in "buif":
        raise BadInput(f"holds {type(value).__name__} where an image should be. {FORMS}")
    try:
        sides, channels_first = layout((1, *values.shape), is_counted=True)
    except ValueError:
        raise BadInput(
            f"has an image of shape {values.shape}, not H x W, C x H x W or H x W x C with 1, 3 or 4 channels."
        ) from None
    return values.reshape(sides).transpose(1, 2, 0) if channels_first else values.reshape(sides)


def _label(value: Any) -> np.ndarray | None:
    """A number, a name or a one-hot row. Anything else, such as a mask, is no class."""
    if not (_is_array(value) or isinstance(value, str | int | float | np.generic)):
        return None
    label = _array(value).squeeze()
    return label.copy() if label.ndim < 2 and label.dtype.kind in "buifU" else None


@dataclass
class Items:
    """One split of a dataset, whatever holds it."""

    dataset: Any
    labels: Any = None

    @classmethod
    def of(cls, given: Any) -> "Items":
        if isinstance(given, tuple) and len(given) == 2 and _is_array(given[0]) and np.ndim(given[1]) > 0:
            if len(given[0]) != len(given[1]):
                raise BadInput(f"has {len(given[1]):,} labels for {len(given[0]):,} images. {FORMS}")
            return cls(*given)
        if isinstance(given, torch.utils.data.DataLoader):
            raise BadInput("is a DataLoader. Give its `.dataset`.")
        is_indexed = isinstance(given, Sized) and hasattr(given, "__getitem__") and getattr(given, "ndim", 1) > 0
        if not is_indexed or isinstance(given, torch.utils.data.IterableDataset | str | tuple):
            raise BadInput(f"is a {type(given).__name__}, which cannot be read image by image. {FORMS}")
        if not 0 < len(given) <= MAX_IMAGES:
            raise BadInput(f"has {len(given):,} images, and a dataset has from 1 to {MAX_IMAGES:,}.")
        return cls(given)

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, row: int) -> tuple[Picture, np.ndarray | None]:
        try:
            item, label = self.dataset[row], None if self.labels is None else self.labels[row]
        except Exception as error:
            raise BadInput(f"fails to give item {row}:\n{user_traceback(error)}") from error
        if isinstance(item, Mapping):
            keys = [key for key in _IMAGE_KEYS if key in item][:1]
            if len(keys := keys or [key for key in item if isinstance(item[key], Image.Image)]) != 1:
                raise BadInput(f"has the columns {listed(item)}. Rename that of its images to `image`.")
            item, label = item[keys[0]], next((item[key] for key in _LABEL_KEYS if key in item), None)
        elif isinstance(item, tuple | list) and item and (_is_array(item[0]) or isinstance(item[0], Image.Image)):
            item, label = item[0], item[1] if len(item) > 1 else None
        return _picture(item), _label(label)

    def probe(self) -> list[np.ndarray]:
        rows = np.unique(np.linspace(0, len(self) - 1, _PROBES).astype(int)).tolist()
        return [np.array(self.read(row)[0]) for row in rows]

    @cached_property
    def shapes(self) -> set[tuple[int, ...]]:
        """Of a sample of its images, which are read twice."""
        first = self.probe()
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, self.probe(), strict=True)):
            raise BadInput(
                "gives other pixels each time it is read, so no run could be repeated or resumed. Take random "
                "transforms out of it; a method may augment its batches in its loss."
            )
        return {np.atleast_3d(image).shape for image in first}

    @property
    def class_names(self) -> list[str] | None:
        """As torchvision and Hugging Face state them."""
        features = getattr(self.dataset, "features", None)
        if isinstance(features, Mapping):
            names = next((getattr(features[key], "names", None) for key in _LABEL_KEYS if key in features), None)
        else:
            names = None if getattr(self.dataset, "target_transform", None) else getattr(self.dataset, "classes", None)
        return list(names) if isinstance(names, Sequence) and all(isinstance(each, str) for each in names) else None


def splits_of(given: Any) -> dict[str, Items]:
    """By role. Reads a few images of each."""
    named = given if isinstance(given, Mapping) else {"train": given}
    roles = [role_of(str(name))[0] for name in named]
    if "train" not in roles or "" in roles or len(set(roles)) < len(roles):
        raise BadInput(f"has the keys {listed(named)}, where only train, val and test may be, with train. {FORMS}")
    splits = {role: Items.of(each) for role, each in sorted(zip(roles, named.values(), strict=True))}
    return {role: items for role, items in splits.items() if items.shapes}


def save(splits: Mapping[str, Items], conversion: Conversion, folder: Path, needs_labels: bool) -> Path:
    """The images are converted as a file's would be, so they take only the space of the sequence's size."""
    folder.mkdir(parents=True, exist_ok=True)
    # Another process may be saving the same dataset.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        with ZipFile(file := Path(scratch, "images.npz"), "w") as archive:
            labels = {}
            for role, items in splits.items():
                with archive.open(f"{role}_images.npy", "w", force_zip64=True) as member:
                    labels[role] = _write_images(member, items, _settled(items, conversion))
            if needs_labels and any(each is None for each in labels.values()):
                raise BadInput("has no classes. Each item must be (image, label), with a number, name or one-hot row.")
            for name, values in _label_arrays(splits, labels).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, values, allow_pickle=False)
        with file.open("rb") as saved:
            path = folder / f"{hashlib.file_digest(saved, 'sha256').hexdigest()[:24]}.npz"
        # An unchanged time stamp spares the cache from reading it again.
        if not (path.is_file() and filecmp.cmp(file, path, shallow=False)):
            file.replace(path)
    return path


def _blocks(items: Items) -> Iterator[tuple[Sequence[Picture], Sequence[np.ndarray | None]]]:
    for start in range(0, len(items), _BLOCK):
        # Each is copied as it comes, since a dataset may reuse its buffer.
        read = (items.read(row) for row in range(start, min(start + _BLOCK, len(items))))
        pictures, labels = zip(*((picture.copy(), label) for picture, label in read), strict=True)
        yield pictures, labels


def _settled(items: Items, conversion: Conversion) -> Conversion:
    """With 1 for white, where it holds only the integers 0 and 1."""
    facts = []
    for pictures, _ in () if conversion.pixel_max else _blocks(items):
        facts.append(conversion(pictures)[1])
        if not (facts[-1]["peak"] <= 1).all() or (facts[-1]["white"] == 1).any():
            return conversion
    return replace(conversion, pixel_max=1) if facts and ranges.are_masks(np.concatenate(facts)) else conversion


def _write_images(file: IO[bytes], items: Items, conversion: Conversion) -> np.ndarray | None:
    """Returns their labels, if all have one."""
    shape = (len(items), conversion.size, conversion.size, conversion.channels)
    npy.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    facts = []
    labels: list[np.ndarray | None] = []
    for pictures, their_labels in _blocks(items):
        pixels, their_facts = conversion(pictures)
        if np.isnan(their_facts["peak"]).any():
            raise BadInput(
                "has negative or missing (NaN) values. Take Normalize out of its transform, or scale it so that black "
                "is 0 and white is 1. The sequence's pixel_range = [-1, 1] gives a model that range."
            )
        file.write(pixels.transpose(0, 2, 3, 1).tobytes())
        facts.append(their_facts)
        labels += their_labels
    if doubt := ranges.doubt(np.concatenate(facts), is_stated=bool(conversion.pixel_max)):
        raise BadInput(f"is of unclear range: {doubt}. Give the task `pixel_max`, the value that means white.")
    found = [label for label in labels if label is not None and label.shape == getattr(labels[0], "shape", None)]
    return np.stack(found) if len(found) == len(labels) else None


def _label_arrays(splits: Mapping[str, Items], labels: Mapping[str, np.ndarray | None]) -> dict[str, np.ndarray]:
    arrays = {f"{role}_labels": each for role, each in labels.items() if each is not None}
    names = {role: np.array(stated) for role, items in splits.items() if (stated := items.class_names)}
    if len(arrays) < len(splits):
        return {}
    if len({tuple(each) for each in names.values()}) > 1:
        # An ImageFolder numbers only the classes that it has, so one number may mean two classes.
        return arrays | {f"{role}_labels": each[arrays[f"{role}_labels"]] for role, each in names.items()}
    return arrays | ({"class_names": names["train"]} if "train" in names else {})
