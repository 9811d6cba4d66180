"""Downloads one file, and refuses what is not that file."""

import shutil
import sys
from http.client import HTTPException
from pathlib import Path
from ssl import SSLError
from urllib.error import URLError
from urllib.request import Request, urlopen

from rich.console import Console
from rich.progress import wrap_file

from bench.data.catalogue import Download
from bench.data.official import matches

_TIMEOUT_SECONDS = 60


class DownloadFailed(Exception):
    pass


def download(wanted: Download, folder: Path) -> None:
    path = folder / wanted.name
    console = Console(stderr=True)
    print(f"Downloading {wanted.url}", file=sys.stderr)
    try:
        request = Request(wanted.url, headers={"User-Agent": "lifelong-bench"})
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
            promised = response.length or 0
            quiet = not (console.is_terminal and promised)
            with wrap_file(response, promised, description=wanted.name, console=console, disable=quiet) as body:
                shutil.copyfileobj(body, file)
    except (URLError, HTTPException, ConnectionError, TimeoutError, SSLError) as error:
        raise DownloadFailed(f"{wanted.url} could not be downloaded ({error})") from None
    if (received := path.stat().st_size) < promised:
        raise DownloadFailed(f"{wanted.url} stopped after {received:,} of {promised:,} bytes")
    with path.open("rb") as file:
        if file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html")):
            raise DownloadFailed(f"{wanted.url} answered with a web page, such as a quota or sign-in notice")
    if wanted.md5 and not matches(path, wanted.md5):
        raise DownloadFailed(f"{wanted.url} sent a file without the official checksum")
