"""Points to a folder that stays where it is. The link is a plain file: on Windows few users may make symbolic ones."""

import os
from pathlib import Path

from bench.files import replacing


def link_file(place: Path) -> Path:
    return place.with_name(place.name + ".link")


def link(place: Path, folder: Path) -> None:
    with replacing(link_file(place)) as scratch:
        scratch.write_bytes(os.fsencode(folder.resolve()))


def follow(place: Path) -> Path:
    """The folder that `place` is linked to, or else `place`."""
    file = link_file(place)
    if not os.path.isfile(file):  # noqa: PTH113 - False where access is denied
        return place
    return Path(os.fsdecode(file.read_bytes().rstrip(b"\r\n")))
