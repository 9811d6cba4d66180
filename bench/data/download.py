"""Downloads one file from whichever of its addresses will give it, and refuses what is not that file."""

import sys
from collections import Counter
from pathlib import Path
from time import sleep
from urllib.parse import urlsplit

import gdown
import requests
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from bench.data.catalogue import Download
from bench.data.official import matches

_TIMEOUT_SECONDS = 60
_PAUSES = (2, 4, 8, 16)
"""Seconds to wait after each further round of the addresses that has brought no bytes."""
_LONGEST_PAUSE = 300
_MOST_REFUSALS = 2
_PASSING_STATUSES = (408, 425, 429)


class DownloadFailed(Exception):
    pass


class _Setback(Exception):
    def __init__(self, reason: str, *, is_refusal: bool = False, pause: int = 0) -> None:
        super().__init__(reason)
        self.is_refusal, self.pause = is_refusal, pause


def download(wanted: Download, checksum: str | None, folder: Path) -> None:
    """Goes round the addresses for as long as bytes keep coming. A later call resumes from what is in `folder`."""
    path = folder / wanted.name
    folder.mkdir(parents=True, exist_ok=True)
    if path.exists() and not _discard_if_wrong(path, checksum):
        return
    reasons: dict[str, str] = {}
    refusals: Counter[str] = Counter()
    idle_rounds = pause = 0
    while urls := [url for url in wanted.urls if refusals[url] < _MOST_REFUSALS]:
        if pause:
            print(f"  waiting {pause} s", file=sys.stderr)
            sleep(pause)
        before, asked_pause, is_last_round = _received(path), 0, idle_rounds == len(_PAUSES)
        for url in urls:
            try:
                # A host that cannot resume fails every round but the last.
                return _attempt(url, path, checksum, resume=not is_last_round)
            except _Setback as setback:
                reasons[url], asked_pause = f"{urlsplit(url).netloc} {setback}", max(asked_pause, setback.pause)
                refusals[url] += setback.is_refusal
                print(f"  {reasons[url]}", file=sys.stderr)
        if _received(path) > before:
            idle_rounds, pause = 0, asked_pause
        elif is_last_round:
            break
        else:
            idle_rounds, pause = idle_rounds + 1, max(_PAUSES[idle_rounds], asked_pause)
    kept = f"; {size:,} bytes of it are kept" if (size := _received(path)) else ""
    raise DownloadFailed(f"{wanted.name} did not arrive ({'; '.join(reasons.values())}){kept}")


def _attempt(url: str, path: Path, checksum: str | None, *, resume: bool) -> None:
    print(f"Downloading {url}", file=sys.stderr)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    try:
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
            bar = bars.add_task(path.name, total=None)
            gdown.download(
                url,
                str(path),
                quiet=True,
                use_cookies=False,
                resume=resume,
                timeout=_TIMEOUT_SECONDS,
                progress=lambda done, total: bars.update(bar, completed=done, total=total),
            )
    except (gdown.DownloadError, requests.RequestException) as error:
        raise _explained(error) from None
    finally:
        for shorter in partial_files(path)[:-1]:
            shorter.unlink()
    if setback := _discard_if_wrong(path, checksum):
        raise setback


def _explained(error: Exception) -> _Setback:
    if isinstance(error, requests.HTTPError) and (answer := error.response) is not None:
        asked = answer.headers.get("Retry-After", "")
        return _Setback(
            f"answered {answer.status_code} {answer.reason}",
            is_refusal=answer.status_code < 500 and answer.status_code not in _PASSING_STATUSES,
            pause=min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else 0,
        )
    reasons = {
        requests.exceptions.ProxyError: "cannot be reached through the proxy",
        requests.exceptions.SSLError: "failed the TLS check",
        requests.Timeout: "did not answer in time",
        requests.ConnectionError: "cannot be reached, or hung up",
        gdown.FileURLRetrievalError: "withheld the file, as it does once the day's quota is spent",
        gdown.DownloadError: "did not send the rest of the file",
    }
    return _Setback(next((words for kind, words in reasons.items() if isinstance(error, kind)), f"failed: {error}"))


def _discard_if_wrong(path: Path, checksum: str | None) -> _Setback | None:
    with path.open("rb") as file:
        is_page = file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html"))
    if not is_page and (not checksum or matches(path, checksum)):
        return None
    path.unlink()
    if is_page:
        return _Setback("answered with a web page, such as a quota or sign-in notice")
    return _Setback("sent a file without the official checksum", is_refusal=True)


def partial_files(path: Path) -> list[Path]:
    """What gdown has left of a file, shortest first."""
    return sorted(path.parent.glob(f"{path.name}*.part"), key=lambda partial: partial.stat().st_size)


def _received(path: Path) -> int:
    return max((partial.stat().st_size for partial in partial_files(path)), default=0)
