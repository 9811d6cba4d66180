"""Puts datasets into the data folder. Each is checked first, and an earlier folder is set aside, never deleted."""

import gzip
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from bench.data.archives import is_archive, unpack
from bench.data.catalogue import DATASETS, how_to_get
from bench.data.download import DownloadFailed, download
from bench.data.folders import nearby, visible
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
    with _staging(root) as staging:
        if name not in DATASETS:
            _add_own(path, root, staging)
            return root
        try:
            _add_official(name, path, root, staging)
        except BadInput:
            raise
        except ValueError as error:
            raise BadInput(
                f"{path} is not the official {DATASETS[name].title}: {error}. To run on other images in its place, "
                f"give `bench run` the option `--substitute {name.removesuffix('-105')}=PATH`."
            ) from None
    return root


def fetch(name: str, data_dir: Path | None) -> Path:
    """Downloads an official dataset, unless a sound copy is there, and returns its folder."""
    dataset, root = DATASETS[name], data_folder(data_dir) / name
    with _staging(root) as staging:
        if fault(name, root) is None:
            return root
        if not dataset.downloads:
            raise BadInput(f"{dataset.title} cannot be fetched ({dataset.terms}). {how_to_get(name)}.")
        print(f"{dataset.title}, by {dataset.authors}. Terms: {dataset.terms} ({dataset.page})", file=sys.stderr)
        downloads = staging / "downloads"
        downloads.mkdir()
        try:
            for wanted in dataset.downloads:
                download(wanted, downloads)
            _add_official(name, downloads, root, staging)
        except (DownloadFailed, ValueError) as error:
            raise BadInput(
                f"{name}: {str(error).rstrip('.')}. Nothing was kept. Run `bench data fetch {name}` again later, "
                f"or get it from {dataset.page} and run `bench data add {name} PATH`."
            ) from None
    return root


def fault(name: str, root: Path) -> str | None:
    """What is wrong with the copy of an official dataset in `root`, if anything."""
    layout = DATASETS[name].layout
    if not layout.present(root):
        return "missing"
    try:
        layout.check(root)
    except ValueError as error:
        return f"damaged: {error}"
    return None


@contextmanager
def _staging(root: Path) -> Iterator[Path]:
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


def _add_official(name: str, path: Path, root: Path, staging: Path) -> None:
    dataset = DATASETS[name]
    if path.suffix.lower() == ".npz":
        raise ValueError("it is not released as an .npz")
    folder = path if path.is_dir() else path.parent
    archives = [folder / wanted.name for wanted in dataset.downloads if is_archive(folder / wanted.name)]
    if is_archive(path):
        archives = [path, *(other for other in archives if other != path and len(dataset.downloads) > 1)]
    elif isinstance(dataset.layout, Tree) and any(part.find(folder) for part in dataset.layout.folders):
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
    if source.resolve() == target.resolve():
        return
    if source.resolve().is_relative_to(target.parent.resolve() / target.name):
        raise BadInput(f"{source} lies inside {target}, which it would replace. Move it out, then add it.")
    target.parent.mkdir(exist_ok=True)
    _set_aside(target)
    if source.is_relative_to(staging):
        shutil.move(source, target)
    else:
        target.symlink_to(source.resolve(), target_is_directory=True)


def _set_aside(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        names = (path.with_name(f".replaced-{number}-{path.name}") for number in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        print(f"The earlier copy is now {kept}; delete it if you do not need it.", file=sys.stderr)
