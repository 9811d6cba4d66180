"""Fetches an official dataset. What has arrived is kept until the dataset is in place."""

import sys
from contextlib import suppress
from pathlib import Path

from bench.data import install
from bench.data.archives import Damaged
from bench.data.catalogue import DATASETS, how_to_get
from bench.data.download import DownloadFailed, download, partial_files
from bench.data.official import Files
from bench.errors import BadInput


def fetch(name: str, size: int, data_dir: Path) -> Path:
    """Downloads a dataset, unless a sound copy serves sequences of this size, and returns its folder."""
    dataset, root = DATASETS[name], data_dir / name
    with install.staging_for(root) as staging:
        if (wrong := install.fault(name, root, size)) is None:
            return root
        if not dataset.downloads:
            raise BadInput(f"{name} is {wrong}, and cannot be fetched ({dataset.terms}). {how_to_get(name, size)}.")
        print(f"{dataset.title}, by {dataset.authors}. Terms: {dataset.terms} ({dataset.page})", file=sys.stderr)
        folder = root / "downloads"
        checksums = dataset.layout.checksums if isinstance(dataset.layout, Files) else {}
        try:
            for wanted in dataset.downloads:
                download(wanted, wanted.md5 or checksums.get(wanted.name), folder)
            install.add_official(name, folder, root, staging)
        except DownloadFailed as error:
            raise BadInput(f"{name}: {error}. {_what_is_left(name, folder)}") from None
        except Damaged as error:
            error.archive.unlink()
            raise BadInput(f"{name}: {error.archive.name} arrived damaged. {_what_is_left(name, folder)}") from None
        except ValueError as error:
            raise BadInput(f"{name}: {str(error).rstrip('.')}. What was downloaded is kept in {folder}.") from None
        for path in (folder / wanted.name for wanted in dataset.downloads):
            for leftover in (path, *partial_files(path)):
                leftover.unlink()
        with suppress(OSError):
            folder.rmdir()
    return root


def _what_is_left(name: str, folder: Path) -> str:
    absent = [wanted for wanted in DATASETS[name].downloads if not (folder / wanted.name).exists()]
    lines = "".join(f"\n  {wanted.urls[0]}  as  {folder / wanted.name}" for wanted in absent)
    return f"Run `bench data fetch {name}` again later, or after you have saved with a browser:{lines}"
