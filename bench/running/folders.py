"""Who is writing a run's folder. Needs no torch."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from bench.records import Record

LOCK_FILE = "run.lock"


def lock(folder: Path) -> BaseFileLock:
    """The system frees it when its holder dies. The short wait outlasts a look by `bench status`."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / LOCK_FILE, timeout=0.3)


def state(folder: Path, record: Record) -> str:
    """The record's status, or `interrupted` where it says `running` and nobody is."""
    if record.status != "running":
        return record.status
    try:
        with lock(folder).acquire(timeout=0):
            return "interrupted"
    except Timeout:
        return "running"
