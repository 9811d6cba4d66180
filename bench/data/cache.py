"""Prepared tasks on disk, keyed by content and preparation, and memory-mapped."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from bench.data.images import Images
from bench.data.origins import user_cache
from bench.files import replacing, write_text

Stored = tuple[Images, Images, str, str]
"""Training images, test images, the fingerprint of both and that of the training images."""


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


class Cache:
    def __init__(self, data_dir: Path) -> None:
        self.root = data_dir / "cache"
        # A cluster's shared data folder is often read-only.
        if not os.access(next(path for path in (self.root, *self.root.parents) if path.exists()), os.W_OK):
            self.root = user_cache() / "cache"

    def digest(self, paths: Sequence[str]) -> str:
        """A hash of the files' bytes, which are read again only when a size or a time stamp has changed."""
        stamp = hashlib.sha256()
        for path in paths:
            stat = os.stat(path)  # noqa: PTH116 - spares a Path for each of a task's files
            stamp.update(repr((path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
        memo = self.root / "digests" / stamp.hexdigest()
        digest = hashlib.sha256()
        with suppress(FileNotFoundError):
            # Writers race only to write the same bytes, and one cut short is known by its length.
            if len(known := memo.read_bytes()) == digest.digest_size:
                return known.hex()
        for path in paths:
            with Path(path).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_bytes(digest.digest())
        return digest.hexdigest()

    def load(self, key: str) -> Stored | None:
        """The entry, unless it is absent, unfinished or changed since it was written."""
        folder = self.root / key[:32]
        try:
            index = json.loads((folder / "index.json").read_bytes())
            if self._fingerprint(folder, index["shape"], index["files"]) != index["fingerprint"]:
                return None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        train, test = (
            Images(
                np.memmap(folder / f"{split}.pixels", np.uint8, "r").reshape(-1, *index["shape"]),
                np.fromfile(folder / f"{split}.labels", "<i8") if f"{split}.labels" in index["files"] else None,
            )
            for split in ("train", "test")
        )
        trained = [name for name in index["files"] if name.startswith("train.")]
        return train, test, index["fingerprint"], self._fingerprint(folder, index["shape"], trained)

    def fill(self, key: str, shape: list[int], make: Callable[[], Mapping[str, Iterable[np.ndarray]]]) -> Stored:
        """Writes an entry from the blocks of each of its files, unless another process has done so meanwhile."""
        folder = self.root / key[:32]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if stored := self.load(key):
                return stored
            files = make()
            for name, blocks in files.items():
                # Plain writes: through a memory map, a full disk would kill the process.
                with replacing(folder / name) as scratch, scratch.open("wb") as file:
                    file.writelines(block.tobytes() for block in blocks)
            names = list(files)
            index = {"shape": shape, "files": names, "fingerprint": self._fingerprint(folder, shape, names)}
            write_text(folder / "index.json", json.dumps(index))
            stored = self.load(key)
        if stored is None:
            raise OSError(f"{folder} changed while it was being written")
        return stored

    def _fingerprint(self, folder: Path, shape: list[int], names: list[str]) -> str:
        return key_of(shape, self.digest([str(folder / name) for name in names]))[:16]
