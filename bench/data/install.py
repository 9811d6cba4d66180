"""Puts datasets into the data folder. Each is checked first, and an earlier folder is set aside, never deleted."""

import gzip
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from bench.data.archives import is_archive, unpack
from bench.data.catalogue import DATASETS
from bench.data.downsampled import Batch, Downsampled, find_batches
from bench.data.folders import nearby, visible
from bench.data.links import follow, link, link_file
from bench.data.official import Files, Tree, matches
from bench.data.origins import OWN_ENTRIES, SAMPLE, data_folder, own_origin
from bench.errors import BadInput
from bench.files import replacing


def add(name: str, path: Path, data_dir: Path | None) -> Path:
    """Adds an official dataset, or under any other name a user's own, and returns its folder.

    Files are copied and archives unpacked. A folder of images is linked, not copied.
    """
    path, root = path.expanduser().absolute(), data_folder(data_dir) / name
    if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name.lower() in ("cache", SAMPLE):
        raise BadInput(f"{name!r} cannot name a dataset. Choose another, of letters, digits and dashes.")
    if not path.exists():
        raise BadInput(f"There is no file or folder at {path}.")
    with staging_for(root) as staging:
        if name not in DATASETS:
            _add_own(path, root, staging)
            return root
        try:
            add_official(name, path, root, staging)
        except BadInput:
            raise
        except ValueError as error:
            raise BadInput(
                f"{path} is not the official {DATASETS[name].title}: {error}. To run on other images in its place, "
                f"give `bench run` the option `--substitute {name.removesuffix('-105')}=PATH`."
            ) from None
    return root


def fault(name: str, root: Path, size: int) -> str | None:
    """What is wrong with the copy of an official dataset in `root`, for a sequence of this size."""
    if (layout := DATASETS[name].installed(root, size)) is None:
        return "too small" if DATASETS[name].installed(root, 0) else "missing"
    try:
        layout.check(root)
    except ValueError as error:
        return f"damaged: {str(error).rstrip('.')}"
    return None


@contextmanager
def staging_for(root: Path) -> Iterator[Path]:
    staging = root.with_name(f".partial-{root.name}")
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_name(f".{root.name}.lock")):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _add_own(path: Path, root: Path, staging: Path) -> None:
    as_file, as_folder = OWN_ENTRIES
    if is_archive(path):
        unpack(path, staging / as_folder)
        path = staging / as_folder
        if len(inside := visible(path)) == 1 and inside[0].is_dir():
            path = Path(inside[0].path)
    own_origin(path).source  # noqa: B018 - reading it is the check
    if path.is_dir():
        _place(path, root / as_folder, staging)
        _set_aside(root / as_file)
    else:
        _place(shutil.copyfile(path, staging / as_file), root / as_file, staging)
        _set_aside(root / as_folder)


def add_official(name: str, path: Path, root: Path, staging: Path) -> None:
    dataset = DATASETS[name]
    batches = find_batches(path) if dataset.downsampled else []
    if releases := [each for each in dataset.downsampled if any(batch.side == each.side for batch in batches)]:
        _add_batches(releases, batches, root, staging)
        return
    if batches:
        raise ValueError(f"its images have only {batches[0].side} pixels a side")
    if path.suffix.lower() == ".npz":
        raise ValueError("it is not released as an .npz")
    folder = path if path.is_dir() else path.parent
    archives = [folder / wanted.name for wanted in dataset.downloads if is_archive(folder / wanted.name)]
    if is_archive(path):
        archives = [path, *(other for other in archives if other != path and len(dataset.downloads) > 1)]
    elif archives and isinstance(dataset.layout, Tree) and any(part.find(folder) for part in dataset.layout.folders):
        archives = []
    if archives:
        path = staging / "unpacked"
        for archive in archives:
            print(f"Unpacking {archive.name}", file=sys.stderr)
            unpack(archive, path)
        # ImageNet's archive holds one more for each class.
        for inner in list(path.glob("n[0-9]*.tar")):
            unpack(inner, inner.with_suffix(""))
            inner.unlink()
    if isinstance(dataset.layout, Files):
        _add_files(dataset.layout, path, root)
    else:
        _add_tree(dataset.layout, path, root, staging)


def _add_batches(releases: list[Downsampled], batches: list[Batch], root: Path, staging: Path) -> None:
    for release in releases:
        files = {batch.path.resolve(): batch.path.name for batch in release.complete(batches)}
        if {file.parent for file in files} == {release.folder(root).resolve()}:
            continue
        release.folder(staging).mkdir()
        for file, name in files.items():
            try:
                os.link(file, release.folder(staging) / name)
            except OSError:
                print(f"Copying {name}", file=sys.stderr)
                shutil.copyfile(file, release.folder(staging) / name)
        _place(release.folder(staging), release.folder(root), staging)


def _spelling(name: str) -> str:
    """IDX files also go round unzipped, and with a dot for a dash."""
    return name.lower().removesuffix(".gz").replace(".", "-")


def _add_files(layout: Files, path: Path, root: Path) -> None:
    around = list(nearby(path) if path.is_dir() else nearby(path.parent, 1))
    found, faults = {}, []
    for name, checksum in layout.checksums.items():
        wanted = _spelling(Path(name).name)
        candidates = [Path(entry.path) for entry in around if _spelling(entry.name) == wanted and entry.is_file()]
        if path.is_file() and len(layout.checksums) == 1:
            candidates = [path]
        if match := next((candidate for candidate in candidates if matches(candidate, checksum)), None):
            found[name] = match
        else:
            faults.append(f"{candidates[0].name} has another checksum" if candidates else f"{name} is not there")
    if faults:
        raise ValueError("; ".join(faults))
    for name, source in found.items():
        with replacing(root / name) as scratch:
            if name.endswith(".gz") and source.suffix.lower() != ".gz":
                scratch.write_bytes(gzip.compress(source.read_bytes(), compresslevel=6))
            else:
                shutil.copyfile(source, scratch)


def _add_tree(layout: Tree, path: Path, root: Path, staging: Path) -> None:
    if not path.is_dir():
        raise ValueError("it is neither a folder nor an archive")
    layout.check(path)
    if path.resolve() == root.resolve():
        return
    for folder, found in zip(layout.folders, layout.find(path), strict=True):
        _place(found, root / folder.names[0], staging)


def _place(source: Path, target: Path, staging: Path) -> None:
    """Moves what was staged to `target`, and links to anything else."""
    if source.resolve() == follow(target).resolve():
        return
    if source.resolve().is_relative_to(target.parent.resolve() / target.name):
        raise BadInput(f"{source} lies inside {target}, which it would replace. Move it out, then add it.")
    target.parent.mkdir(exist_ok=True)
    _set_aside(target)
    if source.is_relative_to(staging):
        shutil.move(source, target)
    else:
        link(target, source)


def _set_aside(path: Path) -> None:
    link_file(path).unlink(missing_ok=True)
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        names = (path.with_name(f".replaced-{number}-{path.name}") for number in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        print(f"The earlier copy is now {kept}; delete it if you do not need it.", file=sys.stderr)
