"""Unpacks a zip or tar archive. Only plain files are written, and only inside the target folder."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from bench.errors import BadInput

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class Damaged(BadInput):
    def __init__(self, archive: Path, reason: str) -> None:
        super().__init__(
            f"{archive} cannot be unpacked ({reason}). Download it again, or unpack it yourself and add the folder."
        )
        self.archive = archive


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def unpack(archive: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(target).free
    try:
        for name, size, stored in _members(archive):
            # Windows' rules are the stricter: both slashes separate, and a name may hold a drive.
            place = PureWindowsPath(name)
            if place.anchor or ".." in place.parts:
                raise BadInput(f"{archive} holds {name!r}, which would land outside its folder. It was not added.")
            if (free := free - size) < 0:
                raise BadInput(f"{archive} unpacks to more than the disk has free. Make room, or use --data-dir.")
            path = target.joinpath(*place.parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(stored, file)
    except _DAMAGE as error:
        reason = str(error).splitlines()[0].rstrip(":") if str(error) else type(error).__name__
        raise Damaged(archive, reason) from None


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    with zipped.open(info) as stored:
                        yield info.filename, info.file_size, stored
    else:
        with tarfile.open(archive) as tarred:
            for member in tarred:
                if member.isfile() and (content := tarred.extractfile(member)):
                    yield member.name, member.size, content
