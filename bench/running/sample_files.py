"""Reads samples that were made elsewhere, from a folder or an .npz. It scales their values, and never resizes them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bench.data import npz
from bench.data.decoders import Samples, decode
from bench.data.folders import read_folder
from bench.data.sources import Part, listed
from bench.errors import BadInput
from bench.evaluation.samples import MARGIN, MOST_STRAYS
from bench.method import World

IMAGE_KEYS = ("samples", "images", "arr_0", "x")
LABEL_KEYS = ("labels", "label", "y", "targets", "arr_1")
AS_BYTES = "Save the samples as uint8, from 0 for black to 255 for white."


@dataclass
class SampleFiles:
    path: Path
    part: Part
    label_problem: str | None = None
    """Why what looks like labels cannot be taken for class numbers."""
    notes: tuple[str, ...] = ()

    @classmethod
    def open(cls, path: Path) -> "SampleFiles":
        if path.is_dir():
            return cls._in_folder(path)
        if not (path.is_file() and path.suffix.lower() == ".npz"):
            raise BadInput(f"{path} is neither a folder of images nor an .npz file. Give --samples one of those.")
        keys = npz.keys_in(path)
        of_labels = next((key for key in LABEL_KEYS if key in keys), None)
        others = [key for key in keys if key != of_labels]
        if len(candidates := [key for key in others if key in IMAGE_KEYS] or others) != 1:
            raise BadInput(f"{path} must hold one array of images, named `samples`. It has: {listed(keys) or 'none'}.")
        labels = npz.read_labels(path, of_labels)
        store = npz.InArchive(path, candidates[0], None if labels is None else len(labels))
        if of_labels and (labels is None or labels.dtype.kind == "U" or len(labels) != len(store)):
            return cls(path, Part.whole(store), f"`{of_labels}` must hold one class number for each sample")
        return cls(path, Part.whole(store, labels))

    @classmethod
    def _in_folder(cls, path: Path) -> "SampleFiles":
        source = read_folder(path)
        if source.test is not None:
            raise BadInput(f"{path} is split into training and test images. Give the folder that holds only samples.")
        problem = None
        if not source.has_numbers and len(source.class_names) > 1:
            problem = f"its folders ({listed(source.class_names, 3)}) must be named by class numbers, as in 0/ and 1/"
        elif source.train.labels is None and any(Path(file).parent != path for file in source.train.paths()):
            problem = "some samples lie in folders, and others beside them. Move each into the folder of its class"
        labels = source.train.labels if source.has_numbers else None
        return cls(path, Part.whole(source.train.store, labels), problem, source.notes)

    def checksum(self) -> str:
        """Of every sample and label, whichever are scored."""
        digest = hashlib.sha256(b"" if self.part.labels is None else self.part.labels.tobytes())
        for name in self.part.paths() or [str(self.path)]:
            with Path(name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def read(self, rows: np.ndarray, world: World) -> Tensor:
        """uint8, N x C x H x W, in the order of `rows`. Floats in an .npz are in the sequence's pixel range."""
        images, (low, high) = np.empty((len(rows), *world.shape), np.uint8), world.pixel_range
        least, most, strays, is_integer = np.inf, -np.inf, 0.0, True
        for place, (name, stored) in zip(np.argsort(rows), self._each(self.part.take(rows)), strict=True):
            values, is_float = _fitting(name, stored, world), stored.values.dtype.kind == "f"
            least, most = min(least, float(values.min())), max(most, float(values.max()))
            ends = (low, high) if is_float and self.path.is_file() else (0, stored.white)
            unit = (values.astype(np.float32) - ends[0]) / (ends[1] - ends[0])
            strays += (np.abs(unit - 0.5) > 0.5 + MARGIN).mean() / len(rows)
            is_integer &= not is_float
            images[place] = np.rint(255 * unit.clip(0, 1)).transpose(2, 0, 1)
        span = f"{self.path}: the samples span [{least:.3g}, {most:.3g}]"
        if is_integer and world.binary and (least, most) == (0, 1):
            return torch.from_numpy(images.clip(0, 1) * np.uint8(255))
        if is_integer and (least < 0 or most > ends[1] or 0 < most <= ends[1] / 255):
            raise BadInput(f"{span}, and their type's range is [0, {ends[1]:g}]. {AS_BYTES}")
        # Floats from 0 to 1 lie inside [-1, 1] too, where they would be scored as pale images.
        if strays > MOST_STRAYS or (ends[0] < 0 and least >= -MARGIN):
            raise BadInput(f"{span}, and floats are taken to span [{ends[0]:g}, {ends[1]:g}]. {AS_BYTES}")
        return torch.from_numpy(images)

    def _each(self, part: Part) -> Iterator[tuple[str, Samples]]:
        for row, stored in zip(part.rows, (each for block in part.blocks() for each in block), strict=True):
            if isinstance(stored, str):
                image = decode(stored)[0]
                yield stored, Samples.of_image(image) if isinstance(image, Image.Image) else image
            else:
                yield f"{self.path}: sample {row}", Samples.of(stored)


def _fitting(name: str, stored: Samples, world: World) -> np.ndarray:
    """H x W x C, less channels that add nothing: an opaque alpha, and grey that was saved as RGB."""
    values, channels = stored.values, stored.values.shape[2]
    if values.shape[:2] != (world.size, world.size):
        raise BadInput(
            f"{name} is {values.shape[1]}x{values.shape[0]}, and the sequence's images are {world.size}x{world.size}. "
            "Resizing changes scores, so it is left to you: save the samples at that size."
        )
    if not np.isfinite(values).all():
        raise BadInput(f"{name} has pixels that are NaN or infinite. Mend the sampler, and save the samples again.")
    if channels in (2, 4) and (values[..., -1] == stored.white).all():
        values = values[..., :-1]
    if world.channels == 1 and values.shape[2] == 3 and (values == values[..., :1]).all():
        values = values[..., :1]
    if values.shape[2] != world.channels:
        raise BadInput(
            f"{name} has {channels} channel{'s' * (channels > 1)}, and the sequence's images have {world.channels}. "
            f"Save the samples as {'grey' if world.channels == 1 else 'RGB'}, without transparency."
        )
    return values
