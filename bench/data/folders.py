"""Finds the images in a folder, in the same order on any machine."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from bench.data.classes import number_names
from bench.data.decoders import FORMAT_NAMES
from bench.data.roles import role_of
from bench.data.sources import MAX_IMAGES, InFiles, Part, Source, listed
from bench.errors import BadInput

PIXEL_MAX_FILE = "pixel_max.txt"
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".avif", ".heic", ".heif", ".hif"),
)
_REFUSED_SUFFIXES = (
    *(".jxl", ".jxr", ".wdp", ".jls", ".bpg", ".qoi", ".tga", ".pcx", ".ico", ".dds", ".sgi"),
    *(".ras", ".xbm", ".xpm", ".pam", ".pfm", ".exr", ".hdr", ".psd", ".xcf", ".svg", ".eps", ".emf", ".wmf"),
    *(".dcm", ".dicom", ".ima", ".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".mrc", ".fits", ".fit", ".fts"),
    *(".svs", ".ndpi", ".czi", ".nd2", ".lif", ".lsm", ".btf"),
    *(".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef"),
)
# Alone, these may as well name a class.
_ORDINARY_WORDS = ("valid", "dev", "eval", "evaluation")

Folder = tuple[str, ...]
"""The names on the way from a dataset's root."""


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


def _files(root: Path) -> Iterator[os.DirEntry[str]]:
    """At any depth. Links are followed, and a folder is entered once for each split that leads to it."""
    pending, seen = [(str(root), frozenset[str]())], set()
    while pending:
        folder, roles = pending.pop()
        if (visit := (os.path.realpath(folder), roles)) in seen:
            continue
        seen.add(visit)
        below = []
        for entry in visible(folder):
            if entry.is_dir():
                below.append((entry.path, roles | {role_of(entry.name)[0]} - {""}))
            elif entry.is_file() or entry.is_symlink():
                yield entry
        pending += sorted(below, reverse=True)


def walk(root: Path) -> Iterator[str]:
    return (entry.path for entry in _files(root) if entry.name.lower().endswith(_SUFFIXES))


def _portable(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace(os.sep, "/")


def _in_order(root: Path, images: Iterator[str]) -> list[str]:
    paths = list(islice(images, MAX_IMAGES + 1))
    if len(paths) > MAX_IMAGES:
        raise BadInput(f"{root} is over the limit of {MAX_IMAGES:,} images a dataset. Use a part of it.")
    return sorted(paths, key=_portable)


def list_images(root: Path) -> list[str]:
    return _in_order(root, walk(root))


def read_folder(root: Path) -> Source:
    """A user's folder, with or without a split of its own. Where every image lies in a subfolder, that is its class."""
    others: Counter[str] = Counter()
    paths = _in_order(root, _sift(root, others))
    if not paths:
        raise BadInput(f"{root} holds no images (such as .jpg, .png, .tif or .webp).")
    parents = [path.rpartition(os.sep)[0] for path in paths]
    folders = {parent: tuple(map(_portable, Path(parent).relative_to(root).parts)) for parent in set(parents)}
    depths = _split_depths(root, set(folders.values()))
    roles = {folder: role_of(folder[depth])[0] for folder, depth in depths.items()}
    members = defaultdict(list)
    for path, parent in zip(paths, parents, strict=True):
        members[roles.get(folders[parent], "") if depths else "train"].append((path, folders[parent]))
    passed_over = [f"{count:,} {suffix} {'file' if count == 1 else 'files'}" for suffix, count in others.most_common()]
    if outside := members.pop("", []):
        example = os.path.relpath(outside[0][0], root)
        if len(outside) > len(paths) / 2:
            raise BadInput(
                f"{root}: {len(outside):,} of {len(paths):,} images, such as {example}, lie outside its training and "
                "test folders. Move them into one of those, or out of it."
            )
        passed_over.insert(0, f"{len(outside):,} outside the split's folders ({example!r})")
    notes = [f"passed over: {listed(passed_over, 5)}"] if passed_over else []

    names = _from_the_class(depths) if depths else {folder: folder for folder in folders.values()}
    if wrappers := _wrappers(names.values()):
        notes.append(f"its classes are the folders in {'/'.join(wrappers)}/")
    classes = {folder: each[len(wrappers)] if each else "" for folder, each in names.items()}
    strays = [path for each in members.values() for path, folder in each if not classes[folder]]
    if strays and any(classes.values()):
        notes.append(f"no classes, since {os.path.relpath(strays[0], root)!r} is in no class's folder")
    numbers, has_numbers = ({}, True) if strays else number_names(classes.values())
    parts = {
        role: Part.whole(
            InFiles([path for path, _ in each]),
            np.array([numbers[classes[folder]] for _, folder in each]) if numbers else None,
        )
        for role, each in members.items()
    }
    return Source.of_roles(parts, notes, class_names=numbers, has_numbers=has_numbers, pixel_max=_pixel_max(root))


def _sift(root: Path, others: Counter[str]) -> Iterator[str]:
    """The images. Counts other files by suffix, and refuses images of a format that is not read."""
    refused = []
    for entry in _files(root):
        name = entry.name.lower()
        if name.endswith(_SUFFIXES):
            yield entry.path
        elif name.endswith(_REFUSED_SUFFIXES):
            refused.append(entry.path)
        elif not entry.is_file() and not Path(name).suffix:
            raise BadInput(f"{entry.path} is a link to nothing. Mend or remove it.")
        elif entry.path != str(root / PIXEL_MAX_FILE):
            others[Path(name).suffix or "unsuffixed"] += 1
    if refused:
        raise BadInput(f"{listed(sorted(refused), 3)}: this format is not read. Convert to {FORMAT_NAMES}, or remove.")


def _pixel_max(root: Path) -> float | None:
    if not (path := root / PIXEL_MAX_FILE).exists():
        return None
    with suppress(ValueError):
        if 0 < (stated := float(path.read_text(encoding="utf-8-sig"))) < np.inf:
            return stated
    raise BadInput(f"{path} must hold one positive number, such as 4095.")


def _split_depths(root: Path, folders: set[Folder]) -> dict[Folder, int]:
    """For each folder in a split, which of its names is the split's. Empty where the dataset has no split."""
    siblings: defaultdict[tuple[Folder, str], set[str]] = defaultdict(set)
    for folder in folders:
        for depth, (role, rest) in enumerate(map(role_of, folder)):
            siblings[folder[:depth], rest] |= {role} - {""}
    paired, alone = {}, {}
    for folder in sorted(folders):
        for depth, (role, rest) in reversed(list(enumerate(map(role_of, folder)))):
            if role and len(siblings[folder[:depth], rest]) > 1:
                paired[folder] = depth
            elif role and not rest and folder[depth].lower() not in _ORDINARY_WORDS:
                alone[folder] = depth
    # Beside a pair, a lone name counts only at the same depth, as for a class that has no test images.
    levels = set(paired.values())
    depths = {folder: depth for folder, depth in alone.items() if depth in levels or not paired} | paired
    roles = {role_of(folder[depth])[0] for folder, depth in depths.items()}
    if paired and "train" in roles and len(roles) > 1:
        return depths
    for folder, depth in depths.items():
        if depth == 0 or role_of(folder[depth])[0] != "train":
            raise BadInput(
                f"{root} has {'/'.join(folder[: depth + 1])}/ but not both of train/ and test/ with images in them. "
                f"Add the other, or give {root.joinpath(*folder[: depth + 1])} itself for a seeded split. "
                "If that is the name of a class, rename it."
            )
    return {}


def _from_the_class(depths: dict[Folder, int]) -> dict[Folder, Folder]:
    """The names below the split, as in train/cat/, or else the one above it, as in cat/train/."""
    below, above, inside = {}, {}, defaultdict(set)
    for folder, depth in depths.items():
        inside[folder[: depth + 1]].add(folder[depth + 1 : depth + 2])
    for folder, depth in depths.items():
        # An archive often repeats a split's folder, as in seg_train/seg_train/cat/.
        start = depth + 1 + (inside[folder[: depth + 1]] == {(folder[depth],)})
        below[folder], above[folder] = folder[start:], folder[:depth][-1:]
    return above if len({names[:1] for names in below.values()}) == 1 and len(set(above.values())) > 1 else below


def _wrappers(folders: Collection[Folder]) -> Folder:
    """The lone folders above the classes, as when an archive unpacks to pets/pets/cat/ and pets/pets/dog/.

    One that holds images itself, or is named by a number, is taken for the only class.
    """
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    lone = tuple(names[0] for names in levels)
    return () if lone in folders or (lone and lone[0].isdecimal()) else lone
