"""Who is writing a run's folder, or waiting to. Needs no torch."""

from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from bench.files import write_text
from bench.records import RECORD_FILE, Record, read_record, write_record

LOCK_FILE = "run.lock"
ERROR_FILE = "error.log"
SOURCE_FOLDER = "source"


def lock(folder: Path) -> BaseFileLock:
    """The system frees it when its holder dies. The short wait outlasts a look by `bench status`."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / LOCK_FILE, timeout=0.3)


def is_locked(folder: Path) -> bool:
    if not (folder / LOCK_FILE).exists():
        return False
    try:
        with lock(folder).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return _is_locked_for_a_reader(folder / LOCK_FILE)


def _is_locked_for_a_reader(path: Path) -> bool:
    """filelock opens the file for writing, which another user's folder or a read-only mount refuses."""
    with suppress(ImportError, PermissionError), path.open("rb") as file:
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def state(folder: Path, record: Record) -> str:
    """The record's status, or `interrupted` where the run is unfinished and no process has it."""
    if record.outside:
        return "outside"
    if record.status in ("done", "failed"):
        return record.status
    return "running" if is_locked(folder) else "interrupted"


def outside_note(record: Record) -> str:
    """Which of its tasks an outside record still has no samples for."""
    missing = sorted(set(range(1, len(record.tasks) + 1)) - {scoring.after_task for scoring in record.scorings})
    return f"no samples from after task {', '.join(map(str, missing))}" if missing else "scored after every task"


def mark_failed(folder: Path, reason: str, blank: Record | None = None) -> None:
    """For a run that could not say so itself. A finished run stays finished."""
    record = read_record(folder) if (folder / RECORD_FILE).exists() else blank
    if record and record.status != "done":
        write_text(folder / ERROR_FILE, reason + "\n")
        write_record(folder, record.model_copy(update={"status": "failed", "error": reason}))
