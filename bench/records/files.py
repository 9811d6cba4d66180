"""Reads and writes `record.json`."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from bench.errors import BadInput, Problems, explain
from bench.files import write_text
from bench.records.format_1 import upgrade
from bench.records.record import FORMAT, Record
from bench.spec.run_spec import SPEC_FILE

RECORD_FILE = "record.json"
_MEND = "Restore it from a backup, or delete its folder and train the run again."


def write_record(folder: Path, record: Record) -> None:
    """One line a field, a measurement and a scoring, so that a record reads and diffs well."""

    def text(key: str, value: list[object]) -> str:
        if key in ("measurements", "scorings") and value:
            return "[\n" + ",\n".join(f"  {json.dumps(row, allow_nan=False)}" for row in value) + "\n ]"
        return json.dumps(value)

    lines = [f" {json.dumps(key)}: {text(key, value)}" for key, value in record.model_dump(mode="json").items()]
    write_text(folder / RECORD_FILE, "{\n" + ",\n".join(lines) + "\n}\n")


def read_record(folder: Path) -> Record:
    path = folder / RECORD_FILE
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise BadInput(f"{path} has format {fields['format']}; this release reads up to {FORMAT}. Upgrade it.")
        record = Record.model_validate(fields)
        return upgrade(record) if record.format == 1 else record
    except BadInput:
        raise
    except ValidationError as error:
        raise BadInput(f"{explain(error, f'{path} is damaged')[0]}. {_MEND}") from error
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is damaged ({error}). {_MEND}") from error


def read_records(*roots: str | Path, problems: Problems | None = None) -> list[tuple[Path, Record]]:
    """Every run at or below the roots, with its folder. A run that cannot be read is an error, never skipped."""
    raising, problems, found = problems is None, problems or Problems(), []
    seen: set[tuple[int, int]] = set()
    for root in map(Path, roots):
        if not root.is_dir():
            problems.add(f"{root} is not a folder. Give the folder that `bench run --out` wrote.")
            continue
        for folder in _run_folders(root, seen, problems):
            with problems.gather():
                found.append((folder, read_record(folder)))
    if raising:
        problems.report()
    return found


def _run_folders(folder: Path, seen: set[tuple[int, int]], problems: Problems) -> Iterator[Path]:
    """Links are followed, and each folder is entered once."""
    try:
        stat, entries = folder.stat(), {entry.name: entry for entry in os.scandir(folder)}
    except OSError as error:
        problems.add(f"{folder} cannot be read ({error.strerror}), and may hold runs. Mend it, or move it away.")
        return
    if (stat.st_dev, stat.st_ino) in seen:
        return
    seen.add((stat.st_dev, stat.st_ino))
    if RECORD_FILE in entries:
        yield folder
    elif SPEC_FILE in entries and "model.safetensors" in entries:
        problems.add(f"{folder / RECORD_FILE} is missing. {_MEND}")
    for name, entry in sorted(entries.items()):
        dangling = entry.is_symlink() and RECORD_FILE not in entries and not os.access(entry, os.F_OK)
        if (dangling or entry.is_dir()) and name != "lost+found":
            yield from _run_folders(folder / name, seen, problems)
