"""Finds the images in a folder, in the same order on any machine."""

import os
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from bench.data.sources import MAX_IMAGES, InFiles, Part, Source
from bench.errors import BadInput

# The last three are listed so that they are refused by name, and not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"),
    *(".heic", ".heif", ".avif"),
)


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]


def nearby(root: Path, depth: int = 4) -> Iterator[os.DirEntry[str]]:
    """What lies in `root` and a few levels below it, nearest first."""
    level = [str(root)]
    for _ in range(depth):
        below = []
        for folder in level:
            for entry in sorted(visible(folder), key=lambda entry: entry.name):
                yield entry
                if entry.is_dir() and os.access(entry.path, os.R_OK):
                    below.append(entry.path)
        level = below


def walk(root: Path) -> Iterator[str]:
    """Image files at any depth. Links are followed, and each folder is entered once."""
    pending, seen = [str(root)], set()
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        below = []
        for entry in visible(folder):
            if entry.is_dir():
                below.append(entry.path)
            elif entry.name.lower().endswith(_SUFFIXES) and (entry.is_file() or entry.is_symlink()):
                yield entry.path
        pending += sorted(below, reverse=True)


def _portable(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace(os.sep, "/")


def list_images(root: Path) -> list[str]:
    paths = list(islice(walk(root), MAX_IMAGES + 1))
    if len(paths) > MAX_IMAGES:
        raise BadInput(f"{root} is over the limit of {MAX_IMAGES:,} images a dataset. Use a part of it.")
    return sorted(paths, key=_portable)


def read_folder(root: Path) -> Source:
    """A user's folder, with or without train/ and test/. Where every image lies in a subfolder, that is its class."""
    named = {entry.name.lower(): Path(entry.path) for entry in visible(root) if entry.is_dir()}
    folders = [named[name] for name in ("train", "test") if name in named]
    if len(folders) == 1:
        raise BadInput(
            f"{root} has {folders[0].name}/ but not both of train/ and test/. "
            f"Add the other, or give {folders[0]} itself for a seeded split."
        )
    listed = {folder: list_images(folder) for folder in folders or [root]}
    if empty := [folder for folder, paths in listed.items() if not paths]:
        raise BadInput(*(f"{folder} holds no images (such as .jpg, .png, .tif or .webp)." for folder in empty))
    subfolders = [[_subfolder(folder, path) for path in paths] for folder, paths in listed.items()]
    numbers = _number_classes({name for names in subfolders for name in names})
    train, *test = (
        Part.whole(InFiles(paths), np.array([numbers[name] for name in names]) if numbers else None)
        for paths, names in zip(listed.values(), subfolders, strict=True)
    )
    return Source(train, test[0] if test else None)


def _subfolder(root: Path, path: str) -> str:
    first, is_nested, _ = _portable(path.removeprefix(str(root) + os.sep)).partition("/")
    return first if is_nested else ""


def _number_classes(names: set[str]) -> dict[str, int]:
    if "" in names:
        return {}
    if all(name.isdecimal() and len(name) < 10 for name in names):
        return {name: int(name) for name in names}
    return {name: number for number, name in enumerate(sorted(names))}
