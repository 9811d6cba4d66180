"""Prepared tasks on disk, keyed by content and preparation, and memory-mapped."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import numpy as np
from filelock import FileLock

from bench.data.images import Images
from bench.data.origins import user_cache
from bench.files import replacing, write_text


@dataclass(frozen=True)
class Stored:
    train: Images
    test: Images
    fingerprint: str
    train_fingerprint: str
    extremes: list[int]
    """The lowest and the highest training pixel."""


def stamp(paths: Iterable[str]) -> str:
    """Changes with the files' names, sizes and time stamps."""
    digest = hashlib.sha256()
    for path in paths:
        stat = os.stat(path)  # noqa: PTH116 - spares a Path for each of a task's files
        digest.update(os.fsencode(f"{path}\0{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\0"))
    return digest.hexdigest()


def _hash_file(path: str) -> bytes:
    # For small files this is several times as fast as hashlib.file_digest, which clears a large buffer.
    digest = hashlib.sha256()
    with FileIO(path) as file:
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.digest()


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


class Cache:
    def __init__(self, data_dir: Path) -> None:
        self.root = data_dir / "cache"
        # A cluster's shared data folder is often read-only.
        if not os.access(nearest_existing(self.root), os.W_OK):
            self.root = user_cache() / "cache"

    def recall(self, key: str) -> bytes | None:
        """What `remember` was given, unless it is absent or damaged."""
        with suppress(FileNotFoundError):
            memo = (self.root / "memos" / key).read_bytes()
            if memo[:32] == hashlib.sha256(memo[32:]).digest():
                return memo[32:]
        return None

    def remember(self, key: str, content: bytes) -> None:
        # Writers race only to write the same bytes, and one cut short is known by its checksum.
        (self.root / "memos").mkdir(parents=True, exist_ok=True)
        (self.root / "memos" / key).write_bytes(hashlib.sha256(content).digest() + content)

    def digest(self, paths: Sequence[str]) -> bytes:
        """A hash of the files' bytes, which are read again only when a size or a time stamp has changed.

        For one file it is that file's SHA-256.
        """
        if known := self.recall(key := stamp(paths)):
            return known
        hashes = b"".join(map(_hash_file, paths))
        self.remember(key, digest := hashes if len(paths) == 1 else hashlib.sha256(hashes).digest())
        return digest

    def load(self, key: str) -> Stored | None:
        """The entry, unless it is absent, unfinished or changed since it was written."""
        folder = self.root / key[:32]
        try:
            index = json.loads((folder / "index.json").read_bytes())
            if self._fingerprint(folder, index["shape"], index["files"]) != index["fingerprint"]:
                return None
            extremes = index["extremes"]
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
        return Stored(train, test, index["fingerprint"], self._fingerprint(folder, index["shape"], trained), extremes)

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
                    file.writelines(np.ascontiguousarray(block).data for block in blocks)
            names = list(files)
            index = {"shape": shape, "files": names, "fingerprint": self._fingerprint(folder, shape, names)}
            write_text(folder / "index.json", json.dumps(index | {"extremes": _extremes(folder / "train.pixels")}))
            stored = self.load(key)
        if stored is None:
            raise OSError(f"{folder} changed while it was being written")
        return stored

    def _fingerprint(self, folder: Path, shape: list[int], names: list[str]) -> str:
        hashes = b"".join(self.digest([str(folder / name)]) for name in names)
        return key_of(shape, hashlib.sha256(hashes).hexdigest())[:16]


def _extremes(path: Path) -> list[int]:
    low, high = 255, 0
    with path.open("rb") as file:
        while (low, high) != (0, 255) and len(chunk := np.fromfile(file, np.uint8, 1 << 20)):
            low, high = min(low, int(chunk.min())), max(high, int(chunk.max()))
    return [low, high]
