"""The files that stand for Python objects."""

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bench.data.cache import Cache
from bench.data.origins import data_folder

FOLDER = "from-python"


def kept_in(data_dir: Path) -> Path:
    """Beside the cache and not in it, since only the user's program can make these files again."""
    return Cache(data_folder(data_dir)).root.with_name(FOLDER)


def keep(files: Mapping[Path, bytes], data_dir: Path) -> Path:
    """Writes them into a folder that is named by their content."""
    folder = kept_in(data_dir) / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:24]
    for name, content in files.items():
        if not ((path := folder / name).is_file() and path.read_bytes() == content):
            path.parent.mkdir(parents=True, exist_ok=True)
            # Another process may be writing the same file.
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
                Path(scratch, path.name).write_bytes(content)
                Path(scratch, path.name).replace(path)
    return folder
