"""Writes that a crash or a full disk cannot leave half done."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class StorageError(OSError):
    """The harness could not write a file of its own. Unlike a method's error, it stops every run."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` once the block has filled it.

    The caller is the only writer of `path`, so the next write reuses a scratch file that a killed process left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.filename and Path(error.filename) not in (scratch, path):
            raise
        raise StorageError(error.errno, f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as scratch:
        shutil.copyfile(source, scratch)


def remove_leftovers(folder: Path) -> None:
    """Of killed writers. `.tmp` files are safetensors' own."""
    for path in [*folder.rglob(".partial-*"), *folder.glob(".tmp*")]:
        path.unlink()
