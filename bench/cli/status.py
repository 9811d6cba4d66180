"""`bench status`."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from bench.records import Record


def status(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path("runs")) -> None:
    """Show where each run stands."""
    from bench.records import read_records

    found = read_records(folder)
    print(standings(found) if found else f"{folder} holds no runs.")


def standings(found: "list[tuple[Path, Record]]") -> str:
    from tabulate import tabulate

    from bench.launch.tickets import live_runs, read_ticket
    from bench.running.folders import ERROR_FILE, outside_note, state

    try:
        live = live_runs(path for path, record in found if record.status != "done")
    except OSError as error:
        print(f"SLURM does not answer here, so a queued run shows as interrupted: {error}", file=sys.stderr)
        live = {}
    rows = []
    for path, record in found:
        ticket, place, standing, note = read_ticket(path), live.get(path), state(path, record), record.error
        if place and place.state == "PENDING":
            standing, note = "queued", None if place.reason == "None" else place.reason
        elif place and standing != "failed":
            standing = "running"
        note = outside_note(record) if record.outside else note
        failed_here = standing == "failed" and (path / ERROR_FILE).exists()
        log = path / ERROR_FILE if failed_here else ticket.log if ticket else None
        learned = max((scoring.after_task for scoring in record.scorings), default=0)
        first_line = note.partition("\n")[0] if note else None
        rows.append([record.run, standing, f"{learned}/{len(record.tasks)}", ticket and ticket.job, log, first_line])
    columns = dict(zip(["run", "state", "tasks", "job", "log", "note"], zip(*rows, strict=True), strict=True))
    table = tabulate({name: cells for name, cells in columns.items() if any(cells)}, "keys", disable_numparse=True)
    counts = Counter(columns["state"])
    advice = ". The command that started them resumes them." if counts["interrupted"] else ""
    return f"{table}\n\n{', '.join(f'{count} {name}' for name, count in counts.items())}{advice}"
